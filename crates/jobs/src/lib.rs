//! Work that a server does unasked. Each job runs in one process of a cluster at a time.

mod schedule;
mod statistics;

pub use statistics::keep_statistics;
