//! The adapter that `docs/libraries.md` shows.

use std::error::Error;

use mysql_async::{Pool, Transaction, Value, prelude::Queryable};
use surehop_consumer::adapter::{self, Adapter, Connection, Dialect, Param, Report, Statement};

#[derive(Debug)]
pub enum MysqlAsync {}
pub type Outbox = adapter::Outbox<MysqlAsync>;
pub type Inbox = adapter::Inbox<MysqlAsync, Pool>;

impl Adapter for MysqlAsync {
    type Error = mysql_async::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        let Self::Error::Server(error) = error.downcast_ref()? else {
            return Some(Report::Disconnected);
        };
        let (sqlstate, number) = (Some(error.state.clone()), Some(error.code.into()));
        Some(Report::Refused { sqlstate, number, message: error.message.clone() })
    }
}

impl Connection<MysqlAsync> for Transaction<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    async fn run(&mut self, statement: Statement) -> mysql_async::Result<u64> {
        self.query_ids(statement).await.map(|_| self.affected_rows())
    }

    async fn query_ids(&mut self, statement: Statement) -> mysql_async::Result<Vec<i64>> {
        self.exec(statement.text, values(statement.params)).await
    }

    async fn query_texts(&mut self, statement: Statement) -> mysql_async::Result<Vec<String>> {
        self.exec(statement.text, values(statement.params)).await
    }
}

fn values(params: Vec<Param>) -> Vec<Value> {
    Vec::from_iter(params.into_iter().map(|param| match param {
        Param::Integer(value) => Value::from(value),
        Param::Text(value) => value.into(),
        Param::Bytes(value) => value.into(),
        Param::Bool(value) => value.into(),
    }))
}

// Only the inbox needs this.
impl adapter::Pool<MysqlAsync> for Pool {
    type Transaction = Box<Transaction<'static>>;

    async fn begin(&self) -> Result<Self::Transaction, Box<dyn Error + Send + Sync>> {
        Ok(Box::new(self.start_transaction(Default::default()).await?))
    }

    async fn commit(transaction: Self::Transaction) -> mysql_async::Result<()> {
        transaction.commit().await
    }
}

#[test]
fn the_docs_show_this_file() {
    let adapter = include_str!("mysql_async_adapter.rs").split_once("\n\n").unwrap().1;
    let adapter = adapter.split_once("\n#[test]").unwrap().0;
    assert!(include_str!("../../../../docs/libraries.md").contains(adapter));
}
