//! Presents our accumulators to DataFusion as an aggregate function with fixed types.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Volatility};

use crate::{Error, Signature};

pub trait Accumulators: Debug + Send + Sync {
    fn state_types(&self) -> Vec<DataType>;
    fn grouped(&self) -> Box<dyn GroupsAccumulator>;
    fn ungrouped(&self) -> Result<Box<dyn Accumulator>>;
    /// One that can also drop its oldest rows, if the function has one.
    fn sliding(&self) -> Option<Box<dyn Accumulator>>;

    fn running(&self) -> Option<Box<dyn Running>> {
        None
    }
}

/// An aggregate of all the rows of a partition so far.
pub trait Running: Send {
    /// Takes more rows, among which `restarts` marks those that start a partition. Gives the result
    /// before each of the `cuts`, which include the restarts, or else the result after every row.
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        restarts: &BooleanBuffer,
        cuts: Option<&[u32]>,
    ) -> Result<ArrayRef>;

    /// What it holds of the open partition, if that grows with its rows.
    fn heap_bytes(&self) -> usize {
        0
    }
}

pub fn new(signature: &Signature, accumulators: Arc<dyn Accumulators>) -> AggregateUDF {
    AggregateUDF::new_from_impl(Udf {
        signature: signature.clone(),
        any_arguments: datafusion_expr::Signature::variadic_any(Volatility::Immutable),
        accumulators,
    })
}

#[derive(Debug)]
struct Udf {
    signature: Signature,
    any_arguments: datafusion_expr::Signature,
    accumulators: Arc<dyn Accumulators>,
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.signature == other.signature
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.signature.hash(state);
    }
}

impl AggregateUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.signature.name
    }

    fn signature(&self) -> &datafusion_expr::Signature {
        &self.any_arguments
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.signature.returns.to_arrow())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = self.accumulators.state_types().into_iter().enumerate();
        let name = |index: usize| format_state_name(args.name, &index.to_string());
        Ok(types.map(|(index, ty)| Arc::new(Field::new(name(index), ty, true))).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.accumulators.ungrouped()
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.accumulators.grouped())
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.accumulators.sliding().ok_or_else(|| {
            let name = self.name();
            Error::Analysis(format!("{name}() needs a window that starts at UNBOUNDED PRECEDING"))
                .into()
        })
    }

    /// The result over an empty frame.
    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        self.accumulators.ungrouped()?.evaluate()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
