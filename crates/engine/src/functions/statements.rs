//! CREATE, DROP and SHOW CREATE of functions, and as far as they are alike of procedures and models.

use itertools::Itertools;
use nyala_access::Privilege;
use nyala_catalog::{Function, FunctionBody, FunctionName};
use nyala_functions::Argument;
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{CallableKind, CreateFunction, FunctionSource, FunctionStatement};
use nyala_syntax::{quote_name, quote_string, type_sql};
use nyala_types::{Parameters, Prototype, Role, Type, Value};
use tokio::task::block_in_place;

use super::{has_grants, kind_of, object_of_callable};
use crate::definition::{check_name, error_at, existing_database, url_of};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Query, Result, planning};

#[derive(Clone, Copy, Debug)]
pub struct Creation {
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub at: Position,
}

pub(crate) async fn run(
    cx: &StatementContext,
    query: &Query,
    statement: FunctionStatement,
) -> Result<Rows> {
    match statement {
        FunctionStatement::Create(request) => create(cx, query, *request).await,
        FunctionStatement::Drop { kind, name, parameters, if_exists } => {
            query.begin_commit()?;
            drop(cx, (kind, &name), parameters, if_exists).await
        }
        FunctionStatement::ShowCreate(kind, path) => {
            let overloads = existing(cx, &name_of(cx, &path)?, kind).await?;
            Ok(Rows::of_text(["result"], [[overloads.iter().map(creation).join(";\n")]]))
        }
    }
}

pub(crate) fn name_of(cx: &StatementContext, path: &[Ident]) -> Result<FunctionName> {
    let (database, function) = match path {
        [function] => (&cx.query.functions.database, function),
        [database, function] => (&database.name, function),
        _ => return Err(error_at(path[0].at, "Its name must be NAME or DATABASE.NAME")),
    };
    Ok(FunctionName { database: database.clone(), function: function.name.clone() })
}

fn title(kind: CallableKind) -> &'static str {
    match kind {
        CallableKind::Function => "Function",
        CallableKind::Procedure => "Procedure",
        CallableKind::Model => "Model",
    }
}

fn require_kind(overloads: &[Function], wanted: CallableKind) -> Result<()> {
    match overloads.first().map(|it| (it, kind_of(it))).filter(|(_, kind)| *kind != wanted) {
        Some((other, kind)) => {
            let [kind, wanted] = [kind, wanted].map(|it| title(it).to_lowercase());
            Err(Error::analysis(format!("{} is a {kind}, not a {wanted}", other.name)))
        }
        None => Ok(()),
    }
}

/// There is at least one, and the user may call it.
pub(crate) async fn existing(
    cx: &StatementContext,
    name: &FunctionName,
    kind: CallableKind,
) -> Result<Vec<Function>> {
    let overloads = cx.access.overloads(name, false).await?;
    match overloads.is_empty() {
        true => Err(Error::analysis(format!("{} does not exist: {name}", title(kind)))),
        false => require_kind(&overloads, kind).map(|()| overloads),
    }
}

async fn create(cx: &StatementContext, query: &Query, request: CreateFunction) -> Result<Rows> {
    let CreateFunction { name: path, or_replace, if_not_exists, prototype, source } = request;
    let (name, at) = (name_of(cx, &path)?, path[0].at);
    let body = body_of(cx, source, prototype.as_ref(), at)?;
    let function = Function { name, prototype, body, owner: cx.query.functions.user.clone() };
    let how = Creation { or_replace, if_not_exists, at };
    let mut is_new = would_store(cx, &function, how).await?;
    if is_new {
        block_in_place(|| check(cx, &function, at))?;
        is_new = store(cx, query, &function, how).await?;
    }
    Ok(Rows::summary(if is_new {
        "Function has been created."
    } else {
        "Function already exists."
    }))
}

