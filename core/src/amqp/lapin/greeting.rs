//! The broker's first frame names its version, which lapin does not pass on.

use std::io::{Read, Write};
use std::time::Duration;

use amq_protocol::auth::Credentials;
use amq_protocol::frame::{AMQPFrame, gen_frame, parse_frame};
use lapin::protocol::AMQPClass;
use lapin::protocol::connection::{AMQPMethod, Close, Open, StartOk, Tune, TuneOk};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;

use super::wire;

const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
const MAX_FRAME_BYTES: usize = 8192;

/// It blocks, for up to `timeout` at each step.
pub(super) fn version(mut uri: AMQPUri, tls: &OwnedTLSConfig, timeout: Duration) -> Option<String> {
    uri.query.connection_timeout = u64::try_from(timeout.as_millis()).ok();
    let mut stream = uri.connect_with_config(tls.as_ref()).ok()?;
    stream.set_nonblocking(false).ok()?;
    stream.set_read_timeout(Some(timeout)).ok()?;
    stream.write_all(PROTOCOL_HEADER).and_then(|()| stream.flush()).ok()?;
    let AMQPMethod::Start(start) = read_method(&mut stream)? else { return None };
    // The broker logs a warning or an error for a client that leaves in the middle of the handshake.
    let _ = take_leave(&mut stream, &uri);
    wire::read_table(&start.server_properties).text("version").map(str::to_owned)
}

fn take_leave(stream: &mut (impl Read + Write), uri: &AMQPUri) -> Option<()> {
    let (mechanism, login) =
        (uri.query.auth_mechanism.unwrap_or_default(), &uri.authority.userinfo);
    let credentials =
        Credentials::new(login.username.as_str().into(), login.password.as_str().into());
    let start_ok = StartOk {
        mechanism: mechanism.to_string().into(),
        response: credentials.sasl_auth_string(mechanism),
        locale: "en_US".into(),
        ..StartOk::default()
    };
    write_method(stream, AMQPMethod::StartOk(start_ok))?;
    let AMQPMethod::Tune(Tune { channel_max, frame_max, .. }) = read_method(stream)? else {
        return None;
    };
    write_method(stream, AMQPMethod::TuneOk(TuneOk { channel_max, frame_max, heartbeat: 0 }))?;
    write_method(stream, AMQPMethod::Open(Open { virtual_host: uri.vhost.as_str().into() }))?;
    read_method(stream)?;
    write_method(stream, AMQPMethod::Close(Close { reply_code: 200, ..Close::default() }))?;
    read_method(stream).map(drop)
}

fn write_method(stream: &mut impl Write, method: AMQPMethod) -> Option<()> {
    let frame = AMQPFrame::Method(0, AMQPClass::Connection(method));
    let (bytes, _) = gen_frame(&frame)(Vec::new().into()).ok()?.into_inner();
    stream.write_all(&bytes).and_then(|()| stream.flush()).ok()
}

/// The broker sends one frame at a time during the handshake.
fn read_method(stream: &mut impl Read) -> Option<AMQPMethod> {
    let (mut bytes, mut length) = ([0; MAX_FRAME_BYTES], 0);
    loop {
        length += stream.read(&mut bytes[length..]).ok().filter(|&more| more > 0)?;
        match parse_frame(&bytes[..length]) {
            Ok((_, AMQPFrame::Method(_, AMQPClass::Connection(method)))) => return Some(method),
            Ok(_) => return None,
            Err(_incomplete) => {}
        }
    }
}
