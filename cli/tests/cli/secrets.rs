//! A secret that is planted in each input comes out nowhere.

use std::os::unix::fs::PermissionsExt;

use surehop_consumer::Message;
use surehop_testkit::*;

use crate::console::Console;
use crate::{dead_letter, surehop};

#[tokio::test(flavor = "multi_thread")]
async fn no_url_shows_its_secret_however_it_is_wrong() {
    let sandbox = Sandbox::new().await;
    let variables = [
        ("DATABASE_URL", "postgres"),
        ("DATABASE_URL", "mysql"),
        ("AMQP_URL", "amqp"),
        ("REDIS_URL", "redis"),
        ("SUREHOP_MANAGEMENT_URL", "http"),
    ];
    let (port, _claim) = claim_ports();
    let try_each_form = async |(variable, scheme): (&str, &str)| {
        for rest in [
            format!("u:s3cret@127.0.0.1:{port}/0"),
            format!("u:s3cret/x#y@127.0.0.1:{port}"),
            "u:s3cret@127.0.0.1:no-port".into(),
            format!("127.0.0.1:{port}/0?sslpassword=s3cret"),
            format!("127.0.0.1:{port}/0?password=s3cret"),
        ] {
            let mut doctor = surehop(&sandbox, "doctor");
            doctor.env(variable, format!("{scheme}://{rest}")).env("RUST_LOG", "debug");
            let (code, output) = Process::run(&mut doctor).await;
            assert!(code != Some(0) && !output.contains("s3cret"), "{scheme}://{rest}: {output}");
        }
    };
    futures_util::future::join_all(variables.map(try_each_form)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_command_prints_of_its_environment_stays_out_of_its_dead_letter() {
    let sandbox = Sandbox::new().await;
    let queue = sandbox.queue("work").await;
    sandbox.send([Message::bytes("x").to_queue(&queue)]).await;
    let mut consume = surehop(&sandbox, &format!("consume {queue} --max-retries 0 -- sh -c"));
    consume.arg("echo $DATABASE_URL [$SUREHOP_CONSOLE_TOKEN] >&2; exit 1");
    consume
        .env("DATABASE_URL", "postgres://shop:s3cret@db/shop")
        .env("SUREHOP_CONSOLE_TOKEN", "a s3cret of twenty letters");
    let process = Process::spawn(&mut consume);
    let letter = sandbox.tap(&format!("{queue}.dlq")).await.next().await;
    let reason = letter.headers.text("surehop-dead-reason").unwrap();
    assert!(reason.contains("@db/shop []") && !reason.contains("s3cret"), "{reason}");
    assert!(!process.output().contains("s3cret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn another_user_of_the_machine_gets_neither_an_export_nor_a_database_nor_the_console() {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(Engine::Sqlite).await);
    let (queue, folder) = (sandbox.queue("work").await, tempfile::tempdir().unwrap());
    sandbox.send([dead_letter(&queue, 1, "no")]).await;
    let export = folder.path().join("letters.jsonl");
    Process::succeed(surehop(&sandbox, &format!("queue export {queue}.dlq")).arg(&export)).await;
    let database = db.url.strip_prefix("sqlite://").unwrap().split('?').next().unwrap();
    for path in [export, database.into()] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
    }

    let mut console = Console::start(&sandbox, &["--queue", &queue]).await;
    console.until_page("/", &queue).await;
    console.token = None;
    for path in ["/", "/dead-letters", "/metrics"] {
        assert!(!console.get(path).send().await.unwrap().status().is_success(), "{path}");
    }
}
