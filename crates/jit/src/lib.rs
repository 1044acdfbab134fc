//! Fused loops over [`Coded`] columns, compiled with Cranelift.
//!
//! `translate` turns the conditions, keys and arguments of an [`Aggregation`] into a `program` of
//! 64-bit steps. It knows each column's least and greatest value, and gives up unless those prove that
//! nothing overflows. So a loop has no check, and every error is left to the vectorized path.

mod aggregation;
mod axes;
mod coded;
mod compiler;
mod emit;
mod folding;
mod kernel;
mod program;
mod translate;

pub use aggregation::Aggregation;
pub use coded::{Coded, Codes, Meaning};
pub use compiler::{Compiler, Timing};
pub use folding::{Folder, Folding, Groups};
