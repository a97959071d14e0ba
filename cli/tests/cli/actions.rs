//! An action in the console does what its question said, once, and tells how far it came.

use surehop_consumer::{Message, Queued};
use surehop_testkit::*;

use crate::console::{Console, assert_shows, between, status, target, with_form};
use crate::{dead_letter, file, refusal, surehop};

on_every_database!(rows_in_each_state_are_listed_and_only_the_counted_ones_are_changed);

async fn park(db: &TestDatabase, count: u32, reason: &str) {
    db.execute(&format!(
        "INSERT INTO surehop_outbox (message_id, exchange, routing_key, body, state, last_error) \
         SELECT 'filler', '', 'q', 'x', 'parked', '{reason}' FROM {}",
        TestDatabase::numbers(count)
    ))
    .await;
}

#[tokio::test]
async fn a_drop_takes_what_its_question_counted_and_only_once() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let (dlq, console) = (format!("{queue}.dlq"), Console::start(&sandbox, &[]).await);
    let list = format!("/dead-letters?queue={dlq}");
    assert_shows(&console.page(&list).await, &["No dead letters"]);
    let send = async |ids: std::ops::Range<u32>, reason| {
        sandbox.send(ids.map(|id| dead_letter(&queue, id, reason))).await
    };
    send(0..40, "HTTP 503").await;
    send(40..45, "HTTP 404").await;
    assert_shows(&console.page(&list).await, &["45 waiting now", "Not looked into yet"]);

    let group = format!("{list}&group=HTTP+503");
    let (question, answer) = console.ask(&group, "Drop group").await;
    assert_eq!(question, format!("Drop 40 dead letters in {dlq} with the reason “HTTP 503”?"));
    send(45..100, "HTTP 503").await;
    assert_shows(&console.page(&group).await, &["100 waiting now", "has changed since that look"]);
    let (first, second) = tokio::join!(console.submit(&answer, &[]), console.submit(&answer, &[]));
    assert!(first == second && first.starts_with(&group), "{first} {second}");
    assert_shows(&console.page(&first).await, &["40 done", "60 waiting now"]);
    assert_eq!(console.submit(&answer, &[]).await, first);
    assert_shows(&console.page(&answer.replace("/act", "/confirm")).await, &["ordered already"]);

    // With no look behind it, the question counts the queue.
    let fresh = Console::start(&sandbox, &[]).await;
    let question = fresh.page(&format!("/confirm?action=Drop&queue={dlq}")).await;
    assert_shows(&question, &["Drop 60 dead letters"]);
    Process::succeed(&mut surehop(&sandbox, &format!("dlq replay {queue} --count 10"))).await;
    send(100..101, "late").await;
    fresh
        .page(&fresh.submit(&between(&question, "method=\"post\" action=\"", "\""), &[]).await)
        .await;
    assert_eq!(sandbox.tap(&dlq).await.next().await.id, "100");
}

#[tokio::test]
async fn a_paced_replay_can_be_stopped_and_its_record_outlives_a_kill() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    let (dlq, mut console) = (format!("{queue}.dlq"), Console::start(&sandbox, &[]).await);
    sandbox.send((0..1000).map(|id| dead_letter(&queue, id, "no"))).await;
    let (list, mut tap) = (format!("/dead-letters?queue={dlq}&search="), sandbox.tap(&queue).await);

    let (_, answer) = console.ask(&list, "Replay all").await;
    let job = console.submit(&answer, &[("pace", "5")]).await;
    tap.next().await;
    console.submit(&format!("/job/{}/stop", job.rsplit('=').next().unwrap()), &[]).await;
    let done: u32 =
        between(&console.page(&job).await, "stopped; ", " of 1,000 done").parse().unwrap();
    assert_eq!(tap.take(done as usize - 1).await.last().unwrap().id, (done - 1).to_string());
    sandbox.until_depth(&dlq, 1000 - done).await;

    let (_, answer) = console.ask(&list, "Replay all").await;
    let job = console.submit(&answer, &[("pace", "5")]).await;
    tap.take(12).await;
    console.process.end(Signal::SIGKILL).await;
    let console = Console::start(&sandbox, &[]).await;
    assert_eq!(console.submit(&answer, &[]).await, job, "it is not run again");
    let record = console.page("/activity").await;
    assert_shows(&record, &["5 a second", "127.0.0.1", &format!("{done} of 1,000 done")]);
    let number = |start, end| between(&record, start, end).parse::<usize>().unwrap();
    let (known, in_doubt) =
        (number("ended before it did; ", " done"), number("up to ", " may be in both"));
    assert!((known..=known + in_doubt).contains(&(12 + tap.rest().await.len())), "{record}");
}

#[tokio::test]
async fn a_replay_that_loses_its_broker_says_how_far_it_came() {
    let sandbox = Sandbox::new().await;
    let (queue, proxy) = (sandbox.queue("work").await, Proxy::to(&sandbox.url).await);
    let console = Console::start(&sandbox, &["--amqp-url", &proxy.url]).await;
    sandbox.send((0..1000).map(|id| dead_letter(&queue, id, "no"))).await;
    let (_, answer) =
        console.ask(&format!("/dead-letters?queue={queue}.dlq&search="), "Replay all").await;
    let job = console.submit(&answer, &[("pace", "5")]).await;
    sandbox.tap(&queue).await.take(12).await;
    proxy.interrupt().await;
    assert_shows(&console.page(&job).await, &[" done; up to ", "may be in both places"]);
}

