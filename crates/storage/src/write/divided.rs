//! A write whose files several executors make. Its coordinator owns it, and alone can commit it,
//! so an executor that is given up on can add nothing to the table.

use std::sync::Arc;

use datafusion_execution::SendableRecordBatchStream;
use datafusion_execution::memory_pool::MemoryPool;
use nyala_catalog::Table;
use serde::{Deserialize, Serialize};

use super::staging::Staging;
use super::{OpenWrite, PreparedWrite, StagedFiles, WriteMode, WriteOptions, WriteTarget};
use crate::{Result, Storage};

/// What an executor must know to take part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteOrder {
    id: String,
    /// An executor need not know of the metastore.
    is_for_hive: bool,
    replaces_rows: bool,
    pub table: Arc<Table>,
}

impl Storage {
    pub async fn divide_write(&self, target: WriteTarget) -> Result<(OpenWrite, WriteOrder)> {
        let is_for_hive = target.options.is_for_hive;
        let write = self.begin_write(target).await?;
        write.staging.folder_for(&write.table.layout.location).await?;
        let table = Arc::new(write.table.outline_with(write.table.partitions.clone()));
        let order = WriteOrder {
            id: write.staging.id.clone(),
            is_for_hive,
            replaces_rows: write.mode == WriteMode::Replace,
            table,
        };
        Ok((write, order))
    }

    /// As [`Self::prepare`], for the executor of that number.
    pub async fn stage_part(
        &self,
        (order, executor): (WriteOrder, usize),
        options: WriteOptions,
        input: Vec<SendableRecordBatchStream>,
        memory: Arc<dyn MemoryPool>,
    ) -> Result<StagedFiles> {
        let options = WriteOptions { is_for_hive: order.is_for_hive, ..options };
        let staging = Staging::join(self, &order.table, order.id, executor);
        self.stage((&order.table, order.replaces_rows), &staging, options, input, memory).await
    }
}

impl OpenWrite {
    pub fn collect(self, parts: Vec<StagedFiles>) -> Result<PreparedWrite> {
        let mut all = StagedFiles::default();
        for StagedFiles { partitions, removed } in parts {
            all.partitions.extend(partitions);
            all.removed.add(removed);
        }
        self.finish(all)
    }
}
