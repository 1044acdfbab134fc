//! SHOW FUNCTIONS, PROCEDURES and MODELS.

use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{CallableKind, FunctionKind};
use nyala_types::{Prototype, Role};

use super::lookup::{BUILTINS_DATABASE, existing_database};
use super::show::{keep_matching, matcher};
use crate::Result;
use crate::access::Need;
use crate::functions::{has_grants, kind_of, object_of_callable};
use crate::rows::Rows;
use crate::statement::StatementContext;

pub(super) async fn list(
    cx: &StatementContext,
    kind: FunctionKind,
    database: Option<Ident>,
    pattern: Option<String>,
) -> Result<Rows> {
    let database = match database {
        Some(name) if name.name == BUILTINS_DATABASE => return Ok(builtins(kind, pattern)),
        Some(name) => existing_database(cx, &name).await?.name,
        None => cx.query.functions.database.clone(),
    };
    let mut found = Vec::new();
    for function in keep_matching(cx.engine.functions.names(&database).await?, pattern) {
        let name = FunctionName { database: database.clone(), function };
        for function in cx.engine.functions.overloads(&name).await? {
            if listed_as(&function) == kind
                && (!has_grants(&function)
                    || cx.access.allows(Need::Any, &object_of_callable(&name)).await?)
            {
                found.push(function);
            }
        }
    }
    let found = found.into_iter();
    Ok(match kind {
        FunctionKind::Procedure => {
            Rows::of_text(["name", "owner"], found.map(|it| [it.name.function, it.owner]))
        }
        FunctionKind::Model => Rows::of_text(
            ["name", "algorithm", "owner"],
            found.map(|it| [it.name.function, written_in(&it.body).to_owned(), it.owner]),
        ),
        _ => in_impalas_columns(found.map(|it| {
            let returns = it.prototype.as_ref().map_or("ANY".to_owned(), Prototype::result_text);
            [returns, it.signature(), written_in(&it.body).to_owned()]
        })),
    })
}

/// Table functions are listed with the scalar ones.
fn listed_as(function: &Function) -> FunctionKind {
    match (kind_of(function), function.prototype.as_ref().map(|it| it.role)) {
        (CallableKind::Procedure, _) => FunctionKind::Procedure,
        (CallableKind::Model, _) => FunctionKind::Model,
        (_, Some(Role::Aggregate)) => FunctionKind::Aggregate,
        _ => FunctionKind::Scalar,
    }
}

fn written_in(body: &FunctionBody) -> &str {
    match body {
        FunctionBody::Native { .. } => "NATIVE",
        FunctionBody::Java { .. } => "JAVA",
        FunctionBody::Sql { .. } => "SQL",
        FunctionBody::Routine { .. } => "PLSQL",
        FunctionBody::Model { algorithm, .. } => algorithm,
    }
}

fn builtins(kind: FunctionKind, pattern: Option<String>) -> Rows {
    let kind = match kind {
        FunctionKind::Scalar => Some(nyala_functions::FunctionKind::Scalar),
        FunctionKind::Aggregate => Some(nyala_functions::FunctionKind::Aggregate),
        FunctionKind::Analytic => Some(nyala_functions::FunctionKind::Analytic),
        FunctionKind::Procedure | FunctionKind::Model => None,
    };
    let (listed, is_wanted) = (nyala_functions::listing().into_iter(), matcher(pattern));
    let wanted = listed.filter(|function| Some(function.kind) == kind && is_wanted(function.name));
    in_impalas_columns(wanted.map(|it| [it.returns, it.signature, "BUILTIN".to_owned()]))
}

fn in_impalas_columns(rows: impl Iterator<Item = [String; 3]>) -> Rows {
    let rows = rows.map(|[returns, signature, binary_type]| {
        [returns, signature, binary_type, "true".to_owned()]
    });
    Rows::of_text(["return type", "signature", "binary type", "is persistent"], rows)
}
