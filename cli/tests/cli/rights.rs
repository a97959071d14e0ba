//! Logins that may do only a part.

use surehop_testkit::*;

use crate::doctor::problems;
use crate::{json, surehop};

#[tokio::test(flavor = "multi_thread")]
async fn a_restricted_login_gets_its_work_done_and_is_told_what_it_cannot_see() {
    let broker = ManagedBroker::start(&[]).await;
    let (sandbox, queue) = (&broker.sandbox, broker.sandbox.queue("work").await);
    let hides = sandbox.is_from_4_3().await;
    let own = format!("^{queue}");
    let url = broker.login("worker", [&own; 3]).await;
    let stats =
        Process::succeed(&mut surehop(sandbox, &format!("queue stats {queue} --amqp-url {url}")))
            .await;
    assert!(
        stats.contains(&format!("{queue}.dlq")) && stats.contains("no permission") == hides,
        "{stats}"
    );
    let doctor = Process::succeed(&mut surehop(
        sandbox,
        &format!("doctor --queue {queue} --amqp-url {url}"),
    ))
    .await;
    assert_eq!(doctor.contains("may not see"), hides, "{doctor}");

    let url = broker
        .login(
            "sender",
            [r"^surehop\.delay\.", r"^surehop\.delay\.|^amq\.default$", r"^surehop\.delay\."],
        )
        .await;
    let words = format!(
        "publish --exchange= --key missing --delay 1s --body x --ladder surehop.delay --amqp-url {url}"
    );
    let (code, output) = Process::run(&mut surehop(sandbox, &words)).await;
    let (expected_code, named) = if hides { (0, "write permission") } else { (1, "no queue") };
    assert!(code == Some(expected_code) && output.contains(named), "{output}");
}

#[tokio::test]
async fn doctor_goes_by_what_redis_lets_it_write() {
    let (sandbox, servers) = (Sandbox::new().await, Servers::take_turn().await);
    let mut redis = servers.prepare("redis");
    let users =
        "user careful on >s3cret ~* +@all -@dangerous\nuser reader on >s3cret ~* +@all -@write\n";
    std::fs::write(redis.folder().join("redis.conf"), users).unwrap();
    redis.start().await;
    let doctor = async |login: &str| {
        json(&mut surehop(
            &sandbox,
            &format!("doctor --redis-url {}", redis.url().replace("//", &format!("//{login}"))),
        ))
        .await
    };
    let findings = doctor("careful:s3cret@").await;
    assert!(
        problems(&findings).is_empty() && findings.to_string().contains("may not read its version"),
        "{findings}"
    );
    assert_eq!(problems(&doctor("reader:s3cret@").await), ["redis writes"]);

    let link = surehop::Redis::connect(&redis.url()).await.unwrap();
    for (command, named) in [
        (&["CONFIG", "SET", "maxmemory", "1"][..], "out of memory"),
        (&["REPLICAOF", "127.0.0.1", "0"], "replica"),
    ] {
        link.command::<()>(redis::cmd("CONFIG").arg(&["SET", "maxmemory", "0"])).await.unwrap();
        link.command::<()>(redis::cmd(command[0]).arg(&command[1..])).await.unwrap();
        let findings = doctor("").await;
        assert!(
            problems(&findings) == ["redis writes"] && findings.to_string().contains(named),
            "{findings}"
        );
    }
}

on_database_servers!(doctor_fails_a_login_that_could_not_relay);

async fn doctor_fails_a_login_that_could_not_relay(engine: Engine) {
    let (sandbox, db) = (Sandbox::new().await, TestDatabase::migrated(engine).await);
    for (privileges, expected) in [
        ("SELECT, INSERT, UPDATE, DELETE", &["relay"][..]),
        ("SELECT, INSERT, UPDATE", &["table", "relay"]),
        ("SELECT, UPDATE, DELETE", &["table", "relay"]),
    ] {
        let url = db.login(privileges).await.1;
        let findings = json(&mut surehop(&sandbox, &format!("doctor --database-url {url}"))).await;
        assert_eq!(problems(&findings), expected, "{privileges}: {findings}");
    }
    assert_eq!(db.count("1 = 1").await, 0);
}
