//! Turns streams of rows into staged files: one for each partition or bucket of each stream, or
//! more where a file reaches its target size.
//!
//! A stream has one file open at a time. The rows of the first partition that it meets go straight
//! there, which is all that most statements need; the others wait until the stream has ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use datafusion_common_runtime::JoinSet;
use datafusion_execution::SendableRecordBatchStream;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::TryStreamExt;
use nyala_catalog::{FileFormat, Table, TableId};
use nyala_types::{Field, Value, arrow_schema};
use parking_lot::Mutex;
use tracing::Instrument;

use super::commit::{refuse_view, same_columns};
use super::removed::Removed;
use super::route::{Route, Router};
use super::spill::{WaitingRows, compact};
use super::staging::Staging;
use super::{
    Disk, OpenWrite, PreparedWrite, StagedFiles, StagedPartition, WriteMode, WriteOptions,
    WriteTarget, destination,
};
use crate::buckets::name_prefix;
use crate::formats::FileWriter;
use crate::stores::NewFile;
use crate::{Error, Result, Storage};

/// The memory in which each stream's waiting rows are kept. Tests make do with little, to spill.
const WAITING_BYTES: usize = if cfg!(test) { 64 << 10 } else { 32 << 20 };
/// Less than this stays in memory even if the query has none left, or row groups would be tiny.
const LEAST_FLUSHED_BYTES: usize = 1 << 20;

impl Storage {
    /// Runs the streams to their ends, and stages their rows durably. Each batch has all the
    /// table's columns, partition keys last, and then the bucket if it has any. Rows go to disk sooner if `memory` runs short.
    pub async fn prepare(
        &self,
        target: WriteTarget,
        input: Vec<SendableRecordBatchStream>,
        memory: Arc<dyn MemoryPool>,
    ) -> Result<PreparedWrite> {
        let options = target.options;
        let write = self.begin_write(target).await?;
        let table = (&write.table, write.mode == WriteMode::Replace);
        let staged = self.stage(table, &write.staging, options, input, memory).await;
        // A drop takes the hidden folder with it, which the write notices as a missing file.
        if matches!(staged, Err(Error::Disk { .. })) {
            self.refuse_dropped(&write).await?;
        }
        write.finish(staged?)
    }

    pub(super) async fn begin_write(&self, target: WriteTarget) -> Result<OpenWrite> {
        let (table_id, table) = self.identify(&target).await?;
        let staging = Staging::begin(self, &table).await?;
        if target.mode == WriteMode::Create {
            staging.folder_for(&table.layout.location).await?;
        }
        Ok(OpenWrite { table, table_id, mode: target.mode, staging })
    }

    /// Fails if the write's table has been dropped since it began.
    pub async fn refuse_dropped(&self, write: &OpenWrite) -> Result<()> {
        let current = self.catalog.versioned_table(&write.table.name).await?;
        let is_there = current.is_some_and(|current| current.revision.id == write.table_id);
        match is_there || write.mode == WriteMode::Create {
            true => Ok(()),
            false => Err(Error::TableDropped(write.table.name.clone())),
        }
    }

    pub(super) async fn stage(
        &self,
        (table, replaces_rows): (&Arc<Table>, bool),
        staging: &Arc<Staging>,
        options: WriteOptions,
        mut input: Vec<SendableRecordBatchStream>,
        memory: Arc<dyn MemoryPool>,
    ) -> Result<StagedFiles> {
        let removed = Arc::new(Mutex::default());
        if replaces_rows {
            input = input.into_iter().map(|rows| Removed::noting(&removed, rows)).collect();
        }
        let output =
            Output { table: Arc::clone(table), staging: Arc::clone(staging), options, memory };
        let staged = output.write_streams(input).await?;
        let mut urls: Vec<_> = staged.iter().flat_map(|part| part.files.clone()).collect();
        urls.extend(staging.folders().await);
        self.disk.sync_local(urls, Disk::sync).await?;
        Ok(StagedFiles { partitions: staged, removed: std::mem::take(&mut removed.lock()) })
    }

