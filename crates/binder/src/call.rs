//! Calls of scalar and aggregate functions.

use nyala_catalog::Function;
use nyala_expr::{Expr, Op};
use nyala_functions::{Argument, FunctionKind, Signature};
use nyala_plan::AggregateCall;
use nyala_syntax::ast::{self, ExprKind, IntervalUnit, Literal, Position};
use nyala_types::{Prototype, Role, Type, Value};

use crate::expr::{Clause, ExprBinder, require_scalar};
use crate::grouping::GroupingCall;
use crate::procedural::is_conversion;
use crate::{Binder, Error, Result, conditional, is_builtin, model, table_function};

/// The database that Impala keeps its built-ins in.
const BUILTINS_DATABASE: &str = "_impala_builtins";
/// No smaller scale changes an estimate.
const NDV_DEFAULT_SCALE: u8 = 2;

/// A function's name, and its overloads unless it is a built-in.
pub(crate) type Named<'a> = (&'a str, &'a [Function]);

impl Binder<'_> {
    pub(crate) fn function(&self, name: &str, args: Vec<Expr>, at: Position) -> Result<Expr> {
        let (signature, args) = self.resolve(name, args, at)?;
        Ok(Expr::new(Op::Call(signature.name), args, signature.returns))
    }

    pub(crate) fn resolve_named(
        &self,
        named: Named,
        args: Vec<Expr>,
        at: Position,
    ) -> Result<(Signature, Vec<Expr>)> {
        match named {
            (name, []) => self.resolve(name, args, at),
            (_, overloads) => self.resolve_users_aggregate(overloads, args, at),
        }
    }

    /// Chooses the overload, and casts the arguments to its parameters.
    pub(crate) fn resolve(
        &self,
        name: &str,
        mut args: Vec<Expr>,
        at: Position,
    ) -> Result<(Signature, Vec<Expr>)> {
        if name == "ndv" && args.len() == 1 && self.context.ndv_scale > NDV_DEFAULT_SCALE {
            args.push(Expr::literal(Value::Int(self.context.ndv_scale.into()), Type::Int));
        }
        let mut arguments = Vec::with_capacity(args.len());
        for arg in &args {
            // A result type can depend on an integer's value, as in `round(price, 1 + 1)`.
            let is_constant_integer = arg.ty.is_integer()
                && !arg.any(&|node| node.as_column().is_some())
                && !arg.is_volatile();
            let constant = match arg.as_literal() {
                None if is_constant_integer => self.evaluate(arg, at).ok(),
                literal => literal.cloned(),
            };
            arguments.push(Argument { ty: arg.ty.clone(), constant });
        }
        let mut signature = match nyala_functions::resolve(name, &arguments) {
            Err(_) if let Some(args) = self.converted_for(name, &args, at) => {
                return self.resolve(name, args, at);
            }
            resolved => resolved.map_err(|e| Error::at(at, e.to_string()))?,
        };
        if self.context.decimal_v1 {
            nyala_functions::retype_as_decimal_v1(&mut signature, &arguments);
        }
        let mut args: Vec<_> =
            args.into_iter().zip(&signature.parameters).map(|(arg, ty)| arg.cast(ty)).collect();
        if let Some(kept) = nyala_functions::pack_steps(&mut signature) {
            let mask = self.function(nyala_functions::STEP_MASK, args.split_off(kept.end), at)?;
            args = args.drain(kept).chain([mask]).collect();
        }
        Ok((signature, args))
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn call(&mut self, call: &ast::Call, at: Position) -> Result<Expr> {
        let (name, overloads) = match &call.name[..] {
            [name] if self.binder.is_in_block() && is_conversion(&name.name, call) => {
                let args = self.bind_all(&call.args)?;
                return self.binder.conversion(&name.name, args, at);
            }
            [name] if is_builtin(&name.name) => (name.name.clone(), Vec::new()),
            [database, name] if database.name == BUILTINS_DATABASE && is_builtin(&name.name) => {
                (name.name.clone(), Vec::new())
            }
            path => {
                let overloads = self.binder.overloads(path)?;
                (overloads[0].name.to_string(), overloads)
            }
        };
        let name = name.as_str();
        if name == "unnest" {
            return self.unnest(name, call, at);
        }
        if table_function::BUILTINS.contains(&name) {
            let message =
                format!("{name}() stands only in a LATERAL VIEW; in a select list, use unnest()");
            return Err(Error::at(at, message));
        }
        if model::TABLES.contains(&name) {
            return Err(Error::at(at, format!("{name}() stands only in FROM or a LATERAL VIEW")));
        }
        let kind = match overloads.first().map(|function| &function.prototype) {
            None => nyala_functions::kind_of(name),
            Some(Some(Prototype { role: Role::Aggregate, .. })) => Some(FunctionKind::Aggregate),
            Some(_) => None,
        };
        if call.star && name != "count" {
            return Err(Error::at(at, "'*' can only be used in conjunction with COUNT"));
        }
        match (kind, &call.over) {
            (Some(_), Some(over)) => return self.analytic((name, &overloads), call, over, at),
            (Some(FunctionKind::Analytic), None) => {
                return Err(Error::at(
                    at,
                    format!("Analytic function {name}() requires an OVER clause"),
                ));
            }
            (Some(FunctionKind::Aggregate), None) if !call.ignore_nulls => {
                return self.aggregate((name, &overloads), call, at);
            }
            _ if call.distinct || call.ignore_nulls || call.over.is_some() => {
                let message = format!("DISTINCT, IGNORE NULLS and OVER do not apply to {name}()");
                return Err(Error::at(at, message));
            }
            _ => {}
        }
        match (name, &call.args[..]) {
            (_, args) if !overloads.is_empty() => self.users_scalar(&overloads, args, at),
            ("grouping" | "grouping_id", args) => self.grouping(name, args, at),
            (_, args) if model::SCALARS.contains(&name) => self.model_call(name, args, at),
            _ if conditional::NAMES.contains(&name) => self.conditional(name, &call.args, at),
            (
                "date_add" | "adddate" | "date_sub" | "subdate",
                [time, ast::Expr { kind: ExprKind::Interval { amount, unit }, .. }],
            ) => self.shift_time(time, amount, *unit, name.contains("add"), at),
            ("mod", args) => {
                let args = self.bind_all(args)?;
                self.binder.mod_function(args, at)
            }
            (_, args) => {
                let args = self.bind_all(args)?;
                self.binder.function(name, args, at)
            }
        }
    }

    pub(crate) fn shift_time(
        &mut self,
        time: &ast::Expr,
        amount: &ast::Expr,
        unit: IntervalUnit,
        forward: bool,
        at: Position,
    ) -> Result<Expr> {
        let time = self.bind(time)?;
        // Standard SQL quotes the amount.
        let count = match &amount.kind {
            ExprKind::Literal(Literal::String(text)) => {
                crate::literal::number(String::from_utf8_lossy(text).trim())
            }
            _ => Some(self.bind(amount).map(|count| self.binder.as_integer(count))?),
        };
        let count = count.filter(|count| count.ty.is_integer() || count.ty == Type::Null);
        let count = count.ok_or_else(|| {
            Error::at(amount.at, format!("The amount of an INTERVAL must be an integer: {amount}"))
        })?;
        let units = match unit {
            IntervalUnit::Year => "years",
            IntervalUnit::Month => "months",
            IntervalUnit::Week => "weeks",
            IntervalUnit::Day => "days",
            IntervalUnit::Hour => "hours",
            IntervalUnit::Minute => "minutes",
            IntervalUnit::Second => "seconds",
            IntervalUnit::Millisecond => "milliseconds",
            IntervalUnit::Microsecond => "microseconds",
            IntervalUnit::Nanosecond => "nanoseconds",
        };
        // Plain `months_add` would move the last day of a month to the last day of another.
        let form = if matches!(unit, IntervalUnit::Month) { "_interval" } else { "" };
        let name = format!("{units}_{}{form}", if forward { "add" } else { "sub" });
        self.binder.function(&name, vec![time, count], at)
    }

    fn aggregate(
        &mut self,
        named @ (name, _): Named,
        call: &ast::Call,
        at: Position,
    ) -> Result<Expr> {
        let mut args = self.aggregate_args(&call.args, at)?;
        if name == "count" && args.is_empty() && !call.star {
            return Err(Error::at(at, "COUNT needs an argument, or *"));
        }
        let all_args = (name == "count" && call.distinct).then(|| args.clone());
        if call.distinct && (all_args.is_some() || !named.1.is_empty()) {
            args.iter().try_for_each(|arg| require_scalar(arg, "DISTINCT", at))?;
        }
        if all_args.is_some() {
            args.truncate(1);
        }
        let (function, args) = self.binder.resolve_named(named, args, at)?;
        let args = all_args.unwrap_or(args);
        let distinct = call.distinct && !matches!(&*function.name, "min" | "max" | "ndv");

        let is_same = |known: &&AggregateCall| {
            known.function == function && known.args == args && known.distinct == distinct
        };
        if let Some(known) = self.found.aggregates.iter().find(is_same) {
            return Ok(known.column().expr());
        }
        let shown: Vec<_> = args.iter().map(|arg| self.binder.columns.short_name(arg)).collect();
        let shown = if call.star { "*".to_owned() } else { shown.join(", ") };
        let label = format!("{name}({}{shown})", if distinct { "DISTINCT " } else { "" });
        let output = self.binder.columns.add(label, function.returns.clone());
        self.found.aggregates.push(AggregateCall { output: output.id, function, args, distinct });
        Ok(output.expr())
    }

    fn grouping(&mut self, name: &str, args: &[ast::Expr], at: Position) -> Result<Expr> {
        let args = self.aggregate_args(args, at)?;
        if name == "grouping" && args.len() != 1 {
            return Err(Error::at(
                at,
                "grouping() takes one argument; grouping_id() takes several",
            ));
        }
        let ty = if name == "grouping" { Type::TinyInt } else { Type::BigInt };
        let is_same = |known: &&GroupingCall| known.args == args && known.output.ty == ty;
        if let Some(known) = self.found.groupings.iter().find(is_same) {
            return Ok(known.output.expr());
        }
        let output = self.binder.columns.add(format!("{name}()"), ty);
        self.found.groupings.push(GroupingCall { output: output.clone(), args, at });
        Ok(output.expr())
    }

    fn aggregate_args(&mut self, args: &[ast::Expr], at: Position) -> Result<Vec<Expr>> {
        self.clause.require(self.clause.aggregates, "Aggregate functions", at)?;
        let inside = Clause::plain("the arguments of an aggregate function").with_subqueries();
        let outside = std::mem::replace(&mut self.clause, inside);
        let args = self.bind_all(args);
        self.clause = outside;
        args
    }
}
