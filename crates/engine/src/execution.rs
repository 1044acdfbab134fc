//! Gets a plan admitted, and starts it here or on executors.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::{execute_stream, execute_stream_partitioned};
use futures::stream::{BoxStream, try_unfold};
use futures::{StreamExt, TryStreamExt};
use nyala_admission::Grant;
use nyala_storage::{PreparedWrite, WriteTarget};
use tokio::task::block_in_place;

use crate::admission::Slot;
use crate::cluster::{Dispatch, Team};
use crate::estimate::Estimate;
use crate::planning::{Lowered, Planned};
use crate::statement::StatementContext;
use crate::{Error, Query, Result};

/// A statement's leave to run, and the nodes that it runs on.
pub(crate) struct Admitted<'a> {
    cx: &'a StatementContext,
    query: &'a Arc<Query>,
    grant: Grant,
    team: Team,
    _slot: Slot<'a>,
}

impl StatementContext {
    /// For the nodes that it will most likely get, to be estimated or explained.
    pub fn lower_tentatively(&self, query: &Query, planned: &Planned) -> Result<Lowered> {
        block_in_place(|| {
            planned.lower(self, self.engine.likely_team(query, planned.is_small).shape())
        })
    }

    pub async fn admit<'a>(
        &'a self,
        query: &'a Arc<Query>,
        estimate: Estimate,
        is_small: bool,
    ) -> Result<Admitted<'a>> {
        if query.origin.placement.is_ok() {
            self.engine.audit_statement(query, None);
        }
        let estimate = Estimate { bytes: estimate.bytes.max(self.least_bytes), ..estimate };
        let slot = self
            .engine
            .admission
            .admit(query, estimate, || self.engine.reach_of(query, is_small))
            .await?;
        let grant = slot.grant();
        let team = self.engine.team_for(query, is_small, &grant)?;
        if let Team::Here = team {
            slot.claim_here();
        }
        Ok(Admitted { cx: self, query, grant, team, _slot: slot })
    }
}

impl Admitted<'_> {
    pub fn is_elsewhere(&self) -> bool {
        self.team.shape().is_some()
    }

    /// Keeps the `tentative` lowering if it suits the nodes that the statement has got.
    pub fn lower(&self, planned: &Planned, tentative: Option<Lowered>) -> Result<Lowered> {
        let shape = self.team.shape();
        let suited = tentative.filter(|lowered| lowered.shape == shape);
        suited.map_or_else(|| block_in_place(|| planned.lower(self.cx, shape)), Ok)
    }

    /// `planned` must outlive the rows.
    pub async fn start_query(
        &self,
        planned: &Planned,
        lowered: &Lowered,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Self { cx, query, .. } = *self;
        query.watch_plan(&lowered.plan, &cx.query);
        let Team::Executors(executors, shape) = &self.team else {
            let batches = execute_stream(Arc::clone(&lowered.plan.exec), Arc::clone(&cx.task))?;
            return Ok(make_cooperative(batches).err_into().boxed());
        };
        let dispatch =
            Dispatch::start(cx, query, (planned, lowered), (executors, *shape, &self.grant), None)
                .await?;
        let batches = try_unfold(dispatch, |mut dispatch| async {
            match dispatch.next_batch().await? {
                Some(batch) => Ok(Some((batch, dispatch))),
                None => dispatch.finish().await.map(|_| None),
            }
        });
        Ok(batches.boxed())
    }

    /// Runs the plan into files that are not yet in the table.
    pub async fn stage(
        &self,
        planned: &Planned,
        lowered: &Lowered,
        target: WriteTarget,
    ) -> Result<PreparedWrite> {
        let (cx, query, storage) = (self.cx, self.query, &self.cx.engine.storage);
        // Runtime filters and shared results are numbered within one plan.
        let (context, task) = cx.for_another_plan();
        query.watch_plan(&lowered.plan, &context);
        let Team::Executors(executors, shape) = &self.team else {
            let memory = Arc::clone(task.memory_pool());
            let inputs = execute_stream_partitioned(Arc::clone(&lowered.plan.exec), task)?;
            return Ok(storage
                .prepare(target, inputs.into_iter().map(make_cooperative).collect(), memory)
                .await?);
        };
        let (write, order) = storage.divide_write(target).await?;
        let team = (&executors[..], *shape, &self.grant);
        let parts = async {
            Dispatch::start(cx, query, (planned, lowered), team, Some(order)).await?.finish().await
        }
        .await;
        // A drop takes the hidden folder with it, which an executor notices as a missing file.
        if let Err(Error::Execution(_)) = parts {
            storage.refuse_dropped(&write).await?;
        }
        Ok(write.collect(parts?)?)
    }
}
