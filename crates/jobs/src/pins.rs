//! Frees what a node has pinned of tables that have since changed, or been dropped or unpinned through another.

use std::time::Duration;

use nyala_engine::Engine;

const PERIOD: Duration = Duration::from_secs(60);

/// Runs until it is dropped, on every node.
pub async fn keep_reviewing_pins(engine: &Engine) {
    loop {
        tokio::time::sleep(PERIOD).await;
        engine.review_cache_pins(PERIOD / 2).await;
    }
}
