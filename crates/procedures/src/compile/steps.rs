//! The statements of a block.

use std::sync::Arc;

use itertools::Itertools;
use nyala_engine::Result;
use nyala_syntax::ast::{BinaryOperator, Expr, ExprKind, Ident, Literal, Position};
use nyala_syntax::procedural::{self as tree, LoopKind, ProcedureCall, Step, StepKind};
use nyala_types::Type;

use super::{Compiler, CursorDefinition, Meaning, dotted, error_at, term_of, unsupported};
use crate::datum::Declared;
use crate::exception;
use crate::machine::match_arguments;
use crate::program::{Address, Argument, Call, Op, Reference, Shape, SlotId, Target, Term};

/// No name that a user writes.
const SELECTOR: &str = "(selector)";

#[derive(Default)]
pub(super) struct Loop {
    label: Option<String>,
    exits: Vec<Address>,
    continues: Vec<Address>,
    /// The cursor that it has opened.
    cursor: Option<SlotId>,
}

pub(super) fn refuse_package(path: &[Ident]) -> Result<()> {
    match path.len() > 1 && ["dbms_", "utl_"].iter().any(|start| path[0].name.starts_with(start)) {
        true => Err(unsupported(path[0].at, dotted(path).to_uppercase())),
        false => Ok(()),
    }
}

