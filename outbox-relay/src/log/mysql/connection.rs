//! The binlog connection, with the settings of the sqlx one.

use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder,
    SslOpts,
};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlSslMode;
use surehop_migrations::Database;
use tokio::time::timeout;

use crate::log::url_parts::UrlParts;
use crate::log::{LogError, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_EVENT: usize = 1 << 30;
const ACCESS_DENIED: [u16; 2] = [1045, 1227];

#[derive(Debug, Clone)]
pub(super) struct Place {
    pub file: String,
    pub offset: u64,
}

impl Place {
    /// `None` past 4 GiB, where the protocol cannot resume. Only a huge transaction gets a file
    /// there, and the server then begins the next.
    pub fn position(&self) -> Option<u64> {
        Some(self.number()? << 32 | u64::from(u32::try_from(self.offset).ok()?))
    }

    /// The place for `position`, if it is in this file and not after this place.
    pub fn rewound_to(self, position: u64) -> Option<Self> {
        let offset = position & u64::from(u32::MAX);
        (self.number()? == position >> 32 && offset <= self.offset)
            .then_some(Self { offset, ..self })
    }

    fn number(&self) -> Option<u64> {
        self.file.rsplit_once('.')?.1.parse::<u32>().ok().map(u64::from)
    }
}

#[derive(Clone)]
pub(super) struct Options {
    opts: Opts,
    tls_is_optional: bool,
}

pub(super) fn options(database: &Database) -> Result<Options> {
    let pool = database.pool::<sqlx::MySql>().ok_or_else(|| LogError::connection("not MySQL"))?;
    let options = pool.connect_options();
    // sqlx cannot write every host into a URL.
    let (url, mode) =
        (UrlParts((*options).clone().host("localhost").to_url_lossy()), options.get_ssl_mode());
    let identity = url.file("ssl-cert")?.zip(url.file("ssl-key")?);
    let tls = SslOpts::default()
        .with_root_certs(url.file("ssl-ca")?.into_iter().map(Into::into).collect())
        .with_client_identity(
            identity.map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())),
        )
        .with_danger_accept_invalid_certs(!matches!(
            mode,
            MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity
        ))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
    let socket = options.get_socket().map(|path| path.to_string_lossy());
    let opts = OptsBuilder::default()
        .ip_or_hostname(options.get_host().trim_matches(['[', ']']))
        .tcp_port(options.get_port())
        .ssl_opts((socket.is_none() && !matches!(mode, MySqlSslMode::Disabled)).then_some(tls))
        .socket(socket)
        .prefer_socket(false)
        .user(Some(options.get_username()))
        .pass(url.password())
        .max_allowed_packet(Some(LARGEST_EVENT));
    Ok(Options { opts: opts.into(), tls_is_optional: matches!(mode, MySqlSslMode::Preferred) })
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

async fn open(
    Options { opts, tls_is_optional }: Options,
    from: &Place,
) -> mysql_async::Result<BinlogStream> {
    let mut connection = match Conn::new(opts.clone()).await {
        Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if tls_is_optional => {
            Conn::new(OptsBuilder::from_opts(opts).ssl_opts(None)).await?
        }
        connection => connection?,
    };
    // Heartbeats let the server notice a reader that has gone. Without the capability, MariaDB
    // would hide the flags of a transaction.
    connection
        .query_drop("SET @master_heartbeat_period = 5000000000, @mariadb_slave_capability = 4")
        .await?;
    // The server ends an older reader with the same id, so each takes its own.
    let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..));
    connection
        .get_binlog_stream(request.with_filename(from.file.as_bytes()).with_pos(from.offset))
        .await
}
