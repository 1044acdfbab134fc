//! Hive's `UDF`, `GenericUDF` and `GenericUDTF`, called a batch at a time in a child JVM.

mod pool;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::ArrayRef;
use nyala_functions::{Argument, Code, Context, Error, Result, Vector};
use nyala_jvm::{ColumnBuilder, ColumnWriter, Reader, Request};
use nyala_types::{Parameters, Prototype, Role, Type};

pub use self::pool::{JvmPool, Lease, Policy};
use crate::values::check_range;

/// The requests, as `HiveFunctions.java` reads them.
const CHECK: u8 = 0;
const DESCRIBE: u8 = 1;
const OPEN: u8 = 2;
const EVALUATE: u8 = 3;

/// A batch of long strings goes in several requests, since the JVM holds one whole.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A class, as a statement calls it.
#[derive(Clone)]
pub struct HiveCall {
    pub lease: Arc<Lease>,
    pub name: Arc<str>,
    pub jars: Vec<PathBuf>,
    pub class: String,
}

/// One call in a plan.
struct Site {
    call: HiveCall,
    number: usize,
    opening: Request,
    /// The places of the arguments that are not constant.
    varying: Vec<usize>,
    returns: Type,
    context: Context,
}

impl HiveCall {
    /// Fails unless the class is there, and is a function.
    pub fn check(&self, context: &Context) -> Result<()> {
        let mut request = Request::new(CHECK);
        self.ask(self.add_class(&mut request), context, |_| Ok(()))
    }

    /// What it makes of such arguments, and whether its results vary. If `is_exact`, it may convert none.
    pub fn describe(
        &self,
        args: &[Argument],
        is_exact: bool,
        context: &Context,
    ) -> Result<(Prototype, bool)> {
        let mut request = Request::new(DESCRIBE);
        add_arguments(self.add_class(&mut request), args).flag(is_exact);
        self.ask(&request, context, |mut answer| {
            let role = if answer.flag()? { Role::Table } else { Role::Scalar };
            let (is_volatile, returns) = (answer.flag()?, answer.ty()?);
            let parameters = Parameters {
                types: args.iter().map(|arg| arg.ty.clone()).collect(),
                repeats: false,
            };
            Ok((Prototype { role, parameters, returns }, is_volatile))
        })
    }

    pub fn into_code(self, returns: Type) -> Code {
        static SITES: AtomicUsize = AtomicUsize::new(0);
        Code::Scalar(Box::new(move |args, context| {
            let (number, mut opening) = (SITES.fetch_add(1, Relaxed), Request::new(OPEN));
            add_arguments(self.add_class(opening.count(number)), args).ty(&returns);
            opening.flag(self.lease.policy.aborts_on_exception);
            let varying = (0..args.len()).filter(|&at| args[at].constant.is_none()).collect();
            let (call, returns, context) = (self.clone(), returns.clone(), context.clone());
            let site = Site { call, number, opening, varying, returns, context };
            Ok(Box::new(move |args, rows| site.evaluate(args, rows)))
        }))
    }

    fn add_class<'r>(&self, request: &'r mut Request) -> &'r mut Request {
        request
            .list(self.jars.iter().map(|jar| jar.as_os_str().as_encoded_bytes()))
            .bytes(&self.class)
    }

    fn ask<T>(
        &self,
        request: &Request,
        context: &Context,
        read: impl FnOnce(Reader) -> nyala_jvm::Result<T>,
    ) -> Result<T> {
        let answer = self
            .lease
            .with_line(&context.stopped, |line, patience| line.connection.ask(request, patience));
        answer.and_then(|answer| read(Reader(&answer))).map_err(|error| match error {
            nyala_jvm::Error::Thrown(why) => Error::Analysis(format!("{}(): {why}", self.name)),
            other => self.failure(other),
        })
    }

    fn failure(&self, error: nyala_jvm::Error) -> Error {
        let name = &self.name;
        Error::Evaluation(match error {
            nyala_jvm::Error::Stopped => error.to_string(),
            nyala_jvm::Error::Hung(_) => {
                format!("{name}() was stopped by JAVA_UDF_TIMEOUT_S: {error}")
            }
            _ => format!("{name}() failed: {error}"),
        })
    }
}

fn add_arguments<'r>(request: &'r mut Request, args: &[Argument]) -> &'r mut Request {
    request.count(args.len());
    for Argument { ty, constant } in args {
        request.ty(ty).flag(constant.is_some());
        constant
            .iter()
            .for_each(|value| _ = request.value(&ColumnWriter::new(&ty.array_of([value])), 0));
    }
    request
}

impl Site {
    fn evaluate(&self, args: &[Vector], rows: usize) -> Result<ArrayRef> {
        let writer = |&at: &usize| Ok(ColumnWriter::new(&args[at].clone().into_array(rows)?));
        let columns = self.varying.iter().map(writer).collect::<Result<Vec<_>>>()?;
        let mut results = ColumnBuilder::new(&self.returns.to_arrow());
        let outcome = self.call.lease.with_line(&self.context.stopped, |line, patience| {
            if !line.opened.contains(&self.number) {
                line.connection.ask(&self.opening, patience)?;
                line.opened.push(self.number);
            }
            let mut start = 0;
            while start < rows {
                let (request, count) = self.request_from(&columns, start..rows);
                let answer = line.connection.ask(&request, patience)?;
                let mut answer = Reader(&answer);
                (0..count).try_for_each(|_| results.read(&mut answer))?;
                if answer.flag()? {
                    self.context.warn(format!("{}() failed: {}", self.call.name, answer.text()?));
                }
                start += count;
            }
            Ok(())
        });
        outcome.map_err(|error| self.call.failure(error))?;
        let results = results.finish()?;
        check_range(&self.call.name, &results, &self.returns).map(|()| results)
    }

    /// With the number of the rows that it holds, which also ends it.
    fn request_from(
        &self,
        columns: &[ColumnWriter],
        rows: std::ops::Range<usize>,
    ) -> (Request, usize) {
        let (mut request, mut count) = (Request::new(EVALUATE), 0);
        request.count(self.number);
        while count < rows.len() && request.len() < MAX_REQUEST_BYTES {
            columns.iter().for_each(|column| _ = request.value(column, rows.start + count));
            count += 1;
        }
        request.count(count);
        (request, count)
    }
}
