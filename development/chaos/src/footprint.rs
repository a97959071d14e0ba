//! What the four processes hold between faults.

use std::fmt;

use anyhow::{Context, Result, ensure};
use surehop_testkit::{PATIENCE, memory};

use crate::world::{Member, Role, World};

#[derive(Debug, Clone, Copy, Default)]
pub struct Footprint {
    mebibytes: usize,
    sockets: usize,
    tasks: usize,
    channels: usize,
}

impl Footprint {
    pub async fn take(world: &World) -> Result<Self> {
        let listing = world.machines.brokers[0].rabbitmqctl(&["list_channels", "number"]).await;
        let channels = listing.lines().filter(|line| line.parse::<u32>().is_ok()).count();
        let mut footprint = Self { channels, ..Self::default() };

        for member in &world.members {
            let process = format!("/proc/{}", member.process.id());
            // Without the program's own pages, which are read in as more of its code runs.
            footprint.mebibytes +=
                memory(member.process.id(), "RssAnon").context("no RssAnon")? as usize;
            let open = std::fs::read_dir(format!("{process}/fd"))?
                .filter_map(|file| file.ok()?.path().read_link().ok());
            footprint.sockets +=
                open.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
            footprint.tasks += tasks_of(member).await.context("no count of tasks")?;
        }
        Ok(footprint)
    }

    /// The least of each figure. A leak raises that, and work in progress does not.
    pub fn floor(samples: &[Self]) -> Self {
        let least =
            |figure: fn(&Self) -> usize| samples.iter().map(figure).min().unwrap_or_default();
        Self {
            mebibytes: least(|sample| sample.mebibytes),
            sockets: least(|sample| sample.sockets),
            tasks: least(|sample| sample.tasks),
            channels: least(|sample| sample.channels),
        }
    }

    /// The floors of the first and the last third.
    pub fn first_and_last(samples: &[Self]) -> [Self; 2] {
        let third = samples.len().div_ceil(3);
        [&samples[..third], &samples[samples.len() - third..]].map(Self::floor)
    }
}

async fn tasks_of(member: &Member) -> Option<usize> {
    if member.role == Role::Consumer {
        // The file is empty for a moment while it is written.
        let read =
            || std::fs::read_to_string(member.notes.with_extension("tasks")).ok()?.parse().ok();
        return std::iter::repeat_with(read).take(10_000).flatten().next();
    }
    let after = |text: &str, start: &str| {
        Some(text.split_once(start)?.1.split_whitespace().next()?.to_owned())
    };
    let address = after(&member.process.output(), "/metrics address=")?;
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().ok()?;
    let answer = client.get(format!("http://{address}/metrics")).send().await.ok()?;
    after(&answer.text().await.ok()?, "\nsurehop_worker_tasks ")?.parse().ok()
}

/// The slack is what an active process holds beyond a standby, as a standby may have its first
/// turn late.
pub fn check_flat(samples: &[Footprint]) -> Result<()> {
    let [first, last] = Footprint::first_and_last(samples);
    let flat = last.mebibytes <= first.mebibytes + 32
        && last.sockets <= first.sockets + 24
        && last.tasks <= first.tasks + 24
        && last.channels <= first.channels + 8;
    ensure!(flat, "something leaks: from {first} to {last}");
    Ok(())
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mebibytes, sockets, tasks, channels } = self;
        write!(f, "{mebibytes} MiB, {sockets} sockets, {channels} channels, {tasks} tasks")
    }
}
