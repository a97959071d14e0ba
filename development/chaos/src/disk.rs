//! A disk that can be full: a tmpfs over the folder of some servers.

use anyhow::Result;
use surehop_testkit::{Process, Servers};

/// `./dev` sets it when it has given this process a mount namespace of its own.
const MAY_MOUNT: &str = "SUREHOP_CHAOS_MAY_MOUNT";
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

    /// Leaves it a little more room than it uses, and takes that too.
    pub async fn fill(&self) -> Result<()> {
        let mut df = Process::command("df");
        let used =
            Process::succeed(df.args(["--output=used", "-m"]).arg(self.servers.folder())).await;
        let used: u64 = used.split_whitespace().last().unwrap_or_default().parse()?;
        self.mount(&["-o", &format!("remount,size={}m", used + 64)]).await;
        let mut ballast = std::fs::File::create(self.servers.folder().join("ballast"))?;
        let full = std::io::copy(&mut std::io::repeat(0), &mut ballast).expect_err("it has no end");
        if full.kind() == std::io::ErrorKind::StorageFull { Ok(()) } else { Err(full.into()) }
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
