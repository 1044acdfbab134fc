//! One partition of a scan: takes ranges from the queue until none is left, and makes batches of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_plan::metrics::RecordOutput;
use futures::stream::{BoxStream, try_unfold};
use nyala_exec::{Coalescer, QueryContext, budget_bytes, without_waste};
use nyala_jit::Folding;

use super::ahead::{DEPTH, Fetch, Fetched, Fetcher};
use super::cached::CachedRange;
use super::file::{OpenFile, Source};
use super::indexes::possible_rows;
use super::metrics::ScanMetrics;
use super::piecemeal::MEMORY_SHARE;
use super::pruning::Pruner;
use super::range::{RangeReader, Reading};
use super::reducing::Reducer;
use super::sieve::Sieve;
use super::{Scan, ScanOrder};
use crate::location::is_local;

/// How long a task may run on a scan's rows before the runtime can cancel it or run another.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub(super) struct Worker {
    reading: Reading,
    sieve: Sieve,
    reducer: Option<Reducer>,
    output: Coalescer,
    window_rows: usize,
    partitions: usize,
    /// `None` if nothing is fetched ahead.
    fetcher: Option<Fetcher>,
    /// In the last range. If not, the next may not need its other columns either.
    has_found_rows: bool,
    files_visited: usize,
    /// Taken, but not yet opened.
    files: VecDeque<(usize, Fetch)>,
    /// The one that ranges are taken from, with its bytes if it was fetched whole.
    file: Option<(Arc<OpenFile>, Option<Arc<Fetched>>)>,
    ranges: VecDeque<(Arc<OpenFile>, usize, Fetch)>,
    reader: Option<RangeReader>,
    is_finished: bool,
    last_yield: Instant,
}

impl Worker {
    /// It has no work until it is given the queue, or some ranges.
    pub fn new(
        scan: Arc<Scan>,
        sieve: Sieve,
        metrics: ScanMetrics,
        task: &TaskContext,
    ) -> Result<Self> {
        let (window_rows, query) =
            (task.session_config().batch_size().max(1), QueryContext::of(task)?);
        let consumer = MemoryConsumer::new(format!("scan of {}", scan.snapshot.table.name));
        Ok(Self {
            output: Coalescer::new(scan.schema.clone(), window_rows, window_rows / 3),
            reading: Reading {
                scan,
                query,
                metrics,
                memory: consumer.register(task.memory_pool()),
                allowance_bytes: budget_bytes(task) / MEMORY_SHARE,
                fetched: None,
            },
            sieve,
            reducer: None,
            window_rows,
            partitions: 1,
            fetcher: None,
            has_found_rows: true,
            files_visited: 0,
            files: VecDeque::new(),
            file: None,
            ranges: VecDeque::new(),
            reader: None,
            is_finished: false,
            last_yield: Instant::now(),
        })
    }

    pub fn reducing(self, reducer: Option<Reducer>) -> Self {
        Self { reducer, ..self }
    }

    /// If memory is short, only the first partitions to ask get any of it.
    pub fn sharing_the_queue(mut self, partitions: usize, task: &TaskContext) -> Self {
        let scan @ Scan { snapshot, spec, readers, .. } = &*self.reading.scan;
        let most = scan.most_readers(budget_bytes(task));
        self.is_finished = most < partitions && readers.fetch_add(1, Relaxed) >= most;
        let partitions = partitions.min(most);
        self.reading.allowance_bytes /= partitions;
        let is_remote = snapshot.files.iter().any(|file| !is_local(&file.url));
        let fetcher = (is_remote && spec.limit.is_none())
            .then(|| Fetcher::new(budget_bytes(task), partitions));
        Self { partitions, fetcher, ..self }
    }

    pub fn reading_only(self, ranges: Vec<(Arc<OpenFile>, usize)>) -> Self {
        self.reading.query.progress.add_total(ranges.len() as u64);
        Self {
            ranges: ranges.into_iter().map(|(file, range)| (file, range, Fetch::None)).collect(),
            window_rows: self.window_rows * ScanOrder::BATCHES_AT_ONCE,
            ..self
        }
    }

    /// Opens a file, unless its partition rules it out, and gives the ranges whose statistics do not.
    pub async fn survey(&mut self, index: usize) -> Result<Vec<(Arc<OpenFile>, usize)>> {
        if self.rejects_file(index) {
            self.reading.metrics.files_pruned.add(1);
            return Ok(Vec::new());
        }
        let file = Arc::new(OpenFile::open(&self.reading, index).await?);
        let ranges =
            Vec::from_iter(file.ranges.clone().filter(|&range| self.enter_range(&file, range)));
        self.reading.metrics.row_groups_pruned.add(file.ranges.len() - ranges.len());
        Ok(ranges.into_iter().map(|range| (Arc::clone(&file), range)).collect())
    }

