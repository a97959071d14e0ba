//! A URL or a token that a program is given itself, or in a file.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::{Ready, ready};
use surehop_core::{Broker, BrokerBuilder};
use surehop_migrations::{Database, DatabaseError};

use crate::program::{is_typed, read_settings_file};

/// What comes from a file is read again for each new connection.
pub struct Secret {
    /// As it was at the start.
    pub value: String,
    file: Option<PathBuf>,
}

impl Secret {
    /// A setting that is empty counts as left out. The value wins, as a container's entry point may
    /// have filled it in from the file, unless only the file is given by a flag.
    pub fn given(value: &Option<String>, file: &Option<String>) -> io::Result<Option<Self>> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        if file.as_ref().is_some_and(|file| file.contains("://")) {
            return Err(io::Error::other(
                "a _FILE setting takes the path of a file, and one has a URL",
            ));
        }
        let file_is_typed = given(file).is_some_and(is_typed);
        let value = given(value).filter(|value| !file_is_typed || is_typed(value));
        Ok(match (value, given(file)) {
            (None, None) => None,
            (None, Some(file)) => {
                Some(Self { value: read(file.as_ref())?, file: Some(file.into()) })
            }
            (Some(value), file) => {
                if let Some(file) = file {
                    tracing::warn!(
                        file,
                        "this file is not read, as its setting is also given itself"
                    );
                }
                Some(Self { value, file: None })
            }
        })
    }

    /// As it is now.
    pub fn read_again(&self) -> io::Result<String> {
        self.file.as_deref().map_or_else(|| Ok(self.value.clone()), read)
    }

    /// For `renew_url`.
    fn renewal(self) -> impl Fn() -> Ready<io::Result<String>> + Send + Sync {
        move || ready(self.read_again())
    }

    /// The broker at this URL.
    pub fn broker(self) -> BrokerBuilder {
        Broker::builder(&self.value).renew_url(self.renewal())
    }

    /// The database at this URL.
    pub fn database(self) -> Result<Database, DatabaseError> {
        let database = Database::from_url(&self.value)?;
        Ok(if self.file.is_some() { database.renew_url(self.renewal()) } else { database })
    }

    /// Redis at this URL.
    #[cfg(feature = "redis")]
    pub fn redis(self) -> Result<surehop_core::Redis, surehop_core::RedisError> {
        Ok(surehop_core::Redis::connect_on_use(&self.value)?.renew_url(self.renewal()))
    }

    /// The management API at this URL.
    #[cfg(feature = "management")]
    pub fn management(self) -> Result<surehop_core::internal::Api, surehop_core::ConnectError> {
        let api = surehop_core::internal::Api::new(&self.value);
        Ok(api.map_err(surehop_core::ConnectError::InvalidManagementUrl)?.renew_url(self.renewal()))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secret").field("file", &self.file).finish_non_exhaustive()
    }
}

fn read(path: &Path) -> io::Result<String> {
    let text = read_settings_file(path)?;
    let problem = match text.trim_start_matches('\u{feff}').trim() {
        "" => "it is empty",
        text if text.contains(['\n', '\r']) => {
            "it has several lines, and must hold the value alone"
        }
        text if text
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme.contains(['=', '"', '\''])) =>
        {
            "it must hold the URL alone, with no name or quotes"
        }
        text => return Ok(text.to_owned()),
    };
    Err(io::Error::other(format!("cannot use {}: {problem}", path.display())))
}
