//! Reads a database's URL as the server's own client would, and writes it as sqlx reads it. Every
//! connection, also of `LISTEN` and of the log's readers, is made from the result.

use std::collections::BTreeMap;

use surehop_core::internal::{unknown_parameter, url_parameters};

use crate::statement::Dialect;

/// The URL with each parameter in sqlx's spelling, or why it is refused.
pub(super) fn for_sqlx(url: &str, dialect: Dialect) -> Result<String, String> {
    read(url.trim(), dialect, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn read(
    url: &str,
    dialect: Dialect,
    variable: fn(&str) -> Option<String>,
) -> Result<String, String> {
    if dialect == Dialect::Sqlite {
        return Ok(url.into());
    }
    if has_unencoded_password(url) {
        return Err("percent-encode / ? and # in the password".into());
    }
    let is_postgres = dialect == Dialect::Postgres;
    let mut asked = Asked::default();
    for (name, value) in url_parameters(url) {
        // Clients differ in `ssl-mode`, `ssl_mode` and `sslMode`.
        let plain_name = name.to_ascii_lowercase().replace(['-', '_'], "");
        let meaning = if is_postgres { on_postgres } else { on_mysql };
        let plain_value = value.to_ascii_lowercase().replace('_', "-");
        match meaning(&plain_name, &plain_value).or_else(|| on_both(&plain_name, &plain_value)) {
            Some(Meaning::Tls(mode)) => asked.modes.push(mode),
            Some(Meaning::Authority) => asked.authority = Some(value.into()),
            Some(Meaning::Is(name)) => _ = asked.others.insert(name, value),
            Some(Meaning::Nothing) => {}
            None if is_postgres && name.starts_with("options[") => {
                _ = asked.others.insert(name, value)
            }
            None if is_postgres => return Err(unknown_parameter(name, TLS_ON_POSTGRES)),
            None => return Err(unknown_parameter(name, TLS_ON_MYSQL)),
        }
    }
    let mode = asked.mode(is_postgres, if is_postgres { variable } else { |_| None })?;
    let mut url =
        format!("{}?ssl-mode={}", url.split('?').next().unwrap_or(url), mode.name(is_postgres));
    let authority = asked.authority.as_deref().filter(|path| *path != SYSTEM);
    for (name, value) in asked.others.into_iter().chain(authority.map(|path| ("ssl-ca", path))) {
        url.extend(["&", name, "=", value]);
    }
    Ok(url)
}

const TLS_ON_POSTGRES: &str =
    "for TLS, write sslmode=verify-full, with sslrootcert=FILE for a private authority";
const TLS_ON_MYSQL: &str =
    "for TLS, write ssl-mode=verify_identity, with ssl-ca=FILE for a private authority";
/// libpq's word for the system's authorities.
const SYSTEM: &str = "system";

#[derive(Default)]
struct Asked<'a> {
    modes: Vec<Tls>,
    authority: Option<String>,
    others: BTreeMap<&'a str, &'a str>,
}

impl Asked<'_> {
    /// The strictest that anything asks for.
    fn mode(&self, is_postgres: bool, variable: fn(&str) -> Option<String>) -> Result<Tls, String> {
        let advice = if is_postgres { TLS_ON_POSTGRES } else { TLS_ON_MYSQL };
        let mut mode = self.modes.iter().max().copied();
        if let (None, Some(named)) = (mode, variable("PGSSLMODE")) {
            mode = Some(Tls::named(&named).ok_or("PGSSLMODE names no mode that libpq has")?);
        }
        let authority = self.authority.clone().or_else(|| variable("PGSSLROOTCERT"));
        Ok(match (mode, authority.as_deref()) {
            (Some(Tls::Off), _) => Tls::Off,
            (_, Some(SYSTEM)) => Tls::VerifyName,
            (None | Some(Tls::Unverified), Some(_)) => Tls::VerifyAuthority,
            // Anyone can get a certificate that the system trusts, for a name of their own.
            (Some(Tls::VerifyAuthority), None) => {
                return Err(format!("it asks to verify an authority, and names none; {advice}"));
            }
            (mode, _) => mode.unwrap_or(Tls::IfOffered),
        })
    }
}

/// From the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tls {
    Off,
    IfOffered,
    Unverified,
    VerifyAuthority,
    VerifyName,
}

impl Tls {
    fn named(word: &str) -> Option<Self> {
        Some(match word {
            "disable" | "disabled" | "false" | "0" => Self::Off,
            "allow" | "prefer" | "preferred" => Self::IfOffered,
            "require" | "required" | "skip-verify" | "no-verify" => Self::Unverified,
            "verify-ca" => Self::VerifyAuthority,
            "verify-full" | "verify-identity" => Self::VerifyName,
            _ => return None,
        })
    }

    fn name(self, is_postgres: bool) -> &'static str {
        let (on_postgres, on_mysql) = match self {
            Self::Off => ("disable", "disabled"),
            Self::IfOffered => ("prefer", "preferred"),
            Self::Unverified => ("require", "required"),
            Self::VerifyAuthority => ("verify-ca", "verify_ca"),
            Self::VerifyName => ("verify-full", "verify_identity"),
        };
        if is_postgres { on_postgres } else { on_mysql }
    }
}

