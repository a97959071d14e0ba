//! The only code that names a sqlx driver.

use std::sync::Arc;

use super::{Cause, Pool};
use crate::DatabaseError;

pub(crate) fn open(url: &str) -> Result<Arc<dyn Pool>, DatabaseError> {
    let scheme = url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    match scheme.as_deref() {
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => postgres::open(url),
        #[cfg(feature = "mysql")]
        Some("mysql" | "mariadb") => mysql::open(url),
        #[cfg(feature = "sqlite")]
        Some("sqlite") => sqlite::open(url),
        _ => Err(DatabaseError::InvalidUrl(
            "it must start with postgres://, mysql:// or sqlite:, and that database's cargo \
             feature must be on"
                .into(),
        )),
    }
}

#[allow(unused_variables)] // With no database's feature.
pub(super) fn cause(error: &dyn sqlx::error::DatabaseError) -> Cause {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
        return Cause::of_sqlstate(error.code(), error.message());
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Cause::of_mysql(error.number(), error.code().unwrap_or_default());
    }
    #[cfg(feature = "sqlite")]
    if let Some(code) = error.code().and_then(|code| code.parse().ok()) {
        return Cause::of_sqlite(code);
    }
    Cause::Other
}

/// PostgreSQL often gives the cause only here.
#[allow(unused_variables)]
pub(crate) fn detail(error: &sqlx::Error) -> Option<&str> {
    #[cfg(feature = "postgres")]
    if let sqlx::Error::Database(error) = error {
        // A refused row is quoted whole.
        let detail = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>()?.detail();
        return detail.filter(|detail| !detail.starts_with("Failing row"));
    }
    None
}

#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
macro_rules! driver {
    ($module:ident, $driver:ident, $connection:ident, $row:ident, $address:expr, |$options:ident, $database:pat_param| $adjusted:expr) => {
        mod $module {
            use futures_util::future::BoxFuture;
            use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Database, Row as _};

            use super::*;
            use crate::sql::{Connecting, Dialect, Param, Row, Rows, SqlConnection, Statement};

            type Driver = sqlx::$driver;
            type Native = sqlx::$connection;
            type Query = sqlx::query::Query<'static, Driver, <Driver as Database>::Arguments>;
            const DIALECT: Dialect = Dialect::$driver;

            pub(super) fn open(url: &str) -> Result<Arc<dyn Pool>, DatabaseError> {
                let options: <Native as Connection>::Options =
                    url.parse().map_err(|error| DatabaseError::InvalidUrl(format!("{error}")))?;
                Ok(Arc::new(sqlx::Pool::<Driver>::connect_lazy_with(
                    options.disable_statement_logging(),
                )))
            }

            fn bound(Statement { text, params, cached }: Statement) -> Query {
                let text =
                    if DIALECT == Dialect::Postgres { number_parameters(&text) } else { text };
                let query = sqlx::query(AssertSqlSafe(text)).persistent(cached);
                params.into_iter().fold(query, |query, param| match param {
                    Param::Integer(value) => query.bind(value),
                    Param::Text(value) => query.bind(value),
                    Param::Bytes(value) => query.bind(value),
                    Param::Bool(value) => query.bind(value),
                })
            }

            impl SqlConnection for Native {
                fn dialect(&self) -> Dialect {
                    DIALECT
                }

                fn run_statement(
                    &mut self,
                    statement: Statement,
                ) -> BoxFuture<'_, sqlx::Result<u64>> {
                    Box::pin(async move {
                        let result = if statement.params.is_empty() {
                            sqlx::raw_sql(AssertSqlSafe(statement.text)).execute(self).await
                        } else {
                            bound(statement).execute(self).await
                        };
                        Ok(result?.rows_affected())
                    })
                }

                fn run_query(&mut self, statement: Statement) -> BoxFuture<'_, sqlx::Result<Rows>> {
                    Box::pin(async move {
                        // Preparing costs MySQL a round trip. PostgreSQL needs it to send binary.
                        let plain = DIALECT == Dialect::MySql
                            && !statement.cached
                            && statement.params.is_empty();
                        let rows = if plain {
                            sqlx::raw_sql(AssertSqlSafe(statement.text)).fetch_all(self).await?
                        } else {
                            bound(statement).fetch_all(self).await?
                        };
                        Ok(rows.into_iter().map(|row| Box::new(row) as Box<dyn Row>).collect())
                    })
                }
            }

            impl Row for sqlx::$module::$row {
                fn optional_integer(&self, column: usize) -> sqlx::Result<Option<i64>> {
                    self.try_get_unchecked(column)
                }

                fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>> {
                    self.try_get_unchecked(column)
                }
            }

            impl crate::SqlDatabase for Driver {
                fn erase(pool: &sqlx::Pool<Self>) -> Arc<dyn Pool> {
                    Arc::new(pool.clone())
                }
            }

            impl Pool for sqlx::Pool<Driver> {
                fn dialect(&self) -> Dialect {
                    DIALECT
                }

                fn detach(&self) -> Connecting<'_> {
                    Box::pin(async move { Ok(Box::new(self.acquire().await?.detach()) as _) })
                }

                fn connect(&self, database: &crate::Database) -> Connecting<'_> {
                    let ($options, $database) = ((*self.connect_options()).clone(), database);
                    let options = $adjusted;
                    Box::pin(async move { Ok(Box::new(options.connect().await?) as _) })
                }

                fn address(&self) -> String {
                    let address: fn(&<Native as Connection>::Options) -> String = $address;
                    address(&self.connect_options())
                }
            }
        }
    };
}

#[cfg(feature = "postgres")]
driver!(
    postgres,
    Postgres,
    PgConnection,
    PgRow,
    |at| format!("{}:{}", at.get_host(), at.get_port()),
    |options, database| if database.pooler { options.extra_float_digits(None) } else { options }
);
#[cfg(feature = "mysql")]
driver!(
    mysql,
    MySql,
    MySqlConnection,
    MySqlRow,
    |at| format!("{}:{}", at.get_host(), at.get_port()),
    |options, _| options
);
#[cfg(feature = "sqlite")]
driver!(
    sqlite,
    Sqlite,
    SqliteConnection,
    SqliteRow,
    |at| at.get_filename().display().to_string(),
    |options, database| options.create_if_missing(database.create_file)
);

#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
fn number_parameters(text: &str) -> String {
    let mut parts = text.split('?');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.zip(1..).fold(first, |numbered, (part, n): (_, u32)| numbered + &format!("${n}{part}"))
}