    pub fn into_stream(self) -> BoxStream<'static, Result<RecordBatch>> {
        Box::pin(try_unfold(Box::new(self), |mut worker| async move {
            Ok(worker.next_batch().await?.map(|batch| (batch, worker)))
        }))
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.output.next_batch() {
                return Ok(Some(
                    without_waste(batch)?.record_output(&self.reading.metrics.baseline),
                ));
            }
            if self.is_finished {
                return Ok(None);
            }
            if self.last_yield.elapsed() > TIME_SLICE
                || self.reducer.as_ref().is_some_and(Reducer::should_pause)
            {
                tokio::task::yield_now().await;
                self.last_yield = Instant::now();
            }
            let started = Instant::now();
            self.step().await?;
            self.reading.metrics.baseline.elapsed_compute().add_elapsed(started);
        }
    }

    /// Does a short piece of work: one window, one batch of states, or the taking or opening of one range or file.
    async fn step(&mut self) -> Result<()> {
        if let Some(reducer) = &mut self.reducer
            && reducer.hand_over(&self.reading)?
        {
            return Ok(());
        }
        if self.reading.scan.rows_wanted.load(Relaxed) == 0 {
            return self.finish();
        } else if let Some(reader) = self.reader.take() {
            return self.read_window(reader).await;
        }
        self.reading.fetched = None;
        while self.may_take(self.files.len(), None) && self.take_file() {}
        let current = self.file.as_ref().map(|(file, _)| file.index);
        if self.ranges.is_empty() || self.may_take(self.ranges.len(), current) {
            if self.file.is_some() {
                self.take_range();
                return Ok(());
            }
            if self.files.is_empty() && self.take_file() {
                return Ok(());
            }
            if let Some((index, fetch)) = self.files.pop_front() {
                return self.open_file(index, fetch).await;
            }
        }
        match self.ranges.pop_front() {
            Some((file, range, fetch)) => self.open_range(file, range, fetch).await,
            None => self.finish(),
        }
    }

    /// Whether to take more work before it is needed, which must leave no other partition idle.
    fn may_take(&self, taken: usize, file: Option<usize>) -> bool {
        self.fetcher.is_some()
            && taken <= DEPTH
            && self.reading.scan.queue.untaken(file) >= self.partitions
    }

    /// If there are groups to hand over first, a later step comes here again.
    fn finish(&mut self) -> Result<()> {
        self.reader = None;
        self.is_finished = !self.reducer.as_mut().is_some_and(Reducer::close_groups);
        self.output.flush()
    }

    /// False if none is left.
    fn take_file(&mut self) -> bool {
        let Some(index) = self.reading.scan.queue.next_file(&mut self.files_visited) else {
            return false;
        };
        if self.rejects_file(index) {
            let Reading { scan, query, metrics, .. } = &self.reading;
            metrics.files_pruned.add(scan.queue.set_range_count(index, 0, &query.progress).into());
        } else {
            let fetch = self.fetcher.as_ref().map(|fetcher| fetcher.file(&self.reading, index));
            self.files.push_back((index, fetch.unwrap_or_default()));
        }
        true
    }

    fn rejects_file(&mut self, index: usize) -> bool {
        let Reading { scan, query, .. } = &self.reading;
        let keys = scan.partition_values(&scan.snapshot.files[index]);
        self.sieve.filters.iter_mut().for_each(|filter| filter.refresh(&query.runtime_filters));
        self.sieve.filters.iter().any(|filter| filter.rejects_file(&keys))
    }

    async fn open_file(&mut self, index: usize, fetch: Fetch) -> Result<()> {
        self.wait_for(fetch).await;
        let file = OpenFile::open(&self.reading, index).await?;
        let Reading { scan, query, fetched, .. } = &mut self.reading;
        scan.queue.set_range_count(index, file.ranges.len(), &query.progress);
        self.file = Some((Arc::new(file), fetched.take()));
        Ok(())
    }

    fn take_range(&mut self) {
        let Some((file, whole)) = self.file.take() else { return };
        let Some(nth) = self.reading.scan.queue.next_range(file.index) else { return };
        let range = file.ranges.start + nth;
        let fetch = whole.clone().map_or_else(|| self.fetch_range(&file, range), Fetch::Done);
        self.ranges.push_back((Arc::clone(&file), range, fetch));
        self.file = Some((file, whole));
    }

    fn fetch_range(&mut self, file: &Arc<OpenFile>, range: usize) -> Fetch {
        let could_match = self.fetcher.is_some() && self.enter_range(file, range);
        let Some(fetcher) = self.fetcher.as_ref().filter(|_| could_match) else {
            return Fetch::None;
        };
        let mut slots: Vec<_> = self.sieve.filters.iter().flat_map(|f| f.slots.clone()).collect();
        if self.has_found_rows {
            slots.extend(&self.reading.scan.wanted_slots);
        }
        slots.sort_unstable();
        slots.dedup();
        let cached = CachedRange { reading: &self.reading, file, range };
        if slots.extract_if(.., |slot| cached.holds(*slot)).count() > 0
            && !slots.iter().any(|&slot| {
                matches!(
                    file.sources[slot],
                    Source::Parquet(_) | Source::Nested(_) | Source::Field(_)
                )
            })
        {
            return Fetch::None;
        }
        fetcher.range(&self.reading, file, range, &slots)
    }

    async fn wait_for(&mut self, fetch: Fetch) {
        let _timer = self.reading.metrics.read_time.timer();
        self.reading.fetched = fetch.wait().await;
    }

    async fn open_range(&mut self, file: Arc<OpenFile>, range: usize, fetch: Fetch) -> Result<()> {
        let row_groups = usize::from(file.row_group(range).is_some());
        if self.enter_range(&file, range) {
            self.reader = self.reader_of(file, range, fetch).await?;
        }
        let Reading { query, metrics, .. } = &self.reading;
        let Some(reader) = &mut self.reader else {
            metrics.row_groups_pruned.add(row_groups);
            query.progress.add_done(1);
            return Ok(());
        };
        metrics.row_groups_read.add(row_groups);
        self.has_found_rows = false;
        if let Some(reducer) = &mut self.reducer {
            reducer.enter_range(&self.reading, reader).await;
        }
        Ok(())
    }

    /// `None` if indexes rule out every row.
    async fn reader_of(
        &mut self,
        file: Arc<OpenFile>,
        range: usize,
        mut fetch: Fetch,
    ) -> Result<Option<RangeReader>> {
        // Opening a range of another format may read it, to fill the cache.
        if file.row_group(range).is_none() {
            self.wait_for(std::mem::take(&mut fetch)).await;
        }
        let found = file.found_rows(range);
        let mut reader = RangeReader::open(&self.reading, file, range).await;
        if let Some(rows) = reader.row_count {
            let wanted = match found {
                Some(found) => found,
                None => {
                    possible_rows(&self.reading, &mut reader, &mut self.sieve.filters, rows).await?
                }
            };
            if wanted.is_empty() {
                return Ok(None);
            }
            reader.read_only(wanted);
        }
        if !matches!(fetch, Fetch::None) {
            self.wait_for(fetch).await;
        }
        Ok(Some(reader))
    }

    /// Whether the range's statistics allow any of its rows to pass.
    fn enter_range(&mut self, file: &OpenFile, range: usize) -> bool {
        let Reading { scan, query, .. } = &self.reading;
        let context = &query.functions;
        if file.found_rows(range).is_some_and(|rows| rows.is_empty()) {
            return false;
        }
        self.sieve.filters.iter_mut().all(|filter| {
            let extent =
                |&slot: &usize| (scan.spec.columns[slot].0.id, file.extent(range, slot, context));
            let columns: Vec<_> = filter.slots.iter().map(extent).collect();
            filter.refresh(&query.runtime_filters);
            filter.enter_range(&Pruner { columns: &columns, context })
        })
    }

    async fn read_window(&mut self, mut reader: RangeReader) -> Result<()> {
        let Reading { scan, query, metrics, memory, .. } = &self.reading;
        let rows_wanted = &scan.rows_wanted;
        let is_reduced = self.reducer.as_ref().is_some_and(Reducer::is_ready);
        let is_light = is_reduced && self.sieve.tests_only_codes(&reader);
        let max_rows = match self.sieve.filters[..] {
            _ if is_light => Folding::MAX_ROWS,
            [] => rows_wanted.load(Relaxed).clamp(1, self.window_rows),
            _ => self.window_rows,
        };
        let window = reader.advance(&self.reading, max_rows).await?;
        if window.is_empty() {
            self.reducer.iter_mut().for_each(Reducer::leave_range);
            query.progress.add_done(1);
            return Ok(());
        }
        metrics.rows_read.add(window.len());
        if let Some(reducer) = self.reducer.as_mut().filter(|_| is_reduced) {
            reducer.take(&self.reading, (&mut self.sieve, &mut reader), window).await?;
            (self.reader, self.has_found_rows) = (Some(reader), true);
            return Ok(());
        }
        let sifted = self.sieve.sift(&self.reading, &mut reader, window).await?;
        reader.report(&self.reading).await?;
        if let Some(mut batch) = sifted {
            self.has_found_rows = true;
            self.reducer.iter_mut().for_each(|reducer| reducer.note_rows(batch.num_rows()));
            if scan.spec.limit.is_some() {
                let take = |wanted: usize| Some(wanted.saturating_sub(batch.num_rows()));
                let wanted = rows_wanted.fetch_update(Relaxed, Relaxed, take).unwrap_or(0);
                batch = batch.slice(0, wanted.min(batch.num_rows()));
            }
            self.output.push(batch)?;
            // Only growth is reported, so that the pool is not asked for every batch.
            if self.output.size_bytes() > memory.size() {
                memory.try_resize(self.output.size_bytes())?;
            }
        }
        self.reader = Some(reader);
        Ok(())
    }
}
