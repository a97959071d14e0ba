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
use surehop_outbox_relay::{OutboxRow, RowContent, RowState};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::intent::{Download, Intent};
use super::link::{Field, Link, Verb, misfit};
use super::refusal::Refusal;
use super::runner::Runner;
use crate::internal::number;
use crate::{Controls, Messages, Rows};

pub(super) async fn download(
    State(runner): State<Arc<Runner>>,
    link: Link,
) -> Result<Response, Refusal> {
    let link = Link { verb: Verb::Download, ..link }.without(Field::DespiteLimit);
    let Intent::Download(download) = runner.intent_of(&link)? else { return Err(misfit()) };
    let file = match download {
        Download::Messages(_) => runner.read(export(runner.clone(), link, download)).await?,
        Download::Rows(_) | Download::Head(_) => export(runner, link, download).await?,
    };
    let headers = [
        (header::CONTENT_TYPE, "application/jsonl".to_owned()),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"messages.jsonl\"".to_owned()),
        (header::CONTENT_LENGTH, file.metadata().await.map_err(unwritable)?.len().to_string()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::new(file))).into_response())
}

async fn export(runner: Arc<Runner>, link: Link, download: Download) -> Result<File, Refusal> {
    let folder = tempfile::tempdir().map_err(unwritable)?;
    let path = folder.path().join("messages.jsonl");
    let count = match download {
        Download::Messages(messages) => export_messages(&runner, &link, &messages, &path).await?,
        Download::Rows(rows) => export_rows(&runner, &rows, &path).await?,
        Download::Head(row) => export_head(&runner, row, &path).await?,
    };
    let wanted = link.picks().map_or(1, |picks| picks.len());
    if count < wanted {
        let text = if count == 0 {
            "None of that is there now.".into()
        } else {
            format!("Only {count} of those {wanted} are there now.")
        };
        return Err(Refusal::missing(text).with_way_back(link.home()));
    }
    File::open(path).await.map_err(unwritable)
}

async fn export_messages(
    runner: &Runner,
    link: &Link,
    messages: &Messages,
    path: &Path,
) -> Result<usize, Refusal> {
    let controls = runner.page_controls(link);
    let (pass, _turn) = messages.pass(&runner.servers.deployment, &controls).await?;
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

async fn export_head(runner: &Runner, row: i64, path: &Path) -> Result<usize, Refusal> {
    let Some((_, head)) = runner.servers.held_keys()?.find(row).await? else { return Ok(0) };
    write(&mut File::create(path).await.map_err(unwritable)?, head).await?;
    Ok(1)
}

async fn export_rows(runner: &Runner, rows: &Rows, path: &Path) -> Result<usize, Refusal> {
    let mut file = File::create(path).await.map_err(unwritable)?;
    let admin = runner.servers.own_outbox()?;
    let ids = rows.ids(&admin, RowState::Parked, &Controls::new()).await?;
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
    message.headers = headers.unwrap_or_default();
    message.properties = properties;
    message.ordering_key = row.ordering_key;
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
