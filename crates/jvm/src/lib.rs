//! Java child processes, and the rows that go to and from them.
//!
//! A [`Program`] is Java source within this binary. It is compiled when it is first needed, against the
//! site's own jars, so building nyala takes no Java. Its process answers requests on loopback.
//! Everything here blocks.

mod connection;
mod decode;
mod encode;
mod launcher;
mod process;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

pub use connection::Connection;
pub use decode::{ColumnBuilder, Reader};
pub use encode::{ColumnWriter, Request};
pub use launcher::{Launcher, Program, Settings};
pub use process::Jvm;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// By the Java code, which goes on serving.
    #[error("{0}")]
    Thrown(String),
    #[error("{0}")]
    NotStarted(String),
    #[error("its JVM ended: {0}")]
    Lost(String),
    #[error("it made no progress for {} s", .0.as_secs())]
    Hung(Duration),
    #[error("its results for one batch are too large for the query's memory. Lower BATCH_SIZE")]
    TooLarge,
    #[error("its JVM gave an answer that cannot be read")]
    Garbled,
    #[error("Cancelled")]
    Stopped,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How long a caller waits.
#[derive(Clone, Copy, Debug)]
pub struct Patience<'a> {
    pub stopped: &'a [CancellationToken],
    /// Without a sign of progress.
    pub limit: Option<Duration>,
}

impl Patience<'_> {
    /// Between two checks.
    pub const NAP: Duration = Duration::from_millis(50);

    pub fn check(&self, waiting_since: Instant) -> Result<()> {
        match self.limit {
            _ if self.stopped.iter().any(CancellationToken::is_cancelled) => Err(Error::Stopped),
            Some(limit) if waiting_since.elapsed() > limit => Err(Error::Hung(limit)),
            _ => Ok(()),
        }
    }
}

/// The codes of types, by their places. `Kind` in Java has the same order.
const PLAIN_TYPES: [nyala_types::Type; 12] = {
    use nyala_types::Type::*;
    [Null, Boolean, TinyInt, SmallInt, Int, BigInt, Float, Double, String, Binary, Date, Timestamp]
};
const DECIMAL: u8 = 12;
const ARRAY: u8 = 13;
const MAP: u8 = 14;
const STRUCT: u8 = 15;

/// One of these is before each value. The last follows the items of a list, whose number a table
/// function does not know when it gives the first.
const NULL: u8 = 0;
const PRESENT: u8 = 1;
const END_OF_LIST: u8 = 2;
