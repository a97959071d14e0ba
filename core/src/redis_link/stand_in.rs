//! What answers in place of a Redis server, in a test.

use std::sync::Arc;

use redis::aio::ConnectionLike;
use redis::{Arg, Cmd, ErrorKind, Pipeline, RedisFuture, Value};

/// Takes the words of a command, and gives the reply.
pub type Answer = dyn Fn(&[&[u8]]) -> Value + Send + Sync;

#[derive(Clone)]
pub(super) struct StandIn(pub Arc<Answer>);

impl ConnectionLike for StandIn {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let words = command.args_iter().filter_map(|word| match word {
            Arg::Simple(bytes) => Some(bytes),
            _ => None,
        });
        let reply = (self.0)(&words.collect::<Vec<_>>());
        Box::pin(async { Ok(reply) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async { Err((ErrorKind::Client, "a stand-in takes no pipeline").into()) })
    }

    fn get_db(&self) -> i64 {
        0
    }
}
