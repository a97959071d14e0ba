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

    pub fn get(&self, parameter: &str) -> Option<String> {
        self.0.query_pairs().find(|(name, _)| name == parameter).map(|(_, value)| value.into())
    }

    /// The file of the authorities to trust: the URL's, or else the system's, as for sqlx.
    pub fn authorities(&self, parameter: &str) -> Result<Option<PathBuf>, LogProblem> {
        Ok(self.file(parameter)?.or_else(|| openssl_probe::probe().cert_file))
    }

    /// The file of a certificate or key.
    pub fn file(&self, parameter: &str) -> Result<Option<PathBuf>, LogProblem> {
        let Some(value) = self.get(parameter) else { return Ok(None) };
        let path = value.strip_prefix("file: ").ok_or_else(|| {
            LogProblem::new(
                format!("{parameter} is given as text, which the log's connection cannot use"),
                "give the path of a file",
            )
        })?;
        Ok(Some(path.into()))
    }
}

/// A name of the certificate that was refused only for its names. Both log clients mean to allow that
/// when only the authority is to be verified, and neither knows rustls's present error for it.
pub(super) fn name_in_refusal(error: &impl std::fmt::Display) -> Option<String> {
    let error = error.to_string();
    let (_, names) = error.split_once("certificate is only valid for ")?;
    let name = names.split_once('(')?.1.split_once(')')?.0;
    Some(name.trim_matches('"').replace('*', "any"))
}
