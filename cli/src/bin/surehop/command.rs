//! A user's command as a handler.

use std::ffi::OsString;
use std::io;
use std::pin::pin;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::anyhow;
use surehop_consumer::{Control, Delivery, Failure, Raw};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr};

use crate::plain_headers::with_plain_numbers;
use crate::redaction::Redaction;
use crate::warden::Warden;

/// `EX_DATAERR` in `sysexits.h`.
const BAD_DATA: i32 = 65;
/// The end is kept, as that is where a stack trace names the error.
const REASON_BYTES: usize = 2048;
/// Something that the command left running may keep its standard error open for good.
const LAST_WORDS: Duration = Duration::from_millis(200);

const HEADERS: &str = "SUREHOP_HEADERS";
const HEADERS_FILE: &str = "SUREHOP_HEADERS_FILE";
/// An operator's logins, which no handler needs.
const NOT_INHERITED: [&str; 3] =
    ["SUREHOP_CONSOLE_TOKEN", "SUREHOP_MANAGEMENT_URL", "SUREHOP_WORKER_TOKEN"];
/// Linux refuses to start a program with a variable of 128 KiB.
const LONGEST_VARIABLE: usize = 127 << 10;

/// A message's headers, as JSON.
enum PassedHeaders {
    Json(String),
    File(NamedTempFile),
}

impl PassedHeaders {
    fn of(delivery: &Delivery<Raw>) -> io::Result<Self> {
        let json = serde_json::to_string(&with_plain_numbers(&delivery.message().headers))?;
        if json.len() <= LONGEST_VARIABLE {
            return Ok(Self::Json(json));
        }
        let file = NamedTempFile::new()?;
        std::fs::write(&file, json)?;
        Ok(Self::File(file))
    }
}

pub struct Command {
    program: OsString,
    arguments: Vec<OsString>,
    control: Control,
    cannot_start: OnceLock<String>,
    warden: Warden,
    redaction: Redaction,
}

impl Command {
    pub fn new(words: Vec<OsString>, control: Control) -> Self {
        let mut words = words.into_iter();
        Self {
            program: words.next().unwrap_or_default(),
            arguments: words.collect(),
            control,
            cannot_start: OnceLock::new(),
            warden: Warden::start(),
            redaction: Redaction::of_this_process(),
        }
    }

    pub fn check_started(&self) -> anyhow::Result<()> {
        self.cannot_start
            .get()
            .map_or(Ok(()), |error| Err(anyhow!("cannot run {:?}: {error}", self.program)))
    }

    pub async fn run(self: Arc<Self>, delivery: Delivery<Raw>) -> Result<(), Failure> {
        let headers = PassedHeaders::of(&delivery)?;
        let mut child = self.spawn(&delivery, &headers).inspect_err(|error| {
            // A mistyped command must not empty the queue into its dead letters.
            self.cannot_start.get_or_init(|| error.to_string());
            self.control.stop();
        })?;
        let group = self.warden.watch(child.id().ok_or("the command has no process id")?);
        let (mut input, errors) =
            child.stdin.take().zip(child.stderr.take()).ok_or("the command has no pipes")?;
        let mut said = Vec::new();
        let status = {
            // The command is free not to read its input.
            let feed = async move { drop(input.write_all(&delivery.0).await) };
            let mut pipes =
                pin!(async { tokio::join!(feed, pass_on(errors, &self.redaction, &mut said)) });
            tokio::select! {
                _ = &mut pipes => child.wait().await?,
                status = child.wait() => {
                    let _ = tokio::time::timeout(LAST_WORDS, pipes).await;
                    status?
                }
            }
        };
        if status.success() {
            group.spare();
        }
        let reason = match String::from_utf8_lossy(&said).trim() {
            "" => format!("the command ended with {status}"),
            said => said.to_owned(),
        };
        match status.code() {
            Some(0) => Ok(()),
            Some(BAD_DATA) => Err(Failure::fatal(reason)),
            _ => Err(Failure::transient(reason)),
        }
    }

    fn spawn(&self, delivery: &Delivery<Raw>, headers: &PassedHeaders) -> io::Result<Child> {
        let message = delivery.message();
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .env("SUREHOP_MESSAGE_ID", message.id.replace('\0', "\u{fffd}"))
            .env("SUREHOP_DIGEST", delivery.digest())
            .env("SUREHOP_ROUTING_KEY", message.routing_key.replace('\0', "\u{fffd}"))
            .env("SUREHOP_RETRY_COUNT", delivery.retry_count().to_string())
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        for name in NOT_INHERITED {
            command.env_remove(name).env_remove(format!("{name}_FILE"));
        }
        match headers {
            PassedHeaders::Json(json) => command.env(HEADERS, json).env_remove(HEADERS_FILE),
            PassedHeaders::File(file) => command.env(HEADERS_FILE, file.path()).env_remove(HEADERS),
        };
        // Out of reach of the terminal's Ctrl-C, so that it can finish within the grace period.
        #[cfg(unix)]
        command.process_group(0);
        command.spawn()
    }
}

/// Copies the command's standard error to ours, and keeps its end, both without secrets.
async fn pass_on(mut errors: ChildStderr, redaction: &Redaction, end: &mut Vec<u8>) {
    let (mut unread, mut ours) = (Vec::new(), tokio::io::stderr());
    let mut is_all = false;
    while !is_all {
        unread.reserve(8192);
        is_all = !matches!(errors.read_buf(&mut unread).await, Ok(1..));
        let shown = redaction.take(&mut unread, is_all);
        end.extend(&shown);
        end.drain(..end.len().saturating_sub(REASON_BYTES));
        let _ = ours.write_all(&shown).await;
    }
    let _ = ours.flush().await;
}
