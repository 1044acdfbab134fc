//! Reads one scan range a window at a time. A Parquet column is fetched when it is first needed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::buffer::BooleanBuffer;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion_common::{Result, internal_err};
use datafusion_execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use nyala_exec::QueryContext;
use parquet::file::metadata::ColumnChunkMetaData;

use super::Scan;
use super::ahead::Fetched;
use super::cached::CachedRange;
use super::file::{Format, OpenFile, Source};
use super::metrics::ScanMetrics;
use super::piecemeal::{Piecemeal, fetch_window, piece_bytes};
use crate::DataFile;
use crate::column_cache::Segment;
use crate::formats::parquet::{ChunkDecoder, LeafDecoder, Pieces, chunk_range};
use crate::formats::reader::{Input, WindowReader};
use crate::formats::{Decoded, Window};

/// A decoder holds a dictionary and a page, which writers keep to about 1 MB each.
pub(super) const DECODER_BYTES: usize = 3 << 20;
/// A scan that wants one row in so many, or more, reads enough of a range to make its columns hot.
const MOST_ROWS_FACTOR: usize = 4;
/// Where rows hold long lists, a window is cut to about this many values.
const WINDOW_NESTED_VALUES: i128 = 1 << 19;

/// The chunk as it is stored, and what its decoder holds.
pub(crate) fn reading_bytes(chunk: &ColumnChunkMetaData) -> usize {
    // A damaged footer may say anything, and is reported when the chunk is read.
    let size = |bytes: i64, most: usize| usize::try_from(bytes).unwrap_or(0).min(most);
    size(chunk.compressed_size(), u32::MAX as usize)
        + size(chunk.uncompressed_size(), DECODER_BYTES)
}

/// For a row group of which nested leaves with these counts of values are read.
fn max_window_rows(rows: i64, value_counts: impl Iterator<Item = i64>) -> usize {
    let values = value_counts.map(i128::from).sum();
    let rows = (WINDOW_NESTED_VALUES * i128::from(rows)).checked_div(values);
    rows.and_then(|rows| usize::try_from(rows.max(1)).ok()).unwrap_or(usize::MAX)
}

/// What one partition of a scan reads with.
pub(super) struct Reading {
    pub scan: Arc<Scan>,
    pub query: Arc<QueryContext>,
    pub metrics: ScanMetrics,
    pub memory: MemoryReservation,
    /// What the chunks of a row group may take, if they are to be fetched whole.
    pub allowance_bytes: usize,
    /// For the file or range that is being read.
    pub fetched: Option<Arc<Fetched>>,
}

impl Reading {
    pub async fn read(&self, file: usize, ranges: &[Range<u64>]) -> crate::Result<Vec<Bytes>> {
        let _timer = self.metrics.read_time.timer();
        let pieces = match self.fetched.as_ref().and_then(|fetched| fetched.get(file, ranges)) {
            Some(pieces) => pieces,
            None => self.scan.read(file, ranges).await?,
        };
        self.metrics.bytes_read.add(pieces.iter().map(Bytes::len).sum());
        Ok(pieces)
    }

    pub fn reserve(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        reservation.try_grow(bytes)?;
        self.metrics.peak_memory.set_max(self.memory.size() + reservation.size());
        Ok(())
    }

    pub fn input<'a>(&'a self, file: usize, memory: &'a MemoryReservation) -> impl Input + 'a {
        FileInput { reading: self, file, memory }
    }
}

struct FileInput<'a> {
    reading: &'a Reading,
    file: usize,
    memory: &'a MemoryReservation,
}

#[async_trait]
impl Input for FileInput<'_> {
    fn file(&self) -> &DataFile {
        &self.reading.scan.snapshot.files[self.file]
    }

    async fn read(&self, ranges: &[Range<u64>]) -> crate::Result<Vec<Bytes>> {
        self.reading.read(self.file, ranges).await
    }

    fn hold(&self, bytes: usize) -> crate::Result<()> {
        self.memory.shrink(self.memory.size().saturating_sub(bytes));
        Ok(self.reading.reserve(self.memory, bytes - self.memory.size())?)
    }
}

