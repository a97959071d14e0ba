//! AMQP has few reply codes, so some refusals differ only in the broker's words.

use crate::amqp::{Error, ErrorKind};

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const NOT_ALLOWED: u16 = 530;

/// Not `From`, which would put lapin in the interface.
pub(super) fn sorted(error: lapin::Error) -> Error {
    let kind = match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) => {
            let text = reply.get_message().as_str();
            let kind = kind_of_reply(reply.get_id(), text);
            if error.is_amqp_soft_error() {
                return Error { kind, text: text.to_owned() };
            }
            if kind == ErrorKind::UnknownExchangeType { kind } else { ErrorKind::Lost }
        }
        lapin::ErrorKind::ChannelsLimitReached => ErrorKind::NoChannelLeft,
        _ => ErrorKind::Lost,
    };
    Error { kind, text: error.to_string() }
}

/// For a failure to connect. The broker's own words name neither the user nor a fix.
pub(super) fn of_login(error: lapin::Error, user: &str, vhost: &str) -> Error {
    let lapin::ErrorKind::ProtocolError(reply) = error.kind() else { return sorted(error) };
    let words = reply.get_message().as_str();
    let text = match reply.get_id() {
        ACCESS_REFUSED if user == "guest" => "the broker refused the user \"guest\", whom it \
            allows only from its own host; put a user and password of your own in the URL"
            .to_owned(),
        ACCESS_REFUSED => format!(
            "the broker does not know the user {user:?}, or the password is wrong; mend them in \
             the URL, with special characters percent-encoded"
        ),
        NOT_ALLOWED if words.ends_with("not found") => format!(
            "the vhost {vhost:?} does not exist; mend the URL's path, or create it with \
             `rabbitmqctl add_vhost`"
        ),
        NOT_ALLOWED if words.contains(" refused for user ") && !words.contains("limit") => format!(
            "the user {user:?} has no permissions in the vhost {vhost:?}; give them with \
             `rabbitmqctl set_permissions`"
        ),
        _ => return sorted(error),
    };
    Error { text, ..sorted(error) }
}

fn kind_of_reply(code: u16, text: &str) -> ErrorKind {
    // A user's names come later in the text, and may hold any of these words.
    let words = text.split_once(" - ").map_or(text, |(_code_name, words)| words);
    let says = |start| words.starts_with(start);
    match code {
        NOT_FOUND if says("no queue") => ErrorKind::NoSuchQueue,
        NOT_FOUND if says("no ") => ErrorKind::NotFound,
        NOT_FOUND => ErrorKind::QueueDown,
        ACCESS_REFUSED if text.contains("access to exchange") => ErrorKind::ExchangeForbidden,
        ACCESS_REFUSED => ErrorKind::AccessRefused,
        _ if says("inequivalent") => ErrorKind::Inequivalent,
        _ if says("message size") => ErrorKind::MessageTooLarge,
        _ if says("delivery acknowledgement") => ErrorKind::AckTimeout,
        _ if says("unknown exchange type") || says("invalid exchange type") => {
            ErrorKind::UnknownExchangeType
        }
        _ => ErrorKind::OtherRefusal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_does_not_run_is_not_missing() {
        let kind = |words| kind_of_reply(NOT_FOUND, &format!("NOT_FOUND - {words}"));
        assert_eq!(kind("no queue 'q' in vhost '/'"), ErrorKind::NoSuchQueue);
        assert_eq!(kind("no exchange 'e' in vhost '/'"), ErrorKind::NotFound);
        for words in [
            "home node 'rabbit@a' of durable queue 'q' in vhost '/' is down or inaccessible",
            "queue 'no queue' in vhost '/' process is stopped by supervisor",
            "failed to perform operation on queue 'q' in vhost '/' due to timeout",
        ] {
            assert_eq!(kind(words), ErrorKind::QueueDown, "{words}");
        }
    }
}
