//! The JVMs that run Hive's functions. Each serves one statement at a time, so a function that hangs or
//! ends its JVM harms no other. Between statements a JVM waits, with its code still compiled.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nyala_jvm::{Connection, Error, Jvm, Launcher, Patience, Program, Result, Settings};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

static PROGRAM: Program = Program {
    main_class: "HiveFunctions",
    sources: &[
        ("Arguments.java", include_str!("../../java/Arguments.java")),
        ("HiveFunction.java", include_str!("../../java/HiveFunction.java")),
        ("HiveFunctions.java", include_str!("../../java/HiveFunctions.java")),
        ("Overloads.java", include_str!("../../java/Overloads.java")),
        ("Results.java", include_str!("../../java/Results.java")),
    ],
    flag: "--hive-class-path",
    needs: "the jars of Hive and Hadoop",
};

/// A statement that has made no call for so long gives its JVM to one that waits. It may itself be
/// waiting for that one, by way of another executor.
const MAX_IDLE_LOAN: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct JvmPool {
    launcher: Launcher,
    max_count: usize,
    stock: Mutex<Stock>,
    returned: Condvar,
}

#[derive(Debug, Default)]
struct Stock {
    idle: Vec<Arc<Jvm>>,
    lent: usize,
    borrowers: Vec<Weak<Lease>>,
}

/// One of the pool's places. Its JVM goes back when the last call that uses it is over.
struct Loan {
    pool: Arc<JvmPool>,
    jvm: Mutex<Option<Arc<Jvm>>>,
    lines: Mutex<Vec<Line>>,
    last_used: Mutex<Instant>,
}

/// A connection, with the numbers of the calls that it has been told about.
pub(super) struct Line {
    pub connection: Connection,
    pub opened: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// For one row, and for the wait for a JVM.
    pub timeout: Option<Duration>,
    /// Otherwise a row on which a function throws gets NULL.
    pub aborts_on_exception: bool,
    pub max_answer_bytes: usize,
}

/// A statement's way to a JVM, which it takes only at its first call.
pub struct Lease {
    pool: Arc<JvmPool>,
    pub(super) policy: Policy,
    loan: Mutex<Option<Arc<Loan>>>,
    /// Why its JVM is gone. Trying another would only repeat the wait, or the crash.
    failure: Mutex<Option<Error>>,
    closed: CancellationToken,
}

impl JvmPool {
    pub fn new(settings: Settings, max_count: usize) -> Arc<Self> {
        let (stock, returned) = Default::default();
        Arc::new(Self { launcher: Launcher::new(&PROGRAM, settings), max_count, stock, returned })
    }

    pub fn lease(self: &Arc<Self>, policy: Policy) -> Arc<Lease> {
        let (loan, failure, closed) = Default::default();
        Arc::new(Lease { pool: Arc::clone(self), policy, loan, failure, closed })
    }

    fn lend(self: &Arc<Self>, borrower: Weak<Lease>, patience: Patience) -> Result<Arc<Loan>> {
        let (mut stock, since) = (self.stock.lock(), Instant::now());
        while stock.lent == self.max_count {
            patience.check(since).map_err(|error| match error {
                Error::Hung(time) => Error::NotStarted(format!(
                    "all {} JVMs were busy for {} s. Raise --java-processes",
                    self.max_count,
                    time.as_secs()
                )),
                other => other,
            })?;
            if self.returned.wait_for(&mut stock, Patience::NAP).timed_out() {
                let borrowers = stock.borrowers.clone();
                MutexGuard::unlocked(&mut stock, || {
                    borrowers.iter().filter_map(Weak::upgrade).for_each(|it| it.pause_if_idle());
                });
            }
        }
        stock.lent += 1;
        stock.borrowers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&borrower));
        stock.borrowers.push(borrower);
        drop(stock);
        let (jvm, lines) = Default::default();
        let loan = Loan { pool: Arc::clone(self), jvm, lines, last_used: Instant::now().into() };
        let (jvm, connection) = loop {
            let idle = self.stock.lock().idle.pop();
            let is_new = idle.is_none();
            let jvm = idle.map_or_else(|| self.launcher.start(patience).map(Arc::new), Ok)?;
            match jvm.connect(patience) {
                Ok(connection) => break (jvm, connection),
                Err(error) if is_new => return Err(error),
                Err(_) => {}
            }
        };
        *loan.jvm.lock() = Some(jvm);
        loan.lines.lock().push(Line { connection, opened: Vec::new() });
        Ok(Arc::new(loan))
    }
}

impl Loan {
    fn line(&self, patience: Patience) -> Result<Line> {
        if let Some(line) = self.lines.lock().pop() {
            return Ok(line);
        }
        let jvm = self.jvm.lock().clone().ok_or(Error::Stopped)?;
        Ok(Line { connection: jvm.connect(patience)?, opened: Vec::new() })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut stock = self.pool.stock.lock();
        stock.idle.extend(self.jvm.get_mut().take());
        stock.lent -= 1;
        self.pool.returned.notify_one();
    }
}

impl Lease {
    /// Lets others have the JVM until its next call.
    pub fn pause(&self) {
        // It is locked while a call waits for one.
        drop(self.loan.try_lock().and_then(|mut loan| loan.take()));
    }

    fn pause_if_idle(&self) {
        let is_idle = |loan: &mut Arc<Loan>| {
            Arc::strong_count(loan) == 1 && loan.last_used.lock().elapsed() > MAX_IDLE_LOAN
        };
        drop(self.loan.try_lock().and_then(|mut loan| loan.take_if(is_idle)));
    }

    /// Fails the calls that are still running, and all later ones.
    pub fn close(&self) {
        self.closed.cancel();
        self.pause();
    }

    /// Other queries get the thread's place meanwhile.
    pub(super) fn with_line<T>(
        self: &Arc<Self>,
        stopped: &CancellationToken,
        work: impl FnOnce(&mut Line, Patience) -> Result<T>,
    ) -> Result<T> {
        let stopped = [stopped.clone(), self.closed.clone()];
        let patience = Patience { stopped: &stopped, limit: self.policy.timeout };
        let outcome = block_in_place(|| {
            let loan = self.loan(patience)?;
            let outcome = loan.line(patience).and_then(|mut line| {
                line.connection.limit_answers_to(self.policy.max_answer_bytes);
                let outcome = work(&mut line, patience);
                if matches!(outcome, Ok(_) | Err(Error::Thrown(_))) {
                    loan.lines.lock().push(line);
                }
                outcome
            });
            *loan.last_used.lock() = Instant::now();
            if let Err(error) = &outcome
                && !matches!(error, Error::Thrown(_))
            {
                // Noted first, since the other calls will only find their JVM killed.
                let first = self.failure.lock().get_or_insert_with(|| error.clone()).clone();
                loan.jvm.lock().take().inspect(|jvm| jvm.kill());
                return Err(first);
            }
            outcome
        });
        if self.closed.is_cancelled() {
            self.pause();
        }
        outcome
    }

    fn loan(self: &Arc<Self>, patience: Patience) -> Result<Arc<Loan>> {
        let mut loan = self.loan.lock();
        patience.check(Instant::now())?;
        if let Some(failure) = &*self.failure.lock() {
            return Err(failure.clone());
        }
        let lent = loan.clone().map_or_else(|| self.pool.lend(Arc::downgrade(self), patience), Ok);
        let lent = lent.inspect_err(|error| *self.failure.lock() = Some(error.clone()))?;
        Ok(Arc::clone(loan.insert(lent)))
    }
}
