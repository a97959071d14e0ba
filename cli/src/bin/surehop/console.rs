use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use surehop_consumer::shutdown_signal;
use surehop_core::internal::private_file;
use surehop_outbox_relay::internal::{Secret, exit_after_signal};

use crate::servers::{Servers, Watched};

const MOST_CONSOLES: u32 = 16;
const TIME_TO_STOP: std::time::Duration = std::time::Duration::from_secs(10);

/// Serve the web console, until SIGTERM or Ctrl-C
#[derive(Args)]
#[command(after_help = "Examples:
  surehop console --queue billing --queue mail
  surehop console --token-file token --listen 0.0.0.0:8470 --host ops.internal")]
pub struct Console {
    /// The address; any but loopback needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    /// Ask for this token, of at least 16 characters [default: a new one, in a link that signs in]
    #[arg(long, env = "SUREHOP_CONSOLE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds it
    #[arg(long, env = "SUREHOP_CONSOLE_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<String>,
    /// Also answer to this host name, which needs a token; may be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Record each action in this file [default: one in ~/.local/state/surehop]
    #[arg(long, env = "SUREHOP_CONSOLE_RECORD", value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    watched: Watched,
}

impl Console {
    pub async fn run(self, servers: &Servers) -> anyhow::Result<()> {
        let mut console = surehop::Console::new(servers.deployment(&self.watched)?);
        let from_file = Secret::given(&None, &self.token_file)?.map(|token| token.value);
        if let Some(token) = self.token.or(from_file) {
            console = console.token(token);
        }
        for host in self.host {
            console = console.host(host);
        }
        if self.read_only {
            console = console.read_only();
        }
        let record = match self.record {
            Some(file) => Some(file),
            None => usual_record(servers)?,
        };
        if let Some(file) = record {
            console = console.record(file);
        }
        exit_after_signal(TIME_TO_STOP)?;
        Ok(console.serve(self.listen, shutdown_signal()?).await?)
    }
}

/// A container may have no folder that it can write to, and its console must start all the same.
/// A second console for the same servers gets a file of its own.
fn usual_record(servers: &Servers) -> anyhow::Result<Option<PathBuf>> {
    let identity = servers.identity()?;
    let folder = dirs::state_dir().or_else(dirs::data_local_dir).map(|state| state.join("surehop"));
    let Some(folder) = folder.filter(|folder| std::fs::create_dir_all(folder).is_ok()) else {
        return Ok(None);
    };
    let mut options = private_file();
    options.append(true).create(true);
    let mut files = (1..=MOST_CONSOLES)
        .map(|number| folder.join(format!("console-{identity:016x}-{number}.jsonl")));
    Ok(files.find(|file| options.open(file).is_ok_and(|file| file.try_lock().is_ok())))
}
