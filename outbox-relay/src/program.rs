//! What the `outbox-relay` and `surehop` programs both need, and no application does.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use surehop_core::{BrokerBuilder, shutdown_signal};

const MAX_BYTES: u64 = 1 << 20;

/// Reads a file of settings or certificates, neither of which is ever large.
pub fn read_settings_file(path: &Path) -> io::Result<String> {
    let problem =
        match File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1))) {
            Ok(text) if text.len() as u64 <= MAX_BYTES => return Ok(text),
            Ok(_) => "it is over the limit of 1 MiB".to_owned(),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                format!("{error}; save it as UTF-8")
            }
            Err(error) => error.to_string(),
        };
    Err(io::Error::other(format!("cannot read {}: {problem}", path.display())))
}

/// Applies `--amqp-ca`, `--amqp-cert` and `--amqp-key`.
pub fn with_tls_files(
    mut broker: BrokerBuilder,
    authority: &Option<PathBuf>,
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> io::Result<BrokerBuilder> {
    if let Some(path) = authority {
        broker = broker.trust(read_settings_file(path)?);
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            Ok(broker.identity(read_settings_file(certificate)?, read_settings_file(key)?))
        }
        (None, None) => Ok(broker),
        _ => Err(io::Error::other("--amqp-cert and --amqp-key go together")),
    }
}

/// Ends the process `limit` after a shutdown signal, whatever its other threads do.
/// They can all be stuck in writing to a standard error that nobody reads.
pub fn exit_after_signal(limit: std::time::Duration) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _inside = runtime.enter();
        shutdown_signal()?
    };
    std::thread::Builder::new().name("deadline".into()).spawn(move || {
        runtime.block_on(signal);
        std::thread::sleep(limit);
        // As at the end of a grace period, what is unfinished is done again later.
        std::process::exit(0)
    })?;
    Ok(())
}

/// Whether a setting's value comes from a flag, and not from a variable. Parsed arguments no longer say.
pub fn is_typed(value: impl AsRef<std::ffi::OsStr>) -> bool {
    let value = value.as_ref().to_string_lossy();
    let has_it =
        |word: &str| word == value || word.split_once('=').is_some_and(|(_, rest)| rest == value);
    std::env::args_os().any(|word| has_it(&word.to_string_lossy()))
}
