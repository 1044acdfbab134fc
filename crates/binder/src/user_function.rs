//! Finds the function that a user's call means, and chooses among its overloads.

use std::sync::Arc;

use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_expr::{Expr, Op};
use nyala_functions::{Argument, Signature, UserFunction, choose_prototype};
use nyala_syntax::ast::{self, Ident, Position};
use nyala_types::{Role, Type};

use crate::expr::ExprBinder;
use crate::scope::dotted;
use crate::{Binder, Error, Result, conditional, model, table_function};

/// Each with the arguments as it takes them.
pub(crate) enum Callee<'f> {
    Sql(&'f Function, Vec<Expr>),
    Linked(Arc<UserFunction>, Vec<Expr>),
}

/// A call of such a name without a database never means a user's function.
pub fn is_builtin(name: &str) -> bool {
    nyala_functions::kind_of(name).is_some()
        || conditional::NAMES.contains(&name)
        || table_function::BUILTINS.contains(&name)
        || model::SCALARS.contains(&name)
        || model::TABLES.contains(&name)
        || matches!(name, "grouping" | "grouping_id" | "unnest")
}

pub(crate) fn call_of(function: Arc<UserFunction>, args: Vec<Expr>) -> Expr {
    let returns = function.declaration.prototype.returns.clone();
    Expr::new(Op::User(function), args, returns)
}

impl Binder<'_> {
    /// Whatever has this name, which may be nothing.
    pub(crate) fn callables(&mut self, path: &[Ident]) -> Result<Vec<Function>> {
        if let [name] = path {
            self.note_unqualified(name);
        }
        let name = self.function_name(path)?;
        self.tables.overloads(&name, self.innermost_view.is_some())
    }

    fn function_name(&self, path: &[Ident]) -> Result<FunctionName> {
        let (database, function) = match path {
            [function] => (&self.names.database, function),
            [database, function] => (&database.name, function),
            _ => return Err(Error::at(path[0].at, format!("{}() unknown", dotted(path)))),
        };
        Ok(FunctionName { database: database.clone(), function: function.name.clone() })
    }

    /// There is at least one.
    pub(crate) fn overloads(&mut self, path: &[Ident]) -> Result<Vec<Function>> {
        let (overloads, name) = (self.callables(path)?, self.function_name(path)?);
        let refusal = |why: &str| Err(Error::at(path[0].at, format!("{name} is {why}")));
        match overloads.first().map(|it| (&it.body, &it.prototype)) {
            Some((FunctionBody::Routine { is_procedure: true, .. }, _)) => {
                return refusal("a procedure, which gives no value. Use CALL");
            }
            Some((FunctionBody::Model { .. }, None)) => {
                return refusal("a model. Give its name to predict()");
            }
            Some(_) => return Ok(overloads),
            None => {}
        }
        let (unknown, database) =
            (Error::at(path[0].at, format!("{}() unknown", dotted(path))), &name.database);
        let own = self.tables.function_names(database).unwrap_or_default();
        let builtins = nyala_functions::names().chain(conditional::NAMES).map(|name| name as &str);
        let known = own.iter().map(String::as_str).chain(builtins.filter(|_| path.len() == 1));
        Err(unknown.suggesting(&name.function, known))
    }

    pub(crate) fn callee<'f>(
        &self,
        overloads: &'f [Function],
        args: Vec<Expr>,
        role: Role,
        at: Position,
    ) -> Result<Callee<'f>> {
        let (function, args) = match overloads {
            [function @ Function { body: FunctionBody::Routine { .. }, .. }] => (function, args),
            [function @ Function { prototype: None, .. }] => {
                (function, args.into_iter().map(as_hive_types_it).collect())
            }
            _ => choose(overloads, args, at)?,
        };
        let require_role = |own: Role| match (own, role) {
            _ if own == role => Ok(()),
            (Role::Table, _) => Err(format!("is {own}, and stands only in FROM or a LATERAL VIEW")),
            _ => Err(format!("is not {role}")),
        };
        let in_role = |own| {
            require_role(own).map_err(|why| Error::at(at, format!("{}() {why}", function.name)))
        };
        if let (FunctionBody::Sql { .. }, Some(prototype)) = (&function.body, &function.prototype) {
            return in_role(prototype.role).map(|()| Callee::Sql(function, args));
        }
        // The result's type may depend on a constant.
        let describe = |arg: &Expr| {
            let is_constant = arg.columns().is_empty() && !arg.is_volatile();
            let constant = is_constant.then(|| self.evaluate(arg, at).ok()).flatten();
            Argument { ty: arg.ty.clone(), constant }
        };
        let linked = self.tables.link(function, &Vec::from_iter(args.iter().map(describe)))?;
        in_role(linked.declaration.prototype.role).map(|()| Callee::Linked(linked, args))
    }

    pub(crate) fn resolve_users_aggregate(
        &self,
        overloads: &[Function],
        args: Vec<Expr>,
        at: Position,
    ) -> Result<(Signature, Vec<Expr>)> {
        match self.callee(overloads, args, Role::Aggregate, at)? {
            Callee::Linked(function, args) => {
                Ok((function.signature(args.iter().map(|arg| arg.ty.clone()).collect()), args))
            }
            Callee::Sql(function, _) => {
                Err(Error::at(at, format!("{}() is not an aggregate function", function.name)))
            }
        }
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn users_scalar(
        &mut self,
        overloads: &[Function],
        args: &[ast::Expr],
        at: Position,
    ) -> Result<Expr> {
        let args = self.bind_all(args)?;
        match self.binder.callee(overloads, args, Role::Scalar, at)? {
            Callee::Sql(function, args) => self.inline(function, args, at),
            Callee::Linked(function, args) => Ok(call_of(function, args)),
        }
    }
}

fn choose(overloads: &[Function], args: Vec<Expr>, at: Position) -> Result<(&Function, Vec<Expr>)> {
    let prototypes = Vec::from_iter(overloads.iter().flat_map(|function| &function.prototype));
    let described = args.iter().map(|arg| Argument { ty: arg.ty.clone(), constant: None });
    let Some((index, types)) = choose_prototype(&prototypes, &Vec::from_iter(described)) else {
        let given = Vec::from_iter(args.iter().map(|arg| arg.ty.to_string())).join(", ");
        let known: String = overloads.iter().map(|it| format!("\n  {}", it.signature())).collect();
        let name = &overloads[0].name;
        let message = format!(
            "No matching function with signature: {name}({given}). The signatures are:{known}"
        );
        return Err(Error::at(at, message));
    };
    Ok((&overloads[index], args.into_iter().zip(&types).map(|(arg, ty)| arg.cast(ty)).collect()))
}

/// Hive's whole literals are INT, and some of its functions take no other.
fn as_hive_types_it(arg: Expr) -> Expr {
    match (&arg.op, &arg.ty) {
        (Op::Literal(value), Type::TinyInt | Type::SmallInt) => {
            Expr::literal(value.clone(), Type::Int)
        }
        (_, Type::Char(_) | Type::Varchar(_)) => arg.cast(&Type::String),
        _ => arg,
    }
}
