//! The order story on exactly the privileges in `docs/privileges.md`.

use surehop_consumer::*;
use surehop_migrations::internal::Statement;
use surehop_outbox_relay::Relay;
use surehop_testkit::*;
use tokio_util::sync::CancellationToken;

use crate::doctor::problems;
use crate::json;

const ROLES: [&str; 4] = ["app", "relay", "consumer", "operator"];

/// The first block of code under a heading.
fn documented(heading: &str) -> &'static str {
    let section = include_str!("../../../docs/privileges.md").split_once(heading).unwrap().1;
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

#[tokio::test(flavor = "multi_thread")]
async fn each_part_does_its_work_on_the_documented_privileges() {
    let broker = ManagedBroker::start(&[]).await;
    for line in documented("## RabbitMQ").lines() {
        let words = shlex::split(line).unwrap();
        broker.login(&words[2], [3, 4, 5].map(|index| &*words[index])).await;
    }
    let refusals = [
        ("//shop_app:wrong@", "", "the password is wrong"),
        ("//shop_app:s3cret@", "/missing", "does not exist"),
    ];
    for (login, vhost, named) in refusals {
        let url = broker.server.url().replace("//", login) + vhost;
        let error = Broker::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(named) && !error.contains("logfile"), "{error}");
    }
    order_story::<sqlx::Postgres>(&broker, Engine::Postgres, "## PostgreSQL").await;
    order_story::<sqlx::MySql>(&broker, Engine::MySql, "## MySQL").await;
}

