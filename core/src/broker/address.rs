use std::fmt;

use lapin::uri::AMQPUri;

use super::ConnectError;

/// One node's URL. It prints without the password.
#[derive(Clone)]
pub(super) struct Address(pub(super) AMQPUri);

impl Address {
    /// Reads URLs between commas. Only a comma before a scheme separates: passwords hold commas too.
    pub(super) fn parse_list(urls: &str) -> Result<Vec<Self>, ConnectError> {
        let mut list: Vec<String> = Vec::new();
        for part in urls.split(',') {
            match list.last_mut() {
                Some(last) if !part.contains("://") => *last = format!("{last},{part}"),
                _ => list.push(part.to_owned()),
            }
        }
        list.iter().map(|url| Self::parse(url).map_err(ConnectError::InvalidUrl)).collect()
    }

    fn parse(url: &str) -> Result<Self, String> {
        let (_, rest) = url.split_once("://").ok_or("it has no scheme")?;
        // Such a URL can parse, with part of the password taken for a host or vhost and so logged.
        if rest.find(['/', '?', '#']).is_some_and(|end| rest[end..].contains('@')) {
            return Err("percent-encode / ? # in the password and @ in the vhost".into());
        }
        let mut uri: AMQPUri = url.parse()?;
        if uri.authority.host.contains(',') {
            return Err("each address in a list needs its own amqp:// prefix".into());
        }
        // A trailing slash names the empty vhost by the letter of the spec, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        Ok(Self(uri))
    }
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
        let list = Address::parse_list("amqp://u:a,b@one/, amqps://two/shop").unwrap();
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
        ] {
            let error = Address::parse_list(url).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
        }
    }
}
