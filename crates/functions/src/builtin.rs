//! One entry in a table of built-ins.

use datafusion_expr::WindowUDF;
use nyala_types::{Type, Value};

use crate::aggregate::Aggregate;
use crate::{Argument, Context, FunctionKind, Kernel, Result, Signature};

/// A function: its names, its types, its line in the manual, and how to compute it.
#[derive(Clone, Copy, Debug)]
pub struct Builtin {
    /// The canonical name, then aliases. An alias may also name another entry with other overloads.
    pub names: &'static [&'static str],
    /// Such as `(INT) -> INT; (STRING, DOUBLE...) -> STRING`.
    pub overloads: &'static str,
    pub manual: &'static str,
    pub implementation: Implementation,
    pub(crate) typing: Option<TypingRule>,
    pub(crate) can_fail: fn(&[Argument], &Type) -> bool,
    pub(crate) is_volatile: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Implementation {
    Scalar(fn(&Call) -> Result<Kernel>),
    Aggregate(fn(&Signature) -> Aggregate),
    /// `None` for a ranking, which needs only the order of the rows.
    Analytic(Option<fn(&Signature) -> Result<WindowUDF>>),
}

/// Corrects the types that the chosen overload gave, or refuses the call. It sees the arguments as
/// they were written, before any conversion.
pub type TypingRule = fn(&mut Signature, &[Argument]) -> Result<()>;

/// A resolved call of a scalar function, from which its kernel is made.
#[derive(Debug)]
pub struct Call<'a> {
    pub name: &'static str,
    pub args: &'a [Argument],
    pub returns: &'a Type,
    pub context: &'a Context,
}

impl Builtin {
    pub const fn scalar(
        names: &'static [&'static str],
        overloads: &'static str,
        manual: &'static str,
        make: fn(&Call) -> Result<Kernel>,
    ) -> Self {
        Self::new(names, overloads, manual, Implementation::Scalar(make))
    }

    pub const fn aggregate(
        names: &'static [&'static str],
        overloads: &'static str,
        manual: &'static str,
        make: fn(&Signature) -> Aggregate,
    ) -> Self {
        Self::new(names, overloads, manual, Implementation::Aggregate(make))
    }

    pub const fn analytic(
        names: &'static [&'static str],
        overloads: &'static str,
        manual: &'static str,
        make: fn(&Signature) -> Result<WindowUDF>,
    ) -> Self {
        Self::new(names, overloads, manual, Implementation::Analytic(Some(make)))
    }

    pub const fn ranking(
        names: &'static [&'static str],
        overloads: &'static str,
        manual: &'static str,
    ) -> Self {
        Self::new(names, overloads, manual, Implementation::Analytic(None))
    }

    const fn new(
        names: &'static [&'static str],
        overloads: &'static str,
        manual: &'static str,
        implementation: Implementation,
    ) -> Self {
        let can_fail = |_: &[Argument], _: &Type| true;
        Self {
            names,
            overloads,
            manual,
            implementation,
            typing: None,
            can_fail,
            is_volatile: false,
        }
    }

    pub const fn typed(self, rule: TypingRule) -> Self {
        Self { typing: Some(rule), ..self }
    }

    /// Two calls with the same arguments may differ, or a call has an effect.
    pub const fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    /// No value makes the kernel raise an error or a warning, so it may run on rows whose result
    /// is not needed.
    pub const fn infallible(self) -> Self {
        self.fails_if(|_, _| false)
    }

    /// As [`Self::infallible`], for the arguments and result types that `test` rejects.
    pub const fn fails_if(self, test: fn(&[Argument], &Type) -> bool) -> Self {
        Self { can_fail: test, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn kind(&self) -> FunctionKind {
        match self.implementation {
            Implementation::Scalar(_) => FunctionKind::Scalar,
            Implementation::Aggregate(_) => FunctionKind::Aggregate,
            Implementation::Analytic(_) => FunctionKind::Analytic,
        }
    }
}

impl Call<'_> {
    pub fn ty(&self, index: usize) -> &Type {
        &self.args[index].ty
    }

    /// The value of an argument that is given, and is the same for every row.
    pub fn constant(&self, index: usize) -> Option<&Value> {
        self.args.get(index)?.constant.as_ref()
    }
}
