//! Which crates an application has to build.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use surehop_testkit::Process;

const MOST_BEYOND_THE_DRIVER: usize = 30;
/// The AMQP client, its TLS, and what compiles C.
const ONLY_FOR_THE_BROKER: [&str; 4] = ["lapin v", "rustls v", "aws-lc-sys v", "cc v"];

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

#[tokio::test]
async fn an_application_that_only_enqueues_builds_little_beyond_its_driver() {
    let sqlx = |version, database| {
        dependency("sqlx", &format!("version = '{version}'"), &["runtime-tokio", database])
    };
    let diesel = |features| dependency("diesel", "version = '2.4'", features);
    let diesel_async = |features| dependency("diesel-async", "version = '0.10'", features);
    let sea_orm = dependency("sea-orm", "version = '2'", &["runtime-tokio", "sqlx-postgres"]);
    let tokio_postgres = dependency("tokio-postgres", "version = '0.7'", &[]);

    for (ours, features, driver) in [
        ("producer", &["postgres"][..], sqlx("0.9", "postgres")),
        ("producer", &["mysql"], sqlx("0.9", "mysql")),
        ("producer", &["sqlite"], sqlx("0.9", "sqlite-bundled")),
        ("sqlx08", &["postgres"], sqlx("0.8", "postgres")),
        ("sea-orm", &["postgres"], sea_orm),
        ("diesel", &["postgres"], diesel(&["postgres"])),
        ("diesel", &["mysql"], diesel(&["mysql"])),
        ("diesel", &["sqlite"], diesel(&["sqlite"])),
        ("diesel", &["postgres", "r2d2"], diesel(&["postgres", "r2d2"])),
        ("diesel-async", &["sqlite"], diesel_async(&["sqlite"])),
        ("diesel-async", &["postgres", "deadpool"], diesel_async(&["postgres", "deadpool"])),
        ("tokio-postgres", &[], tokio_postgres),
    ] {
        let without_ours = crates_built_for(&driver).await;
        let with_ours = crates_built_for(&(driver + &surehop(ours, features))).await;
        let added = Vec::from_iter(with_ours.difference(&without_ours));
        println!("{ours} {features:?}: {} crates beyond {}", added.len(), without_ours.len());

        assert!(added.len() <= MOST_BEYOND_THE_DRIVER, "{ours} {features:?} adds {added:#?}");
        for unwanted in ONLY_FOR_THE_BROKER {
            assert!(!added.iter().any(|name| name.starts_with(unwanted)), "{ours}: {unwanted}");
        }
    }
}

/// A manifest's line for a crate, without its default features.
fn dependency(name: &str, source: &str, features: &[&str]) -> String {
    format!("{name} = {{ {source}, default-features = false, features = {features:?} }}\n")
}

fn surehop(name: &str, features: &[&str]) -> String {
    let parent = if name == "producer" { adapters().parent().unwrap() } else { adapters() };
    let source = format!("path = '{}'", parent.join(name).display());
    dependency(&format!("surehop-{name}"), &source, features)
}

fn adapters() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The names and versions in the tree of a program that is in no workspace of ours.
async fn crates_built_for(dependencies: &str) -> BTreeSet<String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("only-enqueues");
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("src/main.rs"), "fn main() {}").unwrap();
    let package = "[workspace]\n[package]\nname = 'application'\nedition = '2024'";
    let manifest = format!("{package}\n[dependencies]\n{dependencies}");
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    // With our versions, the count does not change when a dependency is released.
    fs::copy(adapters().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();

    let words = "tree --offline --quiet --edges normal,build --prefix none".split(' ');
    let tree =
        Process::succeed(Process::command(env!("CARGO")).args(words).current_dir(folder)).await;
    let name_and_version = |line: &str| line.split(" (").next().unwrap().to_owned();
    tree.lines().skip(1).map(name_and_version).collect()
}
