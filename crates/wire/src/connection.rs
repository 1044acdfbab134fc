//! One end of a socket: plain, or length-prefixed after a SASL handshake.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::gssapi::SecurityLayer;
use crate::message::{MessageBoundary, Sender};
use crate::{Arguments, Call, Error, Reader, Reply, Result, write_bytes};

const READ_BYTES: usize = 8 << 10;
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

pub(crate) const SASL_START: u8 = 1;
pub(crate) const SASL_OK: u8 = 2;
pub(crate) const SASL_BAD: u8 = 3;
pub(crate) const SASL_ERROR: u8 = 4;
pub(crate) const SASL_COMPLETE: u8 = 5;

pub struct Connection<S> {
    stream: S,
    received: BytesMut,
    /// After a handshake, messages are length-prefixed.
    is_framed: bool,
    layer: Option<SecurityLayer>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn plain(stream: S) -> Self {
        Self { stream, received: BytesMut::new(), is_framed: false, layer: None }
    }

    /// Whether the client's first byte is that of a SASL handshake.
    pub(crate) async fn begins_with_sasl(&mut self) -> Result<bool> {
        Ok(self.read_more().await? && self.received[0] == SASL_START)
    }

    /// The next call, or `None` if the client has left. After an error the connection is useless.
    pub async fn receive(&mut self) -> Result<Option<Call>> {
        if self.received.is_empty() && !self.read_more().await? {
            return Ok(None);
        }
        Call::parse(self.take_message(Sender::Client).await?).map(Some)
    }

    /// After an error, or if the future is dropped, the connection is useless.
    pub async fn call(&mut self, method: &str, arguments: &Arguments) -> Result<Reply> {
        self.send(&arguments.message(method)).await?;
        Reply::parse(self.take_message(Sender::Server).await?, method)
    }

    /// One write, so that a short reply is one packet.
    pub async fn send(&mut self, message: &[u8]) -> Result<()> {
        let wrapped = self.layer.as_mut().map(|layer| layer.wrap(message)).transpose()?;
        let message = wrapped.as_deref().unwrap_or(message);
        let length = i32::try_from(message.len()).map_err(|_| Error::TooLong)?.to_be_bytes();
        let prefix: &[u8] = if self.is_framed { &length } else { &[] };
        self.stream.write_all_buf(&mut Buf::chain(prefix, message)).await?;
        Ok(self.stream.flush().await?)
    }

    /// Completes if the client leaves without having sent more. Dropping the future loses nothing.
    pub async fn closed(&mut self) {
        if !self.received.is_empty() || matches!(self.read_more().await, Ok(true)) {
            std::future::pending().await
        }
    }

    pub(crate) fn start_framing(&mut self, layer: Option<SecurityLayer>) {
        (self.is_framed, self.layer) = (true, layer);
    }

    /// One of these statuses, and what follows it.
    pub(crate) async fn take_handshake(&mut self, statuses: &[u8]) -> Result<(u8, Bytes)> {
        let status = self.take_exactly(1).await?[0];
        if !statuses.contains(&status) {
            return Err(Error::Sasl("the other end sent an unexpected status"));
        }
        match self.take_length().await? {
            length @ ..=MAX_HANDSHAKE_BYTES => Ok((status, self.take_exactly(length).await?)),
            _ => Err(Error::Sasl("a handshake message is too long")),
        }
    }

    pub(crate) async fn send_handshake(&mut self, status: u8, payload: &[u8]) -> Result<()> {
        let mut message = vec![status];
        write_bytes(&mut message, payload);
        self.send(&message).await
    }

    async fn take_message(&mut self, sender: Sender) -> Result<Bytes> {
        if self.is_framed {
            let length = self.take_length().await?;
            let frame = self.take_exactly(length).await?;
            match &mut self.layer {
                Some(layer) => layer.unwrap(&frame),
                None => Ok(frame),
            }
        } else {
            let mut boundary = MessageBoundary::new(sender);
            self.take(|bytes| boundary.find(bytes)).await
        }
    }

    async fn take_length(&mut self) -> Result<usize> {
        Reader::new(&self.take_exactly(4).await?).length()
    }

    async fn take_exactly(&mut self, count: usize) -> Result<Bytes> {
        self.take(|bytes| if bytes.len() < count { Err(Error::Truncated) } else { Ok(count) }).await
    }

    /// Reads for as long as `find_end` says that its input is truncated.
    async fn take(&mut self, mut find_end: impl FnMut(&[u8]) -> Result<usize>) -> Result<Bytes> {
        let end = loop {
            match find_end(&self.received) {
                Err(Error::Truncated) if self.read_more().await? => {}
                found => break found?,
            }
        };
        let taken = self.received.split_to(end).freeze();
        if end > READ_BYTES {
            // An idle connection must not keep the buffer of its largest message.
            self.received = BytesMut::from(&self.received[..]);
        }
        Ok(taken)
    }

    /// False at the end of the stream.
    async fn read_more(&mut self) -> Result<bool> {
        self.received.reserve(READ_BYTES);
        Ok(self.stream.read_buf(&mut self.received).await? > 0)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, duplex};

