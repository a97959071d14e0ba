//! The broker's first frame names its version, which lapin does not pass on.

use std::io::{Read, Write};
use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, parse_frame};
use lapin::protocol::{AMQPClass, connection};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;

use super::wire;

const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
const MAX_GREETING_BYTES: usize = 8192;

/// It blocks, for up to `timeout` at each step.
pub(super) fn version(mut uri: AMQPUri, tls: &OwnedTLSConfig, timeout: Duration) -> Option<String> {
    uri.query.connection_timeout = u64::try_from(timeout.as_millis()).ok();
    let mut stream = uri.connect_with_config(tls.as_ref()).ok()?;
    stream.set_nonblocking(false).ok()?;
    stream.set_read_timeout(Some(timeout)).ok()?;
    stream.write_all(PROTOCOL_HEADER).and_then(|()| stream.flush()).ok()?;
    let mut greeting = [0; MAX_GREETING_BYTES];
    let mut length = 0;
    loop {
        length += stream.read(&mut greeting[length..]).ok().filter(|&more| more > 0)?;
        if let Ok((_, frame)) = parse_frame(&greeting[..length]) {
            let AMQPFrame::Method(_, AMQPClass::Connection(connection::AMQPMethod::Start(start))) =
                frame
            else {
                return None;
            };
            return wire::read_table(&start.server_properties).text("version").map(str::to_owned);
        }
    }
}