#[tokio::test]
async fn the_record_takes_a_torn_line_and_refuses_what_is_not_its_own() {
    let sandbox = Sandbox::new().await;
    let stored = include_str!("../../../development/compat/stored/2/console-record.jsonl");
    let record = file(format!("\u{feff}{}\r\n{{\"job\":9,\"wh", stored.replace('\n', "\r\n")));
    let flags = ["--record", record.path().to_str().unwrap()];
    for _ in 0..2 {
        let console = Console::start(&sandbox, &flags).await;
        assert_shows(
            &console.page("/activity").await,
            &["Ada, session", "2 done", "ended before it did; 8 done; up to 18"],
        );
        assert_shows(
            &refusal(surehop(&sandbox, "console").args(flags)).await,
            &["another console uses it"],
        );
        let mut process = console.process;
        process.end(Signal::SIGTERM).await;
    }
    let notes = file("my notes\n");
    assert_shows(
        &refusal(surehop(&sandbox, "console --record").arg(notes.path())).await,
        &["no console wrote"],
    );
}

#[tokio::test]
async fn an_edit_keeps_line_ends_and_names_the_original() {
    let sandbox = Sandbox::new().await;
    let (queue, console) = (sandbox.queue("work").await, Console::start(&sandbox, &[]).await);
    let mut letter = dead_letter(&queue, "order-7", "no");
    letter.body = "\n{\"note\": \"</textarea>\"}".into();
    sandbox.send([letter]).await;
    let message = console.page(&format!("/message?queue={queue}.dlq&message=order-7")).await;
    let form = console.page(&target(&message, "Edit and replay")).await;
    assert_shows(&form, &["\n\n{&#34;note&#34;: &#34;&#60;/textarea&#62;", "checked"]);
    let action = between(&form, "method=\"post\" action=\"", "\"");
    let broken = with_form(
        console.post(&action).header("origin", &console.url),
        &[("body", "{"), ("is_json", "true")],
    );
    assert_eq!(status(broken).await, 422);

    let long = "é".repeat(100_000);
    let job = console
        .submit(&action, &[("body", &format!("[\r\n\"{long}\"]")), ("is_json", "true")])
        .await;
    assert_shows(&console.page(&job).await, &["1 done", "No dead letters"]);
    let copy = sandbox.tap(&queue).await.next().await;
    assert_eq!(
        (copy.text(), copy.headers.text("surehop-edited-from")),
        (format!("[\n\"{long}\"]"), Some("order-7"))
    );
    assert_ne!(copy.id, "order-7");
}

async fn rows_in_each_state_are_listed_and_only_the_counted_ones_are_changed(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    let row = |id: &str| {
        Message::bytes(format!("{{\"name\":\"Zo\\u00eb {id}\"}}"))
            .id(id)
            .to_queue("q")
            .header("tenant", 7)
    };
    db.enqueue([
        row("first").ordering_key("k"),
        row("second").ordering_key("k"),
        row("<i>").delay(seconds(60)),
        row("slow"),
    ])
    .await;
    for (id, state) in
        [("first", "parked"), ("second", "held"), ("<i>", "retrying"), ("slow", "deferred")]
    {
        db.execute(&format!(
            "UPDATE surehop_outbox SET state = '{state}', key_hash = length(ordering_key) WHERE message_id = '{id}'"
        ))
        .await;
    }
    assert_shows(
        &console.page("/parked").await,
        &["Holds up row 2", "Retrying 1", "Deferred 1", "Behind 1"],
    );
    assert_shows(&console.page("/rows?state=held").await, &["#2 second", "Waits for row 1"]);
    assert_shows(&console.page("/rows?state=retrying").await, &["#3 &#60;i&#62;"]);
    assert_shows(&console.page("/rows?state=deferred").await, &["#4 slow"]);
    let line = console.page(&target(&console.page("/row/1").await, "Download")).await;
    let exported = Queued::from_json(&line).unwrap();
    assert_eq!(
        (&exported.message().body, exported.message().ordering_key.as_deref()),
        (&row("first").body, Some("k"))
    );
    assert_eq!(exported.message().headers.integer("tenant"), Some(7));

    park(&db, 501, "unroutable").await;
    let (question, answer) =
        console.ask("/parked?search=ZO%C3%8B+first", "Discard all that match").await;
    assert_eq!(question, "Discard 1 parked row mentioning “ZOË first”?");
    assert_shows(
        &console.page(&console.submit(&answer, &[]).await).await,
        &["1 done", "Nothing matches"],
    );
    let (question, answer) = console.ask("/parked", "Retry all").await;
    assert_eq!(question, "Retry 501 parked rows?");
    park(&db, 7, "unroutable").await;
    assert_shows(&console.page(&console.submit(&answer, &[]).await).await, &["501 done"]);
    assert_eq!(db.count("state = 'parked'").await, 7);
}

#[tokio::test]
async fn the_last_of_many_rows_is_found_and_a_locked_one_does_not_hide_what_was_deleted() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Postgres).await);
    let console = Console::start(&sandbox, &["--database-url", &db.url]).await;
    park(&db, 50_500, "unroutable").await;
    park(&db, 1, "the odd one").await;
    let mut page = console.page("/parked?search=odd").await;
    while page.contains("Go on with the rest</a>") {
        page = console.page(&format!("/parked{}", target(&page, "Go on with the rest"))).await;
    }
    assert_shows(&page, &["#50501 filler"]);

    db.execute("DELETE FROM surehop_outbox WHERE id > 2500").await;
    let (_, answer) = console.ask("/parked", "Discard all").await;
    let mut holder = db.begin().await;
    holder.execute("SELECT 1 FROM surehop_outbox WHERE id = 2400 FOR UPDATE").await;
    assert_shows(&console.page(&console.submit(&answer, &[]).await).await, &["1998 of 2500 done"]);
    assert_eq!(db.count("1 = 1").await, 502);
}
