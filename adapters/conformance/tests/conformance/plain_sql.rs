//! What another language has: the routines, and on SQLite the statements in the docs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use surehop_consumer::{Delivery, Due, Failure, Keyed, Message, SqlConnection};
use surehop_migrations::internal::{Dialect, Draft, Sql, Statement, Value, Values, named};
use surehop_testkit::{Engine, Fragments};

use crate::library::{Call, Calls, Library, Target, receipt, then};

const DOCS: &str = include_str!("../../../../docs/languages.md");

fn in_the_docs(page: &'static str, name: &str) -> &'static str {
    named(page, name).split("```").next().unwrap()
}

/// The statements of `docs/schedules.md`, which are the same on every database.
async fn on_schedules(
    target: &Target,
    tx: &mut dyn SqlConnection,
    name: &str,
    values: Values,
) -> sqlx::Result<i64> {
    let sql = Sql::everywhere(in_the_docs(include_str!("../../../../docs/schedules.md"), name));
    Ok(tx.run_statement(sql.draft(target.engine, &target.table).with_all(values).once()).await?
        as i64)
}

async fn enqueue_keyed(
    target: &Target,
    tx: &mut dyn SqlConnection,
    message: Message,
    mode: Keyed,
) -> sqlx::Result<i64> {
    let (mode, longest_wait) = match mode {
        Keyed::Debounce { longest_wait } => ("debounce", Some(longest_wait.as_secs() as i64)),
        Keyed::Throttle => ("throttle", None),
        _ => ("if absent", None),
    };
    let call = (documented(target, "enqueue_keyed").with("mode", mode))
        .with("exchange", message.exchange)
        .with("routing_key", message.routing_key)
        .with("body", String::from_utf8_lossy(&message.body).into_owned())
        .with("delay_seconds", message.due.map(|due| due.remaining().as_secs() as i64))
        .with("timer_key", message.timer_key)
        .with("longest_wait_seconds", longest_wait);
    ask(tx, call).await
}

async fn withdraw(target: &Target, tx: &mut dyn SqlConnection, key: String) -> sqlx::Result<i64> {
    if target.engine == Engine::Sqlite {
        return ask(tx, documented(target, "cancel").with("timer_key", key)).await;
    }
    let call = documented(target, "withdraw").with("timer_key", key);
    match tx.run_query(call.once()).await?[0].lossy_text(0)?.as_deref() {
        Some("not found") => Err(sqlx::Error::InvalidArgument("not found".into())),
        answer => Ok(i64::from(answer == Some("done"))),
    }
}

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
        "enqueue_keyed" => [
            "SELECT surehop_outbox_enqueue_keyed(:mode, :exchange, :routing_key, :body, \
             :delay_seconds * interval '1 second', :timer_key, \
             longest_wait => :longest_wait_seconds * interval '1 second')::int",
            "CALL surehop_outbox_enqueue_keyed(:mode, :exchange, :routing_key, :body, :delay_seconds, \
             :timer_key, :longest_wait_seconds, NULL, NULL, NULL)",
        ],
        "shift" => [
            "SELECT surehop_outbox_shift(:timer_key, :seconds * interval '1 second')::int",
            "CALL surehop_outbox_shift(:timer_key, :seconds)",
        ],
        "withdraw" => [
            "SELECT surehop_outbox_withdraw(:timer_key)",
            "CALL surehop_outbox_withdraw(:timer_key)",
        ],
        "claim" => [
            "SELECT surehop_inbox_claim(:consumer, :message_key)::int",
            "CALL surehop_inbox_claim(:consumer, :message_key)",
        ],
        "claim_message" => [
            "SELECT surehop_inbox_claim_message(:consumer, :message_id, :digest)::int",
            "CALL surehop_inbox_claim_message(:consumer, :message_id, :digest)",
        ],
        _ => [
            "SELECT surehop_inbox_clean(:consumer, :retention_seconds * interval '1 second')",
            "CALL surehop_inbox_clean(:consumer, :retention_seconds)",
        ],
    };
    let is_on_sqlite = target.engine == Engine::Sqlite;
    let sqlite = if is_on_sqlite { in_the_docs(DOCS, name) } else { "" };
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
        Call::Keyed(message, mode) => enqueue_keyed(target, tx, *message, mode).await,
        Call::Shift(key, span) => {
            let draft = documented(target, "shift").with("timer_key", key);
            ask(tx, draft.with("seconds", span.num_seconds())).await
        }
        Call::Withdraw(key) => withdraw(target, tx, key).await,
        Call::SetSchedule(name, body) => {
            let values = vec![("name", name.into()), ("body", body.into_bytes().into())];
            on_schedules(target, tx, "add", values).await
        }
        Call::RemoveSchedule(name) => {
            for step in ["pause", "resume"] {
                on_schedules(target, tx, step, vec![("name", name.clone().into())]).await?;
            }
            on_schedules(target, tx, "remove", vec![("name", name.into())]).await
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
    let id = &*sql.message().id;
    // A key of the user's own may be longer than a message id.
    let claim = match id.len() {
        ..=255 => {
            documented(target, "claim_message").with("message_id", id).with("digest", sql.digest())
        }
        _ => documented(target, "claim").with("message_key", id),
    };
    if ask(tx, claim.with("consumer", consumer)).await? > 0 {
        tx.run_statement(Statement::once(&*sql)).await?;
        enqueue(target, tx, receipt()).await?;
        then(&sql)?;
    }
    Ok(())
}

async fn clean(target: &Target, tx: &mut dyn SqlConnection, consumer: &str, retention: Duration) {
    let named = |name| {
        let draft = documented(target, name).with("consumer", consumer);
        draft.with("retention_seconds", retention.as_secs() as i64)
    };
    if target.engine == Engine::Sqlite {
        ask(tx, named("keep")).await.unwrap();
    }
    let step = || named("clean");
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
                            let mut tx = shared.1.begin().await?;
                            clean(&shared.0, &mut tx, &name, retention).await;
                            tx.commit().await?;
                        }
                        let mut tx = shared.1.begin().await?;
                        handle(&shared.0, &mut tx, &name, Delivery::new(message)?).await?;
                        Ok(tx.commit().await?)
                    })
                })
            }),
            batches: None,
            saga: None,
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
