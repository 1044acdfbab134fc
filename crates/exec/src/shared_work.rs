//! Work that is done once for several streams, such as building a hash table.
//!
//! The first stream to ask starts it, and all get its result or its failure. It outlives any one
//! stream, because streams may run one after another. It is stopped, and its result freed, when
//! the last expected stream is dropped or, as some may never be executed, when the query's
//! `TaskContext` is. Keeping the plan, say for its metrics, keeps nothing alive.

use std::sync::{Arc, Weak};
use std::{fmt, mem};

use datafusion_common::{DataFusionError, Result, exec_datafusion_err, internal_datafusion_err};
use datafusion_common_runtime::{JoinSet, SpawnedTask};
use datafusion_execution::TaskContext;
use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::task::JoinError;

type Outcome<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

pub(crate) struct SharedWork<T>(Mutex<State<T>>);

struct State<T> {
    /// Expected streams that have not been dropped, whether or not they exist yet.
    streams: usize,
    stage: Stage<T>,
}

enum Stage<T> {
    Waiting,
    Started(Outcome<T>),
    Released,
}

impl<T> SharedWork<T> {
    pub fn new(streams: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { streams, stage: Stage::Waiting })))
    }

    pub fn expect_more(&self, streams: usize) {
        self.0.lock().streams += streams;
    }

    /// Each expected stream takes one claim, and holds it for as long as it runs.
    pub fn claim(self: &Arc<Self>) -> Claim<T> {
        Claim(Arc::clone(self))
    }

    fn release(&self) {
        // Bound to a name, so that it is freed after the lock is.
        let _stage = mem::replace(&mut self.0.lock().stage, Stage::Released);
    }
}

impl<T> fmt::Debug for SharedWork<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedWork")
    }
}

pub(crate) struct Claim<T>(Arc<SharedWork<T>>);

impl<T: Send + Sync + 'static> Claim<T> {
    /// Waits for the result. If the work has not begun, `work` is given the context to do it in.
    pub async fn result(
        &self,
        task: &TaskContext,
        work: impl FnOnce(Arc<TaskContext>) -> BoxFuture<'static, Result<T>>,
    ) -> Result<Arc<T>> {
        let outcome = {
            // Not held while waiting: work that waits on other work must not keep the scope alive.
            let guards = Scope::guards_of(task)?;
            let mut state = self.0.0.lock();
            match &state.stage {
                Stage::Started(outcome) => outcome.clone(),
                Stage::Released => return Err(ended()),
                Stage::Waiting => {
                    guards.lock().push(Box::new(ReleaseOnDrop(Arc::clone(&self.0))));
                    let spawned = SpawnedTask::spawn(work(
                        Scope::Guest(Arc::downgrade(&guards)).context(task),
                    ));
                    let share = |joined| flatten(joined).map(Arc::new).map_err(Arc::new);
                    let outcome = spawned.map(share).boxed().shared();
                    state.stage = Stage::Started(outcome.clone());
                    outcome
                }
            }
        };
        outcome.await.map_err(DataFusionError::Shared)
    }
}

impl<T> Drop for Claim<T> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.streams = state.streams.saturating_sub(1);
        if state.streams == 0 {
            drop(state);
            self.0.release();
        }
    }
}

struct ReleaseOnDrop<T>(Arc<SharedWork<T>>);

impl<T> Drop for ReleaseOnDrop<T> {
    fn drop(&mut self) {
        self.0.release();
    }
}

type Guards = Mutex<Vec<Box<dyn Send>>>;

/// The extension of a `TaskContext` that ties shared work to that context's life.
pub(crate) enum Scope {
    Owner(Arc<Guards>),
    /// In the context of the work itself, which would otherwise keep itself alive.
    Guest(Weak<Guards>),
}

impl Scope {
    pub fn new() -> Self {
        Self::Owner(Arc::default())
    }

    fn guards_of(task: &TaskContext) -> Result<Arc<Guards>> {
        match task.session_config().get_extension().as_deref() {
            Some(Self::Owner(guards)) => Ok(Arc::clone(guards)),
            Some(Self::Guest(guards)) => guards.upgrade().ok_or_else(ended),
            None => Err(internal_datafusion_err!("the task belongs to no query")),
        }
    }

    /// A copy of `task` whose shared work belongs to this scope.
    pub fn context(self, task: &TaskContext) -> Arc<TaskContext> {
        Arc::new(TaskContext::new(
            task.task_id(),
            task.session_id(),
            task.session_config().clone().with_extension(Arc::new(self)),
            task.scalar_functions().clone(),
            task.higher_order_functions().clone(),
            task.aggregate_functions().clone(),
            task.window_functions().clone(),
            task.runtime_env(),
        ))
    }
}

/// Runs each job as a task, and gives the results in the jobs' order. The first error or panic
/// stops the others, as does dropping the future.
pub(crate) async fn in_parallel<T: Send + 'static>(
    jobs: Vec<BoxFuture<'static, Result<T>>>,
) -> Result<Vec<T>> {
    let mut tasks = JoinSet::new();
    for (index, job) in jobs.into_iter().enumerate() {
        tasks.spawn(async move { Ok((index, job.await?)) });
    }
    let mut results: Vec<_> = (0..tasks.len()).map(|_| None).collect();
    while let Some(joined) = tasks.join_next().await {
        let (index, result) = flatten(joined)?;
        results[index] = Some(result);
    }
    Ok(results.into_iter().flatten().collect())
}

pub(crate) fn flatten<T>(joined: Result<Result<T>, JoinError>) -> Result<T> {
    joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

fn ended() -> DataFusionError {
    exec_datafusion_err!("the query has already ended")
}
