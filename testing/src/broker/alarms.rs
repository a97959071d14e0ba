//! A memory or disk alarm. It blocks a connection at its next publish, and the broker then reads
//! nothing more from it, not even an ack.

use super::client::Request;
use super::server::{ConnectionId, Server};

pub(super) struct Blocked {
    unread: Vec<Request>,
    /// Tells the client whether it is blocked.
    tell: Box<dyn Fn(bool) + Send>,
}

impl Server {
    /// Raises or clears the alarm.
    pub fn set_alarm(&mut self, is_raised: bool) {
        self.has_alarm = is_raised;
        if !is_raised {
            for Blocked { unread, tell } in std::mem::take(&mut self.blocked).into_values() {
                tell(false);
                unread.into_iter().for_each(|request| request(self));
            }
        }
    }

    /// For a connection whose next request is a publish.
    pub(super) fn expect_publish(&mut self, id: ConnectionId, tell: Box<dyn Fn(bool) + Send>) {
        if self.has_alarm && !self.blocked.contains_key(&id) {
            tell(true);
            self.blocked.insert(id, Blocked { unread: Vec::new(), tell });
        }
    }

    pub(super) fn read(&mut self, id: ConnectionId, request: Request) {
        match self.blocked.get_mut(&id) {
            Some(blocked) => blocked.unread.push(request),
            None => request(self),
        }
    }
}
