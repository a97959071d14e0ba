//! Each library, used as its own documentation would have an application use it.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use surehop_consumer::Delivery;
use surehop_testkit::Engine;

use crate::library::{Library, Target, erased, receipt, then};
pub use crate::plain_sql::open as plain_sql;
use crate::sagas::{count, counter};

/// Builds a [`Library`] from the crate that has the `Outbox` and the `Inbox`, a pool, a whole
/// transaction, and a handler's own statement.
macro_rules! library {
    ($adapter:ident, $target:ident, $pool:ident = $make:expr,
     |$outbox:ident, $calls:ident| $transact:expr, |$tx:ident, $sql:ident| $run:expr) => {{
        let ($pool, table) = ($make, $target.table.clone());
        let (inbox_pool, $outbox) = ($pool.clone(), $adapter::Outbox::new().table(table.clone()));
        let receipts = $outbox.clone();
        let saga = $adapter::Inbox::new(&inbox_pool, "saga").beside(table.clone());
        let batches = $adapter::Inbox::new(&inbox_pool, "batches").beside(table.clone());
        Library {
            batches: Some(Box::new(batches.batch_handler(
                #[allow(unused_mut)]
                async |mut $tx, batch: Vec<Delivery<String>>| {
                    for $sql in batch {
                        $run.await?;
                        then(&$sql)?;
                    }
                    Ok(())
                },
            ))),
            saga: Some(erased(saga.saga(counter(), async |_, state, event| count(state, event)))),
            transact: Box::new(move |mut $calls| {
                let ($pool, $outbox) = ($pool.clone(), $outbox.clone());
                Box::pin(async move { $transact })
            }),
            inbox: Box::new(move |name, retention| {
                let inbox = $adapter::Inbox::new(&inbox_pool, name).beside(table.clone());
                let receipts = receipts.clone();
                erased(inbox.retention(retention).handler(
                    move |mut $tx, $sql: Delivery<String>| {
                        let receipts = receipts.clone();
                        async move {
                            $run.await?;
                            receipts.enqueue(&mut $tx, receipt()).await?;
                            then(&$sql)
                        }
                    },
                ))
            }),
            is_plain_sql: false,
        }
    }};
}

/// For a library whose transaction is a value.
macro_rules! until_commit {
    ($outbox:ident, $calls:ident, $begin:expr) => {{
        let mut tx = $begin;
        serve!($outbox, &mut tx, $calls.recv().await, await)?;
        Ok(tx.commit().await?)
    }};
}

macro_rules! on_sqlx {
    ($name:ident, $adapter:ident, $sql:expr) => {
        pub fn $name(target: Target) -> BoxFuture<'static, Library> {
            macro_rules! on {
                ($pool:ident) => {
                    library!(
                        $adapter,
                        target,
                        pool = ::$name::$pool::connect(&target.url).await.unwrap(),
                        |outbox, calls| until_commit!(outbox, calls, pool.begin().await?),
                        |tx, sql| ::$name::query($sql(&sql)).execute(&mut *tx)
                    )
                };
            }
            Box::pin(async move {
                match target.engine {
                    Engine::Postgres => on!(PgPool),
                    Engine::MySql => on!(MySqlPool),
                    Engine::Sqlite => on!(SqlitePool),
                }
            })
        }
    };
}

on_sqlx!(sqlx, surehop_consumer, |sql: &str| ::sqlx::AssertSqlSafe(sql.to_owned()));
on_sqlx!(sqlx08, surehop_sqlx08, String::as_str);

pub fn sea_orm(target: Target) -> BoxFuture<'static, Library> {
    use ::sea_orm::{ConnectOptions, ConnectionTrait, Database, TransactionTrait};
    Box::pin(async move {
        let options = ConnectOptions::new(&target.url).max_connections(10).to_owned();
        library!(
            surehop_sea_orm,
            target,
            pool = Database::connect(options).await.unwrap(),
            |outbox, calls| {
                let transaction = pool.transaction::<_, _, anyhow::Error>(|mut tx| {
                    Box::pin(async move { serve!(outbox, &mut tx, calls.recv().await, await) })
                });
                transaction.await.map_err(|error| anyhow::anyhow!("{error}"))
            },
            |tx, sql| tx.execute_unprepared(&sql)
        )
    })
}

