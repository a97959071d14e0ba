//! What an operator sees of sagas.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use surehop_migrations::internal::{Draft, Row, Rows, Sql, sql};
use surehop_migrations::{Database, DatabaseError, Table};

use crate::inbox::Stored;

/// The instances of all sagas, in the table `surehop_inbox_sagas`.
///
/// ```no_run
/// # use {std::time::Duration, surehop_consumer::{SagaFilter, SagaInstance, Sagas}};
/// # async fn run(pool: sqlx::PgPool) -> Result<(), surehop_consumer::DatabaseError> {
/// let stuck = SagaFilter::new().stuck_for(Duration::from_secs(3600));
/// for instance in Sagas::new(&pool).list(&stuck, 100).await? {
///     println!("{} {}: {}", instance.saga, instance.key, instance.state);
/// }
/// let all_orders = SagaFilter::new().saga("order").with_completed();
/// let first_page: Vec<SagaInstance> = Sagas::new(&pool).list(&all_orders, 100).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Sagas {
    database: Database,
    outbox: Table,
}

/// One instance of a saga.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SagaInstance {
    /// The saga's name.
    pub saga: String,
    /// The instance's key. One of over 255 bytes shows as its digest.
    pub key: String,
    /// Its state as JSON. A list has only the first 200 characters.
    pub state: String,
    /// How many steps have changed it.
    pub version: u64,
    /// When it started.
    pub started_at: DateTime<Utc>,
    /// When its state was last saved.
    pub changed_at: DateTime<Utc>,
    /// When it was completed, if it is.
    pub completed_at: Option<DateTime<Utc>>,
    /// The timer key of its timeouts. Empty once it is completed.
    pub timer_key: String,
    /// How many of those wait in the outbox.
    pub timeouts: u64,
}

/// Which instances to list. Default: all that are not completed.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SagaFilter {
    saga: Option<String>,
    key: Option<String>,
    with_completed: bool,
    stuck_for: Option<Duration>,
    after: (String, String),
}

impl SagaFilter {
    /// All instances that are not completed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of this saga.
    pub fn saga(mut self, name: impl Into<String>) -> Self {
        self.saga = Some(Stored::new(name.into()).text().to_owned());
        self
    }

    /// Only those with this key.
    pub fn key(mut self, key: impl ToString) -> Self {
        self.key = Some(Stored::new(key.to_string()).text().to_owned());
        self
    }

    /// Completed ones too.
    pub fn with_completed(mut self) -> Self {
        self.with_completed = true;
        self
    }

    /// Only open ones that have not changed for this long, and that no timeout will wake.
    pub fn stuck_for(mut self, idle: Duration) -> Self {
        self.stuck_for = Some(idle);
        self
    }

    /// Only those after this saga and key, for the next page.
    pub fn after(mut self, saga: impl Into<String>, key: impl Into<String>) -> Self {
        self.after = (saga.into(), key.into());
        self
    }
}

impl Sagas {
    /// In a [`Database`] or a `&sqlx::Pool`, where `migrate` has made the table.
    pub fn new(database: impl Into<Database>) -> Self {
        Self { database: database.into(), outbox: Table::default() }
    }

    /// Uses the table in the schema of this outbox table, and looks there for timeouts.
    pub fn beside(mut self, outbox: Table) -> Self {
        self.outbox = outbox;
        self
    }

    /// Up to `limit` instances, by saga and key.
    pub async fn list(
        &self,
        filter: &SagaFilter,
        limit: usize,
    ) -> Result<Vec<SagaInstance>, DatabaseError> {
        let (after_saga, after_key) = &filter.after;
        let idle = filter.stuck_for.map(|idle| idle.as_micros().min(1 << 60) as i64);
        let query = self
            .draft(sql!("list"))
            .with("limit", limit)
            .with("idle", idle)
            .with("saga", filter.saga.clone())
            .with("key", filter.key.clone())
            .with("with_completed", filter.with_completed && idle.is_none())
            .with("after_saga", after_saga.as_str())
            .with("after_key", after_key.as_str());
        let rows = self.query(query).await?;
        Ok(rows.iter().map(|row| SagaInstance::read(&**row)).collect::<Result<_, _>>()?)
    }

    /// One instance, completed or not, with its whole state.
    pub async fn find(&self, saga: &str, key: &str) -> Result<Option<SagaInstance>, DatabaseError> {
        let [saga, key] = [saga, key].map(|text| Stored::new(text.to_owned()));
        let rows =
            self.query(self.draft(sql!("find")).with("saga", &saga).with("key", &key)).await?;
        Ok(rows.first().map(|row| SagaInstance::read(&**row)).transpose()?)
    }

    fn draft(&self, sql: Sql) -> Draft {
        sql.draft(self.database.dialect(), &self.outbox)
    }

    async fn query(&self, query: Draft) -> Result<Rows, DatabaseError> {
        self.database.session().query(query.once()).await
    }
}

impl SagaInstance {
    fn read(row: &dyn Row) -> sqlx::Result<Self> {
        let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
        let time = |column| -> sqlx::Result<_> {
            Ok(row.optional_integer(column)?.and_then(DateTime::from_timestamp_micros))
        };
        Ok(Self {
            saga: text(0)?,
            key: text(1)?,
            state: text(2)?,
            version: row.integer(3)?.unsigned_abs(),
            started_at: time(4)?.unwrap_or_default(),
            changed_at: time(5)?.unwrap_or_default(),
            completed_at: time(6)?,
            timer_key: text(7)?,
            timeouts: row.integer(8)?.unsigned_abs(),
        })
    }
}