async fn order_story<DB: SqlDatabase>(broker: &ManagedBroker, engine: Engine, heading: &str) {
    let db = TestDatabase::empty(engine).await;
    let schema = engine.pick("messaging", db.name(), "");
    let table: Table = format!("{schema}.outbox").parse().unwrap();
    migrate(&db.database, &table).await.unwrap();
    let (mut grants, mut urls) = (documented(heading).replace("messaging", schema), Vec::new());
    for role in ROLES {
        let (account, url) = db.bare_login().await;
        grants = grants.replace(&format!("shop_{role}"), &account);
        urls.push(url);
    }
    db.execute(&grants).await;
    let amqp_url =
        |role: &str| broker.server.url().replace("//", &format!("//shop_{role}:s3cret@"));
    let connect = async |role| Broker::connect(&amqp_url(role)).await.unwrap();
    let pool = async |url| sqlx::Pool::<DB>::connect(url).await.unwrap();
    let (app, consumers_pool) = (pool(&urls[0]).await, pool(&urls[2]).await);
    let operator = |words: &str| {
        let mut command = Process::command(env!("CARGO_BIN_EXE_surehop"));
        command.args(words.split(' ')).args(["--table", &table.to_string()]);
        command.env("AMQP_URL", amqp_url("operator")).env("DATABASE_URL", &urls[3]);
        command
    };

    let (queue, consumers_broker) =
        (format!("orders.{}", unique("timeout")), connect("consumer").await);
    let topology = Topology::new().exchange(Exchange::topic("orders")).queue(Queue::new(&queue));
    consumers_broker.declare(&topology.bind("orders", &queue, &queue)).await.unwrap();
    let inbox = Inbox::new(&consumers_pool, "close").beside(table.clone()).retention(seconds(10));
    let handler = inbox.handler(async |_, order: Delivery<i64>| match *order {
        0 => Err("poison".into()),
        _ => Ok(()),
    });
    let consumer = Consumer::new(&consumers_broker, &*queue).retry(Retry::fixed(millis(10)));
    let relay = Relay::new(Database::from_url(&urls[1]).unwrap(), &connect("relay").await);
    let relay = relay.table(table.clone()).history(seconds(3600)).max_attempts(1);
    let (ledger, held) =
        (format!("{queue}.ledger"), HeldKeys::new(&consumers_pool).beside(table.clone()));
    let partitioned = Queue::new(&ledger).partitions(2);
    consumers_broker.declare(&Topology::new().queue(partitioned.clone())).await.unwrap();
    let holding = Consumer::new(&consumers_broker, partitioned).hold_key(held.clone());
    let refuse = async |_: Delivery<Raw>| Err(Failure::fatal("no"));
    let over = CancellationToken::new();

    let story = async {
        let _ends_the_others = over.drop_guard_ref();
        let (outbox, order) = (Outbox::new().table(table.clone()), |id: i64| {
            Message::json(&id).unwrap().id(id).to("orders", &queue)
        });
        let mut tx = app.begin().await.unwrap();
        let timers = [2, 3].map(|id| order(id).delay(seconds(3600)).timer_key(id));
        let others = [order(0), order(1), order(4).to("orders", "unbound")];
        outbox.enqueue_all(&mut tx, timers.into_iter().chain(others)).await.unwrap();
        assert_eq!(outbox.cancel(&mut tx, Timer::key(2)).await.unwrap(), TimerChange::Done(1));
        let moved = outbox.reschedule(&mut tx, Timer::key(3), millis(1)).await.unwrap();
        assert_eq!(moved, TimerChange::Done(1));
        let keyed = order(6).delay(seconds(3600)).scoped_timer_key("order", 6);
        outbox.enqueue_keyed(&mut tx, keyed, Keyed::Throttle).await.unwrap();
        for answer in [TimerChange::Done(1), TimerChange::NotFound] {
            assert_eq!(outbox.cancel(&mut tx, Timer::scoped("order", 6)).await.unwrap(), answer);
        }
        let dropped = Message::bytes("").to("orders", "nobody").mandatory(false);
        let schedule = Schedule::new("sweep", Timing::every(seconds(1)).unwrap(), dropped);
        outbox.set_schedule(&mut tx, &schedule).await.unwrap();
        let call = engine.pick("SELECT", "CALL", "");
        tx.run_query(Statement::once(format!("{call} {table}_cancel('2')"))).await.unwrap();
        tx.commit().await.unwrap();
        Producer::new(&connect("app").await).publish(order(5).delay(millis(20))).await.unwrap();

        let handled = format!("SELECT message_key FROM {} ORDER BY 1", table.inbox());
        let mut seen = std::collections::BTreeSet::new();
        eventually("all are handled", async || {
            seen.extend(db.texts(&handled).await);
            seen.iter().eq(["1", "3", "5"])
        })
        .await;
        broker.sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
        let has_run =
            async || json(&mut operator("schedule list")).await[0]["last_run"].is_string();
        eventually("the schedule has run", has_run).await;
        for words in [
            "schedule remove sweep".to_owned(),
            "saga list --stuck 1h".to_owned(),
            "outbox retry --all".to_owned(),
            format!("dlq list {queue}"),
            format!("dlq replay {queue}"),
        ] {
            Process::succeed(&mut operator(&words)).await;
        }
        broker.sandbox.until_depth(&format!("{queue}.dlq"), 1).await;
        Process::succeed(&mut operator(&format!("dlq drop {queue} --yes"))).await;
        eventually("the row is discarded", async || {
            Process::succeed(&mut operator("outbox discard --all --yes")).await;
            db.integers(&format!("SELECT COUNT(*) FROM {table}")).await == [0]
        })
        .await;
        broker.sandbox.send([1, 2].map(|id| order(id).to_queue(&ledger).ordering_key("a"))).await;
        for action in ["replay", "discard", "discard"] {
            let parked = async || held.list(&HeldFilter::new().parked(), 1).await.unwrap().pop();
            eventually("a key is parked", async || parked().await.is_some()).await;
            Process::succeed(&mut operator(&format!(
                "held {action} {} --yes",
                parked().await.unwrap().id
            )))
            .await;
        }
        let findings = json(&mut operator(&format!("doctor --probe --queue {queue}"))).await;
        assert_eq!(problems(&findings), [""; 0], "{findings}");
        eventually("the inbox is cleaned", async || db.texts(&handled).await.is_empty()).await;
    };
    let (relayed, consumed, held_keys, ()) = tokio::join!(
        relay.run(over.cancelled()),
        consumer.run(handler, over.cancelled()),
        holding.run(refuse, over.cancelled()),
        story
    );
    held_keys.unwrap();
    relayed.unwrap();
    consumed.unwrap();
}

#[tokio::test]
async fn a_table_in_another_schema_is_not_taken_for_a_missing_one() {
    let db = TestDatabase::empty(Engine::Postgres).await;
    migrate(&db.database, &"messaging.surehop_outbox".parse().unwrap()).await.unwrap();
    let stranger = db.bare_login().await.1;
    for (url, table, fix) in [
        (&db.url, "surehop_outbox", "name the table messaging.surehop_outbox"),
        (&stranger, "surehop_outbox", "GRANT USAGE ON SCHEMA messaging"),
        (&stranger, "messaging.surehop_outbox", "GRANT"),
    ] {
        for words in ["doctor", "outbox status"] {
            let mut command = Process::command(env!("CARGO_BIN_EXE_surehop"));
            command.args(words.split(' ')).args(["--database-url", url, "--table", table]);
            let said = crate::refusal(&mut command).await;
            assert!(
                said.contains(fix) && !said.contains("migrate") && !said.contains("at line"),
                "{words}: {said}"
            );
        }
    }
}
