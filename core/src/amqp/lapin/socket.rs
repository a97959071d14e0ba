//! Puts `legible` between lapin and its socket.

use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::Stream;
use lapin::tcp::{AMQPUriTcpExt, AsyncTcpStream, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};

use super::legible::mend;

/// A frame starts with its kind, its channel and the length of its payload, and ends with one byte more.
const FRAME_START: usize = 7;
const READ_BYTES: usize = 64 << 10;
/// No broker sends a longer one, so this is no AMQP, and lapin says so.
const LONGEST_FRAME: usize = 128 << 20;

type TcpOrTls = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(super) async fn connect(
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    properties: ConnectionProperties,
) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), Sockets(tokio.clone())));
    let open = async move |uri: AMQPUri, _| {
        let runtime = Runtime::new(tokio.clone());
        let stream = uri.connect_with_config_async(tls.as_ref(), &runtime).await?;
        Ok(AsyncTcpStream::Plain(Socket::new(stream)))
    };
    Connection::connector(uri, runtime, open, properties).await
}

/// Hands out only whole frames that are mended.
struct Socket {
    stream: TcpOrTls,
    buffer: Vec<u8>,
    /// The buffer is handed out, mended and filled up to these places.
    handed_out: usize,
    mended: usize,
    filled: usize,
}

impl Socket {
    fn new(stream: TcpOrTls) -> Self {
        Self { stream, buffer: Vec::new(), handed_out: 0, mended: 0, filled: 0 }
    }

    /// Once all that was mended is handed out. Gives 0 at the stream's end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.buffer.copy_within(self.mended..self.filled, 0);
        (self.handed_out, self.mended, self.filled) = (0, 0, self.filled - self.mended);
        if self.buffer.len() < self.filled + READ_BYTES {
            self.buffer.resize(self.filled + READ_BYTES, 0);
        }
        let room = &mut self.buffer[self.filled..];
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, room))?;
        self.filled += read;
        Poll::Ready(Ok(read))
    }

    fn mend_whole_frames(&mut self) {
        while let [kind, _, _, a, b, c, d, rest @ ..] = &mut self.buffer[self.mended..self.filled] {
            let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
            if length > LONGEST_FRAME {
                self.mended = self.filled;
            } else if length < rest.len() {
                mend(*kind, &mut rest[..length]);
                self.mended += FRAME_START + length + 1;
            } else {
                return;
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.handed_out == this.mended && ready!(this.poll_fill(context))? > 0 {
            this.mend_whole_frames();
        }
        let count = (&this.buffer[this.handed_out..this.mended]).read(into)?;
        this.handed_out += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(context)
    }
}

/// Tokio with our type of socket, as lapin takes no other than its runtime's.
#[derive(Debug, Clone)]
struct Sockets(Tokio);

impl Reactor for Sockets {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: Read + Write + Send + 'static>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, span: Duration) -> Self::Sleep {
        self.0.sleep(span)
    }

    fn interval(&self, span: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(span)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        let connecting = self.0.tcp_connect_addr(address);
        async { Ok(Socket::new(AsyncTcpStream::Plain(connecting.await?))) }
    }
}
