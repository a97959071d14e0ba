use std::collections::BTreeSet;

use chrono::{SubsecRound, Utc};
use futures_util::future::join_all;
use surehop_consumer::Message;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;

use crate::library::{Call, Case, Target};

fn message(id: impl ToString) -> Message {
    Message::bytes("body").id(id).to("orders", "order.created")
}

fn timer(key: &str) -> Message {
    message(unique("timer")).delay(seconds(3600)).timer_key(key)
}

/// Runs `test` beside a relay.
async fn relayed(case: &Case, sandbox: &Sandbox, test: impl Future<Output = ()>) {
    let relay = Relay::new(&case.db.database, &sandbox.broker).table(case.target.table.clone());
    relay.run(test).await.unwrap();
}

pub async fn a_rollback_leaves_nothing_and_a_commit_every_column(case: Case) {
    let tx = case.library.begin();
    tx.call(Call::Enqueue(vec![message("gone"), timer("gone")])).await.unwrap();
    tx.roll_back().await;
    assert_eq!(case.count("1 = 1").await, 0);

    let full =
        timer("k").id("full").ordering_key("o").header("n", 1_i64).content_type("text/plain");
    case.library.commit(Call::Enqueue(vec![full])).await;
    let [early, late] = [3590, 3610].map(|at| case.db.engine.due_in(at * 1_000_000_i64));
    let columns = format!(
        "message_id = 'full' AND exchange = 'orders' AND routing_key = 'order.created' AND mandatory \
         AND timer_key = 'k' AND ordering_key = 'o' AND headers = '{{\"n\":1}}' \
         AND content_type = 'text/plain' AND deliver_at BETWEEN {early} AND {late}"
    );
    assert_eq!(case.count(&columns).await, 1);

    // More than one statement takes.
    case.library.commit(Call::Enqueue((0..2600).map(message).collect())).await;
    let query = format!(
        "SELECT message_id FROM {} WHERE deliver_at IS NULL ORDER BY id",
        case.target.table
    );
    assert_eq!(case.db.texts(&query).await, Vec::from_iter((0..2600).map(|n| n.to_string())));
}

pub async fn every_byte_value_and_hostile_text_stay_as_they_are(case: Case) {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let hostile = "'\"; \\ ? $1 :body -- 😀 surehop_outbox ";
    let sent = [Vec::from_iter(0..=255), Vec::new()].map(|body| {
        let message = Message::bytes(body).id(hostile).ordering_key(hostile);
        message.header(hostile, format!("\0{hostile}")).to_queue(&queue)
    });
    case.library.commit(Call::Enqueue(sent.to_vec())).await;
    relayed(&case, &sandbox, async {
        for (arrived, sent) in sandbox.tap(&queue).await.take(2).await.iter().zip(&sent) {
            assert_eq!((&arrived.body, &arrived.id), (&sent.body, &sent.id));
            assert_eq!(arrived.ordering_key, sent.ordering_key);
            assert_eq!(arrived.headers.get(hostile), sent.headers.get(hostile));
        }
    })
    .await;
}

pub async fn a_refusal_leaves_the_transaction_good(case: Case) {
    // A bare statement checks nothing. The relay parks such a row.
    let checks = !(case.library.is_plain_sql && case.db.engine == Engine::Sqlite);
    let tx = case.library.begin();
    tx.call(Call::Enqueue(vec![message("before")])).await.unwrap();
    let invalid = [
        (message("long").to("orders", "é".repeat(128)), "255 bytes"),
        (message("nowhere").to("", ""), "give an exchange or a queue"),
        (message(""), "empty"),
        (message("no timer").timer_key("k"), "no delay"),
        (message("far").delay(seconds(101 * 366 * 86_400)), "100 years"),
    ];
    for (message, named) in invalid {
        match tx.call(Call::Enqueue(vec![message])).await {
            Err(refusal) => assert!(checks && refusal.contains(named), "{refusal}"),
            Ok(_) => assert!(!checks, "{named}"),
        }
    }
    tx.call(Call::Enqueue(vec![message("after")])).await.unwrap();
    tx.commit().await;
    assert_eq!(case.count("message_id IN ('before', 'after')").await, 2);
    assert_eq!(case.count("1 = 1").await, if checks { 2 } else { 7 });
}

