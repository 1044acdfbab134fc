//! Impala's types and values, and their Arrow forms.
//!
//! Every [`Type`] has exactly one Arrow form, but several types can share one: all strings are
//! `BinaryView`. Whoever holds an array therefore also holds its `Type`.

mod arrays;
mod data_type;
mod prototype;
pub mod text;
mod value;
pub mod zone;

pub use arrays::arrow_schema;
pub use data_type::{Field, InvalidType, Type};
pub use prototype::{Parameters, Prototype, Role};
pub use value::Value;
