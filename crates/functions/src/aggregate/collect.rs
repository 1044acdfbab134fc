//! `collect_list` and `collect_set`: a group's values as an array.

use std::collections::HashSet;
use std::sync::Arc;

use super::Aggregate;
use arrow::array::{Array, ArrayRef, AsArray};
use datafusion_common::Result;
use nyala_types::{Type, Value};

use super::fold::{Fold, Target};
use crate::{Argument, Signature};

pub fn type_collect(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    signature.returns = Type::Array(Arc::new(args[0].ty.clone()));
    Ok(())
}

pub fn collect<const DISTINCT: bool>(signature: &Signature) -> Aggregate {
    Collect { returns: signature.returns.clone(), distinct: DISTINCT }.into_aggregate()
}

#[derive(Clone, Debug, Default)]
struct Collected {
    values: Vec<Value>,
    /// The same values, for a set.
    seen: HashSet<Value>,
    pointed_bytes: usize,
}

#[derive(Clone, Debug)]
struct Collect {
    returns: Type,
    distinct: bool,
}

impl Collect {
    fn add(&self, collected: &mut Collected, value: Value) {
        if !self.distinct || collected.seen.insert(value.clone()) {
            collected.pointed_bytes += pointed_bytes(&value);
            collected.values.push(value);
        }
    }

    fn arrays(&self, states: &[Collected]) -> ArrayRef {
        let arrays: Vec<_> = states.iter().map(|s| Value::Nested(s.values[..].into())).collect();
        self.returns.array_of(&arrays)
    }
}

fn pointed_bytes(value: &Value) -> usize {
    match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::Nested(parts) => parts.iter().map(|p| size_of::<Value>() + pointed_bytes(p)).sum(),
        _ => 0,
    }
}

impl Fold for Collect {
    type State = Collected;
    const SLIDES: bool = false;

    fn update(&self, target: Target<Collected>, arguments: &[ArrayRef]) -> Result<()> {
        let values = &arguments[0];
        target.add(self, 0..values.len(), values.nulls(), |collected, row| {
            self.add(collected, Value::from_array(values, row));
        });
        Ok(())
    }

    fn combine(&self, collected: &mut Collected, later: &Collected) {
        later.values.iter().for_each(|value| self.add(collected, value.clone()));
    }

    fn save(&self, states: &[Collected]) -> Vec<ArrayRef> {
        vec![self.arrays(states)]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Collected> {
        let load = |items: Option<ArrayRef>| {
            let mut collected = Collected::default();
            for items in items.iter() {
                (0..items.len())
                    .for_each(|i| self.add(&mut collected, Value::from_array(items, i)));
            }
            collected
        };
        columns[0].as_list::<i32>().iter().map(load).collect()
    }

    fn finish(&self, states: &[Collected]) -> Result<ArrayRef> {
        Ok(self.arrays(states))
    }

    fn heap_bytes(collected: &Collected) -> usize {
        let slots = collected.values.capacity() + collected.seen.capacity();
        slots * size_of::<Value>() + collected.pointed_bytes
    }
}
