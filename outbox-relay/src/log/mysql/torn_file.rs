//! After a full disk and a crash, MariaDB leaves half an event at the end of a binlog file, and sends
//! no reader past it. MySQL trims the file.

use std::time::Duration;

use mysql_async::{BinlogStream, Error};
use surehop_migrations::Database;
use surehop_migrations::internal::Statement;

use super::connection::{self, CANNOT_READ_BINLOG};
use super::gtids::Gtids;
use super::place::Place;
use crate::log::Result;
use crate::log::catalog::{first, texts};

const FIRST_EVENT_AT: u64 = 4;
/// The server reads through the torn file to answer.
const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct NextFile {
    pub events: BinlogStream,
    pub start: Place,
    /// Whether the server has committed nothing since the last whole transaction of the torn file.
    pub follows_on: bool,
}

pub(super) fn is_torn(error: &Error) -> bool {
    matches!(error, Error::Server(error) if error.code == CANNOT_READ_BINLOG && error.message.contains("truncated in the middle"))
}

/// `None` while the file of `last_boundary` is still the last.
pub(super) async fn read_on(
    database: &Database,
    last_boundary: &Place,
) -> Result<Option<NextFile>> {
    let mut session = database.session().timeout(TIMEOUT);
    let files = texts(&mut session, Statement::once("SHOW BINARY LOGS")).await?;
    let Some([file]) = files.into_iter().skip_while(|[name]| *name != last_boundary.file).nth(1)
    else {
        return Ok(None);
    };
    let start = Place { file, offset: FIRST_EVENT_AT };
    let mut gtids = Vec::new();
    for Place { file, offset } in [last_boundary, &start] {
        let query = Statement::once(format!("SELECT BINLOG_GTID_POS(?, {offset})")).text(file);
        let [text] = first(&mut session, query).await?;
        gtids.push(Gtids::parse(&text).map(|gtids| gtids.to_string()));
    }
    let events = connection::start(connection::options(database)?, &start).await?;
    Ok(Some(NextFile { events, start, follows_on: gtids[0].is_some() && gtids[0] == gtids[1] }))
}
