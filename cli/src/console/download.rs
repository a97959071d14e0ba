//! Messages as a file in the export format. It is whole before its first byte is sent.

use std::io;
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use surehop_consumer::{Message, Queued};
use surehop_core::internal::header::ORDERING_KEY;
use surehop_outbox_relay::{OutboxRow, RowContent};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::format::number;
use super::order::{Action, Order};
use super::page::Refusal;
use super::queue_work::timely_pass;
use super::runner::Runner;
use super::table_work::row_search;
use crate::internal::RowAction;

pub(super) async fn download(
    State(runner): State<Arc<Runner>>,
    order: Order,
) -> Result<Response, Refusal> {
    let order = Order { action: Action::Download, despite_limit: None, ..order };
    runner.check(&order)?;
    let file = match order.queue {
        Some(_) => runner.read(export(runner.clone(), order)).await?,
        None => export(runner, order).await?,
    };
    let headers = [
        (header::CONTENT_TYPE, "application/jsonl".to_owned()),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"messages.jsonl\"".to_owned()),
        (header::CONTENT_LENGTH, file.metadata().await.map_err(unwritable)?.len().to_string()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::new(file))).into_response())
}

async fn export(runner: Arc<Runner>, order: Order) -> Result<File, Refusal> {
    let folder = tempfile::tempdir().map_err(unwritable)?;
    let path = folder.path().join("messages.jsonl");
    let count = match order.queue {
        Some(_) => from_queue(&runner, &order, &path).await?,
        None => from_database(&runner, &order, &path).await?,
    };
    let wanted = order.picks().map_or(1, |picks| picks.len());
    if count < wanted {
        let text = if count == 0 {
            "None of that is there now.".into()
        } else {
            format!("Only {count} of those {wanted} are there now.")
        };
        return Err(Refusal::missing(text).with_way_back(order.home()));
    }
    File::open(path).await.map_err(unwritable)
}

async fn from_queue(runner: &Runner, order: &Order, path: &Path) -> Result<usize, Refusal> {
    let (pass, _turn) = timely_pass(runner, order).await?;
    let tally = pass.export(path).await?;
    if let Some(failure) = tally.failure {
        return Err(unfit(failure));
    }
    if tally.stopped {
        let text = format!(
            "The time was up after {} of {}. Use `surehop queue export`.",
            number(tally.seen),
            number(tally.depth)
        );
        return Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, text));
    }
    Ok(tally.done as usize)
}

async fn from_database(runner: &Runner, order: &Order, path: &Path) -> Result<usize, Refusal> {
    let mut file = File::create(path).await.map_err(unwritable)?;
    if let Some(id) = order.held {
        let Some((_, head)) = runner.servers.held_keys()?.find(id).await? else { return Ok(0) };
        return write(&mut file, head).await.map(|()| 1);
    }
    let admin = runner.servers.own_outbox()?;
    let ids = match order.row.map(|row| vec![row]).or_else(|| order.picks()) {
        Some(ids) => ids,
        None => RowAction::Retry.find(&admin, &row_search(order)).await?,
    };
    let mut count = 0;
    for id in ids {
        if let Some((row, content)) = admin.show(id, u32::MAX).await? {
            write(&mut file, message_in(row, content)?).await?;
            count += 1;
        }
    }
    Ok(count)
}

fn message_in(row: OutboxRow, content: RowContent) -> Result<Message, Refusal> {
    let headers = content.headers.as_deref().map(serde_json::from_str).transpose();
    let headers =
        headers.map_err(|error| unfit(format!("row {}: its headers: {error}", row.id)))?;
    let properties = content.readable_properties();
    let mut message =
        Message::bytes(content.body).id(row.message_id).to(row.exchange, row.routing_key);
    (message.headers, message.properties, message.ordering_key) =
        (headers.unwrap_or_default(), properties, row.ordering_key);
    Ok(message)
}

async fn write(file: &mut File, mut message: Message) -> Result<(), Refusal> {
    if let Some(key) = message.ordering_key.take() {
        message.headers.insert(ORDERING_KEY, key);
    }
    let line = Queued::new(message).to_json().map_err(unfit)? + "\n";
    file.write_all(line.as_bytes()).await.map_err(unwritable)?;
    file.flush().await.map_err(unwritable)
}

fn unfit(problem: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        format!("A message does not fit the export format: {problem}"),
    )
}

fn unwritable(error: io::Error) -> Refusal {
    Refusal::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        format!("The download needs a temporary file: {error}"),
    )
}