pub(super) struct RangeReader {
    pub file: Arc<OpenFile>,
    pub range: usize,
    /// `None` for a format other than Parquet, unless its columns are cached.
    pub row_count: Option<usize>,
    window: Range<usize>,
    /// The rows that are still to be read, last first, if their count is known.
    wanted: Vec<Range<usize>>,
    reads_most: bool,
    /// By slot.
    decoders: Vec<Option<Decoder>>,
    max_window_rows: usize,
    /// If the row group is too large to hold.
    piece_bytes: Option<usize>,
    /// If it is not Parquet.
    windows: Option<Box<dyn WindowReader>>,
    memory: MemoryReservation,
}

pub(super) enum Decoder {
    Flat(Box<ChunkDecoder>),
    Piecemeal(Box<Piecemeal>),
    Nested(Vec<LeafDecoder>),
    Cached(Arc<Segment>),
    /// The cache neither has the column nor wants it, and its chunk has not been fetched.
    Uncached,
}

impl RangeReader {
    pub async fn open(reading: &Reading, file: Arc<OpenFile>, range: usize) -> Self {
        let mut reader = Self::of_file(reading, file, range);
        if reader.windows.is_some() {
            reader.replace_windows(reading).await;
        }
        reader
    }

    /// One that has not looked in the cache.
    pub fn of_file(reading: &Reading, file: Arc<OpenFile>, range: usize) -> Self {
        let windows = match &file.format {
            Format::Ranged(file) => Some(Arc::clone(file).reader(range)),
            Format::Parquet(_) => None,
        };
        let max_window_rows = file.row_group(range).map_or(usize::MAX, |row_group| {
            let nested = file.sources.iter().filter(|source| matches!(source, Source::Nested(_)));
            let chunks =
                nested.flat_map(Source::leaves).map(|column| row_group.column(column.leaf));
            max_window_rows(row_group.num_rows(), chunks.map(|chunk| chunk.num_values()))
        });
        let row_count = file.row_group(range).map(|group| group.num_rows() as usize);
        Self {
            row_count,
            window: 0..0,
            wanted: Vec::from_iter(row_count.map(|rows| 0..rows)),
            reads_most: reading.scan.spec.limit.is_none(),
            decoders: file.sources.iter().map(|_| None).collect(),
            max_window_rows,
            piece_bytes: (file.row_group(range))
                .and_then(|group| piece_bytes(&file, group, reading.allowance_bytes)),
            windows,
            memory: reading.memory.new_empty(),
            file,
            range,
        }
    }

    /// Formats other than Parquet are read by rows, so the cache helps only if it has every column.
    async fn replace_windows(&mut self, reading: &Reading) -> Option<()> {
        let cached = CachedRange { reading, file: &self.file, range: self.range };
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for slot in self.file.sources.iter().positions(|source| matches!(source, Source::Field(_)))
        {
            match cached.find(slot).await {
                Some(segment) => found.push((slot, segment)),
                None => missing.push(slot),
            }
        }
        if !missing.is_empty() {
            found.extend(
                missing.iter().copied().zip(cached.build(&missing, self.reads_most).await?),
            );
        }
        let rows = found.iter().map(|(_, segment)| segment.rows).all_equal_value().ok()?;
        found.into_iter().for_each(|(slot, it)| self.decoders[slot] = Some(Decoder::Cached(it)));
        (self.windows, self.row_count, self.wanted) =
            (None, Some(rows), Vec::from_iter(Some(0..rows)));
        Some(())
    }

    /// They are given in order.
    pub fn read_only(&mut self, mut wanted: Vec<Range<usize>>) {
        wanted.reverse();
        self.wanted = wanted;
        self.reads_most &= self.rows_left() * MOST_ROWS_FACTOR >= self.row_count.unwrap_or(0);
    }

    /// If the column is being read from the cache.
    pub fn segment(&self, slot: usize) -> Option<&Arc<Segment>> {
        match &self.decoders[slot] {
            Some(Decoder::Cached(segment)) => Some(segment),
            _ => None,
        }
    }

