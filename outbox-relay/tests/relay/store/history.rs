use surehop_testkit::*;

use crate::fixture::*;

on_every_database!(history_tells_when_an_id_was_sent_until_it_is_cleaned);
on_database_servers!(polling_reads_no_history_timers_or_parked_rows);

/// Sent rows of which half are two days old, parked rows, and timers for tomorrow.
async fn fill(f: &Fixture) {
    let (dialect, day) = (f.db.engine, 86_400_000_000_i64);
    let numbers = TestDatabase::numbers;
    let sent_at = dialect.time_in(format!("(n % 2) * -2 * {day}"));
    let tomorrow = dialect.due_in(day);
    let outbox = "INSERT INTO surehop_outbox (exchange, routing_key, body";
    for statement in [
        format!(
            "INSERT INTO surehop_outbox_sent (message_id, exchange, routing_key, sent_at) \
             SELECT 'old', 'e', 'k', {sent_at} FROM {}",
            numbers(20_000)
        ),
        format!(
            "{outbox}, state, key_hash) SELECT 'e', 'k', 'x', 'parked', n + 1 FROM {}",
            numbers(10_000)
        ),
        format!("{outbox}, deliver_at) SELECT 'e', 'k', 'x', {tomorrow} FROM {}", numbers(20_000)),
    ] {
        f.db.execute(&statement).await;
    }
}

async fn history_tells_when_an_id_was_sent_until_it_is_cleaned(engine: Engine) {
    let f = Fixture::new(engine).await;
    fill(&f).await;
    let (before, admin) = (chrono::Utc::now() - millis(1), f.admin());
    let _relay = start(f.relay().history(seconds(86_400)));
    for n in 0..20 {
        f.db.enqueue([f.message(n).id(n)]).await;
    }

    let history = async || f.db.integers("SELECT COUNT(*) FROM surehop_outbox_sent").await[0];
    f.db.until_count("1 = 1", 30_000).await;
    eventually("only what is past retention is cleaned", async || history().await == 10_020).await;
    assert!((before..=chrono::Utc::now()).contains(&admin.sent_at("7").await.unwrap().unwrap()));
    assert_eq!(admin.sent_at("never").await.unwrap(), None);
    let counts = admin.counts().await.unwrap();
    assert_eq!((counts.parked, counts.scheduled, counts.backlog()), (10_000, 20_000, 0));
}

/// On a server of its own, as MySQL counts rows only for the whole server.
async fn polling_reads_no_history_timers_or_parked_rows(engine: Engine) {
    let servers = Servers::take_turn().await;
    let server = servers
        .start(
            engine.pick("postgres", "mysql", ""),
            engine.pick(&["-c", "autovacuum=off"], &[], &[]),
        )
        .await;
    let f = Fixture::with(
        TestDatabase::on(engine, &server.url()).await.migrate().await,
        Sandbox::new().await,
    )
    .await;
    fill(&f).await;
    let rows_read = async || match engine {
        Engine::Postgres => {
            // A session reports its figures when it ends.
            let others = "SELECT COUNT(*) FROM pg_stat_activity WHERE query LIKE '%surehop_outbox%' \
                          AND query NOT LIKE 'INSERT%' AND pid <> pg_backend_pid()";
            eventually("the relay's sessions end", async || f.db.integers(others).await == [0])
                .await;
            let indexes = "SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes";
            f.db.integers(&format!(
                "SELECT (SUM(seq_tup_read) + ({indexes}))::bigint FROM pg_stat_user_tables"
            ))
            .await[0]
        }
        _ => {
            let status = surehop_migrations::internal::Statement::once(
                "SHOW GLOBAL STATUS LIKE 'Handler_read%'",
            );
            let rows = f.db.database.session().query(status).await.unwrap();
            rows.iter().map(|row| row.integer(1).unwrap()).sum()
        }
    };

    let (before, mut tap) = (rows_read().await, f.tap().await);
    let relay = start(f.relay().history(seconds(30 * 86_400)).max_attempts(10_000));
    f.db.enqueue([f.unroutable(0), f.message(1)].map(|message| message.ordering_key("stuck")))
        .await;
    for n in 0..10 {
        f.db.enqueue([f.message(n).ordering_key(n), f.message(n).delay(millis(20))]).await;
        tap.take(2).await;
    }
    relay.stop().await;
    let read = rows_read().await - before;
    assert!((20..10_000).contains(&read), "the relay read {read} rows");
}
