//! What MySQL and MariaDB log as statements, or hide in their rows.

use super::stops::assert_stops;
use super::*;

/// The `op` and the id of each change, up to one that it makes last.
async fn changes(f: &Fixture, capture: Capture) -> Vec<String> {
    f.db.execute("INSERT INTO items (id) VALUES (999)").await;
    let (_relay, mut tap, mut arrivals) =
        (start(f.relay().capture(capture)), f.tap().await, Vec::new());
    while arrivals.last().is_none_or(|last| change(last)["after"]["id"] != 999) {
        arrivals.push(tap.next().await);
    }
    arrivals.pop();
    f.db.until_empty().await;
    arrivals.extend(tap.rest().await);
    let brief = |change: Value| format!("{} {}", change["op"].as_str().unwrap(), change["after"]);
    arrivals.iter().map(change).map(brief).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_truncate_in_any_spelling_is_a_message() {
    let f = Fixture::capturing(Engine::MySql, ITEMS).await;
    let mut spellings = vec![
        "/*!50000 TRUNCATE TABLE items */",
        "TRUNCATE/**/TABLE`items`",
        "/*!999999 DO 1; */ TRUNCATE items # why",
        "SET sql_mode = ANSI_QUOTES; TRUNCATE \"items\"",
    ];
    if f.is_mariadb().await {
        spellings.extend([
            "/*M!100000 TRUNCATE items NOWAIT */",
            "SET STATEMENT lock_wait_timeout = 5 FOR TRUNCATE items",
        ]);
    }
    for spelling in &spellings {
        f.db.execute(spelling).await;
    }
    f.db.execute("CREATE TABLE ITEMS (id INT); TRUNCATE ITEMS").await;
    assert_eq!(changes(&f, f.items()).await, vec!["t null"; spellings.len()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_takes_rows_without_events_stops_the_capture() {
    let partitioned = "ALTER TABLE items PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)";
    let listed =
        "ALTER TABLE items PARTITION BY LIST (id % 4) (PARTITION own VALUES IN (0, 1, 2, 3))";
    let twin = "CREATE TABLE twin LIKE items";
    for (statements, reason) in [
        (format!("DROP TABLE items; CREATE TABLE items ({ITEMS})"), "dropped"),
        (format!("{twin}; RENAME TABLE items TO old, twin TO items"), "renamed"),
        (
            format!("{twin}; ALTER TABLE items RENAME old; ALTER TABLE twin RENAME TO items"),
            "renamed",
        ),
        (format!("{partitioned}; ALTER TABLE items TRUNCATE PARTITION low"), "partition"),
        (format!("{partitioned}; ALTER TABLE items DROP PARTITION low"), "partition"),
        (
            format!(
                "{listed}; ALTER TABLE items REORGANIZE PARTITION own INTO (PARTITION fewer VALUES IN (1, 2, 3))"
            ),
            "partition",
        ),
        (
            format!(
                "{twin}; {partitioned}; ALTER TABLE items EXCHANGE PARTITION low WITH TABLE twin"
            ),
            "partition",
        ),
    ] {
        assert_stops(Engine::MySql, &statements, reason).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_logged_although_it_was_rolled_back_is_not_sent_and_stops_nothing() {
    let f = Fixture::capturing(Engine::MySql, "id INT PRIMARY KEY").await;
    // MySQL with GTIDs refuses MyISAM in a transaction, and does not log what is rolled back.
    let engine = if f.is_mariadb().await { "MyISAM" } else { "InnoDB" };
    f.db.execute(&format!("CREATE TABLE notes (id INT) ENGINE = {engine}")).await;
    for statements in [
        "BEGIN; INSERT INTO items VALUES (1); CREATE TEMPORARY TABLE t (id INT); ROLLBACK",
        "BEGIN; INSERT INTO items VALUES (2); SAVEPOINT `Before`; INSERT INTO items VALUES (3);
         INSERT INTO notes VALUES (1); ROLLBACK TO `before`; INSERT INTO items VALUES (4); COMMIT",
        "BEGIN; SAVEPOINT first; INSERT INTO items VALUES (5); INSERT INTO notes VALUES (1); ROLLBACK TO first; COMMIT",
    ] {
        f.db.execute(statements).await;
    }
    if f.is_mariadb().await {
        f.db.execute("SET STATEMENT lock_wait_timeout = 5 FOR ALTER TABLE items COMMENT 'x'").await;
    }
    let mut sent = changes(&f, f.items()).await;
    sent.sort();
    assert_eq!(sent, [r#"c {"id":2}"#, r#"c {"id":4}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_excluded_column_leaves_no_trace_however_it_is_indexed_or_stored() {
    let f = Fixture::new(Engine::MySql).await;
    let columns = match f.is_mariadb().await {
        true => "secret TEXT UNIQUE, packed TEXT COMPRESSED, short VARCHAR(300) COMPRESSED",
        false => "secret TEXT, packed TEXT, short TEXT, INDEX ((CAST(secret AS CHAR(20))))",
    };
    f.create("items", &format!("id INT PRIMARY KEY, {columns}, name VARCHAR(9)")).await;
    let capture = f.items().exclude("secret").exclude("packed").exclude("short");
    f.log().set_up(std::slice::from_ref(&capture)).await.unwrap();
    f.db.execute(
        "INSERT INTO items VALUES (1, 's3cret', REPEAT('x', 9000), REPEAT('y', 299), 'Ada')",
    )
    .await;
    assert_eq!(changes(&f, capture).await, [r#"c {"id":1,"name":"Ada"}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_rollback_at_the_edge_of_a_batch_is_not_sent() {
    let f = Fixture::capturing(Engine::MySql, "id INT PRIMARY KEY").await;
    let values = Vec::from_iter((1001..2000).map(|id| format!("({id})")));
    f.db.execute(&format!("INSERT INTO items VALUES {}", values.join(", "))).await;
    f.db.execute(
        "BEGIN; INSERT INTO items VALUES (1); CREATE TEMPORARY TABLE t (id INT); ROLLBACK",
    )
    .await;
    let sent = changes(&f, f.items()).await;
    assert!(sent.len() == 999 && !sent.contains(&r#"c {"id":1}"#.to_owned()));
}
