//! Sending the rows that a table has already.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;

use super::*;

on_database_servers!(
    a_copy_ends_exact_under_random_changes_and_kills,
    each_kind_of_key_is_walked_once_and_has_the_ordering_key_of_its_changes,
    the_command_filters_paces_pauses_and_cancels,
    it_waits_for_the_outbox_and_a_failure_holds_up_no_change,
    large_rows_come_in_small_chunks,
);

async fn fill(f: &Fixture, values: &str, count: u32) {
    f.db.execute(&format!(
        "INSERT INTO items SELECT {values} FROM {}",
        TestDatabase::numbers(count)
    ))
    .await;
}

async fn a_copy_ends_exact_under_random_changes_and_kills(engine: Engine) {
    const ROWS: u32 = 3000;
    let f = Fixture::new(engine).await;
    f.create("items", "shelf VARCHAR(9), id INT, version INT, PRIMARY KEY (shelf, id)").await;
    fill(&f, "CONCAT('s', n % 3), n, 0", ROWS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    f.log().backfill(&Backfill::new("items").rate(500)).await.unwrap();
    let (config, is_done) = (f.items_config(), Cell::new(false));

    // Each writer has a shelf to itself, so a row's versions rise also across a delete.
    let write = async |shelf: u32| {
        let (mut random, mut version) = (fastrand::Rng::with_seed(shelf.into()), 0);
        while !is_done.get() {
            version += 1;
            let (id, mut tx) = (random.u32(1..=ROWS), f.db.begin().await);
            let some = format!("shelf = 's{shelf}' AND id BETWEEN {id} AND {id} + 30");
            let delete = format!("DELETE FROM items WHERE shelf = 's{shelf}' AND id = {id}");
            tx.execute(&match random.u8(..4) {
                0 => delete,
                1 => format!("{delete}; INSERT INTO items VALUES ('s{shelf}', {id}, {version})"),
                2 => format!("UPDATE items SET id = {ROWS} + 100 + {version}, version = {version} WHERE shelf = 's{shelf}' AND id = {id}"),
                _ => format!("UPDATE items SET version = {version} WHERE {some}"),
            })
            .await;
            tokio::time::sleep(millis(random.u64(..40))).await;
            if random.u8(..10) == 0 { tx.rollback().await } else { tx.commit().await }
        }
    };
    let relay = async {
        let start = || Process::spawn(f.worker("run --config").arg(config.path()));
        for kill_at in [700, 1800] {
            let mut worker = start();
            eventually("it has come so far", async || {
                f.log().backfills().await.unwrap()[0].read >= kill_at
            })
            .await;
            worker.end(Signal::SIGKILL).await;
        }
        let worker = start();
        f.until_backfill("done").await;
        is_done.set(true);
        worker
    };
    let (_, _worker) = tokio::join!(join_all((0..3).map(write)), relay);
    f.db.execute("INSERT INTO items VALUES ('end', 0, 0)").await;

    let (mut tap, mut arrivals) = (f.tap().await, Vec::new());
    while !arrivals.last().is_some_and(|last: &Arrival| last.text().contains("\"end\"")) {
        arrivals.push(tap.next().await);
    }
    f.db.until_empty().await;
    arrivals.extend(tap.rest().await);
    let (mut ids, mut copy, mut newest) = (HashSet::new(), BTreeMap::new(), BTreeMap::new());
    for change in arrivals.iter().filter(|arrival| ids.insert(&arrival.id)).map(change) {
        let is_delete = change["op"] == "d";
        let row = &change[if is_delete { "before" } else { "after" }];
        let (key, version) =
            (format!("{} {}", row["shelf"].as_str().unwrap(), row["id"]), row["version"].as_i64());
        // What follows a delete must be newer than what it deleted.
        let place = (version, is_delete);
        assert!(
            newest.insert(key.clone(), place) <= Some(place),
            "{change} is older than one before it"
        );
        if is_delete {
            copy.remove(&key)
        } else {
            copy.insert(key.clone(), format!("{key} {}", row["version"]))
        };
    }
    let mut table = f.db.texts("SELECT CONCAT(shelf, ' ', id, ' ', version) FROM items").await;
    let mut copy = Vec::from_iter(copy.into_values());
    table.sort();
    copy.sort();
    assert_eq!(copy, table);
}

async fn each_kind_of_key_is_walked_once_and_has_the_ordering_key_of_its_changes(engine: Engine) {
    let mut keys = vec![
        ("id BIGINT PRIMARY KEY", "9007199254740950 + n"),
        ("id VARCHAR(40) PRIMARY KEY", "CONCAT(CASE WHEN n % 2 = 0 THEN 'É''%' ELSE 'e_' END, n)"),
        (
            "b INT, a VARCHAR(9), c DATE, PRIMARY KEY (c, a, b)",
            "-n, CONCAT('a', n % 7), DATE '2026-03-01'",
        ),
        ("id DECIMAL(30, 20) PRIMARY KEY", "1 + n * 0.00000000000000000001"),
    ];
    keys.extend(engine.pick(
        &[
            ("id UUID PRIMARY KEY", "gen_random_uuid()"),
            ("\"what? \\\" BYTEA PRIMARY KEY", "sha256(n::text::bytea)"),
        ][..],
        &[
            ("`what?` BINARY(16) PRIMARY KEY", "UNHEX(LEFT(SHA2(n, 256), 32))"),
            ("kind ENUM('z', 'a'), id FLOAT, PRIMARY KEY (kind, id)", "1 + n % 2, n / 10"),
            ("id BIGINT UNSIGNED PRIMARY KEY", "18446744073709551615 - n"),
        ],
        &[],
    ));
    let f = Fixture::new(engine).await;
    if f.is_mariadb().await {
        keys.push(("id UUID PRIMARY KEY", "UUID()"));
    }
    let (mut captures, mut tap) = (Vec::new(), f.tap().await);
    for (index, (columns, values)) in keys.iter().enumerate() {
        f.create(&format!("items{index}"), columns).await;
        f.db.execute(&format!(
            "INSERT INTO items{index} SELECT {values} FROM {}",
            TestDatabase::numbers(100)
        ))
        .await;
        captures.push(
            Capture::new(format!("items{index}"), &f.exchange).routing_key("good").backfill(),
        );
    }
    f.log().set_up(&captures).await.unwrap();
    let _relay = start(captures.into_iter().fold(f.relay(), Relay::capture));
    eventually("each is done", async || {
        let all = f.log().backfills().await.unwrap();
        assert!(all.iter().all(|one| one.problem.is_none() && one.read <= 100), "{all:?}");
        all.iter().all(|one| one.state == BackfillState::Done)
    })
    .await;
    let mut ordering_keys = async |op: &str| {
        let arrivals = tap.take(100 * keys.len()).await;
        assert!(arrivals.iter().all(|arrival| change(arrival)["op"] == op));
        HashSet::<_>::from_iter(arrivals.into_iter().map(|arrival| arrival.message.ordering_key))
    };
    let read = ordering_keys("r").await;
    for index in 0..keys.len() {
        f.db.execute(&format!("DELETE FROM items{index}")).await;
    }
    assert_eq!((read.len(), &read), (100 * keys.len(), &ordering_keys("d").await));
}

async fn the_command_filters_paces_pauses_and_cancels(engine: Engine) {
    let f = Fixture::capturing(engine, "id INT, name VARCHAR(300)").await;
    let config = f.items_config();
    let command =
        |flags: &str| f.worker(&format!("backfill {flags} --config {}", config.path().display()));
    assert!(refusal(&mut command("items")).await.contains("items has no primary key"));
    assert!(refusal(&mut command("other")).await.contains("does not name one captured table"));
    f.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)").await;
    for (condition, named) in
        [("size=1", "no column \"size\""), ("id=one", "one"), ("id", "is no condition")]
    {
        assert!(refusal(&mut command(&format!("items --where {condition}"))).await.contains(named));
    }
    fill(&f, "n, CASE WHEN n % 2 = 0 THEN 'x''; --' ELSE 'y' END", 200).await;
    let (_relay, mut tap) = (start(f.relay().capture(f.items().exclude("name"))), f.tap().await);
    tap.take(200).await;

    Process::succeed(&mut command("ITEMS --rate 2 --detach")).await;
    tap.next().await;
    assert!(refusal(&mut command("items --where id>1")).await.contains("other conditions"));
    assert!(Process::succeed(&mut command("items --pause")).await.contains("paused"));
    let read = f.log().backfills().await.unwrap()[0].read;
    f.db.execute("UPDATE items SET name = 'z' WHERE id = 199").await;
    let mut ops =
        tap.take(read as usize).await.into_iter().map(|arrival| change(&arrival)["op"].take());
    assert!(
        ops.any(|op| op == "u") && f.log().backfills().await.unwrap()[0].read == read && read < 200
    );
    Process::succeed(&mut command("items --resume --detach")).await;
    assert!(change(&tap.next().await)["after"]["id"].as_u64() >= Some(read));
    Process::succeed(&mut command("items --cancel")).await;
    assert!(Process::succeed(&mut command("--status")).await.contains("no backfill"));
    f.db.until_empty().await;
    tap.rest().await;

    let report =
        Process::succeed(command("items --where ID>=100").args(["--where", "name = x'; --"])).await;
    assert!(report.contains("done, 200 rows read, 50 sent"), "{report}");
    for row in tap.take(50).await.iter().map(change) {
        let id = row["after"]["id"].as_u64().unwrap();
        assert!(
            id >= 100
                && id % 2 == 0
                && row["after"].get("name").is_none()
                && row["source"]["snapshot"] == "incremental"
        );
    }
}

