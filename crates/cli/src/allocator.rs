//! The process's allocator.

use std::ffi::c_long;
use std::time::Duration;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const KEPT_MILLIS: c_long = 30_000;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps freed memory for the next query. Getting it anew from the system took up to a fifth of a
/// large query's time. The variable `MIMALLOC_PURGE_DELAY` overrides this.
pub fn keep_freed_memory() {
    // SAFETY: options may be set while no other thread runs, and this is `main`'s first step.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, KEPT_MILLIS) }
}

/// Gives freed memory back at once whenever the process has more than its limit.
pub fn keep_no_more_than(limit_bytes: u64) {
    let (Ok(mut system), Ok(pid)) = (System::new(), sysinfo::get_current_pid()) else { return };
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(CHECK_INTERVAL);
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
            if system.process(pid).is_some_and(|process| process.memory() > limit_bytes) {
                // SAFETY: it may be called from any thread at any time, and frees nothing in use.
                unsafe { libmimalloc_sys::mi_collect(true) }
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_option_has_the_default_of_the_purge_delay() {
        // SAFETY: nothing in the tests sets an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
    }
}
