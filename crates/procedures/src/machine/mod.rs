//! Runs a program, an instruction at a time: control flow, calls and exceptions.

mod sql;
mod variables;

use std::sync::Arc;

use nyala_syntax::procedural::Mode;
use nyala_types::{Type, Value};

use self::variables::Slot;
use crate::cursor::Row;
use crate::datum::{Datum, Unknown};
use crate::exception::{APPLICATION_CODES, Exception, Identity, STORAGE_ERROR};
use crate::function;
use crate::program::{Address, Call, Op, Program, SlotId, Target, Term};
use crate::run::Run;
use crate::scout::{Doubt, Scout};

/// Calls within calls. Those of functions also take the thread's stack.
const MAX_DEPTH: usize = 128;

type Result<T, E = Exception> = std::result::Result<T, E>;

#[derive(Clone)]
pub(crate) struct Machine {
    run: Arc<Run>,
    frame: Frame,
    /// Outermost first, each at its call.
    callers: Vec<Frame>,
    /// The frames of the machines that have called this one, as a function.
    outer_depth: usize,
    /// SQL%ROWCOUNT.
    row_count: Datum,
    /// The OUT parameters of a CALL, or the result of a function.
    results: Row,
    scout: Option<Scout>,
}

#[derive(Clone)]
struct Frame {
    program: Arc<Program>,
    address: Address,
    slots: Vec<Slot>,
    /// For its parameters, until they are declared.
    given: Vec<Option<Row>>,
    /// Its OUT parameters, and the caller's variables for them.
    outputs: Vec<(SlotId, Option<Target>)>,
}

enum Flow {
    Next,
    To(Address),
    Into(Frame),
    Finished,
}

/// For each parameter, the place of its argument.
pub(crate) fn match_arguments<'a>(
    callee: &str,
    parameters: &[&str],
    names: impl Iterator<Item = Option<&'a str>>,
) -> Result<Vec<Option<usize>>, String> {
    let (mut places, mut has_named) = (vec![None; parameters.len()], false);
    for (place, name) in names.enumerate() {
        let index = match name {
            Some(name) => parameters
                .iter()
                .position(|it| *it == name)
                .ok_or(format!("{callee} has no parameter '{name}'"))?,
            None if has_named => return Err("After a named argument, all must be named".to_owned()),
            None if place < parameters.len() => place,
            None => return Err(format!("{callee} has only {} parameter(s)", parameters.len())),
        };
        has_named |= name.is_some();
        if places[index].replace(place).is_some() {
            return Err(format!("'{}' is given twice", parameters[index]));
        }
    }
    Ok(places)
}

impl Frame {
    fn new(program: Arc<Program>, given: Vec<Option<Row>>) -> Self {
        Self {
            slots: vec![Slot::Empty; program.slot_count],
            program,
            address: 0,
            given,
            outputs: Vec::new(),
        }
    }

    fn place(&self) -> String {
        format!("line {} of {}", self.program.code[self.address].line, self.program.title)
    }
}

impl Machine {
    pub fn new(run: &Arc<Run>, program: Arc<Program>, given: Vec<Option<Row>>) -> Self {
        Self {
            run: Arc::clone(run),
            frame: Frame::new(program, given),
            callers: Vec::new(),
            outer_depth: function::depth_of_callers(),
            row_count: Datum::new(Value::Null, Type::TinyInt),
            results: Row::new(),
            scout: None,
        }
    }

    pub fn as_scout(&self) -> Self {
        Self { scout: Some(Scout::default()), ..self.clone() }
    }

    pub fn scout(&self) -> Option<&Scout> {
        self.scout.as_ref()
    }

    pub fn finish(mut self) -> Result<Row> {
        self.check_depth()?;
        loop {
            match self.step() {
                Ok(true) => return Ok(self.results),
                Ok(false) => {}
                Err(exception) => self.catch(exception)?,
            }
        }
    }

    /// True once the program is over.
    pub fn step(&mut self) -> Result<bool> {
        let (depth, address, program) =
            (self.callers.len(), self.frame.address, Arc::clone(&self.frame.program));
        if let Some(scout) = &mut self.scout {
            scout.doubt.take_if(|doubt| doubt.depth == depth && address >= doubt.end);
        }
        self.run.host.check_stopped()?;
        let op = &program.code[address].op;
        match self.perform(op) {
            Ok(Flow::Next) => self.frame.address += 1,
            Ok(Flow::To(address)) => self.frame.address = address,
            Ok(Flow::Into(frame)) => self.callers.push(std::mem::replace(&mut self.frame, frame)),
            Ok(Flow::Finished) => return Ok(true),
            // It may never get here.
            Err(_) if self.doubt().is_some() => self.frame.address += 1,
            Err(mut exception) => {
                let frames = self.callers.iter().chain([&self.frame]).rev();
                let named = frames
                    .filter(|it| !it.program.title.is_empty() && !matches!(op, Op::RaiseAgain(_)));
                exception.trace.extend(named.map(Frame::place));
                return Err(exception);
            }
        }
        Ok(false)
    }

