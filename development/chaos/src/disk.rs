//! A disk that can be full: a tmpfs over the folder of some servers.

use std::io::Read;

use anyhow::Result;
use surehop_testkit::{Process, Servers};

/// `./dev` sets it when it has given this process a mount namespace of its own.
const MAY_MOUNT: &str = "SUREHOP_CHAOS_MAY_MOUNT";
const BALLAST_BYTES: u64 = 64 << 20;
const ROOMY: &str = "size=50%";

pub struct Disk {
    pub servers: Servers,
}

pub fn can_fill() -> bool {
    std::env::var_os(MAY_MOUNT).is_some()
}

impl Disk {
    pub async fn new() -> Self {
        let disk = Self { servers: Servers::take_turn().await };
        if can_fill() {
            disk.mount(&["-t", "tmpfs", "-o", &format!("{ROOMY},mode=711"), "chaos"]).await;
        }
        disk
    }

    /// Leaves it a little more room than it uses, and takes that too, but for `spare` bytes.
    pub async fn fill(&self, spare: u64) -> Result<()> {
        let mut df = Process::command("df");
        let used =
            Process::succeed(df.args(["--output=used", "-m"]).arg(self.servers.folder())).await;
        let used: u64 = used.split_whitespace().last().unwrap_or_default().parse()?;
        self.mount(&["-o", &format!("remount,size={}m", used + (BALLAST_BYTES >> 20) - 1)]).await;
        let mut ballast = std::fs::File::create(self.servers.folder().join("ballast"))?;
        match std::io::copy(&mut std::io::repeat(0).take(BALLAST_BYTES - spare), &mut ballast) {
            Err(error) if error.kind() != std::io::ErrorKind::StorageFull => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub async fn free(&self) -> Result<()> {
        self.mount(&["-o", &format!("remount,{ROOMY}")]).await;
        Ok(std::fs::remove_file(self.servers.folder().join("ballast"))?)
    }

    async fn mount(&self, arguments: &[&str]) {
        Process::succeed(Process::command("mount").args(arguments).arg(self.servers.folder()))
            .await;
    }
}
