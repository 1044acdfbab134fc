//! Compiles each program once, for all the queries of a process.

use std::collections::HashMap;
use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::kernel::Kernel;
use crate::program::Program;

/// Each takes a few pages.
const MAX_KERNELS: usize = 1024;
/// In the background. Others wait until they are asked for again.
const MAX_COMPILATIONS: usize = 2;

/// Empty while it is being compiled, and `None` if that failed. The code is freed with the last copy.
pub(crate) type Compiled = Arc<OnceLock<Option<Kernel>>>;

/// Whether to wait for a loop that has yet to be compiled, and whom to tell how long that took.
#[derive(Clone)]
pub struct Timing {
    pub waits: bool,
    pub report: Arc<dyn Fn(Duration) + Send + Sync>,
}

#[derive(Default)]
pub struct Compiler(Mutex<Kernels>);

#[derive(Default)]
struct Kernels {
    /// Each with its last use.
    by_program: HashMap<Program, (Compiled, u64)>,
    uses: u64,
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} kernels", self.kernel_count())
    }
}

impl Compiler {
    pub fn kernel_count(&self) -> usize {
        self.0.lock().by_program.len()
    }

    /// `None` if too many others are being compiled.
    pub(crate) fn kernel(&self, program: &Program, timing: &Timing) -> Option<Compiled> {
        let (compiled, is_new) = self.0.lock().entry(program, timing.waits)?;
        if compiled.get().is_none() && (is_new || timing.waits) {
            let (cell, program, report) =
                (Arc::clone(&compiled), program.clone(), Arc::clone(&timing.report));
            let fill = move || _ = cell.get_or_init(|| compile(program, &*report));
            if timing.waits {
                fill();
            } else if std::thread::Builder::new().name("nyala-jit".to_owned()).spawn(fill).is_err()
            {
                compiled.set(None).ok();
            }
        }
        Some(compiled)
    }
}

impl Kernels {
    fn entry(&mut self, program: &Program, waits: bool) -> Option<(Compiled, bool)> {
        self.uses += 1;
        if let Some((compiled, last_use)) = self.by_program.get_mut(program) {
            *last_use = self.uses;
            return Some((Arc::clone(compiled), false));
        }
        let unfinished = self.by_program.values().filter(|(compiled, _)| compiled.get().is_none());
        if !waits && unfinished.count() >= MAX_COMPILATIONS {
            return None;
        }
        if self.by_program.len() >= MAX_KERNELS {
            let oldest = self.by_program.values().map(|(_, last_use)| *last_use).min();
            self.by_program.retain(|_, (_, last_use)| Some(*last_use) != oldest);
        }
        let compiled = Compiled::default();
        self.by_program.insert(program.clone(), (Arc::clone(&compiled), self.uses));
        Some((compiled, true))
    }
}

/// A system may forbid new code, and Cranelift panics on a CPU that it does not know.
fn compile(program: Program, report: &dyn Fn(Duration)) -> Option<Kernel> {
    let started = Instant::now();
    let kernel = catch_unwind(|| Kernel::compile(program)).ok()?;
    report(started.elapsed());
    kernel.inspect_err(|error| tracing::warn!(%error, "could not compile a loop")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Fold, Step};

    #[test]
    fn code_is_shared_until_it_has_gone_unused_for_longest() {
        let program = |value| Program {
            steps: vec![Step::Integer(value)],
            group: None,
            totals: vec![(Fold::Sum, 0)],
        };
        let mut kernels = Kernels::default();
        let [used, unused] =
            [-1, -2].map(|value| Arc::downgrade(&kernels.entry(&program(value), true).unwrap().0));
        for value in 0..MAX_KERNELS as i64 {
            assert!(!kernels.entry(&program(-1), true).unwrap().1);
            assert!(kernels.entry(&program(value), true).unwrap().1);
        }
        assert!(used.upgrade().is_some() && unused.upgrade().is_none());
    }
}
