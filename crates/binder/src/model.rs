//! The functions whose first argument names a model.

use nyala_catalog::FunctionBody;
use nyala_expr::Expr;
use nyala_functions::Argument;
use nyala_syntax::ast::{self, ExprKind, Ident, Position};
use nyala_types::{Type, Value};

use crate::expr::ExprBinder;
use crate::scope::dotted;
use crate::user_function::call_of;
use crate::{Error, Result};

pub(crate) const SCALARS: [&str; 3] = ["predict", "predict_distance", "predict_probability"];
pub(crate) const TABLES: [&str; 2] = ["model_contents", "recommend"];

impl ExprBinder<'_, '_> {
    /// The model is linked with the function's name as a first argument, and says what the others must be.
    pub(crate) fn model_call(
        &mut self,
        name: &str,
        args: &[ast::Expr],
        at: Position,
    ) -> Result<Expr> {
        let [ast::Expr { kind: ExprKind::Path(path), .. }, rest @ ..] = args else {
            return Err(Error::at(at, format!("The first argument of {name}() is a model's name")));
        };
        let model = self.binder.callables(path)?.into_iter().next();
        let Some((model, FunctionBody::Model { features, .. })) =
            model.as_ref().map(|it| (it, &it.body))
        else {
            return Err(Error::at(path[0].at, format!("Model does not exist: {}", dotted(path))));
        };
        let mut args = vec![Expr::literal(Value::string(name), Type::String)];
        args.extend(self.bind_all(rest)?);
        for feature in features.iter().filter(|_| rest.is_empty() && SCALARS.contains(&name)) {
            let path = vec![Ident { name: feature.clone(), at }];
            let column = self.bind(&ast::Expr { kind: ExprKind::Path(path), at });
            args.push(
                column
                    .map_err(|it| it.within(format_args!("the features of {}", model.name), at))?,
            );
        }
        let describe =
            |arg: &Expr| Argument { ty: arg.ty.clone(), constant: arg.as_literal().cloned() };
        let linked = self.binder.tables.link(model, &Vec::from_iter(args.iter().map(describe)))?;
        let types = &linked.declaration.prototype.parameters.types;
        let args = args.into_iter().zip(types).map(|(arg, ty)| arg.cast(ty)).collect();
        Ok(call_of(linked, args))
    }
}
