//! A PL/SQL function as a scalar function, for a block's expressions and for plans. It runs once for each row.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_engine::{Error, Host, Result, is_builtin};
use nyala_functions::{Argument, Code, Declaration, Language, UserFunction, Vector};
use nyala_syntax::statement::CallableKind;
use nyala_types::{Parameters, Prototype, Role, Type, Value};
use tokio::task::block_in_place;

use crate::compile;
use crate::datum::{Datum, Declared};
use crate::exception::Exception;
use crate::machine::Machine;
use crate::program::{Op, Program, Shape, SlotId};
use crate::run::{Run, parse_routine};

/// What a NUMBER is where it needs one type.
const NUMBER: Type = Type::Decimal { precision: 38, scale: 10 };
const MAX_BIGINT_DIGITS: u8 = 18;

// The evaluator stands between a machine and the functions that it calls, on one thread.
thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The evaluator passes on only the text of an error.
    static RAISED: RefCell<Option<Exception>> = const { RefCell::new(None) };
}

pub(crate) fn depth_of_callers() -> usize {
    DEPTH.get()
}

/// Evaluates an expression that may call functions, from a machine this deep.
pub(crate) fn calling<T>(
    depth: usize,
    evaluate: impl FnOnce() -> Result<T>,
) -> Result<T, Exception> {
    /// Also after a panic, since the thread goes on to other statements.
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }
    let _restore = Restore(DEPTH.replace(depth));
    evaluate().map_err(|error| RAISED.take().unwrap_or_else(|| error.into()))
}

/// Of a result or an OUT parameter, as SQL gets it.
pub(crate) fn type_outside(host: &Host, program: &Program, slot: SlotId) -> Result<Type> {
    let shape = program.code.iter().find_map(|instruction| match &instruction.op {
        Op::Declare { slot: own, shape, .. } if *own == slot => Some(shape),
        _ => None,
    });
    let refusal =
        |why| Error::analysis(format!("{} gives {why}, which SQL cannot take", program.title));
    match shape {
        Some(Shape::Declared(Declared::Sql(ty))) => Ok(ty.clone()),
        Some(Shape::Declared(Declared::Number(Some(..=MAX_BIGINT_DIGITS)))) => Ok(Type::BigInt),
        Some(Shape::Declared(Declared::Number(Some(precision)))) => {
            Ok(Type::Decimal { precision: *precision, scale: 0 })
        }
        Some(Shape::Declared(_)) => Ok(NUMBER),
        Some(Shape::Like(target)) if target.field.is_none() => {
            type_outside(host, program, target.slot)
        }
        Some(Shape::Column { table, column }) => {
            let found = host
                .columns_of_table(&program.database, table)?
                .into_iter()
                .find(|it| it.name == column.name);
            found.map(|field| field.ty).ok_or_else(|| refusal("the type of a missing column"))
        }
        _ => Err(refusal("a record")),
    }
}

fn declare(
    host: &Host,
    function: &Function,
    program: &Program,
    args: &[Argument],
) -> Result<Declaration> {
    let (name, parameters) = (&function.name, &program.parameters);
    let (FunctionBody::Routine { text, .. }, Some(result)) = (&function.body, program.result)
    else {
        return Err(Error::analysis(format!("{name} is no function")));
    };
    if args.len() > parameters.len() {
        return Err(Error::analysis(format!(
            "{name}() has only {} parameter(s)",
            parameters.len()
        )));
    }
    if let Some(missing) = parameters[args.len()..].iter().find(|it| !it.has_default) {
        return Err(Error::analysis(format!("{name}() needs a value for '{}'", missing.name)));
    }
    let parameters =
        Parameters { types: args.iter().map(|arg| arg.ty.clone()).collect(), repeats: false };
    Ok(Declaration {
        name: name.to_string().into(),
        language: Language::Routine,
        files: Vec::new(),
        symbol: String::new(),
        definition: text.as_bytes().into(),
        prototype: Prototype {
            role: Role::Scalar,
            parameters,
            returns: type_outside(host, program, result)?,
        },
        // It may call others, which can be replaced, so nothing may keep its results.
        is_volatile: true,
    })
}