async fn it_waits_for_the_outbox_and_a_failure_holds_up_no_change(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create("items", ITEMS).await;
    fill(&f, "n, 'a'", 6000).await;
    let capture = Capture::new("items", &f.exchange).routing_key("{op}");
    f.log().set_up(std::slice::from_ref(&capture)).await.unwrap();
    f.log().backfill(&Backfill::new("items").only("name = a")).await.unwrap();
    f.bind("insert").await;
    let relay = start(f.relay().backoff(Backoff::fixed(seconds(3600))).capture(capture.clone()));
    f.until_backfill("waits for the outbox").await;
    f.until_backfill("cannot be sent: unroutable").await;
    assert!(f.db.count("1 = 1").await <= 3000);
    relay.stop().await;

    f.db.execute("UPDATE surehop_outbox SET state = 'parked'").await;
    let _relay = start(f.relay().capture(capture));
    f.until_backfill("its parked rows").await;
    f.db.execute("ALTER TABLE items RENAME COLUMN name TO title; DELETE FROM surehop_outbox").await;
    f.until_backfill("has no column \"name\"").await;
    f.db.execute("INSERT INTO items (id) VALUES (-1)").await;
    assert_eq!(change(&f.tap().await.next().await)["op"], "c");
    f.bind("read").await;
    f.db.execute("ALTER TABLE items RENAME COLUMN title TO name").await;
    f.until_backfill("done, 6000 rows read, 6000 sent").await;
}

