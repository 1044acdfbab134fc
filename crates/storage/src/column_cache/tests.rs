//! Which segments are kept. `crates/cli/tests/it/caches` tests what they hold.

use arrow::array::Int64Array;

use super::*;
use crate::formats::Decoded;

/// One that has room for so many of the segments of [`Reader`].
fn cache_for(segments: u64) -> ColumnCache {
    let cache = ColumnCache::default();
    cache.set_memory_capacity(segments * (segment().bytes() + MEMORY_OVERHEAD_BYTES));
    cache.give_way(1 << 30);
    cache
}

fn segment() -> Arc<Segment> {
    let window = Decoded::Plain(Arc::new(Int64Array::from_iter_values(0..5000)));
    Arc::new(encode(vec![window], (&Type::BigInt, false), Vec::new()).unwrap())
}

#[derive(Default)]
struct Reader {
    statements: i64,
}

impl Reader {
    /// Reads these ranges as one statement, and gives those that were in the cache.
    async fn read(
        &mut self,
        cache: &ColumnCache,
        ranges: std::ops::Range<u32>,
        pin: Option<Tier>,
    ) -> Vec<u32> {
        self.statements += 1;
        let mut found = Vec::new();
        for range in ranges {
            let key = Key { file: 0, range, column: 0, dialect: 0 };
            let table = Arc::new(TableName { database: "d".to_owned(), table: "t".to_owned() });
            let request = Request { key, table, ty: Type::BigInt, pin, is_remote: false };
            if cache.find(&request).await.is_some() {
                found.push(range);
            } else if let Ok(permit) = cache.ask(&request, self.statements, segment().bytes()) {
                permit.keep(&segment()).await;
            }
        }
        found
    }
}

#[tokio::test]
async fn a_table_that_is_too_large_keeps_a_part_until_another_is_hotter() {
    let (cache, mut reader) = (cache_for(3), Reader::default());
    for round in 0..9 {
        assert_eq!(
            reader.read(&cache, 0..5, None).await,
            [0, 1, 2][..if round < 3 { 0 } else { 3 }]
        );
    }
    for _ in 0..3 {
        reader.read(&cache, 10..12, None).await;
    }
    assert_eq!(reader.read(&cache, 0..12, None).await, [2, 10, 11]);
}

#[tokio::test]
async fn pinned_segments_go_only_for_queries_and_last() {
    let (cache, mut reader) = (cache_for(3), Reader::default());
    reader.read(&cache, 0..2, Some(Tier::Memory)).await;
    for _ in 0..5 {
        reader.read(&cache, 10..15, None).await;
    }
    let all = cache.usage().memory_bytes;
    cache.give_way(all - 1);
    assert_eq!(reader.read(&cache, 0..5, Some(Tier::Memory)).await, [0, 1]);
    assert_eq!(cache.usage().memory_bytes, all / 3 * 2);
    cache.give_way(0);
    assert_eq!(cache.usage().memory_bytes, 0);
}

#[tokio::test]
async fn the_folder_keeps_its_size_and_has_one_owner() {
    let (folder, mut reader) = (tempfile::tempdir().unwrap(), Reader::default());
    let open = |files| {
        let cache = cache_for(0);
        cache.open_folder(folder.path(), Some(files * MIN_FILE_BYTES)).unwrap().then_some(cache)
    };
    let cache = open(3).unwrap();
    reader.read(&cache, 0..5, Some(Tier::Ssd)).await;
    assert!(open(3).is_none());
    drop(cache);
    assert_eq!(reader.read(&open(3).unwrap(), 0..5, Some(Tier::Ssd)).await, [0, 1, 2]);
    assert_eq!(reader.read(&open(2).unwrap(), 0..5, Some(Tier::Ssd)).await.len(), 2);
}
