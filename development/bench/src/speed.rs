//! A rate, and where the processor's time went. With all on one machine, that time bounds a ratio.

use std::fs;

use surehop_testkit::{millis, seconds};
use tokio::time::{Instant, sleep};

const MICROS_PER_TICK: f64 = 10_000.0;

/// Each part, with the names of its processes.
pub const PARTS: [(&str, &[&str]); 3] = [
    ("client", &["bench", "peers", "surehop", "outbox-relay"]),
    ("broker", &["beam.smp"]),
    ("database", &["postgres", "mysqld", "mariadbd", "redis-server"]),
];

#[derive(Clone, Copy)]
pub struct Speed {
    pub per_second: f64,
    /// The processor's time for one message, in each of [`PARTS`].
    pub micros: [f64; PARTS.len()],
}

pub struct Stopwatch {
    ticks: [f64; PARTS.len()],
    pub started_at: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { ticks: ticks_used(), started_at: Instant::now() }
    }

    pub fn stop(&self, messages: u32) -> Speed {
        self.stop_at(Instant::now(), messages)
    }

    /// For work that ended before the caller learnt of it.
    pub fn stop_at(&self, end: Instant, messages: u32) -> Speed {
        let (ticks, messages) = (ticks_used(), f64::from(messages));
        let micros = |part: usize| (ticks[part] - self.ticks[part]) * MICROS_PER_TICK / messages;
        Speed {
            per_second: messages / (end - self.started_at).as_secs_f64(),
            micros: std::array::from_fn(micros),
        }
    }
}

/// Waits until the servers have finished what earlier work has left them to do.
pub async fn until_quiet() {
    let deadline = Instant::now() + seconds(10);
    while Instant::now() < deadline {
        let before: f64 = ticks_used().iter().sum();
        sleep(millis(200)).await;
        if ticks_used().iter().sum::<f64>() - before <= 3.0 {
            return;
        }
    }
}

fn ticks_used() -> [f64; PARTS.len()] {
    let mut ticks = [0.0; PARTS.len()];
    let processes =
        fs::read_dir("/proc").unwrap().flatten().filter(|entry| !entry.path().is_symlink());
    for stat in processes.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok()) {
        if let Some((name, fields)) =
            stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") "))
            && let Some(part) = PARTS.iter().position(|(_, names)| names.contains(&name))
        {
            // User and system time, of the process and of its children that have ended.
            let times = fields.split(' ').skip(11).take(4);
            ticks[part] += times.map(|time| time.parse::<f64>().unwrap()).sum::<f64>();
        }
    }
    ticks
}
