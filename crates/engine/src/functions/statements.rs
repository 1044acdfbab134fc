//! CREATE FUNCTION, DROP FUNCTION and SHOW CREATE FUNCTION.

use itertools::Itertools;
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_functions::Argument;
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{CreateFunction, FunctionSource, FunctionStatement};
use nyala_syntax::{quote_name, quote_string, type_sql};
use nyala_types::{Parameters, Prototype, Role, Type, Value};
use tokio::task::block_in_place;

use crate::definition::{check_name, error_at, existing_database, url_of};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Query, Result, planning};

pub(crate) async fn run(
    cx: &StatementContext,
    query: &Query,
    statement: FunctionStatement,
) -> Result<Rows> {
    match statement {
        FunctionStatement::Create(request) => create(cx, query, *request).await,
        FunctionStatement::Drop { name, parameters, if_exists } => {
            query.begin_commit()?;
            drop(cx, &name, parameters, if_exists).await
        }
        FunctionStatement::ShowCreate(path) => {
            let name = name_of(cx, &path)?;
            let overloads = cx.access.overloads(&name, false).await?;
            if overloads.is_empty() {
                return Err(error_at(path[0].at, format!("Function does not exist: {name}")));
            }
            Ok(Rows::of_text(["result"], [[overloads.iter().map(creation).join(";\n")]]))
        }
    }
}

pub(crate) fn name_of(cx: &StatementContext, path: &[Ident]) -> Result<FunctionName> {
    let (database, function) = match path {
        [function] => (&cx.query.functions.database, function),
        [database, function] => (&database.name, function),
        _ => return Err(error_at(path[0].at, "A function's name is NAME or DATABASE.NAME")),
    };
    Ok(FunctionName { database: database.clone(), function: function.name.clone() })
}

async fn create(cx: &StatementContext, query: &Query, request: CreateFunction) -> Result<Rows> {
    let CreateFunction { name: path, or_replace, if_not_exists, prototype, source } = request;
    let (name, at) = (name_of(cx, &path)?, path[0].at);
    check_name(&path[path.len() - 1], "function")?;
    existing_database(cx, &Ident { name: name.database.clone(), at }).await?;
    let body = body_of(cx, source, prototype.as_ref(), at)?;
    let function = Function { name, prototype, body, owner: cx.query.functions.user.clone() };
    let add = |overloads: &mut Vec<Function>| {
        let is_same = |other: &Function| other.signature() == function.signature();
        if overloads.iter().any(is_same) && !or_replace {
            let message = format!(
                "Function already exists: {}.{}",
                function.name.database,
                function.signature()
            );
            return if_not_exists.then_some(false).ok_or_else(|| error_at(at, message));
        }
        overloads.retain(|other| !is_same(other));
        let role =
            |function: &Function| function.prototype.as_ref().map(|prototype| prototype.role);
        if let Some(other) = overloads.first().filter(|other| role(other) != role(&function)) {
            let kind = role(other)
                .map_or("a Java function without a signature".to_owned(), |role| role.to_string());
            return Err(error_at(
                at,
                format!("{} is {kind}, and can have no overload of another kind", other.name),
            ));
        }
        overloads.push(function.clone());
        Ok(true)
    };
    let (store, name) = (&cx.engine.functions, &function.name);
    let mut is_new = add(&mut store.overloads(name).await?)?;
    if is_new {
        block_in_place(|| check(cx, &function, at))?;
        query.begin_commit()?;
        is_new = store.update(name, add).await?;
    }
    if nyala_binder::is_builtin(&name.function) {
        cx.query
            .functions
            .warn(format!("A built-in has that name. Call this function as {name}()"));
    }
    Ok(Rows::summary(if is_new {
        "Function has been created."
    } else {
        "Function already exists."
    }))
}

fn body_of(
    cx: &StatementContext,
    source: FunctionSource,
    prototype: Option<&Prototype>,
    at: Position,
) -> Result<FunctionBody> {
    let body = match source {
        FunctionSource::Sql { text, parameters } => {
            return Ok(FunctionBody::Sql {
                text,
                parameters,
                database: cx.query.functions.database.clone(),
            });
        }
        FunctionSource::Class { class, jars } => FunctionBody::Java {
            jars: jars.iter().map(|jar| url_of(cx, jar)).try_collect()?,
            class,
        },
        FunctionSource::File { location, symbol } => match url_of(cx, &location)? {
            jar if jar.to_lowercase().ends_with(".jar") => {
                FunctionBody::Java { jars: vec![jar], class: symbol }
            }
            library => FunctionBody::Native { library, symbol },
        },
    };
    let is_padded_or_cut =
        |ty: &Type| ty.any(&|part| matches!(part, Type::Char(_) | Type::Varchar(_)));
    let refusal = match (&body, prototype) {
        (FunctionBody::Native { .. }, None) => {
            "A native function needs its parameters and RETURNS. Only a .jar can do without"
        }
        (FunctionBody::Java { .. }, Some(Prototype { role: Role::Aggregate, .. })) => {
            "Hive's aggregate functions are not supported"
        }
        (_, Some(Prototype { role: Role::Aggregate, parameters, .. }))
            if parameters.types.is_empty() =>
        {
            "An aggregate function needs a parameter"
        }
        (_, Some(it)) if it.parameters.types.iter().chain([&it.returns]).any(is_padded_or_cut) => {
            "Only a SQL function takes or gives CHAR and VARCHAR. Use STRING"
        }
        _ => return Ok(body),
    };
    Err(error_at(at, refusal))
}

