//! Searching a whole dead-letter queue, from the command and in the console.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use surehop_consumer::{Message, Queued};
use surehop_testkit::*;

use crate::console::{Console, assert_shows, target};
use crate::{dead_letter, json, refusal, surehop};

const FILLERS: u32 = 1500;

/// Fillers, and then three that each say "Zoë" in a way of their own.
async fn fill(sandbox: &Sandbox, queue: &str) {
    let with_body = |id: &str, body: Vec<u8>| {
        let mut letter = dead_letter(queue, id, "bad card").header("tenant", id);
        letter.body = body.into();
        letter
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(format!("{} Zoë at the end", "padding ".repeat(10_000)).as_bytes()).unwrap();
    let (mut packed, mut latin) =
        (with_body("packed", gzip.finish().unwrap()), with_body("latin", b"Zo\xeb".into()));
    packed.properties.content_encoding = Some("gzip".into());
    latin.properties.content_type = Some("text/plain; charset=ISO-8859-1".into());
    latin.properties.timestamp = Some(1_000_000_000);
    let fillers = (0..FILLERS).map(|id| dead_letter(queue, id, &format!("timed out after {id} s")));
    sandbox
        .send(fillers.chain([
            with_body("escaped", br#"{"name":"Zo\u00eb"}"#.into()),
            packed,
            latin,
        ]))
        .await;
}

async fn assert_is_as_it_was(sandbox: &Sandbox, queue: &str) {
    let arrivals = sandbox.tap(&format!("{queue}.dlq")).await.take(FILLERS as usize + 3).await;
    let expected = (0..FILLERS)
        .map(|id| id.to_string())
        .chain(["escaped", "packed", "latin"].map(String::from));
    assert!(arrivals.iter().map(|arrival| arrival.id.clone()).eq(expected));
}

fn ids(report: &Value) -> Vec<&str> {
    report["messages"].as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_command_searches_all_of_a_queue_and_leaves_its_order() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    fill(&sandbox, &queue).await;
    for (flags, found) in [
        ("--contains ZOË", &["escaped", "packed", "latin"][..]),
        ("--contains zoë --skip 1 --count 1", &["packed"]),
        ("--id 1499", &["1499"]),
        ("--id 3 --count 1", &["3"]),
        ("--count 2", &["0", "1"]),
        ("--count 2 --skip 2", &["2", "3"]),
        ("--header tenant=escaped", &["escaped"]),
        ("--since 2001-09-09T00:00:00Z --before 2001-09-10T00:00:00Z", &["latin"]),
    ] {
        assert_eq!(
            ids(&json(&mut surehop(&sandbox, &format!("dlq list {queue} {flags}"))).await),
            found,
            "{flags}"
        );
    }
    for (flag, is_whole) in [("", false), (" --full", true)] {
        let shown = Process::succeed(&mut surehop(
            &sandbox,
            &format!("dlq show {queue} --id packed{flag}"),
        ))
        .await;
        assert_eq!(shown.contains("Zoë at the end"), is_whole);
    }
    let question =
        refusal(&mut surehop(&sandbox, &format!("dlq drop {queue} --contains zoë"))).await;
    assert_shows(&question, &["the 3 messages", "--contains \"zoë\""]);
    assert_is_as_it_was(&sandbox, &queue).await;
}

#[tokio::test]
async fn the_consoles_links_last_and_its_downloads_can_be_imported() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    fill(&sandbox, &queue).await;
    let (console, list) =
        (Console::start(&sandbox, &[]).await, format!("/dead-letters?queue={queue}.dlq"));
    assert_shows(&console.page(&format!("{list}&page=59")).await, &[">1499</a>", "1,503 of 1,503"]);
    assert_shows(&console.page(&format!("{list}&page=30")).await, &[">750</a>"]);
    assert_shows(
        &console.page(&format!("{list}&header=tenant%3Dlatin&until=2002-01-01T00:00")).await,
        &["Messages · 1<"],
    );
    let found = console.page(&format!("{list}&search=zo%C3%AB")).await;
    assert_shows(&found, &["Messages · 3<"]);

    let later = Console::start(&sandbox, &["--read-only"]).await;
    let message = later.page(&target(&found, "packed")).await;
    assert!(
        target(&message, "Back to the list").ends_with("search=zo%C3%AB")
            && !message.contains("at the end")
    );
    assert_shows(&later.page(&target(&message, "Show all of it")).await, &["Zoë at the end"]);
    let lines = later.page(&target(&found, "Download all that match")).await;
    let exported = Vec::from_iter(lines.lines().map(|line| Queued::from_json(line).unwrap()));
    assert_eq!((exported.len(), &exported[2].message().body[..]), (3, &b"Zo\xeb"[..]));
    assert_is_as_it_was(&sandbox, &queue).await;
}

#[tokio::test]
async fn the_command_edits_a_dead_letter_and_deletes_a_mistyped_queue() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([dead_letter(&queue, "a", "no"), dead_letter(&queue, "b", "no")]).await;
    assert_eq!(
        json(&mut surehop(&sandbox, &format!("dlq edit {queue} --id b --body mended --yes"))).await
            ["done"],
        1
    );
    let copy = sandbox.tap(&queue).await.next().await;
    assert_eq!(
        (copy.text().as_str(), copy.headers.text("surehop-edited-from")),
        ("mended", Some("b"))
    );
    sandbox.until_depth(&format!("{queue}.dlq"), 1).await;

    let typo = sandbox.name("wrok");
    let mut consumer = Process::spawn(&mut surehop(&sandbox, &format!("consume {typo} -- true")));
    consumer.until_output("did not exist, and is now created").await;
    eventually("it consumes", async || sandbox.stats(&typo).await.1 == 1).await;
    let delete = |flag: &str| surehop(&sandbox, &format!("queue delete {typo}{flag}"));
    assert_shows(&refusal(&mut delete(" --yes")).await, &["a consumer"]);
    consumer.end(Signal::SIGTERM).await;
    sandbox.send([Message::bytes("").to_queue(&typo)]).await;
    assert_shows(&refusal(&mut delete("")).await, &["1 message", "--yes"]);
    Process::succeed(&mut delete(" --yes")).await;
    assert_shows(&refusal(&mut delete(" --yes")).await, &["there is no queue"]);
    sandbox.delete_queue(&format!("{typo}.dlq")).await;
}
