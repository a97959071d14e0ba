//! Keeps the secrets that this process knows out of what a command says, as that goes
//! into the log and into dead letters.

use percent_encoding::percent_decode_str;

const MARK: &[u8] = b"[redacted]";
/// Anything shorter would be found in ordinary words.
const SHORTEST: usize = 4;
const SECRET_WORDS: [&str; 3] = ["PASSWORD", "SECRET", "TOKEN"];

pub struct Redaction {
    /// The longest first, as one may hold another.
    secrets: Vec<Vec<u8>>,
}

impl Redaction {
    /// For the environment and the arguments of this process, and the files that they name as `_FILE`.
    pub fn of_this_process() -> Self {
        let mut secrets = Vec::new();
        for (name, value) in std::env::vars_os() {
            let (name, mut value) = (name.to_string_lossy(), value.to_string_lossy().into_owned());
            let is_secret =
                SECRET_WORDS.iter().any(|word| name.contains(word)) || name == "MYSQL_PWD";
            if name.ends_with("_FILE") {
                let holds_one = is_secret || name.ends_with("_URL_FILE");
                value = holds_one
                    .then(|| std::fs::read_to_string(&value).ok())
                    .flatten()
                    .unwrap_or_default();
            }
            secrets.extend(passwords_in(&value));
            secrets.extend(is_secret.then(|| value.trim().to_owned()));
        }
        secrets.extend(std::env::args_os().flat_map(|word| passwords_in(&word.to_string_lossy())));
        Self::of(secrets)
    }

    fn of(secrets: Vec<String>) -> Self {
        let mut secrets = Vec::from_iter(secrets.into_iter().map(String::into_bytes));
        secrets.retain(|secret| secret.len() >= SHORTEST);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    /// Takes from `unread` all that is safe to show. Unless it `is_all`, an end that may be the start
    /// of a secret stays there.
    pub fn take(&self, unread: &mut Vec<u8>, is_all: bool) -> Vec<u8> {
        let mut shown = Vec::with_capacity(unread.len());
        let mut rest = &unread[..];
        while let [first, others @ ..] = rest {
            if !is_all
                && self
                    .secrets
                    .iter()
                    .any(|secret| secret.len() > rest.len() && secret.starts_with(rest))
            {
                break;
            }
            match self.secrets.iter().find_map(|secret| rest.strip_prefix(&secret[..])) {
                Some(after) => {
                    shown.extend(MARK);
                    rest = after;
                }
                None => {
                    shown.push(*first);
                    rest = others;
                }
            }
        }
        *unread = rest.to_vec();
        shown
    }
}

/// Those of the URLs in `text`, as they are written and as they are meant.
fn passwords_in(text: &str) -> Vec<String> {
    let mut passwords = Vec::new();
    for url in text.trim().split("://").skip(1) {
        let login = url.split(['/', '?']).next().and_then(|authority| authority.rsplit_once('@'));
        passwords.extend(login.and_then(|(login, _)| login.split_once(':')).map(|(_, it)| it));
        let parameters = surehop_core::internal::url_parameters(url);
        passwords.extend(parameters.filter(|(name, _)| name.contains("pass")).map(|(_, it)| it));
    }
    let both_forms = |it: &str| [it.to_owned(), percent_decode_str(it).decode_utf8_lossy().into()];
    passwords.into_iter().flat_map(both_forms).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_hidden_in_both_forms_wherever_the_output_is_cut() {
        let redaction =
            Redaction::of(passwords_in("amqp://u:s3%2Fcret@a,amqp://b?password=other1"));
        let said = b"u:s3%2Fcret@a s3/cret other1 s3";
        for cut in 0..said.len() {
            let mut unread = said[..cut].to_vec();
            let mut shown = redaction.take(&mut unread, false);
            unread.extend(&said[cut..]);
            shown.extend(redaction.take(&mut unread, true));
            assert_eq!(shown, b"u:[redacted]@a [redacted] [redacted] s3", "{cut}");
        }
    }
}
