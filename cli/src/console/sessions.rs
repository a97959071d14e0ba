//! Who is signed in. A session ends at sign-out, after 12 hours, or with the process.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::format::random_id;
use super::lock::lock;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 1000;

#[derive(Default)]
pub(super) struct Sessions {
    newest_first: Mutex<VecDeque<Session>>,
}

struct Session {
    /// Of its secret, so that the time of a comparison tells nothing.
    digest: String,
    name: String,
    ends: Instant,
}

pub(super) fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret.trim()))
}

impl Sessions {
    /// Gives the secret for its cookie.
    pub fn begin(&self, name: &str) -> String {
        let secret = random_id();
        let mut sessions = lock(&self.newest_first);
        sessions.push_front(Session {
            digest: digest(&secret),
            name: name.into(),
            ends: Instant::now() + LIFETIME,
        });
        sessions.truncate(MOST_SESSIONS);
        secret
    }

    /// Such as "Ada, session 3f9a21".
    pub fn who(&self, secret: &str) -> Option<String> {
        let wanted = digest(secret);
        let sessions = lock(&self.newest_first);
        let found =
            sessions.iter().find(|one| one.digest == wanted && Instant::now() < one.ends)?;
        let comma = if found.name.is_empty() { "" } else { ", " };
        Some(format!("{}{comma}session {}", found.name, &wanted[..6]))
    }

    pub fn end(&self, secret: &str) {
        let wanted = digest(secret);
        lock(&self.newest_first).retain(|session| session.digest != wanted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_by_itself_and_takes_no_other_with_it() {
        let sessions = Sessions::default();
        let (old, new) = (sessions.begin(""), sessions.begin("Ada"));
        assert!(sessions.who(&old).is_some());
        lock(&sessions.newest_first)[1].ends = Instant::now();
        assert_eq!(sessions.who(&old), None);
        assert!(sessions.who(&new).unwrap().starts_with("Ada, session "));
    }
}
