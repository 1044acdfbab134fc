//! What all the machines of one statement share: routines, what is known of SQL statements, and the output.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchOptions};
use itertools::Itertools;
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_engine::{BoundTerm, Error, Footprint, Host, Request, Result, Timing, Variable};
use nyala_syntax::ast::Ident;
use nyala_syntax::procedural::{self, Routine, RoutineStatement};
use nyala_syntax::statement::{CallableKind, Statement};
use nyala_types::{Field, Type, Value, arrow_schema};
use parking_lot::Mutex;

use crate::datum::{Datum, Declared};
use crate::exception::{Exception, STORAGE_ERROR};
use crate::program::{Program, Sql, Term};
use crate::schedule::Schedule;
use crate::{compile, function};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_OUTPUT_LINES: usize = 1_000_000;
/// Of statements, since a loop can make any number of texts.
const MAX_REMEMBERED_BYTES: usize = 4 << 20;
const MAX_REMEMBERED: usize = 1000;

pub(crate) struct Run {
    pub host: Host,
    pub schedule: Schedule,
    routines: Mutex<HashMap<FunctionName, Arc<Program>>>,
    /// It grows when a function or an option may have changed.
    generation: AtomicUsize,
    known: Mutex<Known>,
    /// With their bytes.
    texts: Mutex<(Texts, usize)>,
    /// With the number of its lines.
    output: Mutex<(Vec<u8>, usize)>,
}

/// By its address, and its database. The entry keeps the statement at that address.
type ByStatement<T> = HashMap<(usize, Arc<str>), (Arc<Statement>, T)>;

/// By their database, their text and whether they have INTO. Each with the number of its placeholders.
type Texts = HashMap<(Arc<str>, String, bool), (Dynamic, usize)>;

/// It holds until a definition changes.
#[derive(Default)]
struct Known {
    footprints: ByStatement<Arc<Footprint>>,
    columns: ByStatement<Arc<[Field]>>,
    tables: HashMap<(String, String), Arc<[Field]>>,
}

/// The text of an EXECUTE IMMEDIATE.
#[derive(Clone)]
pub(crate) enum Dynamic {
    Sql(Arc<Sql>),
    Block(Arc<Program>),
}

pub(crate) fn parse_routine(function: &Function) -> Result<Box<Routine>> {
    let text = if let FunctionBody::Routine { text, .. } = &function.body { text } else { "" };
    match nyala_syntax::parse(text)? {
        Statement::Routine(RoutineStatement::Create { routine, .. }) => Ok(routine),
        _ => Err(Error::Internal(format!("{} is stored as no routine", function.name))),
    }
}

fn key_of(request: &Request) -> (usize, Arc<str>) {
    (Arc::as_ptr(&request.statement).addr(), Arc::clone(&request.database))
}

impl Run {
    pub fn new(host: Host) -> Arc<Self> {
        let (schedule, routines, generation, known, texts, output) = Default::default();
        Arc::new(Self { host, schedule, routines, generation, known, texts, output })
    }

    pub fn procedure(&self, database: &str, path: &[Ident]) -> Result<Arc<Program>> {
        let name = self.host.name_of(database, path)?;
        let known = self.routines.lock().get(&name).filter(|it| it.result.is_none()).cloned();
        known.map_or_else(|| self.program_of(&self.host.find(&name, CallableKind::Procedure)?), Ok)
    }

    pub fn program_of(&self, function: &Function) -> Result<Arc<Program>> {
        if let Some(known) = self.routines.lock().get(&function.name) {
            return Ok(Arc::clone(known));
        }
        let program = compile::routine(&function.name, &*parse_routine(function)?)?;
        self.routines.lock().insert(function.name.clone(), Arc::clone(&program));
        Ok(program)
    }

    /// With the number of its placeholders.
    pub fn dynamic(
        &self,
        database: &Arc<str>,
        text: &[u8],
        has_into: bool,
    ) -> Result<(Dynamic, usize)> {
        let text =
            str::from_utf8(text).map_err(|_| Error::analysis("The statement is not UTF-8"))?;
        let key = (Arc::clone(database), text.to_owned(), has_into);
        if let Some(known) = self.texts.lock().0.get(&key) {
            return Ok(known.clone());
        }
        let procedural::Dynamic { embedded, placeholders } = nyala_syntax::parse_dynamic(text)?;
        if has_into && !matches!(*embedded.statement, Statement::Query(_)) {
            return Err(Error::analysis(
                "EXECUTE IMMEDIATE has INTO, but its statement is no query",
            ));
        }
        let dynamic = match *embedded.statement {
            Statement::Routine(RoutineStatement::Run(block)) => {
                Dynamic::Block(compile::block(database, &block, placeholders)?)
            }
            Statement::Routine(RoutineStatement::Call(call)) => {
                Dynamic::Block(compile::call(database, &call, placeholders)?)
            }
            statement => {
                Dynamic::Sql(Arc::new(Sql::new(statement, &embedded.text, Vec::new(), has_into)))
            }
        };
        let mut texts = self.texts.lock();
        if texts.0.len() == MAX_REMEMBERED || texts.1 > MAX_REMEMBERED_BYTES {
            (*texts, *self.known.lock()) = Default::default();
        }
        texts.1 += text.len();
        Ok(texts.0.entry(key).or_insert((dynamic, placeholders)).clone())
    }