    /// If the cache has it already.
    pub async fn find_segment(&mut self, reading: &Reading, slot: usize) -> Option<Arc<Segment>> {
        if self.decoders[slot].is_none() && self.windows.is_none() {
            let cached = CachedRange { reading, file: &self.file, range: self.range };
            self.decoders[slot] = cached.find(slot).await.map(Decoder::Cached);
        }
        self.segment(slot).cloned()
    }

    /// Takes from the cache those of these slots that it has, or wants to have.
    pub async fn consult_cache(&mut self, reading: &Reading, slots: &[usize]) {
        if self.file.cached_as.is_none() || self.windows.is_some() {
            return;
        }
        for &slot in slots {
            if self.decoders[slot].is_none()
                && matches!(self.file.sources[slot], Source::Parquet(_))
            {
                let cached = CachedRange { reading, file: &self.file, range: self.range };
                let segment = match cached.find(slot).await {
                    None => {
                        cached.build(&[slot], self.reads_most).await.and_then(|mut it| it.pop())
                    }
                    found => found,
                };
                self.decoders[slot] = Some(segment.map_or(Decoder::Uncached, Decoder::Cached));
            }
        }
    }

    /// Reports what could not be read in the current window.
    pub async fn report(&mut self, reading: &Reading) -> Result<()> {
        let Some(windows) = &mut self.windows else { return Ok(()) };
        let input = reading.input(self.file.index, &self.memory);
        Ok(windows.report(&input, &reading.query.functions).await?)
    }

    /// Which rows of the window have not been deleted; `None` if that is all.
    pub fn live_rows(&self, window: Range<usize>) -> Option<BooleanBuffer> {
        let (deleted, group_start) =
            (self.file.deleted.as_ref()?, self.file.first_rows[self.range]);
        let [start, end] = [window.start, window.end].map(|row| (group_start + row as i64) as u32);
        let mut positions = deleted.range(start..end).peekable();
        positions.peek()?;
        let mut words = vec![u64::MAX; window.len().div_ceil(64)];
        positions.for_each(|position| {
            words[(position - start) as usize / 64] ^= 1 << ((position - start) % 64)
        });
        Some(BooleanBuffer::new(words.into(), 0, window.len()))
    }

    /// The rows of the range after the current window, where that is known.
    pub fn rows_left(&self) -> usize {
        self.wanted.iter().map(Range::len).sum()
    }

    /// The rows of the next window; none at the end of the range.
    pub async fn advance(&mut self, reading: &Reading, max_rows: usize) -> Result<Range<usize>> {
        self.window.start = self.window.end;
        if let Some(windows) = &mut self.windows {
            let input = reading.input(self.file.index, &self.memory);
            self.window.end += windows.advance(&input, max_rows).await?;
        } else if let Some(rows) = self.wanted.last_mut() {
            self.window.start = rows.start;
            rows.start += rows.len().min(max_rows).min(self.max_window_rows);
            self.window.end = rows.start;
            self.wanted.pop_if(|rows| rows.start == rows.end);
        }
        Ok(self.window.clone())
    }

    /// Makes these slots ready to decode.
    pub async fn fetch(&mut self, reading: &Reading, slots: &[usize]) -> Result<()> {
        self.consult_cache(reading, slots).await;
        self.fetch_from_file(reading, slots).await
    }

    pub async fn fetch_from_file(&mut self, reading: &Reading, slots: &[usize]) -> Result<()> {
        self.start_decoders(reading, slots).await?;
        let Some(row_group) = self.piece_bytes.and(self.file.row_group(self.range)) else {
            return Ok(());
        };
        let columns = (&mut self.decoders[..], slots);
        fetch_window(reading, (&self.file, row_group), columns, self.window.clone()).await
    }

