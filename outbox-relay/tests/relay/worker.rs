//! The `outbox-relay` program.

use std::io::{Read, Write};

use surehop_outbox_relay::*;
use surehop_producer::{Message, Outbox};
use surehop_testkit::*;

use crate::fixture::*;

/// Asks a worker that logs JSON, at the address that it has logged.
async fn get(process: &Process, path: &str) -> String {
    process.until_output("serving /healthz").await;
    let logs: Vec<serde_json::Value> =
        process.output().lines().map_while(|line| line.parse().ok()).collect();
    let serving =
        logs.iter().find(|log| log["message"].as_str().unwrap().starts_with("serving")).unwrap();
    let mut connection =
        std::net::TcpStream::connect(serving["address"].as_str().unwrap()).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn a_schema_that_it_does_not_know_is_refused_with_the_command_to_run() {
    let f = Fixture::with(TestDatabase::empty(Engine::Postgres).await, Sandbox::new().await).await;
    assert!(refusal(&mut f.worker("run")).await.contains("run `outbox-relay migrate"));
    let said = Process::succeed(&mut f.worker("migrate")).await;
    for words in ["applied 0001_outbox.sql", "applied 0005_later.sql", "migrations applied"] {
        assert!(said.contains(words), "{said}");
    }
    assert!(Process::succeed(&mut f.worker("migrate")).await.contains("already up to date"));
    let active = start(f.relay()).until_active().await;
    let standby = f.relay();
    let handle = standby.handle();
    let standby = tokio::spawn(standby.run(std::future::pending()));
    eventually("it stands by", async || handle.status().is_ready()).await;
    f.db.execute("INSERT INTO surehop_outbox_schema VALUES (99)").await;
    f.db.enqueue([f.message("during the upgrade")]).await;
    assert_eq!(f.tap().await.texts(1).await, ["during the upgrade"]);
    active.stop().await;
    assert!(matches!(
        soon("the standby", standby).await.unwrap(),
        Err(RelayError::Schema(SchemaError::TooNew { .. }))
    ));
    assert!(refusal(&mut f.worker("run")).await.contains("version 99"));
}

#[tokio::test]
async fn a_standby_takes_over_and_a_relay_starts_on_a_newer_schema_that_is_compatible() {
    let f = Fixture::new(Engine::Postgres).await;
    let active = start(f.relay()).until_active().await;
    let standby = start(f.relay());
    eventually("it stands by", async || standby.handle.status().is_ready()).await;
    f.db.execute("INSERT INTO surehop_outbox_schema VALUES (-99)").await;
    active.stop().await;
    standby.until_active().await.stop().await;

    let said = Process::succeed(&mut f.worker("migrate")).await;
    assert!(said.contains("already up to date, at version 99"), "{said}");
    let _relay = start(f.relay());
    f.db.enqueue([f.message("after the upgrade")]).await;
    assert_eq!(f.tap().await.texts(1).await, ["after the upgrade"]);
}

#[tokio::test]
async fn a_mistake_in_the_settings_is_named_without_a_password() {
    let outbox =
        "[[outbox]]\ndatabase_url = 'sqlite::memory:'\namqp_url = 'amqp://u:s3cret@127.0.0.1:1'\n";
    for (text, named) in [
        (format!("{outbox}max_atempts = 3"), "line 4: unknown field `max_atempts`"),
        (
            "[[outbox]]\ndatabse_url = 'postgres://u:s3cret@h/db'".into(),
            "unknown field `databse_url`",
        ),
        ("[[outbox]]\ndatabase_url = 'postgres://u:s3cret@h/db".into(), "line 2"),
        (format!("{outbox}max_attempts = 0"), "max_attempts must be at least 1"),
        (format!("{outbox}lease = '5 parsecs'"), "line 4"),
        (format!("{outbox}table = 'a; --'"), "invalid table name"),
        (format!("{outbox}notify = true"), "only on PostgreSQL"),
        (format!("{outbox}[[outbox.limit]]\nexchange = 'e'\nrate = '0/1s'"), "the count is 0"),
        (format!("{outbox}{outbox}"), "give each a `name`"),
        (outbox.replace(":1'", ":port'"), "invalid AMQP URL"),
        ("#".repeat(2 << 20), "1 MiB"),
        (String::new(), "no settings"),
        ("[[outbox]]".into(), "set DATABASE_URL"),
    ] {
        let output = refusal(worker("run --config").arg(file(&text).path())).await;
        assert!(output.contains(named), "{named}: {output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_worker_serves_several_outboxes_and_reports_on_them() {
    let (orders, billing) =
        (Fixture::new(Engine::Postgres).await, Fixture::new(Engine::Sqlite).await);
    let second_broker = Proxy::to(&amqp_url()).await;
    let settings = format!(
        "\u{feff}log_format = 'JSON'\nlisten = '127.0.0.1:0'\n\n\
         [[outbox]]\nname = 'orders'\nmax_attempts = 50\n\
         [[outbox]]\nname = 'billing'\ndatabase_url = '{}'\namqp_url = '{}'\ntable = 'billing_outbox'",
        billing.db.url, second_broker.url
    );
    let settings = file(&settings.replace('\n', "\r\n"));
    Process::succeed(orders.worker("migrate --config").arg(settings.path())).await;
    let mut process = Process::spawn(
        orders.worker("run --config").arg(settings.path()).env("SUREHOP_MAX_ATTEMPTS", "1"),
    );

    orders
        .db
        .enqueue([
            orders.message("order"),
            orders.unroutable(1).ordering_key(1),
            orders.message(2).ordering_key(1),
        ])
        .await;
    let mut transaction = billing.db.begin().await;
    Outbox::new()
        .table("billing_outbox".parse().unwrap())
        .enqueue(&mut transaction, billing.message("invoice"))
        .await
        .unwrap();
    transaction.commit().await;
    assert_eq!(orders.tap().await.texts(1).await, ["order"]);
    assert_eq!(billing.tap().await.texts(1).await, ["invoice"]);
    assert_eq!(second_broker.count_sent("invoice"), 1);

    assert!(get(&process, "/readyz").await.ends_with("orders: active\nbilling: active\n"));
    let expected = [
        r#"surehop_outbox_backlog_rows{outbox="orders"} 1"#,
        r#"surehop_outbox_parked_rows{outbox="orders"} 1"#,
        r#"surehop_outbox_backlog_age_seconds{outbox="billing"} 0"#,
        r#"surehop_outbox_publishes_total{outbox="billing",outcome="sent"} 1"#,
    ];
    eventually("the metrics show it all", async || {
        let metrics = get(&process, "/metrics").await;
        expected.iter().all(|expected| metrics.lines().any(|line| line == *expected))
    })
    .await;
    assert!(process.end(Signal::SIGINT).await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_for_a_database_and_a_broker_that_start_late() {
    let f = Fixture::new(Engine::MySql).await;
    let (database, broker) = (Proxy::to(&f.db.url).await, Proxy::to(&amqp_url()).await);
    [&database, &broker].iter().for_each(|proxy| proxy.set(Link::Cut));
    f.db.enqueue([f.message("x")]).await;
    let mut command = worker("run --listen 127.0.0.1:0 --log-format json");
    let process =
        Process::spawn(command.args(["--database-url", &database.url, "--amqp-url", &broker.url]));

    for (proxy, name) in [(&database, "database"), (&broker, "broker")] {
        eventually(name, async || {
            get(&process, "/readyz").await.contains(&format!("waiting for the {name}"))
        })
        .await;
        assert!(
            get(&process, "/readyz").await.contains(" 503 ")
                && get(&process, "/healthz").await.contains(" 200 ")
        );
        proxy.restore();
    }
    assert_eq!(f.tap().await.texts(1).await, ["x"]);
    assert!(get(&process, "/readyz").await.contains(" 200 "));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_through_pgbouncer_untold_and_leaves_no_setting_behind() {
    let servers = Servers::take_turn().await;
    let f = Fixture::new(Engine::Postgres).await;
    let direct: sqlx::postgres::PgConnectOptions = f.db.url.parse().unwrap();
    let target = format!(
        "host={} port={} user={}",
        direct.get_host(),
        direct.get_port(),
        direct.get_username()
    );
    let bouncer = servers.start("pgbouncer", &[&target]).await;
    let pooled = format!(
        "postgres://postgres@127.0.0.1:{}/{}",
        bouncer.port,
        direct.get_database().unwrap()
    );
    let through = |arguments| {
        let mut command = f.worker(arguments);
        command.env("DATABASE_URL", &pooled);
        command
    };
    Process::succeed(&mut through("migrate --table second_outbox")).await;

    let arguments = "run --notify --lease 3s --max-in-flight 20 --history 1s --max-attempts 1";
    let (mut first, _second) =
        (active_worker(&mut through(arguments)).await, Process::spawn(&mut through(arguments)));
    let options =
        pooled.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None);
    let (pool, mut tap) = (sqlx::PgPool::connect_with(options).await.unwrap(), f.tap().await);
    let extras = [f.message(1000).ordering_key(0).delay(millis(1)), f.unroutable("parked")];
    for (n, message) in f.numbered(0..1000, 10).into_iter().chain(extras).enumerate() {
        let mut transaction = pool.begin().await.unwrap();
        Outbox::new().through_pooler().enqueue(&mut transaction, message).await.unwrap();
        transaction.commit().await.unwrap();
        if n == 500 {
            first.end(Signal::SIGKILL).await;
        }
    }
    let (arrivals, duplicates) = tap.take_distinct(1001).await;
    assert_in_key_order(&arrivals);
    assert!(duplicates <= 20, "{duplicates} duplicates");
    f.until_parked(1).await;
    let pooled_admin = OutboxAdmin::new(Database::from_url(&pooled).unwrap(), Table::default());
    assert_eq!(pooled_admin.counts().await.unwrap().parked, 1);
    let held = "SELECT COUNT(*) FROM pg_locks JOIN pg_database ON database = oid \
                WHERE locktype = 'advisory' AND datname = current_database()";
    assert_eq!(f.db.integers(held).await, [0]);
    // The pooler has two sessions.
    let changed = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'enable_|timeout|jit|isolation'";
    for mut transaction in [pool.begin().await.unwrap(), pool.begin().await.unwrap()] {
        assert!(sqlx::raw_sql(changed).fetch_all(&mut *transaction).await.unwrap().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_over_tls_and_refuses_a_certificate_that_it_does_not_trust() {
    let servers = Servers::take_turn().await;
    let mut rabbit = servers.prepare("rabbitmq");
    let (Certificates { authority, certificate, key }, tls_port) =
        (Certificates::new(rabbit.folder()), rabbit.spare_port());
    let settings = format!(
        "listeners.ssl.1 = 127.0.0.1:{tls_port}\nssl_options.cacertfile = {authority}\nssl_options.certfile = {certificate}\n\
         ssl_options.keyfile = {key}\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true"
    );
    rabbit.start_with(&[&settings]).await;
    let amqps = format!(
        "--amqp-url amqps://localhost:{tls_port} --amqp-cert {certificate} --amqp-key {key}"
    );

    for engine in [Engine::Postgres, Engine::MySql] {
        let mut server = servers.prepare(engine.pick("postgres", "mysql", ""));
        let Certificates { authority: database_authority, certificate, key } =
            Certificates::new(server.folder());
        let (arguments, verify) = match engine {
            Engine::Postgres => (
                format!("--ssl=on --ssl_cert_file={certificate} --ssl_key_file={key}"),
                "sslmode=verify-full&sslrootcert",
            ),
            _ => (
                format!("--ssl-cert={certificate} --ssl-key={key}"),
                "ssl-mode=verify_identity&ssl-ca",
            ),
        };
        server.start_with(&Vec::from_iter(arguments.split(' '))).await;
        let f = Fixture::with(
            TestDatabase::on(engine, &server.url()).await,
            Sandbox::on(&rabbit.url()).await,
        )
        .await;
        let database = |trusted| {
            format!(
                "--database-url {}?{verify}={trusted}",
                f.db.url.replace("127.0.0.1", "localhost")
            )
        };

        assert!(
            refusal(&mut worker(&format!("migrate {}", database(&authority))))
                .await
                .contains("certificate")
        );
        let database = database(&database_authority) + " --source log";
        Process::succeed(&mut worker(&format!("migrate {database}"))).await;
        Process::spawn(&mut worker(&format!("run {database} {amqps}")))
            .until_output("invalid peer certificate")
            .await;

        let relay =
            Process::spawn(&mut worker(&format!("run {database} {amqps} --amqp-ca {authority}")));
        relay.until_output("following the database's log").await;
        f.db.enqueue([Message::bytes("secret").to_queue(&f.queue)]).await;
        assert_eq!(f.tap().await.texts(1).await, ["secret"]);
    }
}

#[tokio::test]
async fn settings_are_checked_before_anything_connects() {
    let proxy = Proxy::to(&amqp_url()).await;
    let good =
        format!("[[outbox]]\ndatabase_url = 'sqlite::memory:'\namqp_url = '{}'\n", proxy.url);
    let config = file(&format!("{good}{good}name = 'second'\nlease = '0s'"));
    for _ in 0..20 {
        let output = refusal(worker("run --config").arg(config.path())).await;
        assert!(output.contains("lease must be") && !output.contains("panic"), "{output}");
    }
    assert_eq!(proxy.sent(), b"");
}