fn postgres_pool(target: &Target) -> ::deadpool_postgres::Pool {
    let manager =
        ::deadpool_postgres::Manager::new(target.url.parse().unwrap(), ::tokio_postgres::NoTls);
    ::deadpool_postgres::Pool::builder(manager).max_size(10).build().unwrap()
}

pub fn tokio_postgres(target: Target) -> BoxFuture<'static, Library> {
    let library = library!(
        surehop_tokio_postgres,
        target,
        pool = postgres_pool(&target),
        |outbox, calls| {
            let client: &mut ::tokio_postgres::Client = &mut *pool.get().await?;
            until_commit!(outbox, calls, client.transaction().await?)
        },
        |tx, sql| tx.batch_execute(&sql)
    );
    async { library }.boxed()
}

pub fn deadpool_postgres(target: Target) -> BoxFuture<'static, Library> {
    let library = library!(
        surehop_tokio_postgres,
        target,
        pool = postgres_pool(&target),
        |outbox, calls| {
            let mut client = pool.get().await?;
            until_commit!(outbox, calls, client.transaction().await?)
        },
        |tx, sql| tx.execute(&*sql, &[])
    );
    async { library }.boxed()
}

pub fn mysql_async(target: Target) -> BoxFuture<'static, Library> {
    use ::mysql_async::prelude::Queryable;

    use crate::mysql_async_adapter as adapter;
    let library = library!(
        adapter,
        target,
        pool = ::mysql_async::Pool::new(&*format!("{}?prefer_socket=false", target.url)),
        |outbox, calls| until_commit!(
            outbox,
            calls,
            pool.start_transaction(Default::default()).await?
        ),
        |tx, sql| tx.query_drop(&*sql)
    );
    async { library }.boxed()
}

/// Diesel takes a SQLite file's path, and would fail at once on a file that is locked.
fn diesel_url(target: &Target) -> String {
    let path = target.url.strip_prefix("sqlite://").and_then(|rest| rest.split('?').next());
    path.unwrap_or(&target.url).to_owned()
}

const WAIT_FOR_LOCKS: &str = "PRAGMA busy_timeout = 5000";

fn for_mariadb(target: Target) -> Target {
    Target { url: target.url.replace("mysql://", "mariadb://"), ..target }
}

macro_rules! on_diesel_async {
    ($target:ident, $connection:ty, |$manager:ident| $pool:expr) => {{
        use ::diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig};
        use ::diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection};
        let (mut config, is_sqlite) = (ManagerConfig::default(), $target.engine == Engine::Sqlite);
        config.custom_setup = Box::new(move |url| {
            Box::pin(async move {
                let mut connection = <$connection>::establish(url).await?;
                if is_sqlite {
                    connection.batch_execute(WAIT_FOR_LOCKS).await.unwrap();
                }
                Ok(connection)
            })
        });
        let $manager = AsyncDieselConnectionManager::new_with_config(diesel_url(&$target), config);
        library!(
            surehop_diesel_async,
            $target,
            pool = $pool,
            |outbox, calls| {
                let mut connection = pool.get().await?;
                connection
                    .transaction(async |tx| serve!(outbox, tx, calls.recv().await, await))
                    .await
            },
            |tx, sql| ::diesel::sql_query(&*sql).execute(&mut *tx)
        )
    }};
}

pub fn diesel_async(target: Target) -> BoxFuture<'static, Library> {
    use ::diesel_async::pooled_connection::deadpool::Pool;
    use ::diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
    macro_rules! on {
        ($connection:ty) => {
            on_diesel_async!(target, $connection, |manager| Pool::builder(manager)
                .max_size(10)
                .build()
                .unwrap())
        };
    }
    let library = match target.engine {
        Engine::Postgres => on!(::diesel_async::AsyncPgConnection),
        Engine::MySql => on!(::diesel_async::AsyncMysqlConnection),
        Engine::Sqlite => on!(SyncConnectionWrapper<::diesel::SqliteConnection>),
    };
    async { library }.boxed()
}

