use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use surehop_consumer::Message;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

pub const ROUNDS: usize = 5;
pub const MESSAGES: u32 = 100_000;
pub const BODY: Bytes = Bytes::from_static(&[b'x'; 1024]);

pub fn message(queue: &str) -> Message {
    Message::bytes(BODY).to_queue(queue)
}

pub fn rate(count: u32, start: Instant) -> f64 {
    f64::from(count) / start.elapsed().as_secs_f64()
}

/// Measures each contender once a round. The order changes, because the broker rolls its log over
/// every few measurements, and that must not always fall on the same one.
pub async fn in_rounds<'a, const N: usize>(
    rounds: usize,
    contenders: [&dyn Fn() -> LocalBoxFuture<'a, f64>; N],
) -> [Vec<f64>; N] {
    let (mut rates, mut random) = ([const { Vec::new() }; N], fastrand::Rng::with_seed(1));
    let mut turns: [usize; N] = std::array::from_fn(|index| index);
    for _ in 0..rounds {
        random.shuffle(&mut turns);
        for index in turns {
            rates[index].push(contenders[index]().await);
        }
    }
    rates
}

/// `in_rounds`, for contenders that are written as futures.
macro_rules! side_by_side {
    ($rounds:expr => $($contender:expr),+ $(,)?) => {
        in_rounds($rounds, [$(&|| Box::pin($contender)),+]).await
    };
}
pub(crate) use side_by_side;

/// The rate at which `fill` puts `count` messages in a new quorum queue.
pub async fn filling(sandbox: &Sandbox, count: u32, fill: impl AsyncFnOnce(&str) -> f64) -> f64 {
    let queue = sandbox.queue(&unique("queue")).await;
    let rate = fill(&queue).await;
    sandbox.until_depth(&queue, count).await;
    sandbox.delete_queue(&queue).await;
    rate
}

/// Waits for a long fill, looking seldom enough not to slow it.
pub async fn until_filled(sandbox: &Sandbox, queue: &str, count: u32) {
    let (mut depth, mut grew_at) = (0, Instant::now());
    while depth < count {
        sleep(millis(if count - depth > 10_000 { 200 } else { 10 })).await;
        let now = sandbox.depth(queue).await;
        if now > depth {
            (depth, grew_at) = (now, Instant::now());
        }
        assert!(grew_at.elapsed() < PATIENCE, "{queue} stays at {depth} of {count}");
    }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Prints the median of each round's ratio to that round's baseline, with their range.
pub fn report_ratio(what: &str, rates: &[f64], baseline: &str, baselines: &[f64]) {
    let ratios: Vec<_> =
        rates.iter().zip(baselines).map(|(rate, baseline)| rate / baseline).collect();
    let (low, high) = ratios
        .iter()
        .fold((f64::MAX, 0f64), |(low, high), &ratio| (low.min(ratio), high.max(ratio)));
    println!(
        "{what:<52} {:>6.0}/s  {:.2} ({low:.2}-{high:.2}) of {baseline} at {:.0}/s",
        median(rates),
        median(&ratios),
        median(baselines)
    );
}

/// Prints the median, the 99th percentile and the worst.
pub fn report_times(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    println!(
        "{what:<52} p50 {:.1} ms, p99 {:.1} ms, worst {:.1} ms, of {}",
        at(0.5),
        at(0.99),
        at(1.0),
        times.len()
    );
}

/// Starts `send(n)` at a steady pace.
pub async fn paced(count: u32, gap: Duration, send: impl AsyncFn(u32) -> Instant) -> Vec<Instant> {
    let start = Instant::now();
    let turns = stream::iter(0..count).then(async |n| {
        tokio::time::sleep_until(start + gap * n).await;
        n
    });
    turns.map(|n| send(n)).buffered(1000).collect().await
}

/// Sends at a steady pace, and gives how long after its due time each message arrived.
/// `send` uses `n` as the id, and returns when the message is due.
pub async fn lateness(
    tap: &mut Tap,
    count: u32,
    gap: Duration,
    send: impl AsyncFn(u32) -> Instant,
) -> Vec<Duration> {
    let due = paced(count, gap, send).await;
    let late = |arrival: &Arrival| {
        let due = due[arrival.id.parse::<usize>().unwrap()];
        arrival
            .at
            .checked_duration_since(due)
            .unwrap_or_else(|| panic!("{:?} early", due - arrival.at))
    };
    tap.take_distinct(count as usize).await.0.iter().map(late).collect()
}
