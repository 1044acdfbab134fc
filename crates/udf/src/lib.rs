//! Runs the functions that users bring: native ones in this process, and Hive's in a child JVM.
//!
//! It is given local files, and knows neither the catalog nor where they came from.

mod hive;
mod native;
mod values;

pub use hive::{HiveCall, JvmPool, Lease, Policy};
pub use native::{NativeFunction, NativeLibrary};
