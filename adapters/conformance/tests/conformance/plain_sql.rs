//! What another language has: the routines, and on SQLite the statements in the docs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_consumer::{Delivery, Due, Failure, Message, SqlConnection};
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, named};
use surehop_testkit::{Engine, Fragments};

use crate::library::{Call, Calls, Library, Target, receipt, then};

const DOCS: &str = include_str!("../../../../docs/languages.md");

/// A call as `docs/languages.md` describes it.
fn documented(target: &Target, name: &str) -> Draft {
    let [postgres, mysql] = match name {
        "enqueue" => [
            "SELECT length(surehop_outbox_enqueue(:exchange, :routing_key, :body, \
             delay => :delay_seconds::float8 * interval '1 second', timer_key => :timer_key, \
             ordering_key => :ordering_key, message_id => :message_id, \
             content_type => :content_type, headers => :headers))",
            "CALL surehop_outbox_enqueue(:exchange, :routing_key, :body, :delay_seconds, :timer_key, \
             :ordering_key, :message_id, :content_type, :headers)",
        ],
        "cancel" => [
            "SELECT surehop_outbox_cancel(:timer_key)::int",
            "CALL surehop_outbox_cancel(:timer_key)",
        ],
        "reschedule" => [
            "SELECT surehop_outbox_reschedule(:timer_key, :deliver_at::timestamp AT TIME ZONE 'UTC')::int",
            "CALL surehop_outbox_reschedule(:timer_key, :deliver_at)",
        ],
        "claim" => [
            "SELECT surehop_inbox_claim(:consumer, :message_key)::int",
            "CALL surehop_inbox_claim(:consumer, :message_key)",
        ],
        _ => [
            "SELECT surehop_inbox_clean(:consumer, :retention_seconds * interval '1 second')",
            "CALL surehop_inbox_clean(:consumer, :retention_seconds)",
        ],
    };
    let sqlite = named(DOCS, name).split("```").next().unwrap();
    Sql { postgres, mysql, sqlite }.draft(target.engine, &target.table)
}

/// A routine's answer, or the rows that a statement changed.
async fn ask(tx: &mut dyn SqlConnection, draft: Draft) -> sqlx::Result<i64> {
    match tx.dialect() {
        Dialect::Sqlite => Ok(tx.run_statement(draft.once()).await? as i64),
        _ => Ok(tx.run_query(draft.once()).await?[0].integer(0).unwrap_or(1)),
    }
}

async fn enqueue(
    target: &Target,
    tx: &mut dyn SqlConnection,
    message: Message,
) -> sqlx::Result<i64> {
    let delay = message.due.map(|due: Due| due.remaining().as_secs_f64().to_string());
    let headers =
        (!message.headers.is_empty()).then(|| serde_json::to_string(&message.headers).unwrap());
    let values: [(_, Value); 9] = [
        ("exchange", message.exchange.into()),
        ("routing_key", message.routing_key.into()),
        ("body", message.body.to_vec().into()),
        ("delay_seconds", delay.into()),
        ("timer_key", message.timer_key.into()),
        ("ordering_key", message.ordering_key.into()),
        ("message_id", message.id.into()),
        ("content_type", message.properties.content_type.into()),
        ("headers", headers.into()),
    ];
    let draft = documented(target, "enqueue");
    ask(tx, values.into_iter().fold(draft, |draft, (name, value)| draft.with(name, value))).await
}

async fn answer(target: &Target, tx: &mut dyn SqlConnection, call: Call) -> sqlx::Result<i64> {
    match call {
        Call::Enqueue(messages) => {
            for message in messages {
                enqueue(target, tx, message).await?;
            }
            Ok(1)
        }
        Call::Cancel(key) => ask(tx, documented(target, "cancel").with("timer_key", key)).await,
        Call::Reschedule(key, time) => {
            let draft = documented(target, "reschedule").with("timer_key", key);
            ask(tx, draft.with("deliver_at", time.naive_utc().to_string())).await
        }
    }
}

async fn serve(
    target: &Target,
    tx: &mut dyn SqlConnection,
    mut calls: Calls,
) -> anyhow::Result<()> {
    // On PostgreSQL any error spoils the transaction, so the docs ask for a savepoint to go on.
    let savepoint = |sql| Statement::once(target.engine.pick(sql, "DO 0", "SELECT 1"));
    while let Some((call, reply)) =
        calls.recv().await.ok_or_else(|| anyhow::anyhow!("rolled back"))?
    {
        tx.run_statement(savepoint("SAVEPOINT before_call")).await?;
        let answer = answer(target, tx, call).await;
        if answer.is_err() {
            tx.run_statement(savepoint("ROLLBACK TO before_call")).await?;
        }
        let _ = reply.send(answer.map(|count| count > 0).map_err(|error| error.to_string()));
    }
    Ok(())
}

async fn handle(
    target: &Target,
    tx: &mut dyn SqlConnection,
    consumer: &str,
    sql: Delivery<String>,
) -> Result<(), Failure> {
    let claim = documented(target, "claim").with("consumer", consumer);
    if ask(tx, claim.with("message_key", &*sql.message().id)).await? > 0 {
        tx.run_statement(Statement::once(&*sql)).await?;
        enqueue(target, tx, receipt()).await?;
        then(&sql)?;
    }
    Ok(())
}

async fn clean(target: &Target, tx: &mut dyn SqlConnection, consumer: &str, retention: Duration) {
    let step = || {
        let draft = documented(target, "clean").with("consumer", consumer);
        draft.with("retention_seconds", retention.as_secs() as i64)
    };
    while ask(tx, step()).await.unwrap() == 1000 {}
}

macro_rules! on {
    ($target:ident, $pool:ident) => {{
        let pool = sqlx::$pool::connect(&$target.url).await.unwrap();
        let shared = Arc::new(($target, pool));
        let for_inbox = shared.clone();
        Library {
            transact: Box::new(move |calls| {
                let shared = shared.clone();
                Box::pin(async move {
                    let mut tx = shared.1.begin().await?;
                    serve(&shared.0, &mut tx, calls).await?;
                    Ok(tx.commit().await?)
                })
            }),
            inbox: Box::new(move |name, retention| {
                let (shared, name) = (for_inbox.clone(), name.to_owned());
                Arc::new(move |message| {
                    let (shared, name) = (shared.clone(), name.clone());
                    Box::pin(async move {
                        if retention < Duration::from_secs(60) {
                            clean(&shared.0, &mut shared.1.acquire().await?, &name, retention)
                                .await;
                        }
                        let mut tx = shared.1.begin().await?;
                        handle(&shared.0, &mut tx, &name, Delivery::new(message)?).await?;
                        Ok(tx.commit().await?)
                    })
                })
            }),
            is_plain_sql: true,
        }
    }};
}

pub fn open(target: Target) -> BoxFuture<'static, Library> {
    Box::pin(async move {
        match target.engine {
            Engine::Postgres => on!(target, PgPool),
            Engine::MySql => on!(target, MySqlPool),
            Engine::Sqlite => on!(target, SqlitePool),
        }
    })
}