    /// The table that the write is for, as it is now.
    pub(super) async fn identify(&self, target: &WriteTarget) -> Result<(TableId, Arc<Table>)> {
        let name = &target.table.name;
        refuse_view(&target.table)?;
        if let FileFormat::Unsupported(reason) = &target.table.layout.format {
            return Err(Error::Unsupported { table: name.clone(), reason: reason.clone() });
        }
        // An unfinished drop of an earlier table of this name would take the staged files with it.
        if self.journal.table_state(name).await?.is_publishing {
            self.lock_settled(name).await?;
        }
        match (self.catalog.versioned_table(name).await?, &target.mode) {
            (None, WriteMode::Create) => Ok((TableId::random(), Arc::clone(&target.table))),
            (Some(_), WriteMode::Create) => {
                Err(nyala_catalog::Error::TableExists(name.clone()).into())
            }
            (None, _) => Err(Error::TableDropped(name.clone())),
            // Its files state the table's order, so that must be the one that the rows were sorted in.
            (Some(current), _)
                if same_columns(&current.table, &target.table)
                    && current.table.sort_columns == target.table.sort_columns =>
            {
                refuse_view(&current.table)?;
                Ok((current.revision.id, current.table))
            }
            (Some(_), _) => Err(Error::TableAltered(name.clone())),
        }
    }
}

impl OpenWrite {
    pub(super) fn finish(
        self,
        StagedFiles { partitions: mut staged, removed }: StagedFiles,
    ) -> Result<PreparedWrite> {
        let Self { table, table_id, mode, staging } = self;
        if let Some(values) = certain_partition(&table, &mode) {
            let partition = destination(&table, &table.canonical_partition_values(&values)?);
            staged.push(StagedPartition { partition, rows: 0, files: Vec::new() });
        }
        let mut partitions = BTreeMap::<String, StagedPartition>::new();
        for part in staged {
            let name = table.partition_name(&part.partition.values);
            if let Some(whole) = partitions.get_mut(&name) {
                whole.rows += part.rows;
                whole.files.extend(part.files);
            } else {
                partitions.insert(name, part);
            }
        }
        Ok(PreparedWrite {
            table,
            table_id,
            mode,
            staging,
            partitions,
            consumed: Vec::new(),
            removed,
            mark: None,
        })
    }
}

/// The key values of the partition that the write is to, whether or not it has any rows.
fn certain_partition(table: &Table, mode: &WriteMode) -> Option<Vec<Value>> {
    match mode {
        _ if table.partition_key_count == 0 => Some(Vec::new()),
        WriteMode::Overwrite { static_keys } if static_keys.len() == table.partition_key_count => {
            static_keys.iter().cloned().collect()
        }
        _ => None,
    }
}

#[derive(Clone)]
struct Output {
    table: Arc<Table>,
    staging: Arc<Staging>,
    options: WriteOptions,
    memory: Arc<dyn MemoryPool>,
}

impl Output {
    async fn write_streams(
        &self,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<Vec<StagedPartition>> {
        let mut tasks = JoinSet::new();
        for stream in input {
            let output = self.clone();
            tasks.spawn(async move { output.write_stream(stream).await }.in_current_span());
        }
        let mut staged = Vec::new();
        while let Some(joined) = tasks.join_next().await {
            match joined.map_err(Error::from).flatten() {
                Ok(partitions) => staged.extend(partitions),
                Err(error) => {
                    // So that the files are gone by the time that the error is seen.
                    tasks.shutdown().await;
                    return Err(error);
                }
            }
        }
        Ok(staged)
    }

    async fn write_stream(
        &self,
        mut stream: SendableRecordBatchStream,
    ) -> Result<Vec<StagedPartition>> {
        let data_columns = self.table.data_columns().iter();
        let fields: Vec<_> = data_columns.map(|c| Field::new(&c.name, c.ty.clone())).collect();
        let schema = arrow_schema(&fields);
        let mut router = Router::new(Arc::clone(&self.table))?;
        let (mut waiting, memory) = (WaitingRows::default(), self.reservation());
        let mut first = None;
        while let Some(batch) = stream.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let data = batch.columns()[..fields.len()].to_vec();
            let data = RecordBatch::try_new(Arc::clone(&schema), data)?;
            let numbers = router.route(&batch)?;
            let first = first.get_or_insert_with(|| self.partition(&router.routes[0]));
            if router.routes.len() == 1 {
                first.write(&data).await?;
            } else {
                let is_first: BooleanArray = numbers.iter().map(|&number| number == 0).collect();
                first.write(&filter_record_batch(&data, &is_first)?).await?;
                let others = compact(&filter_record_batch(&data, &not(&is_first)?)?)?;
                waiting.add(others, numbers.into_iter().filter(|&number| number > 0));
            }
            let bytes = waiting.memory_bytes();
            if bytes > WAITING_BYTES
                || memory.try_resize(bytes).is_err() && bytes >= LEAST_FLUSHED_BYTES
            {
                waiting.spill(&self.staging, &first.staged.partition.layout.location).await?;
                memory.free();
            }
            // A stream that is always ready would otherwise never notice a cancel.
            tokio::task::coop::consume_budget().await;
        }
        drop(stream);

        let mut staged = Vec::new();
        if let Some(first) = first {
            staged.push(first.finish().await?);
        }
        let mut ready = waiting.finish()?;
        for (number, route) in router.routes.iter().enumerate().skip(1) {
            let mut files = self.partition(route);
            for batch in ready.batches(number) {
                files.write(&batch?).await?;
                tokio::task::yield_now().await;
            }
            staged.push(files.finish().await?);
        }
        Ok(staged)
    }

