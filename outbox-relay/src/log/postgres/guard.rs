//! Keeps the publication from failing the application's statements. `guard.sql` does the work: in
//! an event trigger if the login may create one, and otherwise whenever a relay runs it.

use surehop_migrations::internal::{Session, Statement};

use super::sqlstate::INSUFFICIENT_PRIVILEGE;
use crate::log::capture::quoted;
use crate::log::catalog::texts;
use crate::log::error::SET_UP_FIX;
use crate::log::{LogError, LogProblem, Result};

pub(super) struct Guard<'a> {
    /// It names the publication, the function and the trigger.
    origin: &'a str,
}

/// The name goes into SQL, and into a replication command, as it is.
pub(super) fn check_origin(origin: &str) -> Result<()> {
    if origin.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Ok(());
    }
    Err(LogError::connection(format!("{origin:?} is no name of a slot")))
}

impl<'a> Guard<'a> {
    pub fn of(origin: &'a str) -> Result<Self> {
        check_origin(origin).map(|()| Self { origin })
    }

    fn body(&self, outbox_oid: i64) -> String {
        include_str!("guard.sql")
            .replace("$hazards", include_str!("hazards.sql"))
            .replace("$publication", self.origin)
            .replace("$outbox", &outbox_oid.to_string())
    }

    /// A statement that guards once.
    pub fn once(&self, outbox_oid: i64) -> String {
        format!("DO $guard$ {} $guard$", self.body(outbox_oid))
    }

    /// Creates the event trigger. That takes a superuser, or a hosting provider's equivalent, and
    /// for any other login this does nothing.
    pub async fn install(&self, session: &mut Session, outbox_oid: i64) -> Result<()> {
        let (name, body) = (quoted(self.origin, '"'), self.body(outbox_oid));
        let install = format!(
            "DROP FUNCTION IF EXISTS {name} CASCADE;
             CREATE FUNCTION {name}() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
             SET search_path = pg_catalog, pg_temp SET jit = off AS $guard$ {body} $guard$;
             CREATE EVENT TRIGGER {name} ON ddl_command_end
             WHEN TAG IN ('ALTER TABLE', 'CREATE TABLE', 'CREATE SCHEMA', 'DROP INDEX') EXECUTE FUNCTION {name}()"
        );
        unless_forbidden(session, install).await
    }

    /// If this login may not drop the trigger, it stays. It does nothing without its publication.
    pub async fn remove(&self, session: &mut Session) -> Result<()> {
        let remove = format!("DROP FUNCTION IF EXISTS {} CASCADE", quoted(self.origin, '"'));
        unless_forbidden(session, remove).await
    }

    pub async fn is_installed(&self, session: &mut Session) -> Result<bool> {
        let query =
            "SELECT 1::bigint FROM pg_event_trigger WHERE evtname = ? AND evtenabled IN ('O', 'A')";
        Ok(session.integer(Statement::once(query).text(self.origin)).await?.is_some())
    }

    pub async fn hazards(&self, session: &mut Session) -> Result<Vec<LogProblem>> {
        let hazards = include_str!("hazards.sql").replace("$publication", self.origin);
        let query = Statement::once(format!("SELECT leaf::text, hazard FROM ({hazards}) hazards"));
        let problem = |[table, hazard]: [String; 2]| {
            let found =
                format!("UPDATE and DELETE on {table} fail, as it is published with {hazard}");
            LogProblem::new(found, format!("as the tables' owner, {SET_UP_FIX}"))
        };
        Ok(texts(session, query).await?.into_iter().map(problem).collect())
    }
}

async fn unless_forbidden(session: &mut Session, statement: String) -> Result<()> {
    match session.execute(Statement::once(statement)).await {
        Err(error) if error.has_code(INSUFFICIENT_PRIVILEGE) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}
