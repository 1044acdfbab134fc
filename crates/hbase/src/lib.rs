//! Reads HBase tables, through HBase's own client in a child JVM.
//!
//! That client finds regions, follows their moves and logs in. Which keys to ask for, and what their
//! bytes mean, is decided here.

mod cells;
mod client;
mod keys;
mod scan;

pub use client::{HBase, Region};
pub use keys::KeySet;
pub use scan::{HBaseScanExec, HBaseScanSpec};

#[derive(Debug, thiserror::Error)]
#[error("Could not read the HBase table {table}: {cause}")]
pub struct Error {
    table: String,
    cause: nyala_jvm::Error,
}

impl From<Error> for datafusion_common::DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