impl Compiler {
    pub(super) fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, Step { kind, at }: &Step) -> Result<()> {
        self.line = at.line;
        let op = match kind {
            StepKind::Nothing => return Ok(()),
            StepKind::Block(block) => return self.scoped(|it| it.block_in_scope(block)),
            StepKind::If { branches, otherwise } => {
                return self.choice(None, branches, Some(otherwise));
            }
            StepKind::Case { selector, branches, otherwise } => {
                let selector = selector.as_ref().map(|term| self.term(term)).transpose()?;
                let selector =
                    selector.map(|term| self.hidden(Shape::Declared(Declared::Any), Some(term)));
                return self.choice(selector, branches, otherwise.as_deref());
            }
            StepKind::Loop { label, kind, steps } => {
                return self.scoped(|it| it.looping(label.as_ref(), kind, steps));
            }
            StepKind::Leave { continues, label, condition } => {
                return self.leave(*continues, label.as_ref(), condition.as_ref(), *at);
            }
            StepKind::Call(call) => return self.call(call, false),
            StepKind::Open(call) => return self.open(call, false).map(drop),
            StepKind::Assign { target, value } => {
                Op::Assign { target: self.target(target)?, value: self.term(value)? }
            }
            StepKind::Return(value) => {
                self.give_result(value.as_ref(), *at).map(|()| Op::Return)?
            }
            StepKind::Raise(Some(name)) => {
                let (identity, name) = (self.exception(name)?, name.name.to_uppercase());
                Op::Raise { identity, message: format!("The exception {name} was raised") }
            }
            StepKind::Raise(None) => match self.handling.last() {
                Some(slot) => Op::RaiseAgain(*slot),
                None => return Err(error_at(*at, "Outside a handler, RAISE needs an exception")),
            },
            StepKind::Fetch { cursor, into } => {
                Op::Fetch { cursor: self.cursor(cursor)?.slot, into: self.targets(into)? }
            }
            StepKind::Close(cursor) => {
                Op::Close { cursor: self.cursor(cursor)?.slot, must_be_open: true }
            }
            StepKind::Sql(sql) => Op::Sql { sql: self.sql(sql)?, into: self.targets(&sql.into)? },
            StepKind::Execute { text, into, using } => Op::Execute {
                text: self.text(text)?,
                into: self.targets(into)?,
                using: using.iter().map(|term| self.term(term)).try_collect()?,
            },
        };
        self.emit(op);
        Ok(())
    }

    fn targets(&self, paths: &[Vec<Ident>]) -> Result<Vec<Target>> {
        paths.iter().map(|path| self.target(path)).collect()
    }

    /// As `||` would write it.
    fn text(&self, term: &tree::Term) -> Result<Arc<Term>> {
        let expr = Expr { kind: ExprKind::DoublePipe(vec![term.expr.clone()]), at: term.expr.at };
        Ok(term_of(expr, self.mentions(&term.mentions, false)?))
    }

    fn give_result(&mut self, value: Option<&tree::Term>, at: Position) -> Result<()> {
        match (self.program.result, value) {
            (Some(slot), Some(value)) => {
                let target = Target { slot, field: None, name: "the result".to_owned() };
                self.emit(Op::Assign { target, value: self.term(value)? });
                Ok(())
            }
            (Some(_), None) => Err(error_at(at, "In a function, RETURN needs a value")),
            (None, Some(_)) => Err(error_at(at, "Only a function can RETURN a value")),
            (None, None) => Ok(()),
        }
    }

    fn branch(&mut self, condition: Arc<Term>) -> Address {
        self.emit(Op::Branch { condition, otherwise: 0, end: 0 })
    }

    fn land_otherwise(&mut self, branch: Option<Address>) {
        let here = self.here();
        if let Some(Op::Branch { otherwise, .. }) = branch.map(|it| &mut self.program.code[it].op) {
            *otherwise = here;
        }
    }

    fn choice(
        &mut self,
        selector: Option<SlotId>,
        branches: &[(tree::Term, Vec<Step>)],
        otherwise: Option<&[Step]>,
    ) -> Result<()> {
        let (line, mut ends) = (self.line, Vec::new());
        for (condition, steps) in branches {
            self.line = condition.expr.at.line;
            let branch = self.branch(self.condition(selector, condition)?);
            self.steps(steps)?;
            ends.extend([branch, self.emit(Op::Jump(0))]);
            self.land_otherwise(Some(branch));
        }
        self.line = line;
        match otherwise {
            Some(steps) => self.steps(steps)?,
            None => {
                let message = "CASE_NOT_FOUND: no WHEN applies, and there is no ELSE".to_owned();
                self.emit(Op::Raise { identity: exception::CASE_NOT_FOUND, message });
            }
        }
        self.land(ends);
        Ok(())
    }

    fn condition(&self, selector: Option<SlotId>, term: &tree::Term) -> Result<Arc<Term>> {
        let Some(slot) = selector else { return self.term(term) };
        let (name, at) = (SELECTOR.to_owned(), term.expr.at);
        let left =
            Box::new(Expr { kind: ExprKind::Path(vec![Ident { name: name.clone(), at }]), at });
        let kind = ExprKind::Binary {
            operator: BinaryOperator::Equal,
            left,
            right: Box::new(term.expr.clone()),
        };
        let mut mentions = self.mentions(&term.mentions, false)?;
        mentions.push((name.clone(), Reference::Variable(Target { slot, field: None, name })));
        Ok(term_of(Expr { kind, at }, mentions))
    }

    fn looping(&mut self, label: Option<&Ident>, kind: &LoopKind, steps: &[Step]) -> Result<()> {
        let (test, cursor) = match kind {
            LoopKind::Endless => (None, None),
            LoopKind::While(condition) => (Some(self.branch(self.term(condition)?)), None),
            LoopKind::Range { index, is_reversed, low, high } => {
                (Some(self.range(index, *is_reversed, [low, high])?), None)
            }
            LoopKind::Cursor { record, cursor } => {
                let cursor = self.open(cursor, true)?;
                (Some(self.next_row(cursor, record)?), Some(cursor))
            }
            LoopKind::Query { record, query } => {
                let cursor = self.new_slot();
                self.emit(Op::Open { cursor, query: self.sql(query)?, is_for_loop: true });
                (Some(self.next_row(cursor, record)?), Some(cursor))
            }
        };
        let start = test.unwrap_or(self.here());
        self.loops.push(Loop { label: label.map(|it| it.name.clone()), cursor, ..Loop::default() });
        self.steps(steps)?;
        let Loop { exits, continues, .. } = self.loops.pop().unwrap_or_default();
        self.land(continues);
        self.emit(Op::Jump(start));
        self.land(exits.into_iter().chain(test));
        self.land_otherwise(test);
        if let Some(cursor) = cursor {
            self.emit(Op::Close { cursor, must_be_open: false });
        }
        Ok(())
    }

    fn range(
        &mut self,
        name: &Ident,
        is_reversed: bool,
        bounds: [&tree::Term; 2],
    ) -> Result<Address> {
        let mut bound = |term| {
            let (slot, initial) = (self.new_slot(), Some(self.term(term)?));
            let shape = Shape::Declared(Declared::Sql(Type::BigInt));
            self.emit(Op::Declare { slot, shape, is_required: true, initial });
            Result::<_>::Ok(slot)
        };
        let (low, high) = (bound(bounds[0])?, bound(bounds[1])?);
        let (next, last, step) = if is_reversed { (high, low, -1) } else { (low, high, 1) };
        let index = self.hidden(Shape::Declared(Declared::Number(None)), None);
        self.define(name, Meaning::Variable { slot: index, is_constant: true })?;
        Ok(self.emit(Op::Count { index, next, last, step, end: 0 }))
    }

    fn next_row(&mut self, cursor: SlotId, name: &Ident) -> Result<Address> {
        let record = self.new_slot();
        self.define(name, Meaning::Variable { slot: record, is_constant: false })?;
        Ok(self.emit(Op::NextRow { cursor, record, end: 0 }))
    }

    fn leave(
        &mut self,
        continues: bool,
        label: Option<&Ident>,
        condition: Option<&tree::Term>,
        at: Position,
    ) -> Result<()> {
        let is_meant = |it: &Loop| label.is_none_or(|label| it.label.as_ref() == Some(&label.name));
        let depth = self.loops.iter().rposition(is_meant).ok_or_else(|| match label {
            Some(label) => {
                error_at(label.at, format!("No loop around this has the label '{}'", label.name))
            }
            None => error_at(at, "EXIT and CONTINUE stand only in a loop"),
        })?;
        let branch =
            condition.map(|term| self.term(term)).transpose()?.map(|term| self.branch(term));
        for cursor in self.loops[depth + 1..].iter().filter_map(|inner| inner.cursor).collect_vec()
        {
            self.emit(Op::Close { cursor, must_be_open: false });
        }
        let (jump, left) = (self.emit(Op::Jump(0)), &mut self.loops[depth]);
        if continues { &mut left.continues } else { &mut left.exits }.push(jump);
        self.land_otherwise(branch);
        self.land(branch);
        Ok(())
    }

    fn open(
        &mut self,
        ProcedureCall { name, args }: &ProcedureCall,
        is_for_loop: bool,
    ) -> Result<SlotId> {
        let (at, name) = (name[0].at, dotted(name));
        let CursorDefinition { slot, parameters, query } =
            &*self.cursor(&Ident { name: name.clone(), at })?;
        let names = parameters.iter().map(|(target, _)| target.name.as_str()).collect_vec();
        let given = args.iter().map(|(name, _)| name.as_ref().map(|it| it.name.as_str()));
        let places = match_arguments(&name, &names, given).map_err(|why| error_at(at, why))?;
        for ((target, default), place) in parameters.iter().zip(places) {
            let value =
                place.map(|place| self.term(&args[place].1)).transpose()?.or(default.clone());
            let value = value.ok_or_else(|| {
                error_at(at, format!("{name} needs a value for '{}'", target.name))
            })?;
            self.emit(Op::Assign { target: target.clone(), value });
        }
        self.emit(Op::Open { cursor: *slot, query: Arc::clone(query), is_for_loop });
        Ok(*slot)
    }

    pub(super) fn call(
        &mut self,
        ProcedureCall { name, args }: &ProcedureCall,
        gives_results: bool,
    ) -> Result<()> {
        let (written, at) = (dotted(name), name[0].at);
        let op = match (written.as_str(), &args[..]) {
            ("dbms_output.put_line", [(_, text)]) => {
                Op::Write { text: self.text(text)?, ends_line: true }
            }
            ("dbms_output.put", [(_, text)]) => {
                Op::Write { text: self.text(text)?, ends_line: false }
            }
            ("dbms_output.new_line", []) => {
                let nothing = Expr { kind: ExprKind::Literal(Literal::Null), at };
                Op::Write { text: term_of(nothing, Vec::new()), ends_line: true }
            }
            ("dbms_output.enable", [] | [_]) => return Ok(()),
            ("raise_application_error", [(_, code), (_, message), ..]) if args.len() <= 3 => {
                Op::RaiseApplicationError { code: self.term(code)?, message: self.text(message)? }
            }
            (
                "dbms_output.put_line"
                | "dbms_output.put"
                | "dbms_output.new_line"
                | "raise_application_error",
                _,
            ) => {
                return Err(error_at(
                    at,
                    format!("{} has the wrong number of arguments", written.to_uppercase()),
                ));
            }
            _ => {
                refuse_package(name)?;
                let args = args
                    .iter()
                    .map(|(name, term)| self.argument(name.as_ref(), term))
                    .try_collect()?;
                Op::Call(Call { name: name.clone(), args, gives_results })
            }
        };
        self.emit(op);
        Ok(())
    }

    fn argument(&self, name: Option<&Ident>, term: &tree::Term) -> Result<Argument> {
        let target =
            if let ExprKind::Path(path) = &term.expr.kind { self.target(path).ok() } else { None };
        Ok(Argument { name: name.map(|it| it.name.clone()), value: self.term(term)?, target })
    }
}
