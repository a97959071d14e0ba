//! The replication connection, with the settings of the sqlx one.

use std::time::Duration;

use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, SslMode};
use sqlx::ConnectOptions;
use sqlx::postgres::PgSslMode;
use surehop_migrations::Database;

use tokio::time::timeout;

use super::sqlstate::{INSUFFICIENT_PRIVILEGE, INVALID_AUTHORIZATION_SPECIFICATION};
use crate::log::capture::quoted;
use crate::log::url_parts::{UrlParts, name_in_refusal};
use crate::log::{LogError, LogProblem, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// With `SQL_ASCII`, a byte that is not UTF-8 would otherwise end the stream, and name no column.
const PASS_STRAY_BYTES: &str = "SELECT set_config('client_encoding', 'SQL_ASCII', false) \
     WHERE current_setting('server_encoding') = 'SQL_ASCII'";

/// Values come as text, whose form these settings fix.
pub(super) const TEXT_FORMS: [(&str, &str); 5] = [
    ("datestyle", "ISO"),
    ("timezone", "UTC"),
    ("bytea_output", "hex"),
    ("intervalstyle", "iso_8601"),
    ("extra_float_digits", "3"),
];

pub(super) fn config(database: &Database) -> Result<ReplicationConfig> {
    let pool =
        database.pool::<sqlx::Postgres>().ok_or_else(|| LogError::connection("not PostgreSQL"))?;
    let options = pool.connect_options();
    // sqlx cannot write every host or user into a URL.
    let url = UrlParts((*options).clone().host("localhost").username("user").to_url_lossy());
    let host =
        options.get_socket().map_or(options.get_host().into(), |folder| folder.to_string_lossy());
    let (user, password) = (options.get_username(), url.password().unwrap_or_default());
    let name = options.get_database().unwrap_or(user);
    let host = host.trim_matches(['[', ']']);
    let address = url.get("hostaddr").unwrap_or_else(|| host.into());
    let mut config = ReplicationConfig::new(address, user, password, name, "", "");
    config.tls.sni_hostname = Some(host.into());
    config.port = options.get_port();
    config.tls.mode = match options.get_ssl_mode() {
        _ if host.starts_with('/') => SslMode::Disable,
        PgSslMode::Disable | PgSslMode::Allow => SslMode::Disable,
        PgSslMode::Prefer => SslMode::Prefer,
        PgSslMode::Require => SslMode::Require,
        PgSslMode::VerifyCa => SslMode::VerifyCa,
        PgSslMode::VerifyFull => SslMode::VerifyFull,
    };
    config.tls.ca_pem_path = url.authorities("sslrootcert")?;
    config.tls.client_cert_pem_path = url.file("sslcert")?;
    config.tls.client_key_pem_path = url.file("sslkey")?;
    let forms = TEXT_FORMS.map(|(name, value)| format!(" -c {name}={value}"));
    let own = options.get_options().unwrap_or_default();
    config.options =
        Some(format!("{own} -c client_encoding=UTF8 -c statement_timeout=0{}", forms.concat()));
    config.status_interval = Duration::from_secs(1);
    // Counted in rows, which may be large.
    config.buffer_events = 32;
    Ok(config)
}

pub(super) async fn access_problem(mut config: ReplicationConfig) -> Result<Option<LogProblem>> {
    let user = quoted(&config.user, '"');
    config.slot = "unused".into();
    config.publication = "unused".into();
    let probe = connect(config);
    let refusal = match timeout(CONNECT_TIMEOUT, probe).await.map_err(LogError::connection)? {
        Ok(_) => return Ok(None),
        Err(PgWireError::Server(text)) if is_refusal(&text) => text,
        Err(PgWireError::Server(text)) if text.contains("unsupported startup parameter") => {
            let found = "the log cannot be read through this pooler";
            return Ok(Some(LogProblem::new(found, "give the relay a direct connection")));
        }
        Err(error) => return Err(LogError::connection(error)),
    };
    Ok(Some(LogProblem::new(
        format!("{user} may not open a replication connection ({refusal})"),
        format!("ALTER ROLE {user} REPLICATION"),
    )))
}

async fn connect(mut config: ReplicationConfig) -> std::result::Result<Client, PgWireError> {
    let attempt = async |config| {
        let mut client = Client(ReplicationClient::connect_gated(config).await?);
        client.0.identify_system().await.map(|_| client)
    };
    match attempt(config.clone()).await {
        Err(error) if config.tls.mode == SslMode::VerifyCa => {
            config.tls.sni_hostname = Some(name_in_refusal(&error).ok_or(error)?);
            attempt(config).await
        }
        result => result,
    }
}

/// The client gives a server's error only as text, which includes the code.
fn is_refusal(error: &str) -> bool {
    error.contains(INSUFFICIENT_PRIVILEGE) || error.contains(INVALID_AUTHORIZATION_SPECIFICATION)
}

pub(super) async fn start(
    mut config: ReplicationConfig,
    origin: &str,
    from: u64,
    lacks_failover: bool,
) -> Result<Client> {
    config.slot = origin.into();
    config.publication = origin.into();
    config.start_lsn = Lsn(from);
    let start = async {
        let mut client = connect(config).await?;
        // A relay that froze, or whose link went silent, still holds the slot.
        let evict = format!(
            "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = '{origin}'"
        );
        if let Err(error) = client.0.simple_query(&evict).await {
            tracing::warn!(%error, "cannot end the slot's last reader");
        }
        if lacks_failover
            && let Err(error) = client
                .0
                .simple_query(&format!("ALTER_REPLICATION_SLOT {origin} (FAILOVER true)"))
                .await
        {
            tracing::warn!(%error, "cannot make the slot one that standbys copy");
        }
        client.0.simple_query(PASS_STRAY_BYTES).await?;
        client.0.start().await?;
        client.0.wait_started().await?;
        Ok::<_, PgWireError>(client)
    };
    timeout(CONNECT_TIMEOUT, start)
        .await
        .map_err(LogError::connection)?
        .map_err(LogError::connection)
}

/// Aborts the client's task when dropped. The task could otherwise wait on a dead link for ever.
pub(super) struct Client(pub ReplicationClient);

impl Drop for Client {
    fn drop(&mut self) {
        self.0.abort();
    }
}
