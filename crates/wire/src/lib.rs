//! Thrift's binary protocol, its framing on a socket, and SASL.
//!
//! A length on the wire is a claim, never a reason to allocate: memory grows only with bytes that
//! have arrived, up to [`MAX_MESSAGE_BYTES`]. No recursion follows the input's nesting.

mod boundary;
mod codec;
mod compact;
mod connection;
mod greeting;
mod gssapi;
mod message;
mod structs;

pub use codec::{Binary, Encoded, Reader, Set, Thrift, WireType, write_bytes, write_list_header};
pub use compact::to_compact;
pub use connection::Connection;
pub use greeting::Greeting;
pub use gssapi::{Protection, SecurityContext};
pub use message::{Arguments, Call, Reply, refusal_of_any_call};
pub use structs::{Field, Struct, write_field_header, write_struct_end};

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
pub const MAX_NESTING: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the message is not a call in Thrift's binary protocol")]
    NotACall,
    #[error("the answer is not a reply to the call in Thrift's binary protocol")]
    NotAReply,
    /// The server could not make the call at all.
    #[error("{0}")]
    Application(String),
    #[error("the message ends too early")]
    Truncated,
    #[error("the message is longer than {} MB", MAX_MESSAGE_BYTES >> 20)]
    TooLong,
    #[error("the message is nested deeper than {MAX_NESTING}")]
    TooDeep,
    #[error("{0} is not a Thrift type")]
    UnknownType(u8),
    #[error("a list or map holds items of the wrong type")]
    WrongItemType,
    #[error("the field '{0}' is missing")]
    MissingField(&'static str),
    #[error("its text is not valid UTF-8 at byte {}", .0.valid_up_to())]
    NotUtf8(#[from] std::str::Utf8Error),
    #[error("SASL negotiation failed: {0}")]
    Sasl(&'static str),
    /// A ticket or a protected message was not to be had, or was not accepted.
    #[error("{0}")]
    Security(String),
}

pub type Result<T> = std::result::Result<T, Error>;