async fn large_rows_come_in_small_chunks(engine: Engine) {
    let f = Fixture::new(engine).await;
    f.create(
        "items",
        &format!("id INT PRIMARY KEY, essay {}", engine.pick("TEXT", "LONGTEXT", "")),
    )
    .await;
    fill(&f, "n, REPEAT('x', CASE WHEN n >= 20 THEN 3000000 ELSE 1 END)", 23).await;
    f.log().set_up(&[f.items().backfill()]).await.unwrap();
    let _relay = start(f.relay().capture(f.items()));
    let rows = f.tap().await.take(23).await;
    let large = rows.iter().filter(|row| row.body.len() > 3_000_000);
    let chunks = HashSet::<_>::from_iter(large.map(|row| change(row)["source"]["ts_us"].as_i64()));
    assert_eq!(chunks.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_from_before_the_capture_that_commits_after_it_is_not_missed() {
    let f = Fixture::with_log(Engine::Postgres).await;
    f.create("items", ITEMS).await;
    let mut early = f.db.begin().await;
    early.execute("INSERT INTO items VALUES (1, 'early')").await;
    let config = std::fs::read_to_string(f.items_config().path()).unwrap() + "\nbackfill = true";
    Process::succeed(f.worker("migrate --config").arg(file(&config).path())).await;
    let _relay = start(f.relay().capture(f.items()));
    f.until_backfill("transactions that wrote").await;
    early.commit().await;
    assert_eq!(change(&f.tap().await.next().await)["after"]["name"], "early");
    f.until_backfill("done").await;
    f.log().set_up(&[f.items().backfill()]).await.unwrap();
    assert_eq!(
        f.log().backfills().await.unwrap()[0].state,
        BackfillState::Done,
        "a second migrate starts none"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_policy_hides_no_row_in_silence() {
    let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
    let (name, url) = f.db.bare_login().await;
    f.db.execute(&format!("GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}; ALTER TABLE items ENABLE ROW LEVEL SECURITY")).await;
    assert!(
        refusal(worker("backfill items").env("DATABASE_URL", url))
            .await
            .contains("row-level security")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_table_is_recovered_and_the_others_miss_nothing() {
    let f = Fixture::capturing(Engine::MySql, ITEMS).await;
    f.create("others", ITEMS).await;
    let captures = [f.items(), Capture::new("others", &f.exchange).routing_key("good")];
    f.log().set_up(&captures).await.unwrap();
    assert!(
        f.log()
            .recover(&captures)
            .await
            .unwrap_err()
            .to_string()
            .contains("no change has to be skipped")
    );
    f.db.execute("SET binlog_row_image = MINIMAL; INSERT INTO items (id) VALUES (1)").await;
    f.db.execute("INSERT INTO others (id) VALUES (2)").await;
    let _relay = start(captures.iter().cloned().fold(f.relay(), Relay::capture))
        .until_log(LogState::Stopped)
        .await;
    assert_eq!(f.log().recover(&captures).await.unwrap(), []);
    let changes = f.tap().await.take(2).await;
    let mut sent = Vec::from_iter(changes.iter().map(|one| {
        format!("{}{}", change(one)["after"]["id"], change(one)["op"].as_str().unwrap())
    }));
    sent.sort();
    assert_eq!(sent, ["1r", "2c"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_that_were_replaced_or_renamed_are_all_recovered() {
    let f = Fixture::capturing(Engine::Postgres, ITEMS).await;
    let capture = |table: &str| Capture::new(table, &f.exchange).routing_key("good");
    for table in ["replaced", "old"] {
        f.create(table, ITEMS).await;
    }
    f.log().set_up(&["items", "replaced", "old"].map(capture)).await.unwrap();
    f.db.execute("DROP TABLE replaced; ALTER TABLE old RENAME TO new").await;
    f.create("replaced", "id INT").await;
    let captures = ["items", "replaced", "new"].map(capture);

    let (name, url) = f.db.bare_login().await;
    f.db.execute(&format!(
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}; ALTER ROLE {name} REPLICATION"
    ))
    .await;
    let restricted = LogAdmin::new(Database::from_url(&url).unwrap(), Table::default());
    assert!(
        restricted.recover(&captures).await.unwrap_err().to_string().contains("may not publish")
    );
    assert_eq!(
        f.log().status().await.unwrap().unwrap().captured,
        ["public.items", "public.replaced", "public.old"]
    );

    let left_out = f.log().recover(&captures).await.unwrap();
    assert!(left_out.len() == 1 && left_out[0].found.contains("replaced has no primary key"));
    assert_eq!(
        Vec::from_iter(f.log().backfills().await.unwrap().into_iter().map(|one| one.table)),
        ["public.new"]
    );
    assert_eq!(f.log().problems().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_on_some_columns_gives_no_partial_rows() {
    let f = Fixture::capturing(Engine::MySql, ITEMS).await;
    let (name, url) = f.db.bare_login().await;
    for grant in
        ["SELECT (id) ON items", "SELECT ON surehop_outbox_log", "ALL ON surehop_outbox_backfills"]
    {
        f.db.execute(&format!("GRANT {grant} TO {name}")).await;
    }
    assert!(refusal(worker("backfill items").env("DATABASE_URL", url)).await.contains("denied"));
}