pub async fn timers_are_moved_and_cancelled_until_the_relay_takes_them(case: Case) {
    let library = &case.library;
    library.commit(Call::Enqueue(["a", "a", "A", "a ", "taken"].map(timer).to_vec())).await;
    case.db
        .execute(&format!(
            "UPDATE {} SET state = 'taken' WHERE timer_key = 'taken'",
            case.target.table
        ))
        .await;
    let tomorrow = (Utc::now() + seconds(86_400)).trunc_subsecs(0);
    for (key, in_time) in [("a", true), ("a", true), ("taken", false), ("unknown", false)] {
        assert_eq!(library.commit(Call::Reschedule(key.into(), tomorrow)).await, in_time, "{key}");
    }
    let [early, late] = [86_390, 86_410].map(|at| case.db.engine.due_in(at * 1_000_000_i64));
    assert_eq!(case.count(&format!("deliver_at BETWEEN {early} AND {late}")).await, 2);

    let tx = library.begin();
    assert_eq!(tx.call(Call::Cancel("A".into())).await, Ok(true));
    tx.roll_back().await;
    for (key, in_time) in [("a", true), ("a", false), ("taken", false)] {
        assert_eq!(library.commit(Call::Cancel(key.into())).await, in_time, "{key}");
    }
    assert_eq!(case.count("1 = 1").await, 3);
}

pub async fn a_timer_is_cancelled_by_one_or_sent_and_never_both(case: Case) {
    const TIMERS: u64 = 60;
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let mut tap = sandbox.tap(&queue).await;
    relayed(&case, &sandbox, async {
        case.library.commit(Call::Enqueue(vec![message("first").to_queue(&queue)])).await;
        tap.next().await;
        // From a timer that the relay gets first, to one that it never gets.
        let delay = |n| if n == TIMERS - 1 { seconds(3600) } else { millis(n % 12) };
        let mut cancelled = BTreeSet::new();
        for n in 0..TIMERS {
            let timer = message(n).to_queue(&queue).delay(delay(n)).timer_key(n);
            case.library.commit(Call::Enqueue(vec![timer])).await;
            if n == 0 {
                eventually("the relay has sent it", async || case.count("1 = 1").await == 0).await;
            }
            let rivals = [(); 2].map(|()| case.library.commit(Call::Cancel(n.to_string())));
            let winners = join_all(rivals).await.into_iter().filter(|&won| won).count();
            assert!(winners <= 1, "{n}");
            cancelled.extend((winners == 1).then_some(n));
        }
        eventually("the outbox is empty", async || case.count("1 = 1").await == 0).await;
        let sent =
            BTreeSet::from_iter(tap.rest().await.iter().map(|sent| sent.id.parse().unwrap()));
        assert!(sent.contains(&0) && cancelled.contains(&(TIMERS - 1)));
        assert_eq!(sent, &BTreeSet::from_iter(0..TIMERS) - &cancelled);
    })
    .await;
}

pub async fn an_error_names_its_fix(case: Case) {
    let missing = Target { table: "missing".parse().unwrap(), ..case.target.clone() };
    let mut broken = vec![(missing, "missing", "`outbox-relay migrate`")];
    if case.db.engine != Engine::Sqlite {
        let stranger = Target { url: case.db.login("SELECT").await.1, ..case.target.clone() };
        broken.push((stranger, "denied", "GRANT INSERT"));
    }
    for (target, cause, fix) in broken {
        let library = case.reopened(target).await;
        let tx = library.begin();
        let error = tx.call(Call::Enqueue(vec![message(1)])).await.unwrap_err();
        tx.roll_back().await;
        assert!(error.contains(cause), "{error}");
        // In another language, the database's own words are all there is.
        assert!(
            library.is_plain_sql || error.contains(fix) && !error.contains("at line"),
            "{error}"
        );
    }
}
