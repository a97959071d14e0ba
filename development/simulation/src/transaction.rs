//! An adapter with transactions, on a database that has one connection for all processes.
//!
//! Each statement runs after its transaction's earlier ones, and all are then undone. The commit runs
//! them once more, and fails if an answer has changed. So transactions are serializable.

use std::error::Error;

use surehop_consumer::adapter::{Adapter, Connection, Dialect, Pool, Report, Statement};
use surehop_migrations::internal::Sqlx;

use crate::database::{Database, Remote};
use crate::network::{Address, Network};

pub enum Optimistic {}

#[derive(Clone)]
pub struct Connections {
    pub network: Network<Database>,
    pub owner: usize,
}

pub struct Transaction {
    remote: Remote,
    earlier: Vec<Step>,
}

#[derive(Clone)]
struct Step {
    statement: Statement,
    run: fn(&Database, Statement) -> Answer,
    answer: Answer,
}

#[derive(Clone, PartialEq, Default)]
struct Answer {
    changed: u64,
    ids: Vec<i64>,
    texts: Vec<String>,
}

impl Adapter for Optimistic {
    type Error = sqlx::Error;

    fn report(error: &(dyn Error + 'static)) -> Option<Report> {
        Sqlx::report(error)
    }
}

impl Transaction {
    async fn ask(
        &mut self,
        statement: Statement,
        run: fn(&Database, Statement) -> Answer,
        commits: bool,
    ) -> sqlx::Result<Answer> {
        let earlier = self.earlier.clone();
        let after_the_earlier = move |database: &Database, statement| {
            database.execute("SAVEPOINT attempt");
            let is_unchanged =
                earlier.into_iter().all(|step| (step.run)(database, step.statement) == step.answer);
            let answer = is_unchanged.then(|| run(database, statement));
            if !(is_unchanged && commits) {
                database.execute("ROLLBACK TO attempt");
            }
            database.execute("RELEASE attempt");
            answer
        };
        let answer = self.remote.ask(statement.clone(), after_the_earlier).await?;
        let answer =
            answer.ok_or_else(|| sqlx::Error::InvalidArgument("could not serialize".into()))?;
        self.earlier.push(Step { statement, run, answer: answer.clone() });
        Ok(answer)
    }
}

impl Connection<Optimistic> for Transaction {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn run(&mut self, statement: Statement) -> sqlx::Result<u64> {
        let run = |database: &Database, statement| Answer {
            changed: database.change(statement),
            ..Answer::default()
        };
        Ok(self.ask(statement, run, false).await?.changed)
    }

    async fn query_ids(&mut self, statement: Statement) -> sqlx::Result<Vec<i64>> {
        let run = |database: &Database, statement| {
            let ids = database.query(statement).iter().map(|row| row.integer(0).unwrap()).collect();
            Answer { ids, ..Answer::default() }
        };
        Ok(self.ask(statement, run, false).await?.ids)
    }

    async fn query_texts(&mut self, statement: Statement) -> sqlx::Result<Vec<String>> {
        let run = |database: &Database, statement| {
            let texts = database
                .query(statement)
                .iter()
                .filter_map(|row| row.lossy_text(0).unwrap())
                .collect();
            Answer { texts, ..Answer::default() }
        };
        Ok(self.ask(statement, run, false).await?.texts)
    }
}

impl Pool<Optimistic> for Connections {
    type Transaction = Transaction;

    async fn begin(&self) -> Result<Transaction, Box<dyn Error + Send + Sync>> {
        let remote =
            Remote::connect(&Address { network: self.network.clone(), owner: self.owner })?;
        Ok(Transaction { remote, earlier: Vec::new() })
    }

    async fn commit(mut transaction: Transaction) -> sqlx::Result<()> {
        transaction.ask(Statement::once("COMMIT"), |_, _| Answer::default(), true).await.map(drop)
    }
}
