use std::fs::Permissions;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Process, eventually};

/// A broker takes a whole core to start, so more at once would only starve the other tests.
static TURNS: Semaphore = Semaphore::const_new(2);

/// The right to start servers of one's own, which two tests have at a time.
#[derive(Debug)]
pub struct Servers {
    folder: TempDir,
    _turn: Option<SemaphorePermit<'static>>,
}

/// A server that a test may break.
#[derive(Debug)]
pub struct Server {
    /// Its port on loopback.
    pub port: u16,
    kind: &'static str,
    folder: PathBuf,
    arguments: Vec<String>,
    process: Option<Process>,
    _claim: TcpListener,
}

impl Servers {
    /// Waits for a turn.
    pub async fn take_turn() -> Self {
        let turn = TURNS.acquire().await.unwrap();
        Self { _turn: Some(turn), ..Self::without_turn() }
    }

    /// For a server that outlives the test, and would keep its turn for good.
    pub(crate) fn without_turn() -> Self {
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o711)).tempdir().unwrap();
        Self { folder, _turn: None }
    }

    /// Holds the folder of each server.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts `rabbitmq` with lines for its configuration file, or `postgres`, `mysql`, `redis`,
    /// `pgbouncer` or `epmd` with arguments.
    pub async fn start(&self, kind: &'static str, arguments: &[&str]) -> Server {
        let mut server = self.prepare(kind);
        server.start_with(arguments).await;
        server
    }

    /// Starts a Redis Sentinel that watches `primary` under `name`, and is quick to fail over.
    pub async fn start_sentinel(&self, name: &str, primary: &Server) -> Server {
        let (mut sentinel, port) = (self.prepare("redis"), primary.port);
        let settings = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds {name} 1000\n\
             sentinel failover-timeout {name} 3000\n"
        );
        std::fs::write(sentinel.folder().join("redis.conf"), settings).unwrap();
        sentinel.start_with(&["--sentinel"]).await;
        sentinel
    }

    /// Starts a PostgreSQL standby, from a copy of `primary` and with its arguments.
    pub async fn start_standby(&self, primary: &Server) -> Server {
        let mut standby = self.prepare("postgres");
        Process::succeed(standby.script("pg_basebackup").arg(primary.port.to_string())).await;
        standby.arguments.clone_from(&primary.arguments);
        standby.start().await;
        standby
    }

    /// A server that has a port and a folder, and does not run yet.
    pub fn prepare(&self, kind: &'static str) -> Server {
        let (port, claim) = claim_ports();
        let folder = self.folder.path().join(port.to_string());
        std::fs::create_dir(&folder).unwrap();
        Server { port, kind, folder, arguments: Vec::new(), process: None, _claim: claim }
    }
}

/// The first of four free ports, below those that the system hands to clients. A listener on the
/// fifth keeps other processes' tests off them, also while the server is down.
pub fn claim_ports() -> (u16, TcpListener) {
    let listen = |port| TcpListener::bind(("127.0.0.1", port)).ok();
    let claim = |first: u16| {
        let claim = listen(first + 4)?;
        (first..first + 4).all(|port| listen(port).is_some()).then_some((first, claim))
    };
    std::iter::repeat_with(|| 24_000 + 5 * fastrand::u16(..1600))
        .take(1000)
        .find_map(claim)
        .unwrap()
}

impl Server {
    /// Its URL.
    pub fn url(&self) -> String {
        let port = self.port;
        match self.kind {
            "rabbitmq" => format!("amqp://127.0.0.1:{port}"),
            "redis" => format!("redis://127.0.0.1:{port}"),
            "mysql" => format!("mysql://root@127.0.0.1:{port}/mysql"),
            _ => format!("postgres://postgres@127.0.0.1:{port}/postgres"),
        }
    }

    /// Where it keeps its files.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn script(&self, kind: &str) -> Command {
        let mut command = Process::command(concat!(env!("CARGO_MANIFEST_DIR"), "/server"));
        command.arg(kind).arg(&self.folder).arg(self.port.to_string());
        command
    }

    /// Starts it with these arguments from now on.
    pub async fn start_with(&mut self, arguments: &[&str]) {
        self.arguments = arguments.iter().map(|&argument| argument.to_owned()).collect();
        self.start().await;
    }

    /// The port for one more listener, such as TLS. If the arguments name it as
    /// `127.0.0.1:PORT`, a start waits for it too.
    pub fn spare_port(&self) -> u16 {
        self.port + 3
    }

    /// Starts it, with the data that it had, and waits until it listens.
    pub async fn start(&mut self) {
        let mut process = Process::spawn(self.script(self.kind).args(&self.arguments));
        let listens = |port| TcpStream::connect(("127.0.0.1", port)).is_ok();
        let spare = self.spare_port();
        let uses_spare = self.arguments.concat().contains(&format!("127.0.0.1:{spare}"));
        eventually(&format!("{} listens", self.kind), async || {
            assert!(process.is_running(), "{} did not start", self.kind);
            listens(self.port) && (!uses_spare || listens(spare))
        })
        .await;
        self.process = Some(process);
    }

    /// Stops it cleanly.
    pub async fn stop(&mut self) {
        // On SIGTERM, PostgreSQL would wait for its clients to leave.
        let signal = if self.kind == "postgres" { Signal::SIGINT } else { Signal::SIGTERM };
        self.process.take().unwrap().end(signal).await;
    }

    /// Stops it with `kill -9`.
    pub async fn kill(&mut self) {
        self.process.take().unwrap().end(Signal::SIGKILL).await;
    }

    /// Its process, to signal or to read the log of.
    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// What it has logged since it last started, if it runs.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    /// Runs `rabbitmqctl` against it.
    pub async fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        Process::succeed(self.script("rabbitmqctl").args(arguments)).await
    }

    /// Raises or clears RabbitMQ's memory alarm, and waits until that holds.
    pub async fn memory_alarm(&self, raised: bool) {
        self.rabbitmqctl(&["set_vm_memory_high_watermark", if raised { "0" } else { "0.4" }]).await;
        let alarms = async || self.rabbitmqctl(&["eval", "rabbit_alarm:get_alarms()."]).await;
        eventually("the alarm changes", async || alarms().await.contains("memory") == raised).await;
    }
}