/// Executors check no privileges, so all the functions that it may call are checked here.
pub(crate) fn declare_for_plan(
    host: &Host,
    function: &Function,
    args: &[Argument],
) -> Result<Declaration> {
    let (mut pending, mut seen) = (vec![function.clone()], HashSet::from([function.name.clone()]));
    while let Some(caller) = pending.pop() {
        for path in parse_routine(&caller)?.called {
            let is_own = !matches!(&path[..], [name] if is_builtin(&name.name) || name.name.starts_with("to_"));
            let name = host.name_of(&caller.name.database, &path)?;
            if is_own && seen.insert(name.clone()) {
                let callee = host.find(&name, CallableKind::Function)?;
                pending
                    .extend(matches!(callee.body, FunctionBody::Routine { .. }).then_some(callee));
            }
        }
    }
    declare(host, function, &*compile::routine(&function.name, &*parse_routine(function)?)?, args)
}

pub(crate) fn code_for_plan(host: Host, declaration: &Declaration) -> Result<Code> {
    let (database, function) = declaration.name.split_once('.').unwrap_or_default();
    let name = FunctionName { database: database.to_owned(), function: function.to_owned() };
    let text = String::from_utf8_lossy(&declaration.definition).into_owned();
    let body = FunctionBody::Routine { text, is_procedure: false };
    let run = Run::new(host);
    let program =
        run.program_of(&Function { name, prototype: None, body, owner: String::new() })?;
    Ok(code(declaration, move |args, rows, prototype| {
        let outcome = block_in_place(|| call(&run, &program, prototype, args, rows));
        outcome.map_err(|exception| exception.into_error(&[]).to_string())
    }))
}

pub(crate) fn link_for_block(
    run: &Arc<Run>,
    function: &Function,
    args: &[Argument],
) -> Result<Arc<UserFunction>> {
    let declaration = declare(&run.host, function, &*run.program_of(function)?, args)?;
    // The run holds this code, by way of the caller's program.
    let (run, function) = (Arc::downgrade(run), function.clone());
    let code = code(&declaration, move |args, rows, prototype| {
        let run = run.upgrade().ok_or_else(|| Error::Cancelled.to_string())?;
        let program = run.program_of(&function).map_err(Exception::from);
        program.and_then(|program| call(&run, &program, prototype, args, rows)).map_err(
            |exception| {
                let text = exception.error.to_string();
                RAISED.set(Some(exception));
                text
            },
        )
    });
    Ok(UserFunction::new(declaration, code))
}

fn code(
    declaration: &Declaration,
    call: impl Fn(&[Vector], usize, &Prototype) -> Result<ArrayRef, String> + Send + Sync + 'static,
) -> Code {
    let shared = Arc::new((call, declaration.prototype.clone()));
    Code::Scalar(Box::new(move |_, _| {
        let shared = Arc::clone(&shared);
        Ok(Box::new(move |args, rows| {
            (shared.0)(args, rows, &shared.1).map_err(nyala_functions::Error::Evaluation)
        }))
    }))
}

fn call(
    run: &Arc<Run>,
    program: &Arc<Program>,
    prototype: &Prototype,
    args: &[Vector],
    rows: usize,
) -> Result<ArrayRef, Exception> {
    let mut values = Vec::with_capacity(rows);
    for row in 0..rows {
        let given = args.iter().zip(&prototype.parameters.types).map(|(arg, ty)| {
            let value = Value::from_array(arg.array(), if arg.is_constant() { 0 } else { row });
            Some(vec![Datum::new(value, ty.clone())])
        });
        let result = Machine::new(run, Arc::clone(program), given.collect()).finish()?.pop();
        values
            .push(result.map_or(Ok(Value::Null), |datum| run.value_as(datum, &prototype.returns))?);
    }
    Ok(prototype.returns.array_of(&values))
}
