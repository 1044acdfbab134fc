//! What a link carries: a header of 25 bytes, a message and a payload.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::Message;

const HEADER_BYTES: usize = 25;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Ping,
    Open,
    Data,
    Close,
}

pub(crate) struct Frame {
    pub kind: Kind,
    pub channel: u64,
    pub message: Message,
}

impl Frame {
    pub fn bare(kind: Kind, channel: u64) -> Self {
        Self { kind, channel, message: Message::default() }
    }

    pub async fn write(self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let Message { body, payload } = self.message;
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_u8(self.kind as u8);
        for word in [self.channel, body.len() as u64, payload.len() as u64] {
            header.put_u64(word);
        }
        output.write_all_buf(&mut Buf::chain(&header[..], body).chain(payload)).await?;
        output.flush().await
    }

    /// Fails if nothing at all arrives for `max_silence`.
    pub async fn read(
        input: &mut (impl AsyncRead + Unpin),
        max_silence: Duration,
    ) -> io::Result<Self> {
        let mut header = read_bytes(input, HEADER_BYTES as u64, max_silence).await?;
        let kinds = [Kind::Ping, Kind::Open, Kind::Data, Kind::Close];
        let kind = *kinds.get(usize::from(header.get_u8())).ok_or(ErrorKind::InvalidData)?;
        let channel = header.get_u64();
        let body = read_bytes(input, header.get_u64(), max_silence).await?;
        let payload = read_bytes(input, header.get_u64(), max_silence).await?;
        Ok(Self { kind, channel, message: Message { body, payload } })
    }
}

async fn read_bytes(
    input: &mut (impl AsyncRead + Unpin),
    count: u64,
    max_silence: Duration,
) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(count as usize)?;
    let mut input = input.take(count);
    while input.limit() > 0 {
        let silent =
            |_| io::Error::new(ErrorKind::TimedOut, format!("it was silent for {max_silence:?}"));
        if timeout(max_silence, input.read_buf(&mut bytes)).await.map_err(silent)?? == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
        }
    }
    Ok(bytes.into())
}
