//! Replaces procedures on MySQL and MariaDB, and keeps what was granted on them by name.
//!
//! MySQL can only drop a procedure, which revokes those grants. So each first gets a *stand-in*: its
//! new definition under another name, with the same grants. That shows that this login can finish
//! before anything is dropped, and it remembers the grants if the migration is cut off.

use super::error::StepFailure;
use super::routines::Routine;
use crate::database::Session;
use crate::report::Fault;
use crate::statement::{Dialect, Statement};
use crate::{DatabaseError, Table, statement_named as sql};

/// A login's or a role's privileges on one procedure.
struct Grant {
    procedure: String,
    /// Quoted, for a statement.
    grantee: String,
    /// As MySQL stores them, such as `Execute,Grant`.
    privileges: String,
}

pub(super) fn stand_in(name: &str) -> String {
    format!("{name}_next")
}

/// `routines` are in the order of their file, where a procedure comes before those that call it.
pub(super) async fn replace(
    session: &mut Session,
    table: &Table,
    routines: &[Routine],
    exists: &(dyn Fn(&str) -> bool + Sync),
) -> Result<(), StepFailure> {
    let grants = match read_grants(session, table).await {
        Err(error) if error.fault() == Some(Fault::Denied) => {
            return Err(StepFailure::GrantsUnreadable(names(routines, exists)));
        }
        other => other?,
    };
    for routine in routines {
        let stand_in = stand_in(&routine.name);
        if !exists(&stand_in) {
            let definition = routine.creation().replacen(&routine.name, &stand_in, 1);
            session.execute(Statement::once(definition)).await?;
        }
        for grant in grants.iter().filter(|grant| grant.is_needed_on(routine, routines)) {
            session.execute(Statement::once(grant.statement_on(&stand_in))).await?;
        }
    }
    for routine in routines {
        // One round trip keeps the gap short in which a call finds no procedure, or no grant.
        let mut script = if exists(&routine.name) {
            // MariaDB passes over the `DROP`, as its `CREATE OR REPLACE` leaves no gap.
            let drop_it = format!("/*!80000 DROP PROCEDURE {} */ /*M! DO 0 */;", routine.name);
            drop_it + &routine.definition
        } else {
            routine.creation()
        };
        for grant in grants.iter().filter(|grant| grant.is_needed_on(routine, routines)) {
            script += &grant.statement_on(&routine.name);
        }
        script += &format!("DROP PROCEDURE {}", stand_in(&routine.name));
        session.execute(Statement::once(script)).await?;
    }
    Ok(())
}

fn names(routines: &[Routine], exists: &dyn Fn(&str) -> bool) -> Vec<String> {
    routines.iter().map(|routine| routine.name.clone()).filter(|name| exists(name)).collect()
}

async fn read_grants(session: &mut Session, table: &Table) -> Result<Vec<Grant>, DatabaseError> {
    let query = sql!("list_grants" in mysql).draft(Dialect::MySql, table).once();
    let mut grants = Vec::new();
    for row in session.query(query).await? {
        let text = |column| row.lossy_text(column).map(Option::unwrap_or_default);
        let grantee = account(&text(1)?, &text(2)?);
        grants.push(Grant { procedure: text(0)?, grantee, privileges: text(3)? });
    }
    Ok(grants)
}

/// A role on MariaDB has no host.
fn account(user: &str, host: &str) -> String {
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    if host.is_empty() { quoted(user) } else { format!("{}@{}", quoted(user), quoted(host)) }
}

impl Grant {
    /// A procedure runs with its caller's privileges, so a grant on one is needed on those it calls.
    fn is_needed_on(&self, routine: &Routine, all: &[Routine]) -> bool {
        let call = format!("CALL {}(", routine.name);
        let callers = all.iter().filter(|other| other.definition.contains(&call));
        callers.chain([routine]).any(|granted| {
            self.procedure == granted.name || self.procedure == stand_in(&granted.name)
        })
    }

    fn statement_on(&self, procedure: &str) -> String {
        let privileges: Vec<_> = (self.privileges.split(','))
            .map(|privilege| if privilege == "Grant" { "GRANT OPTION" } else { privilege })
            .collect();
        format!("GRANT {} ON PROCEDURE {procedure} TO {};", privileges.join(", "), self.grantee)
    }
}
