//! A machine's variables: declaring, reading and assigning them, and the expressions over them.

use std::sync::Arc;

use nyala_engine::Variable;
use nyala_types::{Field, Type, Value};

use super::{Machine, Result};
use crate::cursor::{Cursor, Row};
use crate::datum::{Cell, Datum, Unknown};
use crate::exception::Exception;
use crate::program::{Attribute, Mentions, Reference, Shape, SlotId, Target, Term};
use crate::{function, run};

#[derive(Clone)]
pub(super) enum Slot {
    /// Also a cursor that is closed.
    Empty,
    Scalar(Cell),
    Record(Vec<(String, Cell)>),
    Cursor(Cursor),
    Caught(Arc<Exception>),
}

/// The values of the names that a statement or an expression mentions.
#[derive(Default)]
pub(super) struct Gathered {
    pub variables: Vec<Variable>,
    pub unknowns: Vec<(String, Unknown)>,
}

impl Gathered {
    pub fn add(&mut self, name: String, Datum { ty, value, unknown }: Datum) {
        self.unknowns.extend(unknown.map(|unknown| (name.clone(), unknown)));
        self.variables.push(Variable { name, ty, value });
    }
}

impl Slot {
    pub fn record_of(fields: &[Field]) -> Self {
        Self::Record(fields.iter().map(Cell::of_field).collect())
    }

    pub fn row(&self) -> Row {
        match self {
            Self::Scalar(cell) => vec![cell.datum.clone()],
            Self::Record(cells) => cells.iter().map(|(_, cell)| cell.datum.clone()).collect(),
            _ => Row::new(),
        }
    }

    fn cell(&self, field: Option<&str>) -> Option<&Cell> {
        match (self, field) {
            (Self::Scalar(cell), None) => Some(cell),
            (Self::Record(cells), Some(field)) => {
                cells.iter().find(|it| it.0 == field).map(|it| &it.1)
            }
            _ => None,
        }
    }

    fn cells_mut(&mut self, field: Option<&str>) -> Vec<&mut Cell> {
        match (self, field) {
            (Self::Scalar(cell), None) => vec![cell],
            (Self::Record(cells), None) => cells.iter_mut().map(|it| &mut it.1).collect(),
            (Self::Record(cells), Some(field)) => {
                Vec::from_iter(cells.iter_mut().find(|it| it.0 == field).map(|it| &mut it.1))
            }
            _ => Vec::new(),
        }
    }
}

fn no_such_field(target: &Target) -> Exception {
    Exception::wrong(format!("'{}' is no field of a record", target.name))
}

impl Machine {
    pub(super) fn declare(
        &mut self,
        slot: SlotId,
        shape: &Shape,
        is_required: bool,
        initial: Option<&Term>,
    ) -> Result<()> {
        self.frame.slots[slot] = self.slot_of(shape)?;
        if let Slot::Scalar(cell) = &mut self.frame.slots[slot] {
            cell.is_required = is_required;
        }
        let parameter = self.frame.program.parameters.iter().position(|it| it.slot == slot);
        let given = parameter.and_then(|index| self.frame.given.get_mut(index)?.take());
        match given.map(Ok).or_else(|| initial.map(|term| self.evaluate_row(term))) {
            Some(row) => {
                self.store(&Target { slot, field: None, name: "the variable".to_owned() }, row?)
            }
            None => Ok(()),
        }
    }

    fn slot_of(&self, shape: &Shape) -> Result<Slot> {
        let database = &self.frame.program.database;
        Ok(match shape {
            Shape::Declared(declared) => Slot::Scalar(Cell::new(declared.clone())),
            Shape::Like(target) => match &self.frame.slots[target.slot] {
                Slot::Record(cells) if target.field.is_none() => Slot::Record(
                    cells
                        .iter()
                        .map(|(name, it)| (name.clone(), Cell::new(it.declared.clone())))
                        .collect(),
                ),
                slot => {
                    let model =
                        slot.cell(target.field.as_deref()).ok_or_else(|| no_such_field(target))?;
                    Slot::Scalar(Cell::new(model.declared.clone()))
                }
            },
            Shape::Column { table, column } => {
                Slot::Scalar(Cell::of_field(&self.run.column(database, table, column)?).1)
            }
            Shape::Table(table) => Slot::record_of(&self.run.columns_of_table(database, table)?),
            Shape::Query(query) => {
                let mut variables = self.gather(&query.mentions)?.variables;
                // The cursor's parameters have no values yet, and LIMIT takes no NULL.
                let unset =
                    variables.iter_mut().filter(|it| it.ty.is_integer() && it.value.is_null());
                unset.for_each(|variable| variable.value = Value::Int(1));
                let request = self.request(query, variables);
                Slot::record_of(&self.run.columns_of(&request)?)
            }
        })
    }

    /// Of a slot that the compiler has made for its own use.
    pub(super) fn scalar(&mut self, slot: SlotId) -> Result<&mut Cell> {
        match &mut self.frame.slots[slot] {
            Slot::Scalar(cell) => Ok(cell),
            _ => Err(Exception::wrong("The bounds of a loop are no numbers")),
        }
    }

    pub(super) fn set(&mut self, slot: SlotId, datum: Datum) -> Result<()> {
        let run = Arc::clone(&self.run);
        self.scalar(slot)?.assign(datum, run.host.context())
    }

    /// What is assigned in doubt may keep its old value.
    pub(super) fn assign(&mut self, target: &Target, mut row: Row) -> Result<()> {
        if let Some(doubt) = self.doubt() {
            row.iter_mut().for_each(|datum| datum.unknown = datum.unknown.max(Some(doubt.cause)));
        }
        self.store(target, row)
    }