    use super::*;
    use crate::{Field, Greeting};

    /// `Echo(7)`, with sequence number 9.
    const ECHO: &[u8] = b"\x80\x01\0\x01\0\0\0\x04Echo\0\0\0\x09\x08\0\x01\0\0\0\x07\0";

    fn prefixed(start: &[u8], payload: &[u8]) -> Vec<u8> {
        let mut message = start.to_vec();
        write_bytes(&mut message, payload);
        message
    }

    /// The client stays connected, so the server cannot count on the end of the stream.
    async fn after_sending(bytes: &[u8]) -> (DuplexStream, Connection<DuplexStream>) {
        let (mut client, server) = duplex(1024);
        client.write_all(bytes).await.unwrap();
        (client, Connection::plain(server))
    }

    async fn everything_sent_to(mut client: DuplexStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        client.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    #[tokio::test]
    async fn plain_calls_are_split_however_they_arrive() {
        for piece_bytes in [1, 7, 1024] {
            let (mut client, server) = duplex(piece_bytes);
            tokio::spawn(async move { client.write_all(&ECHO.repeat(2)).await });
            let mut connection = Connection::plain(server);
            for _ in 0..2 {
                let call = connection.receive().await.unwrap().unwrap();
                assert_eq!((call.method.as_str(), call.request::<i32>().unwrap()), ("Echo", 7));
            }
            assert!(connection.receive().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn a_client_gets_what_is_returned_or_thrown() {
        let (client, server) = duplex(7);
        tokio::spawn(async move {
            let mut server = Connection::plain(server);
            while let Some(call) = server.receive().await.unwrap() {
                let reply = match (call.method.as_str(), call.argument::<i32>(2).unwrap()) {
                    ("half", 6) => call.returning(&3),
                    ("half", _) => call.throwing(4, "odd"),
                    _ => call.unknown_method(),
                };
                server.send(&reply).await.unwrap();
            }
        });
        let mut client = Connection::plain(client);
        let arguments = |number: i32| Arguments::default().text("first").with(&number);
        let even = client.call("half", &arguments(6)).await.unwrap();
        assert_eq!((even.returned::<i32>().unwrap(), even.thrown), (3, None));
        let odd = client.call("half", &arguments(7)).await.unwrap();
        assert_eq!(odd.thrown, Some((4, "odd".to_owned())));
        let unknown = client.call("third", &arguments(6)).await.unwrap_err();
        assert_eq!(unknown.to_string(), "Invalid method name: 'third'");
    }

    #[tokio::test]
    async fn sasl_plain_works_as_python_and_java_speak_it() {
        for (status, credentials) in [(SASL_OK, &b"al\0al\0pw"[..]), (SASL_COMPLETE, b"\0al\0pw")] {
            let sent =
                [prefixed(&[1], b"PLAIN"), prefixed(&[status], credentials), prefixed(&[], ECHO)];
            let (client, mut connection) = after_sending(&sent.concat()).await;
            let Greeting::Password { user, password } = connection.greeting().await.unwrap() else {
                panic!("it sent a password")
            };
            assert_eq!((user.as_str(), password.as_str()), ("al", "pw"));
            connection.welcome().await.unwrap();
            let call = connection.receive().await.unwrap().unwrap();
            connection.send(&call.reply(|out| true.write_field(out, 3))).await.unwrap();
            drop(connection);
            let reply = b"\x80\x01\0\x02\0\0\0\x04Echo\0\0\0\x09\x0c\0\0\x02\0\x03\x01\0\0";
            assert_eq!(everything_sent_to(client).await, prefixed(b"\x05\0\0\0\0", reply));
        }
    }

    #[tokio::test]
    async fn another_mechanism_is_refused_with_the_reason() {
        let (client, mut connection) = after_sending(&prefixed(&[1], b"DIGEST-MD5")).await;
        assert!(matches!(connection.greeting().await, Err(Error::Sasl(_))));
        drop(connection);
        let refusal = prefixed(&[SASL_BAD], b"the supported mechanisms are PLAIN and GSSAPI");
        assert_eq!(everything_sent_to(client).await, refusal);
    }

    #[tokio::test]
    async fn garbage_is_refused_without_waiting_for_more() {
        for garbage in [&b"G"[..], b"\x16\x03", b"\x80\x02", b"\x80\x01\0\x01\0\x01\0\0"] {
            let (_client, mut connection) = after_sending(garbage).await;
            assert!(matches!(connection.greeting().await, Ok(Greeting::None)));
            assert!(matches!(connection.receive().await, Err(Error::NotACall)));
        }
    }

    #[tokio::test]
    async fn a_promised_length_allocates_nothing() {
        let promise = b"\x80\x01\0\x01\0\0\0\x01X\0\0\0\0\x0b\0\x01\x03\0\0\0";
        let (client, mut connection) = after_sending(promise).await;
        drop(client);
        assert!(matches!(connection.receive().await, Err(Error::Truncated)));
        assert!(connection.received.capacity() <= 4 * READ_BYTES);
    }
}
