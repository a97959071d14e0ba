//! Ordered consumers in several processes, on one partitioned queue.

use std::time::Duration;

use chrono::Utc;
use surehop_consumer::*;
use surehop_testkit::*;
use tokio::time::sleep;

use crate::measure::*;
use crate::publish::batch;

const PARTITIONS: u16 = 16;
const CONCURRENCY: usize = 4;
const WORK: Duration = millis(5);
const KEYS: u32 = 1000;
const FOR_EACH_PROCESS: u32 = 4000;

/// For each message, it prints when that was sent and when it was handled, in microseconds.
pub async fn process(queue: &str) {
    let broker = Broker::connect(&amqp_url()).await.unwrap();
    let consumer =
        Consumer::new(&broker, Queue::new(queue).partitions(PARTITIONS)).skip_dead_letters();
    let handler = async |delivery: Delivery<Raw>| {
        sleep(WORK).await;
        let sent = delivery.message().headers.get("sent").and_then(HeaderValue::as_i64);
        println!("{} {}", sent.unwrap(), Utc::now().timestamp_micros());
        Ok(())
    };
    consumer.concurrency(CONCURRENCY).run(handler, shutdown_signal().unwrap()).await.unwrap();
}

fn start(queue: &str) -> Process {
    Process::spawn(
        Process::command(std::env::current_exe().unwrap()).args(["--partitioned-process", queue]),
    )
}

fn stamped(queue: &str, number: u32) -> Message {
    message(queue).ordering_key(number % KEYS).header("sent", Utc::now().timestamp_micros())
}

async fn declare(sandbox: &Sandbox) -> String {
    let queue = sandbox.partitioned(&unique("queue"), PARTITIONS);
    sandbox.declare(Topology::new().queue(queue.clone())).await;
    queue.name().to_owned()
}

async fn delete(sandbox: &Sandbox, queue: &str) {
    for number in 1..=PARTITIONS {
        sandbox.delete_queue(&Queue::partition_name(queue, number)).await;
    }
    sandbox.delete_queue(queue).await;
}

async fn until_shared(sandbox: &Sandbox, queue: &str) {
    let last = Queue::partition_name(queue, PARTITIONS);
    eventually("the first has joined", async || sandbox.stats(&last).await.1 > 0).await;
    // No figure of the broker's says that the others have, or that the last handover has ended.
    sleep(seconds(2)).await;
}

/// Stops the processes once they have handled `count` messages, and gives the two times of each.
async fn finish(mut processes: Vec<Process>, count: u32) -> Vec<(i64, i64)> {
    let output = |processes: &[Process]| String::from_iter(processes.iter().map(Process::output));
    eventually("all are handled", async || {
        sleep(millis(250)).await;
        output(&processes).lines().count() >= count as usize
    })
    .await;
    for process in &mut processes {
        assert!(!process.is_running() || process.end(Signal::SIGTERM).await.success());
    }
    let times = |line: &str| {
        line.split_once(' ').map(|(sent, done)| (sent.parse().unwrap(), done.parse().unwrap()))
    };
    let times = Vec::from_iter(output(&processes).lines().filter_map(times));
    assert_eq!(times.len(), count as usize);
    times
}

/// From the first publish to the last handler's end.
async fn consuming(sandbox: &Sandbox, count: u32) -> Speed {
    let (queue, messages) = (declare(sandbox).await, count * FOR_EACH_PROCESS);
    let processes = Vec::from_iter((0..count).map(|_| start(&queue)));
    until_shared(sandbox, &queue).await;
    let (watch, began) = (Stopwatch::start(), Utc::now().timestamp_micros());
    sandbox.send((0..messages).map(|number| stamped(&queue, number))).await;
    let ended = finish(processes, messages).await.into_iter().map(|(_, done)| done).max().unwrap();
    let took = Duration::from_micros((ended - began).unsigned_abs());
    let speed = watch.stop_at(watch.started_at + took, messages);
    delete(sandbox, &queue).await;
    speed
}

/// With no consumer, as in the group `publish`.
async fn publishing(sandbox: &Sandbox, is_partitioned: bool) -> Speed {
    let queue =
        if is_partitioned { declare(sandbox).await } else { sandbox.queue(&unique("queue")).await };
    let keyed = || message(&queue).ordering_key(fastrand::u32(..KEYS));
    let speed = batch(&sandbox.producer(), MESSAGES, keyed).await;
    sandbox.until_depth(&queue, MESSAGES).await;
    delete(sandbox, &queue).await;
    speed
}

/// At 200 messages a second, a third process joins two, and then the oldest stops, five times over.
async fn handovers(sandbox: &Sandbox) {
    let (queue, producer, count) = (declare(sandbox).await, sandbox.producer(), 5000);
    let mut processes = vec![start(&queue), start(&queue)];
    until_shared(sandbox, &queue).await;
    let send = paced(count, millis(5), async |number| {
        producer.publish(stamped(&queue, number)).await.unwrap();
        tokio::time::Instant::now()
    });
    let roll = async {
        for oldest in 0..5 {
            processes.push(start(&queue));
            sleep(millis(2400)).await;
            assert!(processes[oldest].end(Signal::SIGTERM).await.success());
            sleep(millis(2400)).await;
        }
    };
    tokio::join!(send, roll);
    let times = finish(processes, count).await.into_iter();
    let waits = times.map(|(sent, done)| Duration::from_micros((done - sent).unsigned_abs()));
    report_times("publish to handler, through 5 joins and 5 stops", waits.collect());
}

/// What instances that have nothing to do cost, by hearing of each other.
pub async fn idle() {
    const INSTANCES: usize = 50;
    const WATCHED_SECONDS: u32 = 20;
    let sandbox = Sandbox::new().await;
    let queue = declare(&sandbox).await;
    let _processes = Vec::from_iter((0..INSTANCES).map(|_| start(&queue)));
    until_shared(&sandbox, &queue).await;
    sleep(seconds(10)).await;
    let watch = Stopwatch::start();
    sleep(seconds(WATCHED_SECONDS.into())).await;
    let [client, broker, _] = watch.stop(WATCHED_SECONDS).micros.map(|micros| micros / 1e4);
    println!("{INSTANCES} idle instances take {client:.1}% of a core, and the broker {broker:.1}%");
}

pub async fn run() {
    let sandbox = Sandbox::new().await;
    let [one, four] = side_by_side!(FEW_ROUNDS => consuming(&sandbox, 1), consuming(&sandbox, 4));
    report_ratio("four processes on 16 partitions", &four, "one process", &one);
    let [plain, partitioned] =
        side_by_side!(FEW_ROUNDS => publishing(&sandbox, false), publishing(&sandbox, true));
    report_ratio("publish to a partitioned queue", &partitioned, "a plain queue", &plain);
    handovers(&sandbox).await;
}