    /// The chunks that are read whole come in one request.
    async fn start_decoders(&mut self, reading: &Reading, slots: &[usize]) -> Result<()> {
        let Some(row_group) = self.file.row_group(self.range) else { return Ok(()) };
        let origin = |slot| reading.scan.origin(self.file.index, slot, &reading.query.functions);
        let file_bytes = reading.scan.snapshot.files[self.file.index].bytes;
        let rows = row_group.num_rows() as usize;
        let (mut wanted, mut ranges) = (Vec::new(), Vec::new());
        for &slot in slots {
            let leaves = self.file.sources[slot].leaves();
            if leaves.is_empty() || !matches!(self.decoders[slot], None | Some(Decoder::Uncached)) {
                continue;
            }
            if let (Source::Parquet(column), Some(piece_bytes)) =
                (&self.file.sources[slot], self.piece_bytes)
            {
                let (chunk, failure) = (row_group.column(column.leaf), |p| origin(slot).error(p));
                self.decoders[slot] = Some(Decoder::Piecemeal(Box::new(Piecemeal {
                    decoder: ChunkDecoder::new(chunk, Bytes::new(), rows).map_err(failure)?,
                    pieces: Pieces::new(
                        chunk_range(chunk, file_bytes).map_err(failure)?,
                        piece_bytes,
                    ),
                    memory: self.memory.new_empty(),
                })));
                continue;
            }
            wanted.push(slot);
            for chunk in leaves.iter().map(|column| row_group.column(column.leaf)) {
                let range = chunk_range(chunk, file_bytes).map_err(|p| origin(slot).error(p))?;
                reading.reserve(&self.memory, reading_bytes(chunk))?;
                ranges.push(range);
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let mut pieces = reading.read(self.file.index, &ranges).await?.into_iter();
        for slot in wanted {
            let source = &self.file.sources[slot];
            let chunks = source.leaves().iter().map(|column| row_group.column(column.leaf));
            let mut chunks = chunks.zip(&mut pieces);
            let decoder = if let Source::Parquet(_) = source
                && let Some((chunk, bytes)) = chunks.next()
            {
                ChunkDecoder::new(chunk, bytes, rows).map(Box::new).map(Decoder::Flat)
            } else {
                let leaves = chunks.map(|(chunk, bytes)| LeafDecoder::new(chunk, bytes, rows));
                leaves.collect::<Result<_, _>>().map(Decoder::Nested)
            };
            self.decoders[slot] = Some(decoder.map_err(|problem| origin(slot).error(problem))?);
        }
        Ok(())
    }

    /// At most once for each slot and window.
    pub fn decode(&mut self, reading: &Reading, slot: usize, window: Window) -> Result<Decoded> {
        let origin = reading.scan.origin(self.file.index, slot, &reading.query.functions);
        let decoded = match (&self.file.sources[slot], &mut self.decoders[slot]) {
            (Source::Constant(value), ..) => Ok(Decoded::constant(value, window.selected_count())),
            (_, Some(Decoder::Cached(segment))) => segment.read(window).map_err(Into::into),
            (Source::Position, ..) => {
                let rows = window.runs().into_iter().flatten();
                let positions = rows.map(|row| self.file.first_rows[self.range] + row as i64);
                Ok(Decoded::Plain(Arc::new(Int64Array::from_iter_values(positions))))
            }
            (Source::Parquet(column), Some(Decoder::Flat(chunk))) => {
                chunk.read(column, window, origin)
            }
            (Source::Parquet(column), Some(Decoder::Piecemeal(own))) => {
                own.decoder.read(column, window, origin)
            }
            (Source::Nested(column), Some(Decoder::Nested(leaves))) => {
                column.read(leaves, window, origin).map(Decoded::Plain)
            }
            (Source::Field(position), ..) if let Some(windows) = &mut self.windows => {
                windows.read(*position, window, origin)
            }
            _ => return internal_err!("column {} was not fetched", origin.column.name),
        };
        Ok(decoded.map_err(|problem| origin.error(problem))?)
    }
}

#[cfg(test)]
mod tests {
    use super::max_window_rows;

    #[test]
    fn only_long_lists_shorten_a_window() {
        assert_eq!(max_window_rows(1000, [].into_iter()), usize::MAX);
        assert_eq!(max_window_rows(1000, [512_000, 512_000].into_iter()), 512);
        assert_eq!(max_window_rows(1, [1 << 40].into_iter()), 1);
    }
}
