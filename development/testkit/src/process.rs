use std::ffi::OsStr;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{eventually, soon};

/// A child process, with its output kept. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// A command that sees none of the variables in which production addresses live.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let is_setting =
            |name: &String| name.starts_with("SUREHOP_") && !name.starts_with("SUREHOP_TEST_");
        let settings =
            std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_setting);
        let urls = ["AMQP_URL", "DATABASE_URL", "REDIS_URL"];
        for variable in
            settings.chain(urls.iter().flat_map(|url| [url.to_string(), format!("{url}_FILE")]))
        {
            command.env_remove(variable);
        }
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Starts a command.
    pub fn spawn(command: &mut Command) -> Self {
        let output = tempfile::Builder::new().append(true).tempfile().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        Self { child: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    /// Runs a command to its end, and gives its exit code and output.
    pub async fn run(command: &mut Command) -> (Option<i32>, String) {
        let mut process = Self::spawn(command);
        (process.wait().await.code(), process.output())
    }

    /// Runs a command that must succeed, and gives its output.
    pub async fn succeed(command: &mut Command) -> String {
        let (code, output) = Self::run(command).await;
        assert_eq!(code, Some(0), "{output}");
        output
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id().expect("the process has ended")
    }

    /// Sends it a signal. SIGSTOP has taken effect when this returns.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            // Its threads run on until one of them has taken the signal.
            let at_rest = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(pid), at_rest).unwrap();
        }
    }

    /// Sends it a signal, and waits for it to end.
    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait().await
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> ExitStatus {
        soon("a process to end", self.child.wait()).await.unwrap()
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// All that it has written to both streams.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits until it has written `text`.
    pub async fn until_output(&self, text: &str) {
        eventually(&format!("a process says {text:?}"), async || self.output().contains(text))
            .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.output();
            eprintln!(
                "a child process wrote:\n{}",
                &output[output.floor_char_boundary(output.len().saturating_sub(3000))..]
            );
        }
    }
}

/// A line of `/proc/PID/status`, such as `VmHWM`, in MiB. `None` once the process has ended.
pub fn memory(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// Python, with pika, psycopg and PyMySQL.
pub fn python() -> Command {
    Process::command(concat!(env!("CARGO_MANIFEST_DIR"), "/python"))
}

/// Node.js, with node-postgres and amqplib.
pub fn node() -> Command {
    Process::command(concat!(env!("CARGO_MANIFEST_DIR"), "/node"))
}