    fn reservation(&self) -> MemoryReservation {
        let consumer = MemoryConsumer::new(format!("write to {}", self.table.name));
        consumer.with_can_spill(true).register(&self.memory)
    }

    fn partition(&self, route: &Route) -> PartitionFiles<'_> {
        let partition = destination(&self.table, &route.values);
        let staged = StagedPartition { partition, rows: 0, files: Vec::new() };
        PartitionFiles { output: self, bucket: route.bucket, staged, open: None }
    }
}

/// Writes one stream's rows of one partition, or of one bucket in it.
struct PartitionFiles<'a> {
    output: &'a Output,
    bucket: Option<u32>,
    staged: StagedPartition,
    open: Option<OpenFile>,
}

struct OpenFile {
    url: String,
    file: Box<dyn NewFile>,
    encoder: FileWriter,
    memory: MemoryReservation,
}

impl PartitionFiles<'_> {
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            start += self.write_to_one_file(&batch.slice(start, batch.num_rows() - start)).await?;
        }
        Ok(())
    }

    /// Gives the number of rows that it had room for.
    async fn write_to_one_file(&mut self, batch: &RecordBatch) -> Result<usize> {
        let Output { table, staging, options, .. } = self.output;
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let layout = &self.staged.partition.layout;
                let encoder = FileWriter::new(&layout.format, table, options)?;
                let extension = if layout.format == FileFormat::Parquet { "parq" } else { "txt" };
                let prefix = self.bucket.map(name_prefix).unwrap_or_default();
                let url = staging.new_file_after(&prefix, &layout.location, extension).await?;
                let file = staging.stores.at(&url)?.create_file(&url).await?;
                self.open.insert(OpenFile { url, file, encoder, memory: self.output.reservation() })
            }
        };
        let batch = &batch.slice(0, batch.num_rows().min(open.encoder.room()));
        open.encoder.write(batch)?;
        let sending_bytes = open.file.memory_bytes().min(open.encoder.size_bytes() as usize);
        if open.memory.try_resize(open.encoder.memory_bytes() + sending_bytes).is_err() {
            open.encoder.flush_if_holding(LEAST_FLUSHED_BYTES)?;
            open.memory.resize(open.memory.size().min(open.encoder.memory_bytes() + sending_bytes));
        }
        open.file.write(open.encoder.take_bytes().into()).await?;
        self.staged.rows += batch.num_rows() as u64;
        if open.encoder.size_bytes() >= options.file_bytes || open.encoder.room() == 0 {
            self.close_file().await?;
        }
        Ok(batch.num_rows())
    }

    async fn close_file(&mut self) -> Result<()> {
        if let Some(OpenFile { url, mut file, encoder, .. }) = self.open.take() {
            file.write(encoder.finish()?.into()).await?;
            file.close().await?;
            self.staged.files.push(url);
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<StagedPartition> {
        self.close_file().await?;
        Ok(self.staged)
    }
}
