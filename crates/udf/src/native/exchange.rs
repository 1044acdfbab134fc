//! Hands a batch to native code, and takes its result, through Arrow's C data interface.

use std::ptr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StructArray, make_array};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use nyala_functions::{Error, Result};
use nyala_types::Type;
use nyala_udf_abi as abi;

use super::text_at;
use crate::values::check_range;

/// The types of one kind of call.
#[derive(Debug)]
pub(super) struct Exchange {
    name: Arc<str>,
    fields: Fields,
    returns: Type,
    argument_types: FFI_ArrowSchema,
    result_type: FFI_ArrowSchema,
}

// SAFETY: nothing changes the schemas once they are made.
unsafe impl Sync for Exchange {}

impl Exchange {
    pub fn new(
        name: &Arc<str>,
        arguments: impl Iterator<Item = DataType>,
        returns: &Type,
    ) -> Result<Self> {
        let fields = Fields::from_iter(arguments.map(|ty| Field::new("", ty, true)));
        Ok(Self {
            name: Arc::clone(name),
            argument_types: FFI_ArrowSchema::try_from(DataType::Struct(fields.clone()))?,
            result_type: FFI_ArrowSchema::try_from(returns.to_arrow())?,
            fields,
            returns: returns.clone(),
        })
    }

    pub fn call(
        &self,
        arguments: Vec<ArrayRef>,
        rows: usize,
        function: impl FnOnce(abi::Call) -> abi::Failure,
    ) -> Result<()> {
        let batch = StructArray::try_new_with_length(self.fields.clone(), arguments, None, rows)?;
        let arguments = FFI_ArrowArray::new(&batch.into_data());
        let failure = function(abi::Call {
            arguments: &raw const arguments,
            argument_types: &raw const self.argument_types,
            result_type: &raw const self.result_type,
            is_constant: ptr::null(),
            state: ptr::null_mut(),
        });
        // SAFETY: a failure is a C string.
        unsafe { text_at(failure) }
            .map_or(Ok(()), |message| Err(self.error(&format!("failed: {message}"))))
    }

    /// As [`Self::call`], for a function that gives a result for each of the `rows`.
    pub fn compute(
        &self,
        arguments: Vec<ArrayRef>,
        rows: usize,
        function: impl FnOnce(abi::Call, *mut FFI_ArrowArray) -> abi::Failure,
    ) -> Result<ArrayRef> {
        let mut result = FFI_ArrowArray::empty();
        self.call(arguments, rows, |call| function(call, &raw mut result))?;
        if result.is_released() || result.len() != rows {
            return Err(self.error(&format!("gave {} results for {rows} rows", result.len())));
        }
        // SAFETY: it has the type that it was asked for. What can be checked is, before any use.
        let data = unsafe { from_ffi_and_data_type(result, self.returns.to_arrow()) };
        let data = data.and_then(|data| data.validate_full().map(|()| data));
        let array = make_array(
            data.map_err(|error| self.error(&format!("gave a malformed array: {error}")))?,
        );
        check_range(&self.name, &array, &self.returns).map(|()| array)
    }

    pub fn error(&self, what_it_did: &str) -> Error {
        Error::Evaluation(format!("{}() {what_it_did}", self.name))
    }
}
