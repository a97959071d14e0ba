//! Reads the outcome back from the database and the broker, beside what it should be.

use anyhow::{Result, ensure};
use comfy_table::Table;
use surehop_consumer::Raw;
use surehop_examples::Stage;
use surehop_outbox_relay::Counts;

use crate::shop::Row;
use crate::story::{ORDERS, PAID, POISON, ROLLED_BACK};

pub async fn check(
    stage: &Stage,
    orders: Vec<Row>,
    outbox: &Counts,
    created: &str,
    timeout: &str,
) -> Result<()> {
    let mut facts = Vec::new();
    for id in ORDERS {
        let found = orders
            .iter()
            .find(|row| row.0 == id)
            .map(|(_, status, mails)| format!("{status}, {mails} mail"));
        let expected = match id {
            ROLLED_BACK => "never stored",
            _ if PAID.contains(&id) => "paid, 1 mail",
            _ => "closed, 1 mail",
        };
        facts.push((
            "database",
            format!("order {id}"),
            found.unwrap_or("never stored".into()),
            expected.into(),
        ));
    }
    let rows = outbox.backlog() + outbox.scheduled + outbox.parked;
    facts.push(("database", "outbox rows".into(), rows.to_string(), "0".to_owned()));

    let dead_letters = format!("{created}.dlq");
    for (queue, expected) in
        [(created, 0), (timeout, 0), (&dead_letters, 1), (&format!("{timeout}.dlq"), 0)]
    {
        let short_name = queue.split_once('.').map_or(queue, |(_run, name)| name);
        facts.push((
            "broker",
            short_name.into(),
            stage.depth(queue).await?.to_string(),
            expected.to_string(),
        ));
    }
    if stage.depth(&dead_letters).await? > 0 {
        let parked = stage.receive::<Raw>(&dead_letters, 1).await?.remove(0);
        let cause = parked.dead_letter().map(|letter| letter.cause.to_string()).unwrap_or_default();
        let body = if parked.0 == POISON { "intact" } else { "changed" };
        facts.push((
            "broker",
            "the dead letter".into(),
            format!("{cause}, {body}"),
            "undecodable, intact".into(),
        ));
    }

    let mut table = Table::new();
    table.load_style(comfy_table::presets::UTF8_FULL_CONDENSED).set_header([
        "read from",
        "what",
        "found",
        "expected",
    ]);
    table.add_rows(
        facts.iter().map(|(source, what, found, expected)| [*source, what, found, expected]),
    );
    println!("\n{table}");
    ensure!(
        facts.iter().all(|(_, _, found, expected)| found == expected),
        "that is not what should have happened"
    );
    println!("All as it should be.");
    Ok(())
}