    fn perform(&mut self, op: &Op) -> Result<Flow> {
        match op {
            Op::Declare { slot, shape, is_required, initial } => {
                self.declare(*slot, shape, *is_required, initial.as_deref())?
            }
            Op::Assign { target, value } => {
                self.evaluate_row(value).and_then(|row| self.assign(target, row))?
            }
            Op::Branch { condition, otherwise, end } => {
                return self.branch(condition, *otherwise, *end);
            }
            Op::Jump(address) => return Ok(self.jump(*address)),
            Op::SkipHandlers(address) => return Ok(Flow::To(*address)),
            Op::Count { index, next, last, step, end } => {
                return self.count([*index, *next, *last], *step, *end);
            }
            Op::NextRow { cursor, record, end } => return self.next_row(*cursor, *record, *end),
            Op::Open { cursor, query, is_for_loop } => self.open(*cursor, query, *is_for_loop)?,
            Op::Fetch { cursor, into } => self.fetch_into(*cursor, into)?,
            Op::Close { cursor, must_be_open } => self.close(*cursor, *must_be_open)?,
            Op::Sql { sql, into } => self.execute(sql, self.gather(&sql.mentions)?, into)?,
            Op::Execute { text, into, using } => return self.execute_immediate(text, into, using),
            Op::Call(call) => return self.call(call),
            Op::Write { .. } if self.scout.is_some() => {}
            Op::Write { text, ends_line } => self
                .run
                .write(self.evaluate(text)?.value.as_bytes().unwrap_or_default(), *ends_line)?,
            Op::Raise { identity, message } => return Err(Exception::new(*identity, message)),
            Op::RaiseAgain(slot) => {
                if let Slot::Caught(exception) = &self.frame.slots[*slot] {
                    return Err(Exception::clone(exception));
                }
            }
            Op::RaiseApplicationError { code, message } => {
                return Err(self.application_error(code, message)?);
            }
            Op::Return => return self.leave(),
        }
        Ok(Flow::Next)
    }

    fn doubt(&self) -> Option<Doubt> {
        self.scout.as_ref()?.doubt
    }

    /// Only a scout meets an unknown.
    fn begin_doubt(&mut self, cause: Unknown, end: Address) -> Flow {
        let depth = self.callers.len();
        if let Some(scout) = &mut self.scout {
            let doubt = scout.doubt.get_or_insert(Doubt { depth, end, cause });
            doubt.cause = doubt.cause.max(cause);
        }
        Flow::Next
    }

    fn branch(&mut self, condition: &Term, otherwise: Address, end: Address) -> Result<Flow> {
        match self.evaluate(condition)? {
            Datum { unknown: Some(cause), .. } => Ok(self.begin_doubt(cause, end)),
            _ if self.doubt().is_some() => Ok(Flow::Next),
            Datum { value: Value::Boolean(true), .. } => Ok(Flow::Next),
            Datum { ty: Type::Boolean | Type::Null, .. } => Ok(Flow::To(otherwise)),
            Datum { ty, .. } => {
                Err(Exception::wrong(format!("A condition must be BOOLEAN, not {ty}")))
            }
        }
    }

    fn jump(&mut self, address: Address) -> Flow {
        let depth = self.callers.len();
        let Some(doubt) = self.scout.as_mut().and_then(|scout| scout.doubt.as_mut()) else {
            return Flow::To(address);
        };
        if doubt.depth == depth {
            doubt.end = doubt.end.max(address);
        }
        Flow::Next
    }

    fn count(&mut self, [index, next, last]: [SlotId; 3], step: i64, end: Address) -> Result<Flow> {
        let (value, last) = (self.scalar(next)?.datum.clone(), self.scalar(last)?.datum.clone());
        if let Some(cause) = value.unknown.max(last.unknown).max(self.doubt().map(|it| it.cause)) {
            self.set(index, Datum::unknown(cause))?;
            return Ok(self.begin_doubt(cause, end));
        }
        let is_within =
            |(value, last): &(i64, i64)| if step > 0 { value <= last } else { value >= last };
        let Some((value, _)) = value.value.as_int().zip(last.value.as_int()).filter(is_within)
        else {
            return Ok(Flow::To(end));
        };
        self.set(index, Datum::integer(value))?;
        // Past the end of BIGINT it is NULL, which ends the loop.
        self.scalar(next)?.datum.value = value.checked_add(step).map_or(Value::Null, Value::Int);
        Ok(Flow::Next)
    }

