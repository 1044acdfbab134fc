//! One step of an evaluator, and how it is made from an expression.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{is_null, not};
use arrow::datatypes::DataType;
use nyala_functions::{
    Argument, Context, Error, Kernel, Result, Vector, can_fail, cast_can_fail, cast_kernel,
    compare_kernel, kernel,
};
use nyala_types::{Type, Value};

use super::membership::Membership;
use super::rows::Rows;
use super::{choice, logic, nested};
use crate::{ColumnId, Expr, Op};

pub(super) struct Node {
    step: Step,
    args: Vec<Node>,
    pub ty: DataType,
    /// Whether it or a node below it can raise an error or has an effect.
    pub is_sensitive: bool,
    /// A guess at the time for one row, with the nodes below it. Comparing two numbers is 1.
    pub cost: usize,
}

enum Step {
    Column(usize),
    Constant(Vector),
    Kernel(Kernel),
    Not,
    IsNull,
    /// OR if TRUE decides the result, AND if FALSE does.
    Connective {
        decisive: bool,
    },
    In(Box<Membership>),
    Case,
    Coalesce,
    Hold,
    Held,
}

impl Node {
    pub fn new(expr: &Expr, layout: &[ColumnId], context: &Context) -> Result<Self> {
        let args = expr.args.iter().map(|arg| Self::new(arg, layout, context));
        let mut args = args.collect::<Result<Vec<_>>>()?;
        let is_volatile = expr.op.is_volatile();
        let is_leaf = matches!(expr.op, Op::Column(_) | Op::Literal(_));
        let is_constant = !is_leaf && !is_volatile && args.iter().all(Self::is_constant);
        let operand = |index: usize| &expr.args[index].ty;
        let mut is_sensitive = is_volatile;
        let step = match &expr.op {
            Op::Column(id) => Step::Column(position(layout, *id)?),
            Op::Literal(value) => Step::Constant(Vector::constant(value, &expr.ty)),
            Op::DropParts => Step::Kernel(nested::drop_parts(expr.ty.to_arrow())),
            Op::Cast => {
                is_sensitive |= cast_can_fail(operand(0), &expr.ty);
                Step::Kernel(cast_kernel(operand(0), &expr.ty, context)?)
            }
            Op::Call(name) => {
                let described = describe(&expr.args, &args);
                is_sensitive |= can_fail(name, &described, &expr.ty);
                Step::Kernel(kernel(name, &described, &expr.ty, context)?)
            }
            Op::User(function) => {
                is_sensitive = true;
                Step::Kernel(function.kernel(&describe(&expr.args, &args), context)?)
            }
            Op::Compare(comparison) => {
                Step::Kernel(compare_kernel(*comparison, operand(0), operand(1))?)
            }
            Op::And => Step::Connective { decisive: false },
            Op::Or => Step::Connective { decisive: true },
            Op::Not => Step::Not,
            Op::IsNull => Step::IsNull,
            Op::In => Step::In(Box::new(Membership::take_from(&mut args, operand(0))?)),
            Op::Case => Step::Case,
            Op::Coalesce => Step::Coalesce,
            Op::Hold => Step::Hold,
            Op::Held => Step::Held,
            Op::Field(name) => Step::Kernel(nested::field(Arc::clone(name))),
            Op::RowId => Step::Kernel(nested::row_ids(context.executor_rank)),
        };
        let node = Self {
            step,
            ty: expr.ty.to_arrow(),
            is_sensitive: is_sensitive || args.iter().any(|arg| arg.is_sensitive),
            cost: own_cost(expr) + args.iter().map(|arg| arg.cost).sum::<usize>(),
            args,
        };
        Ok(if is_constant { node.folded() } else { node })
    }

