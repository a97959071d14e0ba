//! PostgreSQL's changes add up to the table, where its log makes that hard.

use std::collections::BTreeMap;

use super::*;

/// Applies changes as a consumer would, up to the row with the id 999.
async fn copy_of_the_table(f: &Fixture) -> Vec<String> {
    f.db.execute("INSERT INTO items VALUES (999, 'the end')").await;
    let mut tap = f.tap().await;
    let mut changes = Vec::new();
    while changes.last().is_none_or(|last: &Value| last["after"]["id"] != 999) {
        changes.push(change(&tap.next().await));
    }
    f.db.until_empty().await;
    changes.extend(tap.rest().await.iter().map(change));
    let mut copy = BTreeMap::new();
    for change in changes {
        match change["after"]["id"].as_i64() {
            Some(id) => {
                copy.insert(id, format!("{id} {}", change["after"]["name"].as_str().unwrap()))
            }
            None => copy.remove(&change["before"]["id"].as_i64().unwrap()),
        };
    }
    copy.into_values().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_share_a_deferrable_key_for_a_while_end_up_as_in_the_table() {
    for statements in [
        "UPDATE items SET id = 3 - id WHERE id < 3",
        "UPDATE items SET id = id % 4 + 1",
        "UPDATE items SET id = id + 1",
        "UPDATE items SET id = 7 - id WHERE name = 'twin'",
        "BEGIN; SAVEPOINT s; UPDATE items SET id = 7 - id WHERE name = 'twin'; COMMIT",
        "INSERT INTO items VALUES (1, 'new'); DELETE FROM items WHERE name = 'a'",
        "INSERT INTO items VALUES (9, 'x'); DELETE FROM items WHERE id = 9",
        "UPDATE items SET id = -1 WHERE id = 1; UPDATE items SET id = 1 WHERE id = 2; UPDATE items SET id = 2 WHERE id = -1",
    ] {
        let f = Fixture::capturing(
            Engine::Postgres,
            "id INT PRIMARY KEY INITIALLY DEFERRED, name TEXT",
        )
        .await;
        f.db.execute("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'twin'), (4, 'twin')").await;
        f.db.execute(statements).await;
        let _relay = start(f.relay().capture(f.items()));
        let copy = copy_of_the_table(&f).await;
        assert_eq!(
            copy,
            f.db.texts("SELECT id || ' ' || name FROM items ORDER BY id").await,
            "{statements}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_passes_through_the_key_of_another_stops_the_capture() {
    let f =
        Fixture::capturing(Engine::Postgres, "id INT PRIMARY KEY INITIALLY DEFERRED, name TEXT")
            .await;
    f.db.execute("INSERT INTO items VALUES (1, 'stays')").await;
    f.db.execute("INSERT INTO items VALUES (1, 'passes'); DELETE FROM items WHERE name = 'passes'")
        .await;
    let _relay = start(f.relay().capture(f.items())).until_log(LogState::Stopped).await;
    assert!(f.why_stopped().await.contains("deferrable key"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_partition_gets_its_tables_identity() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute(&format!(
        "CREATE TABLE items ({ITEMS}) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
         ALTER TABLE items REPLICA IDENTITY FULL; ALTER TABLE low REPLICA IDENTITY FULL"
    ))
    .await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let _relay = following(f.relay().capture(f.items())).await;
    f.db.execute("CREATE TABLE high PARTITION OF items DEFAULT; INSERT INTO items VALUES (1, 'a'), (20, 'b')").await;
    f.db.execute("UPDATE items SET name = 'c'").await;
    assert_eq!(copy_of_the_table(&f).await, ["1 c", "20 c", "999 the end"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stray_byte_in_a_sql_ascii_database_is_named_and_holds_up_nothing_else() {
    let f =
        Fixture::with(TestDatabase::sql_ascii().await.migrate().await, Sandbox::new().await).await;
    f.create("items", ITEMS).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let stray = r"convert_from('\xff', 'SQL_ASCII')";
    f.db.execute(&format!("INSERT INTO items VALUES (1, {stray})")).await;
    f.db.execute(&format!(
        "INSERT INTO surehop_outbox (exchange, routing_key, body) VALUES ('', {stray}, '')"
    ))
    .await;
    f.db.enqueue([f.message("good")]).await;
    let (relay, mut tap) = (start(f.relay().capture(f.items())), f.tap().await);
    assert_eq!(tap.texts(1).await, ["good"]);
    assert!(f.until_parked(1).await[0].reason.contains("not UTF-8"));
    relay.until_log(LogState::Stopped).await.stop().await;
    assert!(f.why_stopped().await.contains("the column name of public.items"));

    let _relay = start(f.relay().capture(f.items().exclude("name")));
    assert_eq!(change(&tap.next().await)["after"]["id"], 1);
}
