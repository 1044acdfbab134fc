//! From a function in the catalog, or in a plan from a coordinator, to code that this node can run.
//! All of it blocks.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_functions::coercion::is_assignable;
use nyala_functions::{Argument, Code, CodeFile, Context, Declaration, Language, UserFunction};
use nyala_options::QueryOptions;
use nyala_plan::QueryPlan;
use nyala_types::{Prototype, Type};
use nyala_udf::{HiveCall, Lease, NativeLibrary, Policy};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::statement::StatementContext;
use crate::{Engine, Error, Host, Result};

/// Of one statement, whose Java functions stop when it is dropped.
pub(crate) struct Linker {
    engine: Arc<Engine>,
    lease: Arc<Lease>,
    /// By URL, so that all its calls see one version.
    files: Mutex<HashMap<String, CodeFile>>,
    linked: Mutex<Linked>,
}

#[derive(Default)]
struct Linked {
    names: HashSet<Arc<str>>,
    refuses_others: bool,
}

impl Drop for Linker {
    fn drop(&mut self) {
        self.lease.close();
    }
}

impl Linker {
    pub fn new(engine: &Arc<Engine>, options: &QueryOptions, memory_bytes: usize) -> Self {
        let seconds = Some(options.java_udf_timeout_s).filter(|seconds| *seconds > 0);
        let policy = Policy {
            timeout: seconds.map(|seconds| Duration::from_secs(seconds.into())),
            aborts_on_exception: options.abort_java_udf_on_exception,
            // Each stream may hold an answer, and the columns that it makes of it.
            max_answer_bytes: memory_bytes / (2 * engine.threads.cores()),
        };
        Self {
            engine: Arc::clone(engine),
            lease: engine.code.jvms.lease(policy),
            files: Mutex::default(),
            linked: Mutex::default(),
        }
    }

    /// Within `work`, only the functions that it has already linked can be, so no other's code starts.
    pub fn confined<T>(&self, work: impl FnOnce() -> T) -> T {
        self.linked.lock().refuses_others = true;
        let output = work();
        self.linked.lock().refuses_others = false;
        output
    }

    /// For a statement that may now wait for admission, or run elsewhere.
    pub fn pause(&self) {
        self.lease.pause();
    }

    fn note(&self, name: Arc<str>) -> Result<()> {
        let mut linked = self.linked.lock();
        if linked.refuses_others && !linked.names.contains(&name) {
            return Err(Error::analysis(format!("The statement does not call {name}()")));
        }
        linked.names.insert(name);
        Ok(())
    }

    fn link(
        &self,
        function: &Function,
        args: &[Argument],
        context: &Context,
    ) -> Result<Arc<UserFunction>> {
        let (name, definition) = (Arc::<str>::from(function.name.to_string()), Arc::default());
        let (declaration, code) = match (&function.body, &function.prototype) {
            (FunctionBody::Native { library, symbol }, Some(prototype)) => {
                let (files, symbol, prototype) =
                    (vec![self.file_at(library)?], symbol.clone(), prototype.clone());
                let language = Language::Native;
                let declaration = Declaration {
                    name,
                    language,
                    files,
                    symbol,
                    definition,
                    prototype,
                    is_volatile: false,
                };
                let (code, is_volatile) = self.native_code(&declaration)?;
                (Declaration { is_volatile, ..declaration }, code)
            }
            (FunctionBody::Java { jars, class }, declared) => {
                let files: Vec<_> =
                    jars.iter().map(|jar| self.file_at(jar)).collect::<Result<_>>()?;
                let call = self.hive_call(&name, &files, class)?;
                let (own, is_volatile) = call.describe(args, declared.is_some(), context)?;
                let prototype = match declared {
                    Some(declared) => as_declared(&name, &own, declared)?,
                    None => own,
                };
                let (code, symbol) = (call.into_code(prototype.returns.clone()), class.clone());
                (
                    Declaration {
                        name,
                        language: Language::Java,
                        files,
                        symbol,
                        definition,
                        prototype,
                        is_volatile,
                    },
                    code,
                )
            }
            _ => return Err(Error::Internal(format!("{name}() has no code"))),
        };
        Ok(UserFunction::new(declaration, code))
    }

    /// Fails unless the class is there, and is one of Hive's functions.
    pub fn check_class(&self, function: &Function, context: &Context) -> Result<()> {
        let FunctionBody::Java { jars, class } = &function.body else { return Ok(()) };
        let files: Vec<_> = jars.iter().map(|jar| self.file_at(jar)).collect::<Result<_>>()?;
        Ok(self.hive_call(&function.name.to_string().into(), &files, class)?.check(context)?)
    }

