//! Loops over slices, in the widest instructions that the CPU has.
//!
//! The binary is built for any CPU of its architecture. On x86-64, code under [`widest!`] is compiled
//! a second time for AVX2, and the CPU decides at run time which copy runs.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod bits;
mod unpack;

pub use bits::{set_positions, spread};
pub use unpack::Unpacker;

/// Evaluates an expression with the widest instructions. They reach only the code that is inlined
/// into it, and `?` or `return` leaves only the expression.
#[macro_export]
macro_rules! widest {
    ($work:expr) => {
        $crate::run_widest(
            #[inline(always)]
            || $work,
        )
    };
}

#[doc(hidden)]
#[inline(always)]
pub fn run_widest<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(cpu) = avx2::Cpu::detect() {
        return cpu.run(work);
    }
    work()
}

/// Starts to load a value into the cache, so that the misses of a loop overlap.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch reads nothing that the program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
