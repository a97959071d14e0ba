//! Ends the running commands if this process dies without a chance to, as by `kill -9`.
//!
//! A shell beside it is told which process groups run, and kills them when its input ends.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use tracing::warn;

const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done"#;

pub struct Warden(Mutex<Watched>);

struct Watched {
    groups: BTreeSet<u32>,
    shell: Option<ChildStdin>,
}

/// The process group of one command. Dropping it ends all that the command started, which would
/// otherwise run beside its retry.
pub struct Group<'a> {
    warden: &'a Warden,
    leader: u32,
    is_spared: bool,
}

impl Warden {
    pub fn start() -> Self {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Out of reach of what kills this process's group.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        let shell = shell
            .spawn()
            .inspect_err(warn_of_absence)
            .ok()
            .and_then(|mut shell| shell.stdin.take());
        Self(Mutex::new(Watched { groups: BTreeSet::new(), shell }))
    }

    pub fn watch(&self, leader: u32) -> Group<'_> {
        self.tell(|groups| groups.insert(leader));
        Group { warden: self, leader, is_spared: false }
    }

    fn tell(&self, change: impl FnOnce(&mut BTreeSet<u32>) -> bool) {
        let Watched { groups, shell } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(groups);
        let line: String =
            groups.iter().map(|group| format!("{group} ")).chain(["\n".into()]).collect();
        if let Some(input) = shell
            && let Err(error) = input.write_all(line.as_bytes())
        {
            warn_of_absence(&error);
            *shell = None;
        }
    }
}

fn warn_of_absence(error: &std::io::Error) {
    warn!(%error, "without /bin/sh to watch them, commands go on if this process is killed");
}

impl Group<'_> {
    /// Lets what the command has left running go on.
    pub fn spare(mut self) {
        self.is_spared = true;
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(leader) = i32::try_from(self.leader).ok().filter(|_| !self.is_spared) {
            use nix::sys::signal::{Signal, killpg};
            let _ = killpg(nix::unistd::Pid::from_raw(leader), Signal::SIGKILL);
        }
        self.warden.tell(|groups| groups.remove(&self.leader));
    }
}
