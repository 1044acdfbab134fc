//! Functions in a shared library, by the interface of `include/nyala_udf.h`.
//!
//! Calling them is unsafe in ways that no check can cover. Whoever creates one vouches for it, which is
//! why that takes every privilege. The SAFETY comments here rest on the header's contract.

mod aggregate;
mod exchange;
mod scalar;

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use memchr::memmem;
use nyala_functions::Code;
use nyala_types::{Prototype, Role, Type};
use nyala_udf_abi as abi;

const ENTRY: &str = "nyala_library";
/// In the mangled name of every function that takes Impala's types, and in the name of its header.
const IMPALAS_NAMESPACE: &str = "impala_udf";

/// It is never unloaded, as a result may outlive every plan, and have its release callback there.
#[derive(Debug)]
pub struct NativeLibrary(Vec<NativeFunction>);

#[derive(Debug)]
pub struct NativeFunction {
    symbol: String,
    prototype: Prototype,
    entry: &'static abi::Function,
}

impl NativeLibrary {
    /// Fails with the reason, which follows the file's name.
    pub fn load(path: &Path) -> Result<Self, String> {
        let contents = std::fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let mentions = |name: &str| memmem::find(&contents, name.as_bytes()).is_some();
        // Told before it is loaded, which would run its code, or fail for want of Impala's symbols.
        if !mentions(ENTRY) {
            return Err(match mentions(IMPALAS_NAMESPACE) {
                true => "was built for Impala's C++ interface. docs/porting-functions.md says how to port it".into(),
                false => format!("is no library of functions for nyala: it lacks {ENTRY}()"),
            });
        }
        let unloadable = |error: libloading::Error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            format!("cannot be loaded: {}", cause.replace(&format!("{}: ", path.display()), ""))
        };
        // SAFETY: the entry has this type, and gives constants that last as long as the library.
        let library = unsafe {
            let library = Box::leak(Box::new(
                Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(unloadable)?,
            ));
            let entry = library.get::<unsafe extern "C" fn() -> *const abi::Library>(ENTRY);
            entry.map_err(unloadable)?().as_ref()
        };
        let library = library.filter(|it| !it.functions.is_null()).ok_or("has no functions")?;
        if library.version != abi::VERSION {
            let (own, known) = (library.version, abi::VERSION);
            return Err(format!(
                "is for version {own} of the interface, and this nyala has {known}"
            ));
        }
        // SAFETY: as above.
        let entries =
            unsafe { std::slice::from_raw_parts(library.functions, library.function_count) };
        entries.iter().map(NativeFunction::of).collect::<Result<_, _>>().map(Self)
    }

    /// Fails as [`Self::load`] does.
    pub fn find(&self, symbol: &str, wanted: &Prototype) -> Result<&NativeFunction, String> {
        let named = Vec::from_iter(self.0.iter().filter(|function| function.symbol == symbol));
        if named.is_empty() {
            let mut symbols = Vec::from_iter(self.0.iter().map(|function| &*function.symbol));
            symbols.dedup();
            return Err(format!("has no function '{symbol}'. It has: {}", symbols.join(", ")));
        }
        named.iter().copied().find(|function| is_alike(&function.prototype, wanted)).ok_or_else(
            || {
                let describe = |it: &Prototype| format!("{} {it}", it.role);
                let own =
                    Vec::from_iter(named.iter().map(|function| describe(&function.prototype)));
                format!("has '{symbol}' as {}, not as {}", own.join(" and "), describe(wanted))
            },
        )
    }
}

/// A table function's columns may be given other names.
fn is_alike(own: &Prototype, wanted: &Prototype) -> bool {
    let results = |prototype: &Prototype| match prototype.columns() {
        Some(columns) => columns.iter().map(|column| column.ty.clone()).collect(),
        None => vec![prototype.returns.clone()],
    };
    (own.role, &own.parameters, results(own)) == (wanted.role, &wanted.parameters, results(wanted))
}

impl NativeFunction {
    fn of(entry: &'static abi::Function) -> Result<Self, String> {
        // SAFETY: both are C strings.
        let [symbol, signature] =
            [entry.name, entry.signature].map(|it| unsafe { text_at(it) }.unwrap_or_default());
        let mut prototype = nyala_syntax::parse_prototype(&signature)
            .map_err(|error| format!("has a bad signature for '{symbol}': {error}"))?;
        if !entry.aggregate.is_null() {
            prototype.role = Role::Aggregate;
        }
        Ok(Self { symbol, prototype, entry })
    }

    pub fn is_volatile(&self) -> bool {
        self.entry.flags & abi::VOLATILE != 0
    }

    /// Fails as [`NativeLibrary::load`] does. `returns` has the names that the function was created with.
    pub fn code(&self, name: &Arc<str>, returns: &Type) -> Result<Code, String> {
        // SAFETY: it is a constant of the library.
        let code = match (unsafe { self.entry.aggregate.as_ref() }, self.entry.evaluate) {
            (Some(steps), _) => aggregate::code(name, *steps, returns),
            (None, Some(evaluate)) => Ok(scalar::code(name, (evaluate, self.entry.close), returns)),
            (None, None) => Err("it lacks evaluate".to_owned()),
        };
        code.map_err(|why| format!("has '{}', but {why}", self.symbol))
    }
}

/// # Safety
/// It is NULL or a C string.
unsafe fn text_at(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}
