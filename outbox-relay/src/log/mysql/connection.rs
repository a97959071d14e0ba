//! The binlog connection, with the settings of the sqlx one.

use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::binlog::events::EventData;
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder,
    SslOpts,
};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlSslMode;
use surehop_migrations::Database;
use tokio::time::timeout;

use super::gtids::Gtids;
use super::place::Place;
use super::reader::MARIADB_GTID;
use crate::log::url_parts::{UrlParts, name_in_refusal};
use crate::log::{LogError, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The server may have to read through a whole file.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(120);
/// `ER_SOURCE_FATAL_ERROR_READING_BINLOG`.
pub(super) const CANNOT_READ_BINLOG: u16 = 1236;
const LARGEST_EVENT: usize = 1 << 30;
/// `ER_ACCESS_DENIED_ERROR` and `ER_SPECIFIC_ACCESS_DENIED_ERROR`.
const ACCESS_DENIED: [u16; 2] = [1045, 1227];

#[derive(Clone)]
pub(super) struct Options {
    opts: Opts,
    tls_is_optional: bool,
}

pub(super) fn options(database: &Database) -> Result<Options> {
    let pool = database.pool::<sqlx::MySql>().ok_or_else(|| LogError::connection("not MySQL"))?;
    let options = pool.connect_options();
    // sqlx cannot write every host or user into a URL.
    let url = UrlParts((*options).clone().host("localhost").username("user").to_url_lossy());
    let mode = options.get_ssl_mode();
    let tls = tls_options(&url, mode)?;
    let socket = options.get_socket().map(|path| path.to_string_lossy());
    let uses_tls = socket.is_none() && !matches!(mode, MySqlSslMode::Disabled);
    let opts = OptsBuilder::default()
        .ip_or_hostname(options.get_host().trim_matches(['[', ']']))
        .tcp_port(options.get_port())
        .ssl_opts(uses_tls.then_some(tls))
        .socket(socket)
        .prefer_socket(false)
        .user(Some(options.get_username()))
        .pass(url.password())
        .max_allowed_packet(Some(LARGEST_EVENT));
    Ok(Options { opts: opts.into(), tls_is_optional: matches!(mode, MySqlSslMode::Preferred) })
}

fn tls_options(url: &UrlParts, mode: MySqlSslMode) -> Result<SslOpts> {
    let identity = match (url.file("ssl-cert")?, url.file("ssl-key")?) {
        (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate.into(), key.into())),
        _ => None,
    };
    let checks_certificate = matches!(mode, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity);
    let checks_host_name = matches!(mode, MySqlSslMode::VerifyIdentity);
    Ok(SslOpts::default()
        .with_root_certs(url.authorities("ssl-ca")?.into_iter().map(Into::into).collect())
        .with_disable_built_in_roots(true)
        .with_danger_tls_hostname_override(url.get("tls-sni-servername"))
        .with_client_identity(identity)
        .with_danger_accept_invalid_certs(!checks_certificate)
        .with_danger_skip_domain_validation(!checks_host_name))
}

pub(super) async fn start(options: Options, from: &Place) -> Result<BinlogStream> {
    let opened = timeout(CONNECT_TIMEOUT, open(options, from)).await;
    opened.map_err(LogError::connection)?.map_err(LogError::connection)
}

pub(super) async fn may_read(options: Options, from: &Place) -> Result<bool> {
    let first_event = async { open(options, from).await?.next().await.transpose() };
    match timeout(CONNECT_TIMEOUT, first_event).await.map_err(LogError::connection)? {
        Err(Error::Server(error)) if ACCESS_DENIED.contains(&error.code) => Ok(false),
        result => result.map(|_| true).map_err(LogError::connection),
    }
}

/// Where the first transaction begins that is not among `gtids`. The inner error is the server's reason
/// why its binlog cannot go on from those.
pub(super) async fn find_next_after(
    options: Options,
    gtids: &Gtids,
) -> Result<std::result::Result<Place, String>> {
    let search = async {
        let mut connection = connect(options).await?;
        let sids = gtids.sids();
        let request = if sids.is_empty() {
            connection.query_drop(format!("SET @slave_connect_state = '{gtids}'")).await?;
            request()
        } else {
            request().with_gtid().with_gtid_set(sids)
        };
        let mut events = connection.get_binlog_stream(request.with_non_blocking()).await?;
        let mut file = String::new();
        while let Some(event) = events.next().await.transpose()? {
            let header = event.header();
            match event.read_data()? {
                Some(EventData::RotateEvent(rotate)) => file = rotate.name().into_owned(),
                data if matches!(data, Some(EventData::GtidEvent(_)))
                    || header.event_type_raw() == MARIADB_GTID =>
                {
                    return Ok(Ok(Place {
                        file,
                        offset: header.log_pos().wrapping_sub(header.event_size()).into(),
                    }));
                }
                _ => {}
            }
        }
        // The write that saved the ids comes after them.
        Ok(Err("its binlog has nothing after the relay's position".to_owned()))
    };
    match timeout(SEARCH_TIMEOUT, search).await.map_err(LogError::connection)? {
        Err(Error::Server(error)) if error.code == CANNOT_READ_BINLOG => Ok(Err(error.message)),
        result => result.map_err(LogError::connection),
    }
}

async fn open(options: Options, from: &Place) -> mysql_async::Result<BinlogStream> {
    let request = request().with_filename(from.file.as_bytes()).with_pos(from.offset);
    connect(options).await?.get_binlog_stream(request).await
}

/// The server ends an older reader with the same id, so each takes its own.
fn request<'a>() -> BinlogStreamRequest<'a> {
    BinlogStreamRequest::new(fastrand::u32(1 << 30..))
}

async fn connect(Options { opts, tls_is_optional }: Options) -> mysql_async::Result<Conn> {
    let mut connection = match Conn::new(opts.clone()).await {
        Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if tls_is_optional => {
            Conn::new(OptsBuilder::from_opts(opts).ssl_opts(None)).await?
        }
        Err(error) => {
            let tls = opts.ssl_opts().filter(|tls| tls.skip_domain_validation());
            let (tls, name) = tls.cloned().zip(name_in_refusal(&error)).ok_or(error)?;
            let tls = tls.with_danger_tls_hostname_override(Some(name));
            Conn::new(OptsBuilder::from_opts(opts).ssl_opts(tls)).await?
        }
        Ok(connection) => connection,
    };
    // Heartbeats let the server notice a reader that has gone. Without the capability, MariaDB
    // would hide the flags of a transaction.
    connection
        .query_drop("SET @master_heartbeat_period = 5000000000, @mariadb_slave_capability = 4")
        .await?;
    Ok(connection)
}
