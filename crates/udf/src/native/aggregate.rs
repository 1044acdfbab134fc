//! A native aggregate function. Its states are bytes here, which spill and travel as a BINARY column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewBuilder, BooleanArray};
use arrow::buffer::{MutableBuffer, NullBuffer};
use arrow::compute::filter;
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{Accumulator, EmitTo, GroupsAccumulator};
use nyala_functions::{Accumulators, Code};
use nyala_types::Type;
use nyala_udf_abi as abi;

use super::exchange::Exchange;

/// A batch of rows may all be new groups, whose states are made before any budget can refuse them.
const MAX_STATE_BYTES: usize = 4096;

#[derive(Debug)]
struct Steps {
    name: Arc<str>,
    state_bytes: usize,
    update: abi::Update,
    merge: abi::Update,
    finish: abi::Finish,
    save: Option<abi::Finish>,
    destroy: Option<unsafe extern "C" fn(*mut abi::Groups)>,
    finishing: Exchange,
    saving: Exchange,
    merging: Exchange,
    /// Rewrites take a NULL to mean a group without rows, if that has another result.
    may_give_null: bool,
}

#[derive(Debug)]
struct NativeAggregate(Arc<Steps>);

pub(super) fn code(name: &Arc<str>, given: abi::Aggregate, returns: &Type) -> Result<Code, String> {
    let abi::Aggregate { update: Some(update), merge: Some(merge), finish: Some(finish), .. } =
        given
    else {
        return Err("it lacks one of update, merge and finish".to_owned());
    };
    if !(1..=MAX_STATE_BYTES).contains(&given.state_size) {
        return Err(format!("its state_size is not from 1 to {MAX_STATE_BYTES}"));
    }
    if given.destroy.is_some() && given.save.is_none() {
        return Err("its states hold pointers, and it lacks save".to_owned());
    }
    let steps = |may_give_null| -> nyala_functions::Result<_> {
        Ok(Arc::new(Steps {
            name: Arc::clone(name),
            state_bytes: given.state_size,
            update,
            merge,
            finish,
            save: given.save,
            destroy: given.destroy,
            finishing: Exchange::new(name, [].into_iter(), returns)?,
            saving: Exchange::new(name, [].into_iter(), &Type::Binary)?,
            merging: Exchange::new(name, [DataType::BinaryView].into_iter(), &Type::Binary)?,
            may_give_null,
        }))
    };
    let of_no_rows = steps(true).and_then(|steps| States::new(&steps, 1).results());
    let steps = of_no_rows.and_then(|result| steps(result.is_null(0)));
    Ok(Code::Aggregate(Arc::new(NativeAggregate(steps.map_err(|error| error.to_string())?))))
}

impl Accumulators for NativeAggregate {
    fn state_types(&self) -> Vec<DataType> {
        vec![DataType::BinaryView]
    }

    fn grouped(&self) -> Box<dyn GroupsAccumulator> {
        Box::new(States::new(&self.0, 0))
    }

    fn ungrouped(&self) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(States::new(&self.0, 1)))
    }

    fn sliding(&self) -> Option<Box<dyn Accumulator>> {
        None
    }
}

#[derive(Debug)]
struct States {
    steps: Arc<Steps>,
    /// Aligned for any C type.
    bytes: MutableBuffer,
    heap_bytes: i64,
    /// Made for the first batch, since the last parameter may repeat.
    updating: Option<Exchange>,
}

impl States {
    fn new(steps: &Arc<Steps>, count: usize) -> Self {
        let bytes = MutableBuffer::from_len_zeroed(count * steps.state_bytes);
        Self { steps: Arc::clone(steps), bytes, heap_bytes: 0, updating: None }
    }

    fn count(&self) -> usize {
        self.bytes.len() / self.steps.state_bytes
    }

    fn as_groups(&mut self, of_row: Option<&[usize]>) -> abi::Groups {
        abi::Groups {
            count: self.count() as i64,
            states: self.bytes.as_mut_ptr().cast(),
            of_row: of_row.map_or(std::ptr::null(), <[_]>::as_ptr),
            heap_size: self.heap_bytes,
        }
    }

