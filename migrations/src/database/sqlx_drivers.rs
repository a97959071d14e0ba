//! sqlx's three drivers.

use std::sync::Arc;

use crate::DatabaseError;
use crate::database::Pool;

pub(super) fn open(url: &str) -> Result<Arc<dyn Pool>, DatabaseError> {
    let scheme = url.trim().split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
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

/// PostgreSQL often gives the cause only here.
#[allow(unused_variables)]
pub(super) fn detail(error: &sqlx::Error) -> Option<&str> {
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
    ($module:ident, $driver:ident, $connection:ident, $row:ident, $address:expr, |$options:ident, $purpose:pat_param| $adjusted:expr) => {
        mod $module {
            use futures_util::future::BoxFuture;
            use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Database, Row as _};

            use super::*;
            use crate::database::{Connecting, Purpose, Row, Rows, SqlConnection};
            use crate::statement::{Dialect, Param, Statement};

            type Driver = sqlx::$driver;
            type Native = sqlx::$connection;
            type Query = sqlx::query::Query<'static, Driver, <Driver as Database>::Arguments>;
            const DIALECT: Dialect = Dialect::$driver;

            pub(super) fn open(url: &str) -> Result<Arc<dyn Pool>, DatabaseError> {
                Ok(Arc::new(sqlx::Pool::<Driver>::connect_lazy_with(options(url)?)))
            }

            fn options(url: &str) -> Result<<Native as Connection>::Options, DatabaseError> {
                let url = crate::database::url::for_sqlx(url, DIALECT)
                    .map_err(DatabaseError::InvalidUrl)?;
                let options: <Native as Connection>::Options =
                    url.parse().map_err(|error| DatabaseError::InvalidUrl(format!("{error}")))?;
                Ok(options.disable_statement_logging())
            }

            fn bound(Statement { text, params, cached }: Statement) -> Query {
                let text = DIALECT.with_own_placeholders(text);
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

                fn connect(&self, purpose: Purpose) -> Connecting<'_> {
                    let ($options, $purpose) = ((*self.connect_options()).clone(), purpose);
                    let options = $adjusted;
                    Box::pin(async move { Ok(Box::new(options.connect().await?) as _) })
                }

                fn set_url(&self, url: &str) -> Result<(), DatabaseError> {
                    if super::open(url)?.dialect() != DIALECT {
                        let problem = "it names another kind of database than the first one did";
                        return Err(DatabaseError::InvalidUrl(problem.into()));
                    }
                    self.set_connect_options(options(url)?);
                    Ok(())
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
    // A pooler refuses this parameter, and surehop reads no float as text.
    |options, _| options.extra_float_digits(None)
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
    |options, purpose| {
        if purpose.creates_file {
            create_privately(options.get_filename());
        }
        options.create_if_missing(purpose.creates_file)
    }
);

/// SQLite would let every user of the machine read a new file. If this fails, SQLite says why.
#[cfg(feature = "sqlite")]
fn create_privately(path: &std::path::Path) {
    let is_in_memory = path.to_string_lossy().starts_with("file:sqlx-in-memory");
    if !is_in_memory {
        let _ = surehop_core::internal::private_file().create_new(true).open(path);
    }
}
