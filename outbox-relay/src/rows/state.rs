/// The `state` column. A row that is sent is deleted, so it has no state.
///
/// MySQL's column is an `ENUM`, so a new state also needs a migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum State {
    /// As the application wrote it. With a `deliver_at`, it is a timer.
    Pending,
    /// A timer that is due. The same transaction replaces it with a pending row that has a new id,
    /// so no other connection sees this state.
    Taken,
    /// It has failed, and is due again at `deliver_at`.
    Retrying,
    /// It waits for room at its destination, which `waits_for` names.
    Deferred,
    /// It waits behind an earlier row of its key, which `waits_for` names. It is stored as `held`.
    Behind,
    /// It waits for an operator.
    Parked,
}

impl State {
    const ALL: [Self; 6] =
        [Self::Pending, Self::Taken, Self::Retrying, Self::Deferred, Self::Behind, Self::Parked];

    /// As the column has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Taken => "taken",
            Self::Retrying => "retrying",
            Self::Deferred => "deferred",
            Self::Behind => "held",
            Self::Parked => "parked",
        }
    }

    /// `None` for any other text, which only a person can have written.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }

    /// As an SQL literal. A partial index serves only a state that the planner can see in the text.
    pub fn literal(self) -> String {
        format!("'{}'", self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_statements_name_no_other_state() {
        let statements = concat!(
            include_str!("store/statements/postgres.sql"),
            include_str!("store/statements/mysql.sql"),
            include_str!("store/statements/sqlite.sql"),
            include_str!("admin/statements/postgres.sql"),
            include_str!("admin/statements/mysql.sql"),
            include_str!("admin/statements/sqlite.sql"),
        );
        let names =
            statements.split("state = '").skip(1).filter_map(|rest| rest.split('\'').next());
        let states: Vec<_> = names.map(|name| State::named(name).expect(name)).collect();
        assert!(State::ALL.iter().all(|state| states.contains(state)));
    }
}
