//! Sorts what the collectors have set aside into jobs, no two of which share a group.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_execution::memory_pool::MemoryReservation;

use super::collector::{Collected, CollectedRows, FEW_GROUPS};
use crate::key_words::words;
use crate::partitions::{PARTITION_COUNT, Partitions};
use crate::spill::Piece;

/// Enough rows for full batches of results, and few enough for their table to stay in cache.
const JOB_ROWS: usize = FEW_GROUPS * 2;
/// How many keys of each job's rows are sampled, to find the bounds between ranges.
const SAMPLES_PER_JOB: usize = 8;

pub(super) enum Job {
    Finished(RecordBatch, Arc<MemoryReservation>),
    Merge(Parts),
}

#[derive(Clone)]
pub(super) struct Parts {
    pub states: Vec<Piece>,
    pub inputs: Vec<Piece>,
    /// At which they are divided again, should they not fit.
    pub level: u32,
    _memory: Arc<[Arc<MemoryReservation>]>,
}

impl Parts {
    pub fn rows(&self) -> usize {
        self.states.iter().chain(&self.inputs).map(Piece::rows).sum()
    }
}

/// `level` is that of the collectors. The jobs are to be taken from the end.
pub(super) fn plan_jobs(
    collected: Vec<Collected>,
    key_count: usize,
    level: u32,
) -> Result<Vec<Job>> {
    let memory = collected.iter().map(|collected| Arc::clone(&collected.memory)).collect();
    let empty = Parts { states: Vec::new(), inputs: Vec::new(), level: level + 1, _memory: memory };
    let (mut undivided, mut divided, mut all_ascend) = (Vec::new(), Vec::new(), true);
    for Collected { rows, memory } in collected {
        match rows {
            CollectedRows::Results(groups) => return Ok(vec![Job::Finished(groups, memory)]),
            CollectedRows::Undivided { states, are_ascending } => {
                all_ascend &= are_ascending;
                undivided.extend(states);
            }
            CollectedRows::Divided { states, inputs } => divided.push((states, inputs)),
        }
    }
    let undivided_rows: usize = undivided.iter().map(RecordBatch::num_rows).sum();
    let with_states = |states| Parts { states, ..empty.clone() };
    let jobs = if divided.is_empty() && undivided_rows <= JOB_ROWS {
        vec![with_states(undivided.into_iter().map(Piece::Held).collect())]
    } else if divided.is_empty() && all_ascend {
        by_range(&undivided).into_iter().map(with_states).collect()
    } else {
        let mut rest = Partitions::new(key_count, level);
        undivided.iter().try_for_each(|states| rest.push(states))?;
        divided.push((rest.finish()?, Vec::new()));
        by_partition(divided, &empty)
    };
    Ok(jobs.into_iter().rev().map(Job::Merge).collect())
}

/// Slices batches that are each in the order of the first column, at the same values of it.
fn by_range(batches: &[RecordBatch]) -> Vec<Vec<Piece>> {
    let keys: Vec<_> = batches.iter().map(|batch| words(batch.column(0))).collect();
    let samples = keys.iter().flat_map(|keys| keys.iter().step_by(JOB_ROWS / SAMPLES_PER_JOB));
    let mut samples: Vec<i64> = samples.copied().collect();
    samples.sort_unstable();
    let bounds: Vec<_> = samples.into_iter().step_by(SAMPLES_PER_JOB).collect();
    let mut ranges = vec![Vec::new(); bounds.len()];
    for (batch, keys) in batches.iter().zip(&keys) {
        let mut start = 0;
        while let Some(first) = keys.get(start) {
            let next = bounds.partition_point(|bound| bound <= first);
            let end = bounds
                .get(next)
                .map_or(keys.len(), |bound| keys.partition_point(|key| key < bound));
            ranges[next - 1].push(Piece::Held(batch.slice(start, end - start)));
            start = end;
        }
    }
    ranges
}

type ByPartition = Vec<Vec<Piece>>;

/// Small partitions share a job, unless they come of a job that did not fit.
fn by_partition(mut divided: Vec<(ByPartition, ByPartition)>, empty: &Parts) -> Vec<Parts> {
    let min_rows = if empty.level == 1 { JOB_ROWS } else { 1 };
    let mut jobs = vec![empty.clone()];
    for partition in 0..PARTITION_COUNT {
        if jobs.last().is_some_and(|job| job.rows() >= min_rows) {
            jobs.push(empty.clone());
        }
        let job = jobs.last_mut().expect("there is a first job");
        for (states, inputs) in &mut divided {
            job.states.extend(states.get_mut(partition).map(std::mem::take).unwrap_or_default());
            job.inputs.extend(inputs.get_mut(partition).map(std::mem::take).unwrap_or_default());
        }
    }
    jobs
}
