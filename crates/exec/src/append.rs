//! UNION ALL that runs its inputs in turn, so that many inputs do not multiply parallelism.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::{Result, internal_err};
use datafusion_execution::TaskContext;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, stream};

use crate::operator::{
    display_by_name, new_batch, operator_basics, output_stream, partition_count, unordered,
};

#[derive(Debug)]
pub struct AppendExec {
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// For each output partition, the inputs that it runs, each with a partition of its own.
    turns: Vec<Vec<(Arc<dyn ExecutionPlan>, usize)>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl AppendExec {
    /// The inputs have the same column types; the first gives the names.
    pub fn new(inputs: Vec<Arc<dyn ExecutionPlan>>, partitions: usize) -> Result<Self> {
        if inputs.is_empty() || partitions == 0 {
            return internal_err!("a union needs an input and a partition");
        }
        let mut turns = vec![Vec::new(); partitions];
        let mut next_output = 0;
        for input in &inputs {
            let count = partition_count(input);
            let first = if count == partitions { 0 } else { next_output };
            for partition in 0..count {
                turns[(first + partition) % partitions].push((Arc::clone(input), partition));
            }
            next_output += count;
        }
        let properties = unordered(nullable(&inputs[0].schema()), partitions);
        Ok(Self { inputs, turns, properties, metrics: ExecutionPlanMetricsSet::new() })
    }
}

/// DataFusion marks a literal's column as never NULL, which need not hold in the next input.
pub(crate) fn nullable(schema: &Schema) -> Arc<Schema> {
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

impl ExecutionPlan for AppendExec {
    operator_basics!(AppendExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children, self.turns.len())?))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let batches = stream::iter(self.turns[partition].clone())
            .map(move |(input, partition)| input.execute(partition, Arc::clone(&task)))
            .try_flatten()
            .map(move |batch| {
                let (_, columns, rows) = batch?.into_parts();
                new_batch(&schema, columns, rows)
            });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        Ok(output_stream(self.schema(), metrics, batches.boxed()))
    }
}

display_by_name!(AppendExec);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Query, Source, integers};

    #[tokio::test]
    async fn inputs_of_any_width_are_spread_over_the_partitions() {
        let inputs: [&[&[i64]]; 4] = [&[&[1]], &[&[2], &[3]], &[&[4]], &[&[5], &[6], &[7]]];
        let inputs = (0..).zip(inputs).map(|(id, rows)| Source::numbers(id, rows) as _).collect();
        let (append, query) = (AppendExec::new(inputs, 2).unwrap(), Query::new(8));
        assert_eq!(integers(query.start(&append, 0)).await, [[1], [2], [5], [7]]);
        assert_eq!(integers(query.start(&append, 1)).await, [[3], [4], [6]]);
    }

    #[tokio::test]
    async fn an_input_starts_only_when_its_turn_comes() {
        let second = Source::numbers(1, &[&[2]]);
        let append = AppendExec::new(vec![Source::numbers(0, &[&[1]]), second.clone()], 1).unwrap();
        let mut stream = Query::new(8).start(&append, 0);
        stream.next().await.unwrap().unwrap();
        assert_eq!(second.executions(), 0);
        assert_eq!(stream.next().await.unwrap().unwrap().schema(), append.schema());
        assert_eq!(second.executions(), 1);
    }
}
