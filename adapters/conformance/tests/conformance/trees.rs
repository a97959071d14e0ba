use surehop_testkit::Process;

const DRIVERS: [&str; 9] = [
    "diesel v",
    "diesel-async v",
    "libsqlite3-sys v",
    "mysql_async v",
    "pq-sys v",
    "sea-orm v",
    "sqlx v0.8",
    "sqlx v0.9",
    "tokio-postgres v",
];

#[tokio::test]
async fn an_application_compiles_only_its_own_driver() {
    for (adapter, features, own) in [
        ("sqlx08", "postgres", &["sqlx v0.8"][..]),
        ("sea-orm", "mysql", &["sea-orm v", "sqlx v0.9"]),
        ("diesel", "postgres", &["diesel v", "pq-sys v"]),
        ("diesel-async", "mysql,deadpool", &["diesel v", "diesel-async v", "mysql_async v"]),
        ("tokio-postgres", "deadpool", &["tokio-postgres v"]),
    ] {
        let words = format!(
            "tree --locked --edges normal --prefix none -p surehop-{adapter} -F {features}"
        );
        let tree = Process::succeed(Process::command(env!("CARGO")).args(words.split(' '))).await;
        let has = |driver: &&str| tree.lines().any(|line| line.starts_with(driver));
        assert_eq!(Vec::from_iter(DRIVERS.into_iter().filter(has)), own, "{adapter}");
    }
}
