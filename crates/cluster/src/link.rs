//! One connection between two nodes, which carries any number of channels.
//!
//! Sending never waits, so whoever sends much must be given credit by the receiver. A channel's
//! messages arrive in order, and none goes missing unless both ends learn that the link is lost.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::BufReader;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::frame::{Frame, Kind};
use crate::socket::Socket;

/// So many pings fit in the silence after which a node is given up on.
const PINGS_PER_TIMEOUT: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub(crate) body: Bytes,
    pub payload: Bytes,
}

impl Message {
    pub fn encode(body: &impl Serialize) -> Bytes {
        postcard::to_stdvec(body).expect("a message has only sized collections").into()
    }

    pub fn decode<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Ended> {
        postcard::from_bytes(encoded)
            .map_err(|error| Ended::Lost(format!("its message is unreadable: {error}")))
    }

    /// It recurses as deep as the body nests.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Ended> {
        Self::decode(&self.body)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    /// The other end has dropped the channel.
    #[error("it ended the conversation")]
    Closed,
    #[error("{0}")]
    Lost(String),
}

pub struct Link {
    outgoing: mpsc::UnboundedSender<Frame>,
    channels: Mutex<Channels>,
    /// Why it broke.
    loss: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Channels {
    open: HashMap<u64, (mpsc::UnboundedSender<Message>, DropGuard)>,
    next_id: u64,
}

impl Link {
    /// Channels that the other end opens go to `accepted`.
    pub(crate) fn start(
        socket: Socket,
        max_silence: Duration,
        accepted: mpsc::UnboundedSender<Channel>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let link =
            Arc::new(Self { outgoing, channels: Mutex::default(), loss: watch::Sender::new(None) });
        let ((input, mut output), running) = (tokio::io::split(socket), Arc::clone(&link));
        let write = async move {
            loop {
                let next = timeout(max_silence / PINGS_PER_TIMEOUT, queue.recv()).await;
                let frame = next.ok().flatten().unwrap_or_else(|| Frame::bare(Kind::Ping, 0));
                frame.write(&mut output).await?;
            }
        };
        tokio::spawn(async move {
            let mut input = BufReader::new(input);
            let read = async {
                loop {
                    running.deliver(Frame::read(&mut input, max_silence).await?, &accepted);
                }
            };
            let Err(cause): io::Result<std::convert::Infallible> = tokio::select! {
                failure = read => failure,
                failure = write => failure,
                () = stop.cancelled() => Err(io::Error::other("this node is stopping")),
            };
            running.loss.send_replace(Some(cause.to_string()));
            running.channels.lock().open.clear();
        });
        link
    }

    /// Only the end that made the connection opens channels.
    pub fn open(self: &Arc<Self>) -> Channel {
        let id = {
            let mut channels = self.channels.lock();
            channels.next_id += 1;
            channels.next_id
        };
        let channel = self.channel(id);
        self.send(Frame::bare(Kind::Open, id));
        channel
    }

    pub fn loss(&self) -> Option<String> {
        self.loss.borrow().clone()
    }

    /// Gives the reason, once there is one.
    pub async fn lost(&self) -> String {
        self.loss.subscribe().wait_for(Option::is_some).await.expect("the link owns the sender");
        self.loss().unwrap_or_default()
    }

    fn channel(self: &Arc<Self>, id: u64) -> Channel {
        let (deliver, messages) = mpsc::unbounded_channel();
        let ended = CancellationToken::new();
        let (on_removal, mut channels) = (ended.clone().drop_guard(), self.channels.lock());
        if self.loss.borrow().is_none() {
            channels.open.insert(id, (deliver, on_removal));
        }
        Channel { sender: Sender { link: Arc::clone(self), id }, messages, ended }
    }

    fn send(&self, frame: Frame) {
        // It fails only on a lost link, which the channel's reader is told of.
        self.outgoing.send(frame).ok();
    }

    fn deliver(self: &Arc<Self>, frame: Frame, accepted: &mpsc::UnboundedSender<Channel>) {
        match frame.kind {
            Kind::Ping => {}
            Kind::Open => _ = accepted.send(self.channel(frame.channel)),
            Kind::Data => {
                if let Some((reader, _)) = self.channels.lock().open.get(&frame.channel) {
                    reader.send(frame.message).ok();
                }
            }
            Kind::Close => _ = self.channels.lock().open.remove(&frame.channel),
        }
    }
}

/// One end of a conversation. Dropping it ends the other.
pub struct Channel {
    sender: Sender,
    messages: mpsc::UnboundedReceiver<Message>,
    ended: CancellationToken,
}

impl Channel {
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Cancelled when it ends, even if its reader is too busy to notice.
    pub fn ended(&self) -> CancellationToken {
        self.ended.child_token()
    }

    /// Dropping the future loses no message.
    pub async fn receive(&mut self) -> Result<Message, Ended> {
        let message = self.messages.recv().await;
        message.ok_or_else(|| self.sender.link.loss().map_or(Ended::Closed, Ended::Lost))
    }

    /// The next message's body, and its payload.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes), Ended> {
        let message = self.receive().await?;
        Ok((message.body()?, message.payload))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let Sender { link, id } = &self.sender;
        if link.channels.lock().open.remove(id).is_some() {
            link.send(Frame::bare(Kind::Close, *id));
        }
    }
}

/// What it sends after its channel has ended is dropped.
#[derive(Clone)]
pub struct Sender {
    link: Arc<Link>,
    id: u64,
}

impl Sender {
    pub fn send(&self, body: &impl Serialize) {
        self.send_with(body, Bytes::new());
    }

    /// The payload is not copied.
    pub fn send_with(&self, body: &impl Serialize, payload: Bytes) {
        let message = Message { body: Message::encode(body), payload };
        self.link.send(Frame { kind: Kind::Data, channel: self.id, message });
    }
}