    /// A record takes a value for each field, or one NULL for all.
    pub(super) fn store(&mut self, target: &Target, mut row: Row) -> Result<()> {
        let cells = self.frame.slots[target.slot].cells_mut(target.field.as_deref());
        if cells.is_empty() && self.scout.is_none() {
            return Err(no_such_field(target));
        }
        if let [only @ Datum { ty: Type::Null, .. }] = &row[..] {
            row = vec![only.clone(); cells.len()];
        }
        if cells.len() != row.len() {
            let (name, wanted, given) = (&target.name, cells.len(), row.len());
            return Err(Exception::wrong(format!(
                "{given} value(s) are given to {name}, which takes {wanted}"
            )));
        }
        cells
            .into_iter()
            .zip(row)
            .try_for_each(|(cell, datum)| cell.assign(datum, self.run.host.context()))
    }

    /// To one record, or to a variable for each value.
    pub(super) fn assign_all(&mut self, targets: &[Target], row: Row) -> Result<()> {
        match targets {
            [only] => self.assign(only, row),
            _ if targets.len() != row.len() => Err(Exception::wrong(format!(
                "INTO has {} variables for {} column(s)",
                targets.len(),
                row.len()
            ))),
            _ => targets
                .iter()
                .zip(row)
                .try_for_each(|(target, datum)| self.assign(target, vec![datum])),
        }
    }

    pub(super) fn assign_unknown(&mut self, targets: &[Target], unknown: Unknown) -> Result<()> {
        targets.iter().try_for_each(|target| self.assign(target, vec![Datum::unknown(unknown)]))
    }

    /// `None` for a whole record, or a field that there is not: in SQL that may be a column.
    fn read(&self, reference: &Reference) -> Result<Option<Datum>> {
        Ok(Some(match reference {
            Reference::Variable(Target { slot, field, .. }) => {
                return Ok(self.frame.slots[*slot]
                    .cell(field.as_deref())
                    .map(|cell| cell.datum.clone()));
            }
            Reference::Attribute(cursor, attribute) => self.attribute(*cursor, *attribute)?,
            Reference::ErrorCode => {
                Datum::integer(self.caught().map_or(0, |it| it.identity.code().into()))
            }
            Reference::ErrorMessage => Datum::new(
                Value::string(self.caught().map(|it| it.error.to_string()).unwrap_or_default()),
                Type::String,
            ),
        }))
    }

    fn attribute(&self, cursor: Option<SlotId>, attribute: Attribute) -> Result<Datum> {
        let (count, has_found) = match (cursor, attribute) {
            (_, Attribute::IsOpen) => {
                return Ok(Datum::boolean(Some(
                    cursor.is_some_and(|it| matches!(self.frame.slots[it], Slot::Cursor(_))),
                )));
            }
            (None, _) => {
                (self.row_count.clone(), self.row_count.value.as_int().map(|rows| rows > 0))
            }
            (Some(slot), _) => {
                let Slot::Cursor(cursor) = &self.frame.slots[slot] else {
                    return Err(super::sql::not_open());
                };
                (
                    Datum { unknown: cursor.unknown, ..Datum::integer(cursor.fetched_count) },
                    cursor.has_found,
                )
            }
        };
        Ok(match attribute {
            Attribute::Found => Datum { unknown: count.unknown, ..Datum::boolean(has_found) },
            Attribute::NotFound => {
                Datum { unknown: count.unknown, ..Datum::boolean(has_found.map(|it| !it)) }
            }
            _ => count,
        })
    }

    pub(super) fn gather(&self, mentions: &Mentions) -> Result<Gathered> {
        let mut gathered = Gathered::default();
        // All are read at once, though `c%ISOPEN AND c%FOUND` would stop at the first.
        let is_guarded =
            || mentions.iter().any(|it| matches!(it.1, Reference::Attribute(_, Attribute::IsOpen)));
        for (name, reference) in mentions {
            match self.read(reference) {
                Err(_) if is_guarded() => {
                    gathered.add(name.clone(), Datum::new(Value::Null, Type::Null))
                }
                read => read?.into_iter().for_each(|datum| gathered.add(name.clone(), datum)),
            }
        }
        Ok(gathered)
    }

    pub(super) fn evaluate(&self, term: &Term) -> Result<Datum> {
        if let Some(datum) = term.as_reference().map(|it| self.read(it)).transpose()?.flatten() {
            return Ok(datum);
        }
        let Gathered { variables, unknowns } = self.gather(&term.mentions)?;
        if let Some(unknown) = unknowns.iter().map(|(_, unknown)| *unknown).max() {
            return Ok(Datum::unknown(unknown));
        }
        let bound = self.run.bind(&self.frame.program.database, term, &variables);
        let is_repeatable = bound.as_ref().is_ok_and(|it| !it.is_volatile && !it.reads_the_clock);
        if let Some(scout) = self.scout.as_ref().filter(|_| !is_repeatable) {
            // Its value is known once the machine itself has got here.
            return Ok(Datum::unknown(scout.latest()));
        }
        let (bound, depth) = (bound?, self.outer_depth + self.callers.len() + 1);
        function::calling(depth, || run::evaluate(&bound, &variables))
    }

    /// It may also be a whole record.
    pub(super) fn evaluate_row(&self, term: &Term) -> Result<Row> {
        match term.as_reference() {
            Some(Reference::Variable(Target { slot, field: None, .. })) => {
                Ok(self.frame.slots[*slot].row())
            }
            _ => self.evaluate(term).map(|datum| vec![datum]),
        }
    }
}