/// Makes sure that it can be called. It blocks.
fn check(cx: &StatementContext, function: &Function, at: Position) -> Result<()> {
    match (&function.body, &function.prototype) {
        (FunctionBody::Sql { .. }, _) => planning::check_function(cx, function, at),
        (_, None) => cx.linker.check_class(function, &cx.query.functions),
        (_, Some(prototype)) => {
            let link = |constant: Option<Value>| {
                let argument = |ty: &Type| Argument { ty: ty.clone(), constant: constant.clone() };
                let args = prototype.parameters.types.iter().map(argument).collect_vec();
                cx.linker.link(function, &args, &cx.query.functions).map(|_| ())
            };
            // Some of Hive's functions take only a constant.
            link(None).or_else(|error| link(Some(Value::Null)).or(Err(error)))
        }
    }
}

/// Without parameters, all its overloads go.
async fn drop(
    cx: &StatementContext,
    path: &[Ident],
    parameters: Option<Parameters>,
    if_exists: bool,
) -> Result<Rows> {
    let name = name_of(cx, path)?;
    let remove = |overloads: &mut Vec<Function>| {
        let is_meant = |function: &mut Function| {
            parameters.as_ref().is_none_or(|given| {
                function.prototype.as_ref().is_some_and(|own| own.parameters == *given)
            })
        };
        if overloads.extract_if(.., is_meant).count() > 0 {
            return Ok("Function has been dropped.");
        }
        let given = parameters.as_ref().map(Parameters::to_string).unwrap_or_default();
        let known = overloads
            .iter()
            .map(|function| format!(". There is {}", function.signature()))
            .join("");
        let message = format!("Function does not exist: {name}{given}{known}");
        if_exists.then_some("Function does not exist.").ok_or_else(|| error_at(path[0].at, message))
    };
    cx.engine.functions.update(&name, remove).await.map(Rows::summary)
}

fn creation(function: &Function) -> String {
    let Function { name, prototype, body, .. } = function;
    let is_aggregate = prototype.as_ref().is_some_and(|it| it.role == Role::Aggregate);
    let names = if let FunctionBody::Sql { parameters, .. } = body { &parameters[..] } else { &[] };
    let located = |location: &str, symbol: &str| {
        format!("LOCATION {}\n SYMBOL={}", quote_string(location), quote_string(symbol))
    };
    let source = match body {
        FunctionBody::Native { library, symbol } => located(library, symbol),
        FunctionBody::Java { jars, class } => match &jars[..] {
            [jar] if jar.to_lowercase().ends_with(".jar") => located(jar, class),
            [] => format!("AS {}", quote_string(class)),
            _ => format!(
                "AS {} USING {}",
                quote_string(class),
                jars.iter().map(|jar| format!("JAR {}", quote_string(jar))).join(", ")
            ),
        },
        FunctionBody::Sql { text, .. } => format!("RETURN {text}"),
    };
    format!(
        "CREATE {}FUNCTION {}.{}{}\n {source}",
        if is_aggregate { "AGGREGATE " } else { "" },
        quote_name(&name.database),
        quote_name(&name.function),
        prototype.as_ref().map(|it| prototype_sql(it, names)).unwrap_or_default()
    )
}

fn prototype_sql(prototype: &Prototype, names: &[String]) -> String {
    let named = |name: Option<&String>, ty| match name {
        Some(name) => format!("{} {}", quote_name(name), type_sql(ty)),
        None => type_sql(ty).to_string(),
    };
    let Parameters { types, repeats } = &prototype.parameters;
    let parameters = types.iter().enumerate().map(|(at, ty)| named(names.get(at), ty)).join(", ");
    let returns = match prototype.columns() {
        Some(columns) => {
            format!("TABLE ({})", columns.iter().map(|it| named(Some(&it.name), &it.ty)).join(", "))
        }
        None => named(None, &prototype.returns),
    };
    format!("({parameters}{})\n RETURNS {returns}", if *repeats { "..." } else { "" })
}
