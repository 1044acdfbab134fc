//! Finds the segments of a range in the column cache, and builds those that the cache wants.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use datafusion_common::Result;
use nyala_catalog::Tier;
use nyala_exec::QueryContext;
use nyala_functions::Context;
use nyala_types::Type;

use super::Scan;
use super::file::{OpenFile, Source};
use super::range::{RangeReader, Reading};
use crate::DataFile;
use crate::column_cache::{BLOCK_ROWS, Key, Permit, Refusal, Request, Segment, encode};
use crate::formats::{Decoded, Window, warn_again};
use crate::location::is_local;

/// Between reviews of the pins, while they leave no room for what is pinned, or for what is hot.
const REVIEW_PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// What building takes for each row, beside the values that were read and their copy.
const BUILDING_BYTES_PER_ROW: usize = 24;
/// A hot column of a file that is newer than this is left until the next statement.
const MAX_WAIT_FOR_FILE: Duration = Duration::from_millis(50);

impl Scan {
    pub fn cached_as(&self, file: &DataFile) -> Option<u128> {
        let is_barred = self.spec.options.ignores_data_cache && !is_local(&file.url);
        let (_, digests) = self.cached_table.as_ref().filter(|_| !is_barred)?;
        Some(digests.of(&self.snapshot, file))
    }
}

/// The columns of one range.
#[derive(Clone, Copy)]
pub(super) struct CachedRange<'a> {
    pub reading: &'a Reading,
    pub file: &'a Arc<OpenFile>,
    pub range: usize,
}

impl<'a> CachedRange<'a> {
    /// `None` for a column that is never cached.
    fn request(self, slot: usize) -> Option<Request> {
        let (Reading { scan, query, .. }, digest) = (self.reading, self.file.cached_as?);
        let (column, position) = &scan.spec.columns[slot];
        let is_stored = matches!(self.file.sources[slot], Source::Parquet(_) | Source::Field(_));
        if !is_stored || column.ty.is_nested() || column.ty == Type::Null {
            return None;
        }
        let (options, context) = (scan.spec.options, &query.functions);
        let mut dialect = crc32fast::Hasher::new();
        let flags = [
            options.by_name,
            options.orc_by_name,
            options.is_strict,
            options.convert_legacy_timestamps,
        ];
        dialect.update(&flags.map(u8::from));
        let (is_string, is_decimal) = (column.ty.is_string(), column.ty.is_decimal());
        dialect.update(
            &[context.utf8_mode && is_string, context.decimal_v1 && is_decimal].map(u8::from),
        );
        if matches!(column.ty, Type::Timestamp | Type::Date) {
            [context.time_zone, context.unix_time_zone]
                .iter()
                .for_each(|it| dialect.update(it.name().as_bytes()));
        }
        let file = &scan.snapshot.files[self.file.index];
        Some(Request {
            key: Key {
                file: digest,
                range: self.range as u32,
                column: *position as u32,
                dialect: dialect.finalize(),
            },
            table: Arc::clone(&scan.cached_table.as_ref()?.0),
            ty: column.ty.clone(),
            pin: scan.snapshot.table.pinned_in(file.partition),
            is_remote: !is_local(&file.url),
        })
    }

    pub fn holds(self, slot: usize) -> bool {
        self.request(slot).is_some_and(|it| self.reading.scan.storage.column_cache.holds(&it.key))
    }

    pub async fn find(self, slot: usize) -> Option<Arc<Segment>> {
        let (segment, tier) =
            self.reading.scan.storage.column_cache.find(&self.request(slot)?).await?;
        self.accept(segment, tier)
    }

    /// Under ABORT_ON_ERROR, only reading the file can tell whether a bad value is met.
    fn accept(self, segment: Arc<Segment>, tier: Tier) -> Option<Arc<Segment>> {
        let Reading { scan, query, metrics, .. } = self.reading;
        if scan.spec.options.abort_on_error && !segment.warnings.is_empty() {
            return None;
        }
        let url = &scan.snapshot.files[self.file.index].url;
        segment.warnings.iter().for_each(|warning| warn_again(warning, url, &query.functions));
        match tier {
            Tier::Memory => metrics.memory_cache_bytes.add(segment.bytes() as usize),
            Tier::Ssd => metrics.ssd_cache_bytes.add(segment.bytes() as usize),
        }
        Some(segment)
    }

