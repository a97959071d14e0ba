use surehop_migrations::adapter::{Adapter, Connection, Dialect, Statement};

/// MySQL's queries give text in hex, which the character set of the application's connection cannot change.
pub(crate) async fn query_texts<A: Adapter>(
    connection: &mut impl Connection<A>,
    query: Statement,
) -> Result<Vec<String>, A::Error> {
    let texts = connection.query_texts(query).await?;
    if connection.dialect() != Dialect::MySql {
        return Ok(texts);
    }
    let decode =
        |text| String::from_utf8_lossy(&hex::decode(text).unwrap_or_default()).into_owned();
    Ok(texts.into_iter().map(decode).collect())
}