    fn add(
        &mut self,
        columns: &[ArrayRef],
        of_row: Option<&[usize]>,
        are_states: bool,
    ) -> Result<()> {
        let nulls =
            columns.iter().fold(None, |all, it| NullBuffer::union(all.as_ref(), it.nulls()));
        if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
            let of_row =
                of_row.map(|all| Vec::from_iter(nulls.valid_indices().map(|row| all[row])));
            let is_whole = BooleanArray::new(nulls.into_inner(), None);
            let columns = columns.iter().map(|column| filter(column, &is_whole));
            return self.add(
                &columns.collect::<Result<Vec<_>, _>>()?,
                of_row.as_deref(),
                are_states,
            );
        }
        let (mut groups, steps) = (self.as_groups(of_row), &*self.steps);
        let (exchange, step) = match &mut self.updating {
            _ if are_states => (&steps.merging, steps.merge),
            Some(exchange) => (&*exchange, steps.update),
            unmade => {
                let types = columns.iter().map(|column| column.data_type().clone());
                (&*unmade.insert(Exchange::new(&steps.name, types, &Type::Binary)?), steps.update)
            }
        };
        // SAFETY: each row's group is among the states, and nothing else uses those meanwhile.
        let run = |call| unsafe { step(&raw const call, &raw mut groups) };
        let outcome = exchange.call(columns.to_vec(), columns[0].len(), run);
        self.heap_bytes = groups.heap_size;
        Ok(outcome?)
    }

    fn give(
        &mut self,
        exchange: &Exchange,
        step: abi::Finish,
    ) -> nyala_functions::Result<ArrayRef> {
        let groups = self.as_groups(None);
        // SAFETY: it only reads the states.
        let run = |call, result| unsafe { step(&raw const call, &raw const groups, result) };
        exchange.compute(Vec::new(), self.count(), run)
    }

    fn results(&mut self) -> nyala_functions::Result<ArrayRef> {
        let steps = Arc::clone(&self.steps);
        let results = self.give(&steps.finishing, steps.finish)?;
        match steps.may_give_null || results.null_count() == 0 {
            true => Ok(results),
            false => {
                Err(steps.finishing.error("gave NULL, though its result for no rows is not NULL"))
            }
        }
    }

    fn saved(&mut self) -> Result<ArrayRef> {
        let steps = Arc::clone(&self.steps);
        if let Some(save) = steps.save {
            return Ok(self.give(&steps.saving, save)?);
        }
        let mut saved = BinaryViewBuilder::with_capacity(self.count());
        self.bytes.chunks(steps.state_bytes).for_each(|state| saved.append_value(state));
        Ok(Arc::new(saved.finish()))
    }

    /// Gives what `read` makes of some states, and destroys those.
    fn emit(
        &mut self,
        emit_to: EmitTo,
        read: impl FnOnce(&mut Self) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let mut rest = MutableBuffer::new(0);
        if let EmitTo::First(count) = emit_to {
            rest.extend_from_slice(&self.bytes[count * self.steps.state_bytes..]);
            self.bytes.truncate(count * self.steps.state_bytes);
        }
        let emitted = read(self);
        self.destroy();
        self.bytes = rest;
        emitted
    }

    fn destroy(&mut self) {
        if let Some(destroy) = self.steps.destroy {
            let mut groups = self.as_groups(None);
            // SAFETY: the states are forgotten just below.
            unsafe { destroy(&raw mut groups) };
            self.heap_bytes = groups.heap_size;
        }
        self.bytes.clear();
    }

    fn size_bytes(&self) -> usize {
        self.bytes.capacity() + usize::try_from(self.heap_bytes).unwrap_or(0)
    }
}

impl Drop for States {
    fn drop(&mut self) {
        self.destroy();
    }
}

impl GroupsAccumulator for States {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.bytes.resize(count * self.steps.state_bytes, 0);
        self.add(arguments, Some(groups), false)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.bytes.resize(count * self.steps.state_bytes, 0);
        self.add(columns, Some(groups), true)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.emit(emit_to, |states| Ok(states.results()?))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit_to, Self::saved)?])
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows = Vec::from_iter(0..arguments[0].len());
        let mut each = Self::new(&self.steps, rows.len());
        each.add(arguments, Some(&rows), false)?;
        Ok(vec![each.saved()?])
    }

    fn size(&self) -> usize {
        self.size_bytes()
    }
}

impl Accumulator for States {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add(arguments, None, false)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(columns, None, true)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results()?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.saved()?, 0)?])
    }

    fn size(&self) -> usize {
        self.size_bytes()
    }
}