    /// Builds all of these columns or none. Unless they are pinned, only a statement that `reads_most`
    /// of the range counts towards that, since one that needs a few rows should not wait for all.
    pub async fn build(self, slots: &[usize], reads_most: bool) -> Option<Vec<Arc<Segment>>> {
        let requests: Vec<_> =
            slots.iter().map(|&slot| self.request(slot)).collect::<Option<_>>()?;
        let is_pinned = requests.first()?.pin.is_some();
        let wait = self.reading.scan.snapshot.files[self.file.index].time_to_settle();
        if !is_pinned && (!reads_most || wait > MAX_WAIT_FOR_FILE) {
            return None;
        }
        let mut permits = Vec::new();
        for (&slot, request) in slots.iter().zip(&requests) {
            permits.push(self.ask(slot, request).await);
        }
        let left_out =
            |count| self.reading.metrics.segments_left_out.add(count * usize::from(is_pinned));
        let mut permits = match permits.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(permits) => permits,
            Err(refusal) => {
                left_out(slots.len() * usize::from(refusal == Refusal::NoRoom));
                return None;
            }
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        // The scan will meet a fault itself, if it reads that row.
        let Ok(Some(segments)) = self.read_whole(slots, &mut permits).await else {
            left_out(slots.len());
            return None;
        };
        self.reading.metrics.segments_built.add(segments.len());
        let mut accepted = Vec::new();
        for ((permit, segment), &slot) in permits.into_iter().zip(segments).zip(slots) {
            let tier = permit.keep(&segment).await;
            left_out(tier.is_none().into());
            // Unless the memory tier has it, nothing would count its bytes.
            accepted.push(match tier {
                Some(Tier::Memory) => self.accept(segment, Tier::Memory),
                Some(Tier::Ssd) => self.find(slot).await,
                None => None,
            });
        }
        accepted.into_iter().collect()
    }

    async fn ask(self, slot: usize, request: &Request) -> Result<Permit<'a>, Refusal> {
        let Reading { scan, query, .. } = self.reading;
        let bytes = match (self.file.row_group(self.range), self.file.sources[slot].leaves()) {
            (Some(group), [column]) => group.column(column.leaf).uncompressed_size().max(0) as u64,
            _ => {
                let parts = self.file.ranges.len().max(1) * scan.snapshot.table.columns.len();
                scan.snapshot.files[self.file.index].bytes / parts as u64
            }
        };
        let cache = &scan.storage.column_cache;
        let ask = || cache.ask(request, query.functions.start_micros, bytes);
        let review = scan.storage.review_pins(REVIEW_PAUSES[usize::from(request.pin.is_none())]);
        match ask() {
            Err(Refusal::NoRoom) => {
                review.await;
                ask()
            }
            Ok(permit) if request.pin != Some(Tier::Ssd) && cache.is_memory_full_of_pins(bytes) => {
                review.await;
                Ok(permit)
            }
            answer => answer,
        }
    }

    /// `None` if there is no memory for it.
    async fn read_whole(
        self,
        slots: &[usize],
        permits: &mut [Permit<'_>],
    ) -> Result<Option<Vec<Arc<Segment>>>> {
        let Reading { scan, query, metrics, memory, allowance_bytes, fetched } = self.reading;
        let quiet = Context { warnings: Arc::default(), ..query.functions.clone() };
        let reading = &Reading {
            scan: Arc::clone(scan),
            query: Arc::new(QueryContext::new(quiet)),
            metrics: metrics.clone(),
            memory: memory.new_empty(),
            allowance_bytes: *allowance_bytes,
            fetched: fetched.clone(),
        };
        let mut reader = RangeReader::of_file(reading, Arc::clone(self.file), self.range);
        let mut columns = vec![Vec::new(); slots.len()];
        loop {
            let rows = reader.advance(reading, BLOCK_ROWS).await?;
            if rows.is_empty() {
                break;
            }
            reader.fetch_from_file(reading, slots).await?;
            for ((&slot, windows), permit) in slots.iter().zip(&mut columns).zip(&mut *permits) {
                let window = Window { start: rows.start, len: rows.len(), selected: None };
                let decoded = reader.decode(reading, slot, window)?;
                if rows.end > u32::MAX as usize
                    || !permit.grow(building_bytes(&decoded, windows.last()))
                {
                    return Ok(None);
                }
                windows.push(decoded);
            }
            reader.report(reading).await?;
            tokio::task::coop::consume_budget().await;
        }
        let (warnings, mut segments) = (reading.query.functions.warnings(), Vec::new());
        for (&slot, windows) in slots.iter().zip(columns) {
            let (column, position) = &scan.spec.columns[slot];
            let subject = format!("column \"{}\"", scan.stored_table.column_at(*position).name);
            let own =
                warnings.iter().filter(|it| it.starts_with(&subject) || !it.starts_with("column "));
            let table = &scan.snapshot.table;
            let is_indexed = table.has_cache_index(&table.column_at(*position).name);
            segments.push(Arc::new(encode(
                windows,
                (&column.ty, is_indexed),
                own.cloned().collect(),
            )?));
        }
        Ok(Some(segments))
    }
}

fn building_bytes(window: &Decoded, previous: Option<&Decoded>) -> u64 {
    let values = match (window, previous) {
        (Decoded::Keyed { dictionary, .. }, Some(Decoded::Keyed { dictionary: last, .. }))
            if Arc::ptr_eq(dictionary, last) =>
        {
            None
        }
        (Decoded::Keyed { dictionary: values, .. } | Decoded::Plain(values), _) => Some(values),
    };
    let strings = values.and_then(|values| values.as_binary_view_opt());
    let string_bytes =
        strings.map_or(0, |it| it.total_buffer_bytes_used() + size_of_val(&it.views()[..]));
    (window.len() * BUILDING_BYTES_PER_ROW + 3 * string_bytes) as u64
}
