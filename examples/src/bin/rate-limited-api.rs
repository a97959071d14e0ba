//! Two consumers call an API that allows one call at a time and five a second.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use surehop_consumer::{
    ConsumerGroup, Delivery, Failure, Limiter, Message, Producer, Queue, Topology, with_state,
};
use surehop_examples::Stage;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};

const CALLS: usize = 12;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Stage::play(async |stage| {
        let (address, mut answers) = start_api().await?;
        // One active consumer with one handler makes it one call at a time across the fleet.
        let queue = stage.name("calls");
        stage
            .broker
            .declare(&Topology::new().queue(Queue::new(&queue).single_active_consumer()))
            .await?;
        let producer = Producer::new(&stage.broker);
        for number in 0..CALLS {
            producer.publish(Message::json(&number)?.to_queue(&queue)).await?;
        }

        // The count is in Redis, so it holds through a handover. The API counts by its own clock,
        // and the longer window leaves room for calls that take unequal times to reach it.
        let (redis, rate) = (stage.redis().await?, "5/1250ms".parse()?);
        let consumer = || {
            let one_at_a_time = stage.consumer(&queue).skip_dead_letters().concurrency(1);
            one_at_a_time.limit(Limiter::shared(&redis, &queue, rate))
        };
        let (first, second) = (consumer(), consumer());
        let first_control = first.control();
        let script = async {
            drop(answers.wait_for(|answers| answers.len() >= CALLS / 2).await);
            println!("the first consumer stops, and the second carries on");
            first_control.stop();
            drop(answers.wait_for(|answers| answers.len() >= CALLS).await);
        };
        ConsumerGroup::new()
            .with(first, with_state(address, call))
            .with(second, with_state(address, call))
            .run(script)
            .await?;

        let refused = answers.borrow().iter().filter(|answer| **answer != StatusCode::OK).count();
        println!("{CALLS} calls, {refused} refused");
        anyhow::ensure!(refused == 0, "the API's limit was broken");
        Ok(())
    })
    .await
}

async fn call(api: SocketAddr, number: Delivery<usize>) -> Result<(), Failure> {
    let (mut connection, mut response) = (TcpStream::connect(api).await?, String::new());
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    connection.read_to_string(&mut response).await?;
    let status = response.lines().next().unwrap_or_default();
    println!("call {}: {status}", *number);
    if status.contains("200") {
        Ok(())
    } else {
        Err(Failure::retry_after(Duration::from_secs(1), status))
    }
}

/// The third party. It also tells every answer that it has given.
async fn start_api() -> anyhow::Result<(SocketAddr, watch::Receiver<Vec<StatusCode>>)> {
    type Api = Arc<(Mutex<Vec<Instant>>, watch::Sender<Vec<StatusCode>>)>;
    async fn answer(State(api): State<Api>) -> StatusCode {
        let mut status = StatusCode::TOO_MANY_REQUESTS;
        if let Ok(mut recent) = api.0.try_lock() {
            recent.retain(|call| call.elapsed() < Duration::from_secs(1));
            if recent.len() < 5 {
                recent.push(Instant::now());
                tokio::time::sleep(Duration::from_millis(20)).await;
                status = StatusCode::OK;
            }
        }
        api.1.send_modify(|answers| answers.push(status));
        status
    }
    let (listener, (answers, answered)) =
        (TcpListener::bind("127.0.0.1:0").await?, watch::channel(Vec::new()));
    let address = listener.local_addr()?;
    let routes =
        axum::Router::new().fallback(answer).with_state(Arc::new((Mutex::default(), answers)));
    tokio::spawn(async { axum::serve(listener, routes).await });
    Ok((address, answered))
}
