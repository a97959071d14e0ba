//! Where the processor's time goes. With all on one machine, that is what bounds a ratio.

use std::fs;

const MICROS_PER_TICK: f64 = 10_000.0;
const PARTS: [&str; 4] = ["client", "broker", "database", "idle"];

/// The clock ticks so far, for each of `PARTS`.
pub struct Cpu([f64; 4]);

impl Cpu {
    pub fn now() -> Self {
        let number = |field: &str| field.parse::<f64>().unwrap();
        let mut ticks = [0.0; 4];
        let processes =
            fs::read_dir("/proc").unwrap().flatten().filter(|entry| !entry.path().is_symlink());
        for stat in processes.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok())
        {
            let Some((name, fields)) =
                stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") "))
            else {
                continue;
            };
            let part = match name {
                "bench" => 0,
                "beam.smp" => 1,
                "postgres" | "mysqld" | "mariadbd" | "redis-server" => 2,
                _ => continue,
            };
            // User and system time, of the process and of its children that have ended.
            ticks[part] += fields.split(' ').skip(11).take(4).map(number).sum::<f64>();
        }
        ticks[3] = fs::read_to_string("/proc/stat")
            .unwrap()
            .split_whitespace()
            .skip(4)
            .take(2)
            .map(number)
            .sum();
        Self(ticks)
    }

    /// Prints the time for each message since then, if `SUREHOP_BENCH_CPU` is set.
    pub fn report(&self, what: &str, messages: u32) {
        if std::env::var_os("SUREHOP_BENCH_CPU").is_some() {
            let now = Self::now();
            let micros =
                |part: usize| (now.0[part] - self.0[part]) * MICROS_PER_TICK / f64::from(messages);
            let parts: Vec<_> = PARTS
                .iter()
                .enumerate()
                .map(|(part, name)| format!("{name} {:.0}", micros(part)))
                .collect();
            println!("  {what}, µs of processor for each message: {}", parts.join(", "));
        }
    }
}