    /// A constant that fails is left as it is, to raise its error if a row ever reaches it.
    fn folded(self) -> Self {
        match self.evaluate(&Rows::all(&[], 1)) {
            Ok(vector) => {
                let step = Step::Constant(Vector::Constant(Arc::clone(vector.array())));
                Self { step, args: Vec::new(), ty: self.ty, is_sensitive: false, cost: 0 }
            }
            Err(_) => Self { is_sensitive: true, ..self },
        }
    }

    fn is_constant(&self) -> bool {
        matches!(self.step, Step::Constant(_))
    }

    pub fn constant(&self) -> Option<Value> {
        match &self.step {
            Step::Constant(vector) => Some(Value::from_array(vector.array(), 0)),
            _ => None,
        }
    }

    /// There must be at least one row.
    pub fn evaluate(&self, rows: &Rows) -> Result<Vector> {
        let operand = || self.args[0].evaluate(rows)?.into_array(rows.count());
        Ok(Vector::Column(match &self.step {
            Step::Column(index) => rows.column(*index)?,
            Step::Constant(vector) => return Ok(vector.clone()),
            Step::Kernel(kernel) => {
                let args = self.args.iter().map(|arg| arg.evaluate(rows));
                kernel(&args.collect::<Result<Vec<_>>>()?, rows.count())?
            }
            Step::Not => Arc::new(not(operand()?.as_boolean())?),
            Step::IsNull => Arc::new(is_null(&operand()?)?),
            Step::Connective { decisive } => {
                Arc::new(logic::evaluate(&self.args, *decisive, rows)?)
            }
            Step::In(membership) => {
                Arc::new(membership.evaluate(operand()?, &self.args[1..], rows)?)
            }
            Step::Case => choice::case(&self.args, rows, &self.ty)?,
            Step::Coalesce => choice::coalesce(&self.args, rows, &self.ty)?,
            Step::Hold => return self.args[1].evaluate(&rows.holding(operand()?)),
            Step::Held => rows.held()?,
        }))
    }

    /// The rows for which a BOOLEAN node is `wanted`. This is less work than its value, as NULL
    /// need not be told from the other answer.
    pub fn select(&self, rows: &Rows, wanted: bool) -> Result<BooleanBuffer> {
        match self.step {
            Step::Not => self.args[0].select(rows, !wanted),
            Step::Connective { decisive } => logic::select(&self.args, decisive, rows, wanted),
            _ => Ok(logic::rows_with(&self.evaluate_boolean(rows)?, wanted)),
        }
    }

    pub fn evaluate_boolean(&self, rows: &Rows) -> Result<BooleanArray> {
        Ok(self.evaluate(rows)?.into_array(rows.count())?.as_boolean().clone())
    }
}

fn describe(args: &[Expr], nodes: &[Node]) -> Vec<Argument> {
    let argument =
        |(arg, node): (&Expr, &Node)| Argument { ty: arg.ty.clone(), constant: node.constant() };
    args.iter().zip(nodes).map(argument).collect()
}

fn position(layout: &[ColumnId], id: ColumnId) -> Result<usize> {
    layout.iter().position(|known| *known == id).ok_or_else(|| {
        Error::Analysis(format!(
            "Internal error: column c{} is not among an operator's inputs",
            id.0
        ))
    })
}

fn own_cost(expr: &Expr) -> usize {
    let is_text = |ty: &Type| ty.to_arrow() == DataType::BinaryView;
    let has_text = is_text(&expr.ty) || expr.args.first().is_some_and(|arg| is_text(&arg.ty));
    match (&expr.op, has_text) {
        (Op::Column(_) | Op::Literal(_) | Op::And | Op::Or | Op::Not | Op::IsNull, _) => 0,
        (Op::Compare(_), false)
        | (Op::Field(_) | Op::DropParts | Op::RowId | Op::Hold | Op::Held, _) => 1,
        (Op::Compare(_), true) | (Op::Cast | Op::Call(_) | Op::In, false) => 3,
        (Op::In | Op::Case | Op::Coalesce, _) => 8,
        (Op::Cast | Op::Call(_), true) => 60,
        (Op::User(_), _) => 200,
    }
}
