//! Four processes on one limit, judged by the limiter's own log in Redis.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use surehop_consumer::Limiter;
use surehop_testkit::*;
use tokio::time::{Instant, sleep, timeout};

const LIMIT: u64 = 1000;
const WINDOW_MICROS: u64 = 1_000_000;
const WINDOWS: u64 = 10;

pub async fn limited_process(name: &str) {
    let limiter = Limiter::shared(&redis().await, name, format!("{LIMIT}/1s").parse().unwrap());
    let take = async |_| while timeout(PATIENCE, limiter.acquire()).await.unwrap().is_ok() {};
    let _ = timeout(seconds(WINDOWS + 5), join_all((0..16).map(take))).await;
}

pub async fn run() {
    let (name, redis) = (unique("limit"), redis().await);
    let process = || {
        Process::spawn(
            Process::command(std::env::current_exe().unwrap()).args(["--limited-process", &name]),
        )
    };
    let _processes = [(); 4].map(|()| process());

    // The time of each admission, by its number.
    let (mut log, start) = (BTreeMap::new(), Instant::now());
    while start.elapsed() < seconds(WINDOWS + 3) {
        let mut read = redis::cmd("LRANGE");
        read.arg(format!("surehop.limit:{}:{name}:", name.len())).arg(0).arg(-1);
        for entry in redis.command::<Vec<String>>(&read).await.unwrap() {
            let numbers: Vec<u64> =
                entry.split(' ').map(|number| number.parse().unwrap()).collect();
            log.extend((numbers[1]..numbers[2]).map(|admission| (admission, numbers[0])));
        }
        sleep(millis(200)).await;
    }
    assert!(log.keys().copied().eq(0..log.len() as u64), "the log has a gap");
    let times: Vec<u64> = log.into_values().collect();
    let within =
        |first: usize| times[first..].partition_point(|time| *time <= times[first] + WINDOW_MICROS);
    let fullest = (0..times.len()).map(within).max().unwrap();
    let used =
        (WINDOWS * WINDOW_MICROS) as f64 / (times[(WINDOWS * LIMIT) as usize] - times[0]) as f64;
    println!(
        "{:<52} fullest window {fullest}, allowance used {used:.3}",
        "four processes, 1,000 in any second"
    );
    assert!(fullest as u64 <= LIMIT);
}
