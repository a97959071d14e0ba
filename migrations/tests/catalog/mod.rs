//! Compares schemas by what the databases' catalogs say of surehop's tables and routines.

use std::collections::BTreeSet;

use surehop_testkit::{Engine, TestDatabase};

const POSTGRES: &[&str] = &[
    "SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable,
                      is_identity, column_default)
     FROM information_schema.columns WHERE table_name LIKE 'surehop%'",
    "SELECT concat_ws(' ', pg_get_indexdef(indexrelid), indisvalid)
     FROM pg_index WHERE indrelid::regclass::text LIKE 'surehop%'",
    // Their search path is that of the tool that made them.
    "SELECT concat_ws(' ', oid::regprocedure, prosrc) FROM pg_proc WHERE proname LIKE 'surehop%'",
    "SELECT version::text FROM surehop_outbox_schema",
];
const MYSQL: &[&str] = &[
    "SELECT CONCAT_WS(' ', table_name, ordinal_position, column_name, column_type, is_nullable, extra)
     FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name LIKE 'surehop%'",
    "SELECT CONCAT_WS(' ', table_name, index_name, non_unique, seq_in_index, column_name)
     FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name LIKE 'surehop%'",
    "SELECT CONCAT_WS(' ', routine_name, security_type, CAST(routine_definition AS BINARY))
     FROM information_schema.routines WHERE routine_schema = DATABASE()",
    "SELECT CAST(version AS CHAR) FROM surehop_outbox_schema",
];
const SQLITE: &[&str] = &[
    "SELECT COALESCE(sql, name) FROM sqlite_master WHERE tbl_name LIKE 'surehop%'",
    "SELECT CAST(version AS TEXT) FROM surehop_outbox_schema",
];

pub async fn assert_is_like_a_fresh_one(db: &TestDatabase) {
    let found = describe(db).await;
    let fresh = describe(&TestDatabase::migrated(db.engine).await).await;
    let lacks = Vec::from_iter(fresh.difference(&found));
    let has_too = Vec::from_iter(found.difference(&fresh));
    assert!(found == fresh, "it lacks {lacks:#?}, and has {has_too:#?}");
}

async fn describe(db: &TestDatabase) -> BTreeSet<String> {
    let queries = match db.engine {
        Engine::Postgres => POSTGRES,
        Engine::MySql => MYSQL,
        Engine::Sqlite => SQLITE,
    };
    let mut lines = BTreeSet::new();
    for query in queries {
        let found = db.texts(query).await;
        assert!(!found.is_empty(), "nothing from {query}");
        lines.extend(found);
    }
    lines
}
