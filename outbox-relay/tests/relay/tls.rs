//! Each TLS mode means the same to the SQL connection and to the log's reader.

use surehop_outbox_relay::*;
use surehop_testkit::*;

on_database_servers!(each_mode_accepts_only_the_servers_that_it_should);

/// `None` if the SQL connection is refused, and else whether the log's reader connects too.
async fn reaches_log(url: &str) -> Option<bool> {
    let log = LogAdmin::new(Database::from_url(url).unwrap(), Table::default());
    log.status().await.ok()?;
    Some(log.problems().await.is_ok())
}

async fn each_mode_accepts_only_the_servers_that_it_should(engine: Engine) {
    let (servers, elsewhere) = (Servers::take_turn().await, tempfile::tempdir().unwrap());
    let mut server = servers.prepare(engine.pick("postgres", "mysql", ""));
    let Certificates { authority: right, certificate, key } = Certificates::new(server.folder());
    let wrong = Certificates::new(elsewhere.path()).authority;
    let [with_tls, without] = engine.pick(
        [
            format!("--ssl=on --ssl_cert_file={certificate} --ssl_key_file={key}"),
            "--ssl=off".into(),
        ],
        [
            format!("--ssl-cert={certificate} --ssl-key={key}"),
            "--loose-skip-ssl --tls-version=".into(),
        ],
        Default::default(),
    );
    let [mode, authority, require, by_authority, by_name] = engine.pick(
        ["sslmode", "sslrootcert", "require", "verify-ca", "verify-full"],
        ["ssl-mode", "ssl-ca", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"],
        Default::default(),
    );
    server.start_with(&Vec::from_iter(with_tls.split(' '))).await;
    let db = TestDatabase::on(engine, &server.url()).await.migrate().await;
    // The certificate is for `localhost` only.
    let (named, misnamed) = (db.url.replace("127.0.0.1", "localhost"), &db.url);
    let cases = [
        (format!("{misnamed}?{mode}={require}"), true),
        (format!("{misnamed}?ssl=true"), true),
        (format!("{named}?{mode}={require}&{authority}={wrong}"), false),
        (format!("{named}?{authority}={wrong}"), false),
        (format!("{misnamed}?{mode}={by_authority}&{authority}={right}"), true),
        (format!("{named}?{mode}={by_authority}&{authority}={wrong}"), false),
        (format!("{named}?{mode}={by_name}&{authority}={right}"), true),
        (format!("{misnamed}?{mode}={by_name}&{authority}={right}"), false),
        (format!("{named}?{mode}={by_name}&{authority}={wrong}"), false),
        (format!("{named}?{mode}={by_name}"), false),
    ];
    for (url, is_accepted) in &cases {
        assert_eq!(reaches_log(url).await, is_accepted.then_some(true), "{url}");
    }

    server.stop().await;
    server.start_with(&Vec::from_iter(without.split(' '))).await;
    eventually("it answers in the clear", async || reaches_log(&db.url).await == Some(true)).await;
    for (url, _) in &cases {
        assert_eq!(reaches_log(url).await, None, "{url}");
    }
}
