//! The hash join, which also serves for nested loops: with no keys, all build rows share one chain.
//!
//! `collect` reads the build side, `build` indexes it in a `table`, and each partition's `stream`
//! then runs its batches through `probe`. The build side must fit in the memory pool.

mod build;
mod collect;
mod gather;
mod keys;
mod pairs;
mod probe;
mod spec;
mod stream;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{empty, once, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};

use self::build::{BuildMetrics, BuildSide, build};
use self::spec::Layout;
pub use self::spec::{JoinKey, JoinSpec};
use self::stream::{ProbeMetrics, ProbeStream};
use crate::operator::{
    PEAK_MEMORY, display_by_name, exactly, operator_basics, output_stream, partition_count,
    unordered,
};
use crate::shared_work::SharedWork;

/// Has as many partitions as its probe side, which share one table. Each runs once.
#[derive(Debug)]
pub struct HashJoinExec {
    probe: Arc<dyn ExecutionPlan>,
    build: Arc<dyn ExecutionPlan>,
    layout: Arc<Layout>,
    build_side: Arc<SharedWork<BuildSide>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl HashJoinExec {
    pub fn new(
        probe: Arc<dyn ExecutionPlan>,
        build: Arc<dyn ExecutionPlan>,
        spec: JoinSpec,
    ) -> Result<Self> {
        let layout = Arc::new(Layout::new(spec)?);
        let partitions = partition_count(&probe);
        Ok(Self {
            probe,
            build,
            build_side: SharedWork::new(partitions),
            properties: unordered(Arc::clone(&layout.output.schema), partitions),
            layout,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn spec(&self) -> &JoinSpec {
        &self.layout.spec
    }
}

impl ExecutionPlan for HashJoinExec {
    operator_basics!(HashJoinExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.probe, &self.build]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [probe, build] = exactly(children)?;
        Ok(Arc::new(Self::new(probe, build, self.spec().clone())?))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let metric = || MetricBuilder::new(&self.metrics);
        let build_metrics = BuildMetrics {
            time: baseline.elapsed_compute().clone(),
            rows: metric().counter("build_rows", partition),
            peak_memory: metric().gauge(PEAK_MEMORY, partition),
        };
        let probe_metrics = ProbeMetrics {
            time: baseline.elapsed_compute().clone(),
            rows: metric().counter("probe_rows", partition),
        };
        let claim = self.build_side.claim();
        let (probe, input) = (Arc::clone(&self.probe), Arc::clone(&self.build));
        let (layout, partitions) = (Arc::clone(&self.layout), partition_count(&probe));
        let start = async move {
            let work = |task| build(layout, input, partitions, task, build_metrics).boxed();
            let side = claim.result(&task, work).await?;
            if side.rows == 0 && !side.layout.spec.kind.keeps_unmatched_left() {
                return Result::<_>::Ok(empty().boxed());
            }
            let batch_size = task.session_config().batch_size();
            let input = probe.execute(partition, task)?;
            let stream = Box::new(ProbeStream::new(side, claim, input, batch_size, probe_metrics));
            let batches = try_unfold(stream, |mut stream| async {
                Ok(stream.next_batch().await?.map(|batch| (batch, stream)))
            });
            Ok(batches.boxed())
        };
        Ok(output_stream(self.schema(), baseline, once(start).try_flatten().boxed()))
    }
}

display_by_name!(HashJoinExec);