enum Meaning {
    Tls(Tls),
    Authority,
    /// sqlx knows it by this name.
    Is(&'static str),
    /// It is about a pool, a wait or a session's setting, which surehop's connections have their own of.
    Nothing,
}

fn on_both(name: &str, value: &str) -> Option<Meaning> {
    Some(match (name, value) {
        ("ssl" | "usessl" | "requiressl", "true" | "1") => Meaning::Tls(Tls::Unverified),
        ("sslaccept", "strict") | ("tls", "true") => Meaning::Tls(Tls::VerifyName),
        ("sslaccept", "accept-invalid-certs") => Meaning::Tls(Tls::Unverified),
        ("sslmode" | "ssl" | "usessl" | "tls", mode) => Meaning::Tls(Tls::named(mode)?),
        ("sslrootcert" | "sslca", _) => Meaning::Authority,
        ("sslcert", _) => Meaning::Is("ssl-cert"),
        ("sslkey", _) => Meaning::Is("ssl-key"),
        ("statementcachecapacity", _) => Meaning::Is("statement-cache-capacity"),
        ("connecttimeout" | "connectionlimit" | "pooltimeout" | "sockettimeout", _) => {
            Meaning::Nothing
        }
        _ => return None,
    })
}

fn on_postgres(name: &str, value: &str) -> Option<Meaning> {
    let as_they_are = ["host", "hostaddr", "port", "dbname", "user", "password", "options"];
    Some(match (name, value) {
        ("applicationname", _) => Meaning::Is("application_name"),
        ("channelbinding" | "gssencmode", "disable" | "prefer")
        | ("targetsessionattrs", "any" | "primary" | "read-write")
        | ("sslnegotiation", "postgres")
        | ("schema" | "currentschema", "public")
        | ("keepalives" | "keepalivesidle" | "keepalivesinterval" | "keepalivescount", _)
        | ("tcpusertimeout" | "fallbackapplicationname" | "clientencoding", _)
        | ("sslsni" | "sslcompression" | "pgbouncer" | "supa", _) => Meaning::Nothing,
        _ => Meaning::Is(as_they_are.into_iter().find(|known| *known == name)?),
    })
}

fn on_mysql(name: &str, value: &str) -> Option<Meaning> {
    Some(match (name, value) {
        ("socket" | "unixsocket", _) => Meaning::Is("socket"),
        ("tlssniservername", _) => Meaning::Is("tls-sni-servername"),
        ("sslverifyservercert" | "sslverifyidentity", "true" | "1") => {
            Meaning::Tls(Tls::VerifyName)
        }
        ("charset" | "collation" | "characterencoding" | "useunicode", _)
        | ("timezone" | "servertimezone" | "parsetime" | "loc", _)
        | ("reconnect" | "allowpublickeyretrieval", _) => Meaning::Nothing,
        _ => return None,
    })
}

/// A password with `/`, `?` or `#` puts its `@` after what reads as the host. Such a URL can parse,
/// and then a part of the password is taken for a host or a name, and logged.
fn has_unencoded_password(url: &str) -> bool {
    let after_scheme = url.split_once("://").unwrap_or_default().1;
    let after_host = after_scheme.split_once(['/', '?', '#']).unwrap_or_default().1;
    // Only the value of a parameter may hold an @.
    let mut names = after_host.split('&').filter_map(|parameter| parameter.split('=').next());
    names.any(|name| name.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(dialect: Dialect, typed: &str) -> Result<String, String> {
        let url = read(&format!("db://u:p@host/shop?{typed}"), dialect, |_| None)?;
        Ok(url.split_once("?ssl-mode=").unwrap().1.into())
    }

    #[test]
    fn each_clients_form_is_obeyed() {
        use Dialect::{MySql, Postgres};
        for (dialect, typed, meant) in [
            (Postgres, "", "prefer"),
            (Postgres, "ssl=true&connect_timeout=5", "require"),
            (Postgres, "ssl=require&options[a]=b", "require&options[a]=b"),
            (Postgres, "sslmode=require&sslrootcert=a%20b", "verify-ca&ssl-ca=a%20b"),
            (Postgres, "sslrootcert=system", "verify-full"),
            (Postgres, "sslmode=disable&ssl=true", "require"),
            (MySql, "ssl-ca=A.pem&charset=latin1", "verify_ca&ssl-ca=A.pem"),
            (MySql, "sslMode=VERIFY_IDENTITY", "verify_identity"),
            (MySql, "sslaccept=strict", "verify_identity"),
            (MySql, "tls=true", "verify_identity"),
            (MySql, "ssl-mode=REQUIRED", "required"),
        ] {
            assert_eq!(query(dialect, typed).as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn what_cannot_be_obeyed_is_refused_with_the_form_to_use_and_no_value() {
        for typed in [
            "channel_binding=require",
            "sslpassword=s3cret",
            "sslmode=s3cret",
            "sslmode=verify-ca",
            "password=a&s3cret",
        ] {
            let refusal = query(Dialect::Postgres, typed).unwrap_err();
            assert!(
                refusal.contains("sslmode=verify-full") && !refusal.contains("s3cret"),
                "{refusal}"
            );
        }
    }
}