pub(crate) async fn would_store(
    cx: &StatementContext,
    function: &Function,
    how: Creation,
) -> Result<bool> {
    let (name, at) = (&function.name, how.at);
    check_name(
        &Ident { name: name.function.clone(), at },
        &title(kind_of(function)).to_lowercase(),
    )?;
    existing_database(cx, &Ident { name: name.database.clone(), at }).await?;
    add(function, how, &mut cx.engine.functions.overloads(name).await?)
}

/// False if it exists, and is to be kept.
pub(crate) async fn store(
    cx: &StatementContext,
    query: &Query,
    function: &Function,
    how: Creation,
) -> Result<bool> {
    let name = &function.name;
    existing_database(cx, &Ident { name: name.database.clone(), at: how.at }).await?;
    // Asked again, since another user may have made it while this one was being trained.
    let may_replace = !has_grants(function)
        || cx.access.allows(Privilege::Alter.into(), &object_of_callable(name)).await?;
    let how = Creation { or_replace: how.or_replace && may_replace, ..how };
    if kind_of(function) == CallableKind::Function && nyala_binder::is_builtin(&name.function) {
        cx.query
            .functions
            .warn(format!("A built-in has that name. Call this function as {name}()"));
    }
    query.begin_commit()?;
    cx.engine.functions.update(name, |overloads| add(function, how, overloads)).await
}

fn add(function: &Function, how: Creation, overloads: &mut Vec<Function>) -> Result<bool> {
    let (name, kind) = (&function.name, kind_of(function));
    require_kind(overloads, kind)?;
    let sort = |function: &Function| match &function.prototype {
        Some(prototype) => prototype.role.to_string(),
        None if has_grants(function) => "in PL/SQL".to_owned(),
        None => "a Java function without a signature".to_owned(),
    };
    let same = overloads.iter().position(|other| {
        other.signature() == function.signature() && has_grants(other) == has_grants(function)
    });
    if same.is_some() && !how.or_replace {
        let shown = if has_grants(function) { name.function.clone() } else { function.signature() };
        let message = format!("{} already exists: {}.{shown}", title(kind), name.database);
        return how.if_not_exists.then_some(false).ok_or_else(|| error_at(how.at, message));
    }
    let replaced = same.map(|at| overloads.remove(at));
    if let Some(other) = overloads.first().map(sort).filter(|other| *other != sort(function)) {
        return Err(error_at(
            how.at,
            format!("{name} is {other}, and can have no overload of another kind"),
        ));
    }
    let owner = replaced.map_or_else(|| function.owner.clone(), |replaced| replaced.owner);
    overloads.push(Function { owner, ..function.clone() });
    Ok(true)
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
                cx.link(function, &args).map(|_| ())
            };
            // Some of Hive's functions take only a constant.
            link(None).or_else(|error| link(Some(Value::Null)).or(Err(error)))
        }
    }
}

/// Without parameters, all its overloads go.
async fn drop(
    cx: &StatementContext,
    (kind, path): (CallableKind, &[Ident]),
    parameters: Option<Parameters>,
    if_exists: bool,
) -> Result<Rows> {
    let name = name_of(cx, path)?;
    let remove = |overloads: &mut Vec<Function>| {
        require_kind(overloads, kind)?;
        let kind = title(kind);
        let is_meant = |function: &mut Function| {
            parameters.as_ref().is_none_or(|given| {
                function.prototype.as_ref().is_some_and(|own| own.parameters == *given)
            })
        };
        if overloads.extract_if(.., is_meant).count() > 0 {
            return Ok(format!("{kind} has been dropped."));
        }
        let given = parameters.as_ref().map(Parameters::to_string).unwrap_or_default();
        let known = overloads
            .iter()
            .map(|function| format!(". There is {}", function.signature()))
            .join("");
        let message = format!("{kind} does not exist: {name}{given}{known}");
        if_exists
            .then(|| format!("{kind} does not exist."))
            .ok_or_else(|| error_at(path[0].at, message))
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
        FunctionBody::Routine { text, .. } => return format!("{text};"),
        FunctionBody::Model { algorithm, .. } => format!("USING {algorithm}"),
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
