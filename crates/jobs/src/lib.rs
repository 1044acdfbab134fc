//! Work that a server does unasked. Each job that writes runs in one process of a cluster at a time.

mod compaction;
mod kafka;
mod loading;
mod pins;
mod schedule;
mod statistics;
mod views;

use std::sync::Arc;

pub use compaction::keep_compacting;
pub use loading::keep_loading;
use nyala_engine::Engine;
pub use statistics::keep_statistics;
pub use views::keep_refreshing;

/// Runs every job that the node has, until it is dropped.
pub async fn run_all(engine: &Arc<Engine>) {
    tokio::join!(
        keep_statistics(engine),
        keep_compacting(engine),
        keep_loading(engine),
        keep_refreshing(engine),
        pins::keep_reviewing_pins(engine)
    );
}