    /// With whether it is volatile.
    fn native_code(&self, declaration: &Declaration) -> Result<(Code, bool)> {
        let (Declaration { name, symbol, prototype, .. }, file) =
            (declaration, &declaration.files[0]);
        let refusal = |why: String| Error::analysis(format!("{name}(): {} {why}", file.url));
        let path = self.path_of(file)?;
        let mut libraries = self.engine.code.libraries.lock();
        let library = match libraries.get(&file.digest) {
            Some(library) => Arc::clone(library),
            None => Arc::new(NativeLibrary::load(&path).map_err(refusal)?),
        };
        libraries.insert(file.digest, Arc::clone(&library));
        drop(libraries);
        let function = library.find(symbol, prototype).map_err(refusal)?;
        Ok((function.code(name, &prototype.returns).map_err(refusal)?, function.is_volatile()))
    }

    fn hive_call(&self, name: &Arc<str>, jars: &[CodeFile], class: &str) -> Result<HiveCall> {
        let jars = jars.iter().map(|jar| self.path_of(jar)).collect::<Result<_>>()?;
        Ok(HiveCall {
            lease: Arc::clone(&self.lease),
            name: Arc::clone(name),
            jars,
            class: class.to_owned(),
        })
    }

    fn file_at(&self, url: &str) -> Result<CodeFile> {
        if let Some(known) = self.files.lock().get(url) {
            return Ok(known.clone());
        }
        let file = Handle::current()
            .block_on(self.engine.code.files.current(&self.engine.storage, url))?;
        self.files.lock().insert(url.to_owned(), file.clone());
        Ok(file)
    }

    fn path_of(&self, file: &CodeFile) -> Result<PathBuf> {
        Handle::current().block_on(self.engine.code.files.path_of(&self.engine.storage, file))
    }
}

impl StatementContext {
    pub fn given_aggregate(&self, name: &FunctionName) -> Option<&Declaration> {
        let given = self.assignment.as_ref()?.request.aggregate.as_ref();
        given.filter(|given| *given.name == name.function)
    }

    pub fn link(&self, function: &Function, args: &[Argument]) -> Result<Arc<UserFunction>> {
        self.linker.note(function.name.to_string().into())?;
        let declare = |language| {
            self.engine.handler(language)?.declare(&Host::within_plan(self), function, args)
        };
        let declaration = match (self.given_aggregate(&function.name), &function.body) {
            (Some(given), _) => given.clone(),
            (None, FunctionBody::Routine { .. }) => declare(Language::Routine)?,
            (None, FunctionBody::Model { .. }) => declare(Language::Model)?,
            _ => return self.linker.link(function, args, &self.query.functions),
        };
        self.code_of(&declaration).map(|code| UserFunction::new(declaration, code))
    }

    /// For a plan that has come from a coordinator.
    pub fn link_plan(&self, query: &QueryPlan) -> Result<()> {
        for function in query.user_functions() {
            function.link(self.code_of(&function.declaration)?);
        }
        Ok(())
    }

    fn code_of(&self, declaration: &Declaration) -> Result<Code> {
        let Declaration { name, files, symbol, prototype, language, .. } = declaration;
        match language {
            Language::Native => Ok(self.linker.native_code(declaration)?.0),
            Language::Java => {
                Ok(self.linker.hive_call(name, files, symbol)?.into_code(prototype.returns.clone()))
            }
            Language::Routine | Language::Model => {
                self.engine.handler(*language)?.code(Host::within_plan(self), declaration)
            }
        }
    }
}

/// The class's results are sent as the declared type, which must hold them. A class that gives
/// decimals mostly claims 38 digits, so any DECIMAL will do for those.
fn as_declared(name: &str, own: &Prototype, declared: &Prototype) -> Result<Prototype> {
    fn holds(own: &Type, declared: &Type) -> bool {
        let (parts, declared_parts) = (own.parts(), declared.parts());
        match own {
            _ if own.is_nested() => {
                std::mem::discriminant(own) == std::mem::discriminant(declared)
                    && parts.len() == declared_parts.len()
                    && parts
                        .into_iter()
                        .zip(declared_parts)
                        .all(|(own, declared)| holds(own, declared))
            }
            Type::Decimal { .. } if declared.is_decimal() => true,
            _ => own == declared || own.is_numeric() && is_assignable(own, declared),
        }
    }
    match own.role == declared.role && holds(&own.returns, &declared.returns) {
        true => Ok(declared.clone()),
        false => Err(Error::analysis(format!(
            "{name}(): its class gives {} for such arguments, not {}",
            own.result_text(),
            declared.result_text()
        ))),
    }
}
