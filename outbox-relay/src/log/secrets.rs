//! An excluded column is known by its name, and a table can give it another. This tells which new
//! names may stand for one, from two lists of the table's columns.

use super::LogProblem;

/// Those of `now` that may be a column of `before` which `is_secret` picks.
pub(super) fn suspects<'a>(
    before: &[String],
    now: &'a [String],
    is_secret: impl Fn(&str) -> bool,
) -> Vec<&'a String> {
    let follows = |columns: &[String], index: usize| columns[..index].last().cloned();
    let secrets = Vec::from_iter(before.iter().enumerate().filter(|(_, name)| is_secret(name)));
    let one_is_gone = secrets.iter().any(|(_, name)| !now.contains(name));
    // As when it is renamed, and a new column takes its name.
    let has_its_place =
        |index| secrets.iter().any(|(own, _)| follows(before, *own) == follows(now, index));
    let new = now.iter().enumerate().filter(|(_, name)| !before.contains(name));
    new.filter(|(index, _)| one_is_gone || has_its_place(*index)).map(|(_, name)| name).collect()
}

pub(super) fn problem(table: &str, suspect: &str) -> LogProblem {
    LogProblem::new(
        format!("the column {suspect} of {table} may be an excluded one under a new name"),
        format!(
            "add {suspect:?} to the capture's `exclude`, and restart the relay; if it may be sent, then take it out again, and backfill the table"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_is_suspected_and_a_plain_change_is_not() {
        for (before, now, expected) in [
            ("id pw v", "id pw2 v", "pw2"),
            ("id pw v", "id v moved", "moved"),
            ("id pw v", "id old v pw", "old"),
            ("id pw", "id old pw", "old"),
            ("id pw", "id pw added", ""),
            ("id v pw", "id added v pw", ""),
            ("id v pw", "id renamed pw", ""),
            ("id pw v", "id v", ""),
        ] {
            let [before, now] =
                [before, now].map(|names| Vec::from_iter(names.split(' ').map(String::from)));
            let found = suspects(&before, &now, |name| name == "pw");
            assert_eq!(String::from_iter(found.into_iter().cloned()), expected, "{now:?}");
        }
    }
}
