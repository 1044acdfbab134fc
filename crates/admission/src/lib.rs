//! Decides which pool a query belongs to, and whether it runs, waits or is rejected.
//!
//! Nothing here reads a file or a clock: the caller brings the text of the files, and the time.

mod config;
mod limits;
mod queues;

pub use config::{ConfigError, Placement, Pools, User};
pub use limits::Limits;
pub use queues::{Lane, Order, PoolReport, QueryReport, Queues, Request, Status, Ticket};
