//! Runs the real dispatcher against a model of the broker and the handlers, in seeded random
//! interleavings with failures, pauses, lost subscriptions and timeouts.
//!
//! `world` checks each command against the rules as it carries it out. This file checks progress:
//! once the faults stop, every message is handled or parked, and a stop completes.

mod world;

use std::time::Duration;

use fastrand::Rng;

use super::{Breaker, Dispatcher, Rules};
use crate::Retry;
use crate::control::Tuning;
use world::World;

fn any_world(seed: u64) -> World {
    // The backoff's jitter and the choice among suspects use the thread's generator.
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed);
    let is_ordered = rng.bool();
    let rules = Rules {
        broker_drops: false,
        max_postponement: Duration::MAX,
        queue: "queue".into(),
        is_ordered,
        holds_keys: false,
        runs_users_code: true,
        is_temporary: rng.u8(..6) == 0,
        delivery_limit: rng.bool().then(|| rng.u32(4..12)),
        retry: Retry::exponential(Duration::from_millis(rng.u64(..300))).max_retries(rng.u32(..4)),
        ack_timeout: Duration::from_secs([3, 30, 1800][rng.usize(..3)]),
        batch_size: [1, 1, 3][rng.usize(..3)],
    };
    let tuning = Tuning {
        concurrency: rng.usize(1..5),
        prefetch: rng.bool().then(|| rng.u16(1..20)),
        prefetch_is_fixed: is_ordered,
        limiter: None,
        paused: rng.u8(..8) == 0,
    };
    let breaker = Breaker::after(rng.u32(1..4)).cool_down(Duration::from_millis(200));
    let breaker = (rng.u8(..3) == 0).then_some(breaker);
    World::new(Dispatcher::new(rules.clone(), breaker, tuning.clone()), rules, tuning, rng)
}

/// Time passes only when nothing else can happen, and then only up to the dispatcher's own alarm.
/// So a missing alarm shows as a standstill.
fn run_until(world: &mut World, goal: &str, is_reached: fn(&World) -> bool) {
    for _ in 0..100_000 {
        if is_reached(world) {
            return;
        }
        assert!(
            world.answer_something() || world.sleep_until_alarm(),
            "a standstill before {goal}"
        );
    }
    panic!("never reached: {goal}");
}

fn run(seed: u64) {
    let mut world = any_world(seed);
    for _ in 0..600 {
        world.take_any_step();
    }
    // A third of the runs stop in the middle of their work.
    if !seed.is_multiple_of(3) {
        world.end_faults();
        run_until(&mut world, "all is settled", World::has_nothing_left_to_do);
    }
    world.stop();
    run_until(&mut world, "the stop is complete", |world| world.dispatcher.has_stopped());
    world.assert_nothing_is_lost();
    assert!(world.dispatcher.deliveries.is_empty(), "deliveries were left behind");
}

#[test]
fn every_rule_holds_in_any_interleaving() {
    let seeds = std::env::var("SUREHOP_TEST_SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        run(seed);
    }
}