    pub fn footprint(&self, request: &Request) -> Arc<Footprint> {
        let make = || (Arc::clone(&request.statement), Arc::new(self.host.footprint(request)));
        Arc::clone(&self.known.lock().footprints.entry(key_of(request)).or_insert_with(make).1)
    }

    pub fn columns_of(&self, request: &Request) -> Result<Arc<[Field]>> {
        if let Some((_, columns)) = self.known.lock().columns.get(&key_of(request)) {
            return Ok(Arc::clone(columns));
        }
        let columns = Arc::<[_]>::from(self.host.columns_of(request)?);
        self.known
            .lock()
            .columns
            .insert(key_of(request), (Arc::clone(&request.statement), Arc::clone(&columns)));
        Ok(columns)
    }

    pub fn columns_of_table(&self, database: &str, path: &[Ident]) -> Result<Arc<[Field]>> {
        let key = (database.to_owned(), path.iter().map(|part| &part.name).join("."));
        if let Some(columns) = self.known.lock().tables.get(&key) {
            return Ok(Arc::clone(columns));
        }
        let columns = self.host.columns_of_table(database, path)?.into();
        Ok(Arc::clone(self.known.lock().tables.entry(key).or_insert(columns)))
    }

    pub fn column(&self, database: &str, table: &[Ident], name: &Ident) -> Result<Field> {
        let found =
            self.columns_of_table(database, table)?.iter().find(|it| it.name == name.name).cloned();
        found.ok_or_else(|| {
            Error::analysis(format!(
                "Table {} has no column '{}'",
                table[table.len() - 1].name,
                name.name
            ))
        })
    }

    /// After a statement has run, whether or not it failed.
    pub fn forget_after(&self, statement: &Statement, footprint: &Footprint) {
        use Statement::{Insert, Query, Update};
        if matches!(statement, Query(_) | Insert(_) | Update(_)) {
            return;
        }
        if footprint.redefines || footprint.timing == Timing::Alone {
            *self.known.lock() = Known::default();
        }
        if footprint.timing == Timing::Alone {
            self.routines.lock().clear();
            self.generation.fetch_add(1, Relaxed);
        }
    }

    pub fn bind(
        self: &Arc<Self>,
        database: &str,
        term: &Term,
        variables: &[Variable],
    ) -> Result<Arc<BoundTerm>> {
        let types = || variables.iter().map(|variable| &variable.ty);
        let (generation, mut all) = (self.generation.load(Relaxed), term.bound.lock());
        all.retain(|(own, ..)| *own == generation);
        let known =
            all.iter().find(|(_, own, _)| own.iter().eq(types())).map(|it| Arc::clone(&it.2));
        drop(all);
        if let Some(known) =
            known.as_ref().filter(|it| !it.reads_the_clock || self.host.is_within_plan())
        {
            return Ok(Arc::clone(known));
        }
        let link = |function: &Function, args: &[_]| function::link_for_block(self, function, args);
        let bound =
            Arc::new(self.host.bind_term(database, &term.expr, &fields_of(variables), &link)?);
        term.bound.lock().extend(
            known.is_none().then(|| (generation, types().cloned().collect(), Arc::clone(&bound))),
        );
        Ok(bound)
    }

    pub fn value_as(&self, datum: Datum, ty: &Type) -> Result<Value, Exception> {
        Ok(Declared::Sql(ty.clone()).convert(datum, self.host.context())?.value)
    }

    /// Within a plan, it can reach the client only as a warning.
    pub fn write(&self, text: &[u8], ends_line: bool) -> Result<(), Exception> {
        if self.host.is_within_plan() {
            self.host.context().warn(String::from_utf8_lossy(text));
            return Ok(());
        }
        let (output, lines) = &mut *self.output.lock();
        let more = text.iter().filter(|byte| **byte == b'\n').count() + usize::from(ends_line);
        if output.len() + text.len() > MAX_OUTPUT_BYTES || *lines + more > MAX_OUTPUT_LINES {
            let message = format!(
                "DBMS_OUTPUT holds at most {} MB and {MAX_OUTPUT_LINES} lines",
                MAX_OUTPUT_BYTES >> 20
            );
            return Err(Exception::new(STORAGE_ERROR, message));
        }
        output.extend(text.iter().chain(ends_line.then_some(&b'\n')));
        *lines += more;
        Ok(())
    }

    pub fn take_output(&self) -> Vec<u8> {
        std::mem::take(&mut self.output.lock().0)
    }
}

fn fields_of(variables: &[Variable]) -> Vec<Field> {
    variables.iter().map(|variable| Field::new(&variable.name, variable.ty.clone())).collect()
}

pub(crate) fn evaluate(bound: &BoundTerm, variables: &[Variable]) -> Result<Datum> {
    let columns =
        variables.iter().map(|variable| variable.ty.array_of([&variable.value])).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let batch =
        RecordBatch::try_new_with_options(arrow_schema(&fields_of(variables)), columns, &options)?;
    Ok(Datum::new(
        Value::from_array(bound.evaluator.evaluate(&batch)?.array(), 0),
        bound.ty.clone(),
    ))
}
