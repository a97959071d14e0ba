use std::fmt;

use futures_util::future::BoxFuture;
use lapin::ConnectionProperties;
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};

use super::connection::LapinConnection;
use super::errors::of_login;
use super::{greeting, socket};
use crate::amqp::{Call, ConnectOptions, Connection, Node, Tls};
use crate::url_query::check_parameters;

const PARAMETERS: [&str; 5] =
    ["auth_mechanism", "channel_max", "connection_timeout", "frame_max", "heartbeat"];

/// One node's URL. It prints without the password.
pub(crate) struct Address(AMQPUri);

impl Address {
    /// Reads URLs between commas. Only a comma before a scheme separates: passwords hold commas too.
    pub fn parse_list(urls: &str, tls: &Tls) -> Result<Vec<Self>, String> {
        let mut list: Vec<String> = Vec::new();
        for part in urls.split(',') {
            match list.last_mut() {
                Some(last) if !part.contains("://") => *last = format!("{last},{part}"),
                _ => list.push(part.to_owned()),
            }
        }
        list.iter().map(|url| Self::parse(url.trim(), tls)).collect()
    }

    fn parse(url: &str, tls: &Tls) -> Result<Self, String> {
        let (_, rest) = url.split_once("://").ok_or("it has no scheme")?;
        // Such a URL can parse, with part of the password taken for a host or vhost and so logged.
        if rest.find(['/', '?', '#']).is_some_and(|end| rest[end..].contains('@')) {
            return Err("percent-encode / ? # in the password and @ in the vhost".into());
        }
        check_parameters(url, &PARAMETERS, "amqps://")?;
        let mut uri: AMQPUri = url.parse()?;
        if uri.authority.host.contains(',') {
            return Err("each address in a list needs its own amqp:// prefix".into());
        }
        if uri.scheme == AMQPScheme::AMQP && (tls.roots.is_some() || tls.identity.is_some()) {
            return Err(
                "certificates are given, and amqp:// would not use them; write amqps://".into()
            );
        }
        // A trailing slash names the empty vhost by the letter of the spec, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        Ok(Self(uri))
    }
}

impl Node for Address {
    fn vhost(&self) -> &str {
        &self.0.vhost
    }

    fn connect(&self, name: String, options: &ConnectOptions) -> Call<Box<dyn Connection>> {
        crate::tls::install_crypto_provider();
        let mut uri = self.0.clone();
        let tls = tls_config(&options.tls);
        let seconds = u16::try_from(options.heartbeat.as_secs()).unwrap_or(u16::MAX);
        uri.query.heartbeat.get_or_insert(seconds.max(1));
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        Box::pin(async {
            let user = uri.authority.userinfo.username.clone();
            let vhost = uri.vhost.clone();
            let connection = socket::connect(uri, tls, properties).await;
            let connection = connection.map_err(|error| of_login(error, &user, &vhost));
            Ok(Box::new(LapinConnection::new(connection?)) as _)
        })
    }

    fn version(&self, options: &ConnectOptions) -> BoxFuture<'static, Option<String>> {
        let uri = self.0.clone();
        let tls = tls_config(&options.tls);
        let timeout = options.timeout;
        let ask = move || greeting::version(uri, &tls, timeout);
        Box::pin(async { tokio::task::spawn_blocking(ask).await.ok().flatten() })
    }
}

fn tls_config(tls: &Tls) -> OwnedTLSConfig {
    let identity = tls.identity.clone().map(|(pem, key)| OwnedIdentity::PKCS8 { pem, key });
    OwnedTLSConfig { identity, cert_chain: tls.roots.clone() }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { authority, vhost, .. } = &self.0;
        write!(f, "{}:{} (vhost {vhost})", authority.host, authority.port)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_only_between_urls() {
        let list =
            Address::parse_list("amqp://u:a,b@one/, amqps://two/shop", &Tls::default()).unwrap();
        assert_eq!(list[0].0.authority.userinfo.password, "a,b");
        assert_eq!(format!("{list:?}"), "[one:5672 (vhost /), two:5671 (vhost shop)]");
    }

    #[test]
    fn a_malformed_url_is_refused_without_its_password() {
        for url in [
            "",
            "u:s3cret@host",
            "http://u:s3cret@host",
            "amqp://u:s3cret@host:port",
            "amqp://u:12/s3cret@host",
            "amqp://u:s3cret@one,two",
            "amqp://host?ssl=true",
            "amqp://host?password=s3cret",
        ] {
            let error = Address::parse_list(url, &Tls::default()).unwrap_err();
            assert!(!error.contains("s3cret"), "{error}");
        }
    }
}
