use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use surehop_consumer::Message;
use surehop_testkit::*;
use tokio::time::{Instant, sleep};

pub use crate::report::{report_ratio, report_speed, report_times};
pub use crate::speed::{Speed, Stopwatch, until_quiet};

/// For the figures that are compared with bare lapin's or a peer's.
pub const MANY_ROUNDS: usize = 15;
pub const FEW_ROUNDS: usize = 5;
pub const MESSAGES: u32 = 100_000;
pub const BODY: Bytes = Bytes::from_static(&[b'x'; 1024]);

pub fn message(queue: &str) -> Message {
    Message::bytes(BODY).to_queue(queue)
}

/// Measures each contender once a round. The order changes, because the broker rolls its log over
/// every few measurements, and that must not always fall on the same one.
pub async fn in_rounds<'a, const N: usize>(
    rounds: usize,
    contenders: [&dyn Fn() -> LocalBoxFuture<'a, Speed>; N],
) -> [Vec<Speed>; N] {
    let chosen = std::env::var("SUREHOP_BENCH_ROUNDS").ok();
    let rounds = chosen.map_or(rounds, |text| text.parse().expect("SUREHOP_BENCH_ROUNDS"));
    let (mut rates, mut random) = ([const { Vec::new() }; N], fastrand::Rng::with_seed(1));
    let mut turns: [usize; N] = std::array::from_fn(|index| index);
    for _ in 0..rounds {
        random.shuffle(&mut turns);
        for index in turns {
            until_quiet().await;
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

/// Has `fill` put `count` messages in a new quorum queue, and gives what it has measured.
pub async fn filling<T>(sandbox: &Sandbox, count: u32, fill: impl AsyncFnOnce(&str) -> T) -> T {
    let queue = sandbox.queue(&unique("queue")).await;
    let measured = fill(&queue).await;
    sandbox.until_depth(&queue, count).await;
    sandbox.delete_queue(&queue).await;
    measured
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
