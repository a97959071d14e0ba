//! One suite for every way into the outbox and the inbox. `library` says what a way must offer the
//! suite, `libraries` and `plain_sql` do so, and `outbox`, `inbox`, `later` and `sagas` are the suite.

#[macro_use]
mod library;

mod inbox;
mod later;
mod libraries;
mod mysql_async_adapter;
mod outbox;
mod plain_sql;
mod sagas;
mod trees;

macro_rules! suite {
    ($($name:ident: $library:ident on $engine:ident),+ $(,)?) => {$(
        mod $name {
            suite!(@tests $library $engine
                outbox::a_rollback_leaves_nothing_and_a_commit_every_column
                outbox::every_byte_value_and_hostile_text_stay_as_they_are
                outbox::a_refusal_leaves_the_transaction_good
                outbox::timers_are_moved_and_cancelled_until_the_relay_takes_them
                outbox::a_timer_is_cancelled_by_one_or_sent_and_never_both
                outbox::an_error_names_its_fix
                inbox::the_effect_and_its_messages_commit_once
                inbox::a_handler_that_is_given_up_commits_nothing
                inbox::a_fault_of_the_database_uses_no_retry
                inbox::old_records_are_cleaned
                inbox::the_longest_retention_of_a_name_counts
                inbox::a_reused_id_is_no_duplicate
                later::a_key_has_one_timer_in_every_mode
                later::a_series_is_shifted_and_withdrawn
                later::a_schedule_commits_with_its_transaction
            );
        }
    )+};
    (@tests $library:ident $engine:ident $($part:ident::$test:ident)+) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            let engine = surehop_testkit::Engine::$engine;
            crate::$part::$test(crate::library::Case::new(engine, crate::libraries::$library).await).await;
        }
    )+};
}

suite!(
    sqlx_postgres: sqlx on Postgres,
    sqlx_mysql: sqlx on MySql,
    sqlx_sqlite: sqlx on Sqlite,
    sqlx08_postgres: sqlx08 on Postgres,
    sqlx08_mysql: sqlx08 on MySql,
    sqlx08_sqlite: sqlx08 on Sqlite,
    sea_orm_postgres: sea_orm on Postgres,
    sea_orm_mysql: sea_orm on MySql,
    sea_orm_sqlite: sea_orm on Sqlite,
    diesel_postgres: diesel on Postgres,
    diesel_mysql: diesel on MySql,
    diesel_mariadb: diesel_mariadb on MySql,
    diesel_sqlite: diesel on Sqlite,
    diesel_async_postgres: diesel_async on Postgres,
    diesel_async_mysql: diesel_async on MySql,
    diesel_async_sqlite: diesel_async on Sqlite,
    diesel_async_bb8_postgres: diesel_async_bb8 on Postgres,
    diesel_async_bb8_mariadb: diesel_async_bb8 on MySql,
    tokio_postgres: tokio_postgres on Postgres,
    deadpool_postgres: deadpool_postgres on Postgres,
    mysql_async: mysql_async on MySql,
    sql_postgres: plain_sql on Postgres,
    sql_mysql: plain_sql on MySql,
    sql_sqlite: plain_sql on Sqlite,
);

/// Plain SQL has no batches and no sagas.
macro_rules! in_rust_only {
    ($($name:ident: $library:ident on $engine:ident),+ $(,)?) => {$(
        mod $name {
            suite!(@tests $library $engine
                inbox::a_batch_commits_all_but_its_bad_and_repeated_messages
                sagas::messages_and_starts_at_once_take_turns
                sagas::a_step_commits_whole_or_not_at_all
                sagas::a_timeout_after_completion_is_dropped
                sagas::an_older_state_loads_or_parks_the_message
            );
        }
    )+};
}

in_rust_only!(
    rust_sqlx_postgres: sqlx on Postgres,
    rust_sqlx_mysql: sqlx on MySql,
    rust_sqlx_sqlite: sqlx on Sqlite,
    rust_sqlx08_mysql: sqlx08 on MySql,
    rust_sea_orm_mysql: sea_orm on MySql,
    rust_diesel_postgres: diesel on Postgres,
    rust_diesel_mysql: diesel on MySql,
    rust_diesel_async_sqlite: diesel_async on Sqlite,
    rust_tokio_postgres: tokio_postgres on Postgres,
    rust_mysql_async: mysql_async on MySql,
);

/// Only MySQL's default isolation keeps one snapshot for a whole transaction.
macro_rules! on_mysql {
    ($($name:ident: $library:ident),+ $(,)?) => {$(
        mod $name {
            suite!(@tests $library MySql later::a_timer_that_is_newer_than_the_snapshot_is_reached);
        }
    )+};
}

on_mysql!(
    snapshot_sqlx: sqlx,
    snapshot_sqlx08: sqlx08,
    snapshot_sea_orm: sea_orm,
    snapshot_diesel: diesel,
    snapshot_diesel_async: diesel_async,
    snapshot_mysql_async: mysql_async,
    snapshot_sql: plain_sql,
);