    fn application_error(&self, code: &Term, message: &Term) -> Result<Exception> {
        let code =
            self.run.value_as(self.evaluate(code)?, &Type::Int)?.as_int().unwrap_or(0) as i32;
        if !APPLICATION_CODES.contains(&code) {
            return Err(Exception::of_value(
                "the code of RAISE_APPLICATION_ERROR is from -20999 to -20000",
            ));
        }
        let message = self.evaluate(message)?.value;
        let message = String::from_utf8_lossy(message.as_bytes().unwrap_or_default());
        Ok(Exception::new(Identity::Code(code), format!("ORA{code}: {message}")))
    }

    fn check_depth(&self) -> Result<()> {
        match self.outer_depth + self.callers.len() < MAX_DEPTH {
            true => Ok(()),
            false => Err(Exception::new(
                STORAGE_ERROR,
                format!("Calls are nested more than {MAX_DEPTH} deep"),
            )),
        }
    }

    fn enter(&self, frame: Frame) -> Result<Flow> {
        let is_running = |it: &Frame| Arc::ptr_eq(&it.program, &frame.program);
        if self.doubt().is_some() && self.callers.iter().chain([&self.frame]).any(is_running) {
            return Ok(Flow::Next);
        }
        self.check_depth().map(|()| Flow::Into(frame))
    }

    fn call(&mut self, Call { name, args, gives_results }: &Call) -> Result<Flow> {
        if self.run.host.is_within_plan() {
            return Err(Exception::wrong(
                "A function that a SQL statement calls can call no procedure",
            ));
        }
        let callee = self.run.procedure(&self.frame.program.database, name)?;
        let (title, names) =
            (&callee.title, Vec::from_iter(callee.parameters.iter().map(|it| it.name.as_str())));
        let places = match_arguments(title, &names, args.iter().map(|arg| arg.name.as_deref()));
        let mut frame = Frame::new(Arc::clone(&callee), Vec::new());
        for (parameter, place) in callee.parameters.iter().zip(places.map_err(Exception::wrong)?) {
            let (arg, name, mode) =
                (place.map(|place| &args[place]), &parameter.name, parameter.mode);
            let target = arg.and_then(|arg| arg.target.clone());
            if mode != Mode::In && target.is_none() && !gives_results {
                return Err(Exception::wrong(format!(
                    "{title} needs a variable for its OUT parameter '{name}'"
                )));
            }
            if mode != Mode::Out && arg.is_none() && !parameter.has_default {
                return Err(Exception::wrong(format!("{title} needs a value for '{name}'")));
            }
            frame.outputs.extend((mode != Mode::In).then_some((parameter.slot, target)));
            let arg = arg.filter(|_| mode != Mode::Out);
            frame.given.push(arg.map(|arg| self.evaluate_row(&arg.value)).transpose()?);
        }
        self.enter(frame)
    }

    fn leave(&mut self) -> Result<Flow> {
        if self.doubt().is_some() && self.frame.address + 1 < self.frame.program.code.len() {
            return Ok(Flow::Next);
        }
        let Some(caller) = self.callers.pop() else {
            self.results.extend(
                self.frame.program.result.into_iter().flat_map(|slot| self.frame.slots[slot].row()),
            );
            return Ok(Flow::Finished);
        };
        let Frame { slots, outputs, .. } = std::mem::replace(&mut self.frame, caller);
        for (slot, target) in outputs {
            match target {
                Some(target) => self.assign(&target, slots[slot].row())?,
                None if self.callers.is_empty() => self.results.extend(slots[slot].row()),
                None => {}
            }
        }
        Ok(Flow::Next)
    }

    /// Goes to the nearest handler, or gives the exception back.
    fn catch(&mut self, exception: Exception) -> Result<()> {
        while exception.can_be_caught() {
            let Frame { program, address, slots, .. } = &mut self.frame;
            let handler = program.handlers.iter().find(|it| {
                it.guards.contains(address)
                    && (it.catches.is_empty() || it.catches.contains(&exception.identity))
            });
            if let Some(handler) = handler {
                (slots[handler.slot], *address) =
                    (Slot::Caught(Arc::new(exception)), handler.code.start);
                return Ok(());
            }
            let Some(caller) = self.callers.pop() else { break };
            self.frame = caller;
        }
        Err(exception)
    }

    /// That of the nearest handler that is running, also in a caller.
    fn caught(&self) -> Option<&Exception> {
        self.callers.iter().chain([&self.frame]).rev().find_map(|frame| {
            let handler =
                frame.program.handlers.iter().find(|it| it.code.contains(&frame.address))?;
            if let Slot::Caught(exception) = &frame.slots[handler.slot] {
                Some(&**exception)
            } else {
                None
            }
        })
    }
}
