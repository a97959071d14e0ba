//! The connection settings that sqlx gives out only as parts of a URL.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use super::LogProblem;

pub(super) struct UrlParts(pub Url);

impl UrlParts {
    pub fn password(&self) -> Option<String> {
        Some(percent_decode_str(self.0.password()?).decode_utf8_lossy().into_owned())
    }

    /// The file of a certificate or key.
    pub fn file(&self, parameter: &str) -> Result<Option<PathBuf>, LogProblem> {
        let Some((_, value)) = self.0.query_pairs().find(|(name, _)| name == parameter) else {
            return Ok(None);
        };
        let path = value.strip_prefix("file: ").ok_or_else(|| {
            LogProblem::new(
                format!("{parameter} is given as text, which the log's connection cannot use"),
                "give the path of a file",
            )
        })?;
        Ok(Some(path.into()))
    }
}
