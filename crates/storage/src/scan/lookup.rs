//! Finds the rows of some primary keys in each file's index, so that no others are read.

use std::sync::Arc;

use nyala_exec::RuntimeFilterId;

use super::range::Reading;
use crate::Result;
use crate::formats::parquet::{Footer, KeyIndex};

/// With fewer rows than this for each key, reading a file's keys takes less time than its index.
const MIN_ROWS_PER_KEY: u64 = 50;

/// Where a scan gets the `key_hash` of each key that it wants.
#[derive(Clone, Debug)]
pub enum KeyLookup {
    Hashes(Arc<[u64]>),
    /// If it lists them.
    Filter(RuntimeFilterId),
}

/// In order. `None` if all the file's rows are to be read.
pub(super) async fn positions(
    reading: &Reading,
    index: usize,
    footer: &Footer,
) -> Result<Option<Vec<u32>>> {
    let snapshot = &reading.scan.snapshot;
    let usable = hashes(reading).and_then(|hashes| {
        let index = KeyIndex::of(snapshot, &snapshot.files[index], footer)?;
        (hashes.len() as u64 * MIN_ROWS_PER_KEY <= index.row_count()).then_some((hashes, index))
    });
    let Some((hashes, index)) = usable else { return Ok(None) };
    let _timer = reading.metrics.read_time.timer();
    let mut positions =
        Vec::from_iter(index.find(hashes).await?.into_iter().map(|entry| entry.position()));
    positions.sort_unstable();
    Ok(Some(positions))
}

fn hashes(reading: &Reading) -> Option<&[u64]> {
    if let Some(known) = reading.scan.key_hashes.get() {
        return Some(known);
    }
    let mut hashes = match reading.scan.spec.lookup.as_ref()? {
        KeyLookup::Hashes(hashes) => hashes.to_vec(),
        KeyLookup::Filter(id) => {
            let filter = reading.query.runtime_filters.get(*id)?;
            filter
                .listed()?
                .iter()
                .map(|hash| Some(hash.as_int()?.cast_unsigned()))
                .collect::<Option<_>>()?
        }
    };
    hashes.sort_unstable();
    Some(reading.scan.key_hashes.get_or_init(|| hashes))
}
