//! Shares the cores between short statements and long ones.
//!
//! A statement starts on the foreground threads. Once it is known to be long and another statement
//! is present, its tasks move to threads of lower priority, from which the operating system takes a
//! core whenever the foreground needs one. There they take turns with those of other long ones.

use std::any::Any;
use std::future::{pending, poll_fn};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use datafusion_common_runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{Error, Result};

/// Enough to parse, plan, run and drop the most deeply nested statement that the parser accepts.
/// Only the pages that are touched take memory.
const THREAD_STACK_BYTES: usize = 256 << 20;
/// A statement is long if it keeps every core busy for more than this.
const SHORT: Duration = Duration::from_millis(250);

tokio::task_local! {
    static SHARE: Arc<Share>;
}

/// Apart from the caller's runtime, so that a busy query cannot delay a cancel or a reply.
pub(crate) struct Threads {
    pub foreground: Handle,
    background: Handle,
    runtimes: Vec<Runtime>,
}

impl Threads {
    pub fn start() -> Result<Self> {
        // It is refused only if an earlier engine of this process has set it.
        set_join_set_tracer(&InheritShare).ok();
        let start = |name, on_start: fn()| {
            Builder::new_multi_thread()
                .thread_name(name)
                .thread_stack_size(THREAD_STACK_BYTES)
                .on_thread_start(on_start)
                .enable_all()
                .build()
                .map_err(|error| Error::Execution(format!("Could not start threads: {error}")))
        };
        let runtimes =
            vec![start("nyala-query", || {})?, start("nyala-long", thread::lower_priority)?];
        let [foreground, background] = [0, 1].map(|index| runtimes[index].handle().clone());
        Ok(Self { foreground, background, runtimes })
    }

    pub fn cores(&self) -> usize {
        self.foreground.metrics().num_workers()
    }

    /// The processor time beyond which a statement is long.
    pub fn max_short_time(&self) -> Duration {
        SHORT * self.cores() as u32
    }

    /// For one of `statements`.
    pub fn share(&self, statements: &TaskTracker) -> Arc<Share> {
        Arc::new(Share {
            used_nanos: AtomicU64::new(0),
            is_expected_long: AtomicBool::new(false),
            max_short_time: self.max_short_time(),
            statements: statements.clone(),
            background: self.background.clone(),
        })
    }
}

impl Drop for Threads {
    /// A plain drop waits for the threads, which Tokio forbids inside any runtime. None is detached,
    /// since glibc's `pthread_detach` can read the freed stack of a thread that is just ending.
    fn drop(&mut self) {
        let runtimes = std::mem::take(&mut self.runtimes);
        std::mem::forget(std::thread::spawn(move || drop(runtimes)));
    }
}

/// One statement's use of the cores.
pub(crate) struct Share {
    used_nanos: AtomicU64,
    is_expected_long: AtomicBool,
    max_short_time: Duration,
    statements: TaskTracker,
    background: Handle,
}

impl Share {
    pub fn used(&self) -> Duration {
        Duration::from_nanos(self.used_nanos.load(Relaxed))
    }

    /// For what it has used on an executor.
    pub fn add_elsewhere(&self, time: Duration) {
        self.used_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn expect(&self, time: Duration) {
        self.is_expected_long.store(time > self.max_short_time, Relaxed);
    }

    /// Makes the tasks that `work` spawns through DataFusion's runtime part of this share.
    pub fn enclose<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        SHARE.scope(Arc::clone(self), work)
    }

    /// Runs `work` here, or from one of its pauses on, in the background.
    pub async fn run<T: Send + 'static>(self: Arc<Self>, mut work: BoxFuture<'static, T>) -> T {
        let here = poll_fn(|cx| match self.must_give_way() {
            true => Poll::Ready(None),
            false => self.charge(|| work.poll_unpin(cx)).map(Some),
        });
        if let Some(output) = here.await {
            return output;
        }
        let background = self.background.clone();
        let moved = background.spawn(poll_fn(move |cx| self.charge(|| work.poll_unpin(cx))));
        match AbortOnDropHandle::new(moved).await.map_err(|error| error.try_into_panic()) {
            Ok(output) => output,
            Err(Ok(panic)) => resume_unwind(panic),
            // The engine is going, and this task with it.
            Err(Err(_)) => pending().await,
        }
    }

    /// Alone, a statement keeps its priority against other processes.
    fn must_give_way(&self) -> bool {
        (self.is_expected_long.load(Relaxed) || self.used() > self.max_short_time)
            && self.statements.len() > 1
    }

    fn charge<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let before = thread::time_used();
        let output = SHARE.sync_scope(Arc::clone(self), work);
        self.used_nanos
            .fetch_add(thread::time_used().saturating_sub(before).as_nanos() as u64, Relaxed);
        output
    }
}

type Erased = Box<dyn Any + Send>;

struct InheritShare;

impl JoinSetTracer for InheritShare {
    fn trace_future(&self, work: BoxFuture<'static, Erased>) -> BoxFuture<'static, Erased> {
        match SHARE.try_get() {
            Ok(share) => share.run(work).boxed(),
            Err(_) => work,
        }
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Erased + Send>,
    ) -> Box<dyn FnOnce() -> Erased + Send> {
        match SHARE.try_get() {
            Ok(share) => Box::new(move || share.charge(work)),
            Err(_) => work,
        }
    }
}

/// What the standard library does not offer. docs/performance.md has what these gain.
mod thread {
    use std::time::Duration;

    /// Unlike the time on a clock, it does not grow with the load on the machine.
    pub fn time_used() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a whole timespec that nothing else uses.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Only Linux has a priority for each thread.
    pub fn lower_priority() {
        /// Such a thread gets a tenth of a core that another one wants.
        const NICENESS: i32 = 10;
        if cfg!(target_os = "linux") {
            // SAFETY: both take only numbers. They name the main thread, and then this one.
            unsafe {
                let of_process = libc::getpriority(libc::PRIO_PROCESS, std::process::id());
                libc::setpriority(libc::PRIO_PROCESS, 0, of_process + NICENESS);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion_common_runtime::SpawnedTask;

    use super::*;

    /// The threads on which a task runs before and after it has used its time.
    async fn threads_of(statement_count: usize, expected: Duration) -> [String; 2] {
        let (threads, statements) = (Threads::start().unwrap(), TaskTracker::new());
        let _present = Vec::from_iter((0..statement_count).map(|_| statements.token()));
        let share = threads.share(&statements);
        share.expect(expected);
        let name = || std::thread::current().name().unwrap().to_owned();
        let task = async move {
            let before = name();
            SHARE.get().used_nanos.fetch_add(1 << 50, Relaxed);
            tokio::task::yield_now().await;
            [before, name()]
        };
        let statement = share.enclose(async { SpawnedTask::spawn(task).await.unwrap() });
        threads.foreground.spawn(statement).await.unwrap()
    }

    #[tokio::test]
    async fn a_long_statement_gives_way_only_if_it_has_company() {
        assert_eq!(threads_of(1, Duration::MAX).await, ["nyala-query"; 2]);
        assert_eq!(threads_of(2, Duration::ZERO).await, ["nyala-query", "nyala-long"]);
        assert_eq!(threads_of(2, Duration::MAX).await, ["nyala-long"; 2]);
    }
}
