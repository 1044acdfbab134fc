//! A function that a user has brought, as a plan refers to it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use nyala_types::{Prototype, Type};
use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::overload::Overload;
use crate::{Argument, Context, Error, Kernel, Result, Signature};

/// Its declaration travels with the plan, and each node links that to code of its own.
#[derive(Serialize, Deserialize)]
pub struct UserFunction {
    pub declaration: Declaration,
    #[serde(skip)]
    code: OnceLock<Code>,
}

/// All that decides its results, so that what is cached of them can be named by it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declaration {
    /// With its database, which sets it apart from every built-in.
    pub name: Arc<str>,
    pub language: Language,
    pub files: Vec<CodeFile>,
    /// Its name in the library, or its class.
    pub symbol: String,
    /// Of a routine or a model: all that its code is made from.
    pub definition: Arc<[u8]>,
    pub prototype: Prototype,
    pub is_volatile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Language {
    Native,
    Java,
    Routine,
    Model,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeFile {
    pub url: String,
    /// Of its contents.
    pub digest: u128,
}

type MakeKernel = dyn Fn(&[Argument], &Context) -> Result<Kernel> + Send + Sync;

pub enum Code {
    /// Also of a table function, which gives an array of rows for each row.
    Scalar(Box<MakeKernel>),
    Aggregate(Aggregate),
}

impl UserFunction {
    pub fn new(declaration: Declaration, code: Code) -> Arc<Self> {
        Arc::new(Self { declaration, code: code.into() })
    }

    /// For one that has come from another node.
    pub fn link(&self, code: Code) {
        self.code.get_or_init(|| code);
    }

    pub fn kernel(&self, args: &[Argument], context: &Context) -> Result<Kernel> {
        match self.code.get() {
            Some(Code::Scalar(make)) => make(args, context),
            _ => Err(self.unlinked()),
        }
    }

    pub(crate) fn aggregate(&self) -> Result<Aggregate> {
        match self.code.get() {
            Some(Code::Aggregate(aggregate)) => Ok(Arc::clone(aggregate)),
            _ => Err(self.unlinked()),
        }
    }

    /// Of a call of an aggregate whose arguments have these types.
    pub fn signature(self: &Arc<Self>, parameters: Vec<Type>) -> Signature {
        let Declaration { name, prototype, .. } = &self.declaration;
        let plain = Signature::new(name, parameters, prototype.returns.clone());
        Signature { user: Some(Arc::clone(self)), ..plain }
    }

    fn unlinked(&self) -> Error {
        Error::Evaluation(format!("Internal error: {}() has no code", self.declaration.name))
    }
}

impl PartialEq for UserFunction {
    fn eq(&self, other: &Self) -> bool {
        self.declaration == other.declaration
    }
}

impl Eq for UserFunction {}

impl Hash for UserFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.declaration.hash(state);
    }
}

impl fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.declaration.fmt(f)
    }
}

/// The place of the prototype that converts the arguments least, and the types that they take.
pub fn choose_prototype(
    prototypes: &[&Prototype],
    args: &[Argument],
) -> Option<(usize, Vec<Type>)> {
    let fitting = prototypes.iter().enumerate().filter_map(|(index, prototype)| {
        let (fit, types, _) = Overload::of(prototype).bind(args)?;
        Some(((fit, prototype.parameters.repeats), index, types))
    });
    fitting.min_by(|(a, ..), (b, ..)| a.cmp(b)).map(|(_, index, types)| (index, types))
}
