//! surehop's statements as Diesel's, for `surehop-diesel-async` too. It may change in any release.

use diesel::QueryableByName;
use diesel::backend::Backend;
use diesel::query_builder::{BoxedSqlQuery, SqlQuery};
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, Bool, HasSqlType, Nullable, Text};
use surehop_consumer::adapter::{Param, Statement};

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

pub fn ids(rows: Vec<Id>) -> Vec<i64> {
    rows.into_iter().map(|row| row.id).collect()
}
