//! What `surehop-diesel-async` shares with this crate. It may change in any release.

use diesel::backend::Backend;
use diesel::connection::TransactionManagerStatus;
use diesel::query_builder::{BoxedSqlQuery, SqlQuery};
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, Bool, HasSqlType, Nullable, Text};
use diesel::{QueryResult, QueryableByName};
use surehop_producer::adapter::{Param, Statement};

pub fn bound<DB>(statement: Statement) -> BoxedSqlQuery<'static, DB, SqlQuery>
where
    DB: Backend + HasSqlType<Bool>,
    i64: ToSql<BigInt, DB>,
    String: ToSql<Text, DB>,
    Vec<u8>: ToSql<Binary, DB>,
    bool: ToSql<Bool, DB>,
{
    let query = diesel::sql_query(statement.text).into_boxed();
    statement.params.into_iter().fold(query, |query, param| match param {
        Param::Integer(value) => query.bind::<Nullable<BigInt>, _>(value),
        Param::Text(value) => query.bind::<Nullable<Text>, _>(value),
        Param::Bytes(value) => query.bind::<Binary, _>(value),
        Param::Bool(value) => query.bind::<Bool, _>(value),
    })
}

#[derive(Debug, QueryableByName)]
pub struct Id {
    #[diesel(sql_type = BigInt)]
    id: i64,
}

#[derive(Debug, QueryableByName)]
pub struct Content {
    #[diesel(sql_type = Text)]
    content: String,
}

/// A commit would only release the savepoint of a nested transaction that was cut short.
pub fn check_outermost(status: &TransactionManagerStatus) -> QueryResult<()> {
    match status.transaction_depth()? {
        Some(depth) if depth.get() > 1 => Err(diesel::result::Error::AlreadyInTransaction),
        _ => Ok(()),
    }
}

pub fn ids(rows: Vec<Id>) -> Vec<i64> {
    rows.into_iter().map(|row| row.id).collect()
}

pub fn texts(rows: Vec<Content>) -> Vec<String> {
    rows.into_iter().map(|row| row.content).collect()
}
