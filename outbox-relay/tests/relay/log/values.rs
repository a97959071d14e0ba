use super::*;

/// Each case is a column's type, a value in SQL, and the JSON that it must become.
async fn assert_exact(f: Fixture, session: &str, cases: &[(&str, &str, &str)]) {
    let columns: Vec<_> =
        cases.iter().zip(0..).map(|((kind, ..), n)| format!("c{n} {kind} NULL")).collect();
    f.create("items", &format!("id INT PRIMARY KEY, {}", columns.join(", "))).await;
    f.log().set_up(&[f.items()]).await.unwrap();
    let values: Vec<_> = cases.iter().map(|(_, value, _)| *value).collect();
    f.db.execute(&format!(
        "{session}; INSERT INTO items VALUES (1, {}); INSERT INTO items (id) VALUES (2)",
        values.join(", ")
    ))
    .await;

    let _relay = start(f.relay().capture(f.items()));
    let mut tap = f.tap().await;
    let mut next_two = async || {
        let mut rows =
            Vec::from_iter(tap.take(2).await.iter().map(|arrival| change(arrival)["after"].take()));
        rows.sort_by_key(|row| row["id"].as_i64());
        rows
    };
    let rows = next_two().await;
    f.log().backfill(&Backfill::new("items")).await.unwrap();
    assert_eq!(next_two().await, rows, "a backfill has the values of a change");
    let wrong = cases.iter().zip(0..).filter_map(|((kind, value, expected), n)| {
        let [found, null] = [0, 1].map(|row| rows[row][format!("c{n}")].to_string());
        (found != *expected || null != "null")
            .then(|| format!("{value} as {kind} gave {found} and {null}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres() {
    let f = Fixture::new(Engine::Postgres).await;
    f.db.execute("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN amount AS bigint").await;
    let name = &f.db.texts("SELECT current_database()::text").await[0];
    for setting in [
        "datestyle = 'German'",
        "timezone = 'Asia/Tokyo'",
        "bytea_output = 'escape'",
        "extra_float_digits = -5",
    ] {
        f.db.execute(&format!("ALTER DATABASE {name} SET {setting}")).await;
    }
    let cases = [
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("amount", "9007199254740993", "9007199254740993"),
        (
            "numeric(40,12)",
            "1234567890123456789012345678.0000000001",
            r#""1234567890123456789012345678.000000000100""#,
        ),
        ("double precision", "0.1::float8 + 0.2", "0.30000000000000004"),
        ("real", "0.1", "0.1"),
        ("real", "'NaN'", r#""NaN""#),
        ("boolean", "false", "false"),
        ("text", "E'🐇 \"\\\\\\n'", r#""🐇 \"\\\n""#),
        ("text", "''", r#""""#),
        ("bytea", "'\\x00ff10'", r#""AP8Q""#),
        ("timestamptz", "'2026-03-01 01:02:03.000004+09'", r#""2026-02-28T16:02:03.000004Z""#),
        ("timestamp", "'2026-03-01 01:02:03'", r#""2026-03-01T01:02:03""#),
        ("timestamp", "'infinity'", r#""infinity""#),
        ("date", "'2026-03-01'", r#""2026-03-01""#),
        ("timetz", "'01:02:03+05:30'", r#""01:02:03+05:30""#),
        ("interval", "'1 month 2.5 seconds'", r#""P1MT2.5S""#),
        ("jsonb", r#"'{"n": 0.10000000000000000001}'"#, r#""{\"n\": 0.10000000000000000001}""#),
        ("char(3)", "'a'", r#""a  ""#),
        ("inet", "'10.0.0.1'", r#""10.0.0.1""#),
        ("mood", "'glad'", r#""glad""#),
        ("int[]", "'{1,NULL}'", r#""{1,NULL}""#),
    ];
    assert_exact(f, "SET timezone = 'America/Lima'", &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql() {
    let f = Fixture::new(Engine::MySql).await;
    let mut cases = match f.is_mariadb().await {
        true => vec![
            ("UUID", "'00112233-4455-1677-8899-aabbccddeeff'", r#""ABEiM0RVFneImaq7zN3u/w==""#),
            ("TEXT CHARSET utf8mb4 COLLATE utf8mb4_uca1400_ai_ci", "'é'", r#""é""#),
            ("JSON", r#"'{"n": 0.10000000000000000001}'"#, r#""{\"n\": 0.10000000000000000001}""#),
        ],
        false => vec![
            (
                "JSON",
                "JSON_ARRAY(0.10000000000000000001, 18446744073709551615, JSON_OBJECT('é', NULL), TRUE, 1.5e0)",
                r#""[0.10000000000000000001, 18446744073709551615, {\"é\": null}, true, 1.5]""#,
            ),
            ("JSON", r#"'{"b": 1e30, "aa": [1.5]}'"#, r#""{\"aa\": [1.5], \"b\": 1e+30}""#),
            ("JSON", "'null'", r#""null""#),
        ],
    };
    let version = f.db.texts("SELECT VERSION()").await.remove(0);
    if !f.is_mariadb().await && !version.starts_with("8.") {
        cases.push(("VECTOR(1)", "STRING_TO_VECTOR('[1]')", r#""AACAPw==""#));
    }
    cases.extend([
        ("POINT", "POINT(0, 0)", r#""AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA==""#),
        ("YEAR", "2026", "2026"),
        ("YEAR", "0", "0"),
        ("BIT(10)", "b'1000000001'", "513"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("INT UNSIGNED", "4294967295", "4294967295"),
        ("MEDIUMINT", "-2", "-2"),
        ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
        ("TINYINT", "-128", "-128"),
        ("TINYINT UNSIGNED", "255", "255"),
        (
            "DECIMAL(40,12)",
            "-1234567890123456789012345678.0000000001",
            r#""-1234567890123456789012345678.000000000100""#,
        ),
        ("DECIMAL(30,2)", "0.05", r#""0.05""#),
        ("DECIMAL(20,0)", "1000000000", r#""1000000000""#),
        ("FLOAT", "0.1", "0.1"),
        ("FLOAT", "1.2345678", "1.2345678"),
        ("DOUBLE", "2", "2.0"),
        ("INT(5) ZEROFILL", "7", "7"),
        ("DOUBLE", "0.1e0 + 0.2e0", "0.30000000000000004"),
        ("VARCHAR(9)", "'é€'", r#""é€""#),
        ("VARCHAR(300) CHARSET utf8mb4", "'🐇'", r#""🐇""#),
        ("CHAR(100) CHARSET utf8mb4", "'🐇'", r#""🐇""#),
        ("TEXT", "''", r#""""#),
        ("BINARY(3)", "x'ff'", r#""/wAA""#),
        ("BLOB", "x'00ff10'", r#""AP8Q""#),
        ("ENUM('sad', 'é')", "'é'", r#""é""#),
        ("SET('a','b','c','d','e','f','g','h','ü') CHARSET utf8mb4", "'ü,b'", r#""b,ü""#),
        ("ENUM('x', 'y') CHARSET utf8mb4", "'x'", r#""x""#),
        ("TIMESTAMP(6)", "'2026-03-01 01:02:03.000004'", r#""2026-02-28T16:02:03.000004Z""#),
        ("TIMESTAMP", "'0000-00-00'", r#""0000-00-00T00:00:00Z""#),
        ("DATETIME(3)", "'2026-03-01 01:02:03.04'", r#""2026-03-01T01:02:03.040""#),
        ("DATE", "'2026-03-01'", r#""2026-03-01""#),
        ("TIME", "'-838:59:59'", r#""-838:59:59""#),
        ("TIME(3)", "'-00:00:01.25'", r#""-00:00:01.250""#),
        ("TIME(6)", "'-00:00:00.000001'", r#""-00:00:00.000001""#),
        ("TIME(6)", "'25:00:00.5'", r#""25:00:00.500000""#),
    ]);
    assert_exact(f, "SET time_zone = '+09:00', sql_mode = ''", &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_value_that_postgres_does_not_log_again_is_sent_all_the_same() {
    let f = Fixture::capturing(Engine::Postgres, "id INT PRIMARY KEY, size INT, essay TEXT").await;
    f.db.execute("INSERT INTO items SELECT 1, 1, string_agg(md5(n::text), '') FROM generate_series(1, 1000) n").await;
    f.db.execute("UPDATE items SET size = 2").await;
    let _relay = start(f.relay().capture(f.items()));
    let update = change(&f.tap().await.take(2).await[1]);
    assert_eq!(update["after"]["essay"], update["before"]["essay"]);
    assert_eq!(update["before"]["essay"].as_str().unwrap().len(), 32_000);
}