pub fn diesel_async_bb8(target: Target) -> BoxFuture<'static, Library> {
    use ::diesel_async::pooled_connection::bb8::Pool;
    use ::diesel_async::{AsyncMariadbConnection, AsyncPgConnection};
    let target = for_mariadb(target);
    let library = if target.engine == Engine::Postgres {
        on_diesel_async!(target, AsyncPgConnection, |manager| Pool::builder()
            .build_unchecked(manager))
    } else {
        on_diesel_async!(target, AsyncMariadbConnection, |manager| Pool::builder()
            .build_unchecked(manager))
    };
    async { library }.boxed()
}

macro_rules! on_diesel {
    ($target:ident, $connection:ty) => {{
        use ::diesel::connection::SimpleConnection;
        use ::diesel::r2d2::{ConnectionManager, CustomizeConnection, Error, Pool};
        use ::diesel::{Connection, RunQueryDsl};
        use surehop_diesel::{Inbox, Outbox};

        #[derive(Debug)]
        struct SetUp(Engine);
        impl CustomizeConnection<$connection, Error> for SetUp {
            fn on_acquire(&self, connection: &mut $connection) -> Result<(), Error> {
                let sql = if self.0 == Engine::Sqlite { WAIT_FOR_LOCKS } else { "SELECT 1" };
                connection.batch_execute(sql).map_err(Error::QueryError)
            }
        }
        let pool = Pool::builder()
            .min_idle(Some(0))
            .connection_customizer(Box::new(SetUp($target.engine)));
        let pool =
            pool.build_unchecked(ConnectionManager::<$connection>::new(diesel_url(&$target)));
        let (inbox_pool, outbox) = (pool.clone(), Outbox::new().table($target.table.clone()));
        let receipts = outbox.clone();
        let saga = Inbox::new(&inbox_pool, "saga").beside($target.table.clone());
        let batches = Inbox::new(&inbox_pool, "batches").beside($target.table.clone());
        Library {
            batches: Some(Box::new(batches.batch_handler(|mut tx, batch| {
                batch.iter().try_for_each(|sql: &Delivery<String>| {
                    ::diesel::sql_query(&**sql).execute(&mut *tx)?;
                    then(sql)
                })
            }))),
            saga: Some(erased(saga.saga(counter(), |_, state, event| count(state, event)))),
            transact: Box::new(move |mut calls| {
                let (pool, outbox) = (pool.clone(), outbox.clone());
                let (done, result) = tokio::sync::oneshot::channel();
                // A plain thread, on which any use of a runtime would panic.
                std::thread::spawn(move || {
                    let mut connection = pool.get().unwrap();
                    done.send(
                        connection.transaction(|tx| serve!(outbox, tx, calls.blocking_recv())),
                    )
                });
                Box::pin(async { result.await? })
            }),
            inbox: Box::new(move |name, retention| {
                let inbox = Inbox::new(&inbox_pool, name).beside($target.table.clone());
                let receipts = receipts.clone();
                erased(inbox.retention(retention).handler(move |mut tx, sql: Delivery<String>| {
                    ::diesel::sql_query(&*sql).execute(&mut *tx)?;
                    receipts.enqueue(&mut tx, receipt())?;
                    then(&sql)
                }))
            }),
            is_plain_sql: false,
        }
    }};
}

pub fn diesel(target: Target) -> BoxFuture<'static, Library> {
    let library = match target.engine {
        Engine::Postgres => on_diesel!(target, ::diesel::PgConnection),
        Engine::MySql => on_diesel!(target, ::diesel::MysqlConnection),
        Engine::Sqlite => on_diesel!(target, ::diesel::SqliteConnection),
    };
    async { library }.boxed()
}

pub fn diesel_mariadb(target: Target) -> BoxFuture<'static, Library> {
    let target = for_mariadb(target);
    let library = on_diesel!(target, ::diesel::mariadb::MariadbConnection);
    async { library }.boxed()
}
