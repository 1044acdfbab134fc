//! CREATE PROCEDURE and FUNCTION, blocks, CALL and their EXPLAIN.

use std::sync::Arc;

use nyala_catalog::FunctionBody;
use nyala_engine::{Creation, Error, Host, Result};
use nyala_syntax::procedural::{Mode, ProcedureCall, Routine, RoutineStatement};
use nyala_types::{Field, Type, Value};

use crate::exception::Exception;
use crate::machine::Machine;
use crate::program::{Op, Program};
use crate::run::Run;
use crate::{compile, explain, function};

pub(crate) fn run(host: Host, statement: RoutineStatement) -> Result<()> {
    match statement {
        RoutineStatement::Create { routine, or_replace } => create(&host, &routine, or_replace),
        RoutineStatement::Explain(explained) => {
            let program = program_of(&host, &explained)?;
            let run = Run::new(host);
            let lines = explain::lines(&Machine::new(&run, program, Vec::new()))?;
            answer_in_lines(&run.host, "Explain String", lines.iter().map(String::as_bytes))
        }
        runnable => execute(host, &runnable),
    }
}

fn create(host: &Host, routine: &Routine, or_replace: bool) -> Result<()> {
    let name = host.name_of(&host.context().database, &routine.name)?;
    compile::routine(&name, routine)?;
    let (text, is_procedure) = (routine.text.clone(), routine.returns.is_none());
    let how = Creation { or_replace, if_not_exists: false, at: routine.name[0].at };
    let body = FunctionBody::Routine { text, is_procedure };
    host.would_store(&name, body.clone(), how)?;
    host.store(&name, body, how)?;
    let summary =
        if is_procedure { "Procedure has been created." } else { "Function has been created." };
    answer_in_lines(host, "summary", [summary.as_bytes()])
}

fn program_of(host: &Host, statement: &RoutineStatement) -> Result<Arc<Program>> {
    let database = &host.context().database;
    match statement {
        RoutineStatement::Run(block) => compile::block(database, block, 0),
        RoutineStatement::Call(call) => compile::call(database, call, 0),
        _ => Err(Error::Internal("the statement cannot be run".to_owned())),
    }
}

/// The result is the lines of DBMS_OUTPUT, or with OUT parameters one row of those and all the output.
fn execute(host: Host, statement: &RoutineStatement) -> Result<()> {
    let program = program_of(&host, statement)?;
    let run = Run::new(host);
    let mut fields = match (statement, &program.code[0].op) {
        (RoutineStatement::Call(call), Op::Call(_)) => out_parameters(&run, call)?,
        _ => Vec::new(),
    };
    let (has_results, types) = (!fields.is_empty(), fields.clone().into_iter().map(|it| it.ty));
    fields.push(Field::new("output", Type::String));
    run.host.begin(fields.clone())?;

    let outcome = Machine::new(&run, program, Vec::new()).finish();
    run.schedule.discard_all();
    let output = run.take_output();
    let row = outcome.and_then(|results| {
        let values = results.into_iter().zip(types).map(|(datum, ty)| run.value_as(datum, &ty));
        values.collect::<Result<Vec<_>, Exception>>()
    });
    let mut row = row.map_err(|exception| exception.into_error(&output))?;
    let text = output.strip_suffix(b"\n").unwrap_or(&output);
    if has_results {
        row.push(Value::string(text));
        return run.host.answer(fields, &[row]);
    }
    answer_in_lines(
        &run.host,
        "output",
        text.split(|byte| *byte == b'\n').filter(|_| !output.is_empty()),
    )
}

fn out_parameters(run: &Run, call: &ProcedureCall) -> Result<Vec<Field>> {
    let callee = run.procedure(&run.host.context().database, &call.name)?;
    let given_back = callee.parameters.iter().filter(|parameter| parameter.mode != Mode::In);
    given_back
        .map(|it| Ok(Field::new(&it.name, function::type_outside(&run.host, &callee, it.slot)?)))
        .collect()
}

fn answer_in_lines<'a>(
    host: &Host,
    name: &str,
    lines: impl IntoIterator<Item = &'a [u8]>,
) -> Result<()> {
    let rows = Vec::from_iter(lines.into_iter().map(|line| vec![Value::string(line)]));
    host.answer(vec![Field::new(name, Type::String)], &rows)
}
