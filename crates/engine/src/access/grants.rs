//! Runs the statements about roles and privileges.

use chrono::DateTime;
use nyala_access::{Change, Grant, Object, Principal, PrincipalKind, Privilege};
use nyala_syntax::statement::{AccessStatement, PrivilegeChange, Securable};
use nyala_types::{Field, Type, Value};

use super::{Need, groups_in_operating_system, object_of};
use crate::Result;
use crate::definition::{
    column_index, error_at, existing_database, existing_table, table_name, url_of,
};
use crate::functions::statements::name_of;
use crate::functions::{has_grants, object_of_callable};
use crate::rows::Rows;
use crate::statement::StatementContext;

const ADMINISTER: Need = Need::Grant(Privilege::All);

pub(crate) async fn run(cx: &StatementContext, statement: AccessStatement) -> Result<Rows> {
    let (change, summary) = match statement {
        AccessStatement::CreateRole(role) => {
            (Change::CreateRole(role.name), "Role has been created.")
        }
        AccessStatement::DropRole(role) => (Change::DropRole(role.name), "Role has been dropped."),
        AccessStatement::GrantRole { role, member } => {
            (Change::Join { role: role.name, member }, "Role has been granted.")
        }
        AccessStatement::RevokeRole { role, member } => {
            (Change::Leave { role: role.name, member }, "Role has been revoked.")
        }
        AccessStatement::Grant(change) => return grant(cx, change).await,
        AccessStatement::Revoke(change) => return revoke(cx, change).await,
        AccessStatement::ShowRoles => {
            cx.access.require(ADMINISTER, Object::SERVER).await?;
            let policy = cx.engine.policies.current().await?;
            return Ok(Rows::of_text(
                ["role_name"],
                policy.roles.iter().map(|role| [role.clone()]),
            ));
        }
        AccessStatement::ShowRolesOf(member) => return show_roles(cx, member).await,
        AccessStatement::ShowGrants { principal, on } => {
            return show_grants(cx, principal, on).await;
        }
    };
    cx.access.require(ADMINISTER, Object::SERVER).await?;
    cx.engine.policies.apply(&[change]).await?;
    Ok(Rows::summary(summary))
}

fn objects(cx: &StatementContext, on: &Securable) -> Result<Vec<Object>> {
    Ok(match on {
        Securable::Server => vec![Object::SERVER],
        Securable::Database(name) => vec![Object::named(&[&name.name])],
        Securable::Table(path) => vec![object_of(&table_name(cx, path)?)],
        Securable::Columns { table, columns } => {
            let name = table_name(cx, table)?;
            columns
                .iter()
                .map(|it| Object::named(&[&name.database, &name.table, &it.name]))
                .collect()
        }
        Securable::Callable(path) => vec![object_of_callable(&name_of(cx, path)?)],
        Securable::Uri(location) => vec![Object::Uri(url_of(cx, location)?)],
    })
}

async fn objects_to_change(cx: &StatementContext, change: &PrivilegeChange) -> Result<Vec<Object>> {
    let objects = objects(cx, &change.on)?;
    for object in &objects {
        cx.access.require(Need::Grant(change.privilege), object.clone()).await?;
    }
    Ok(objects)
}

async fn grant(cx: &StatementContext, change: PrivilegeChange) -> Result<Rows> {
    let objects = objects_to_change(cx, &change).await?;
    let PrivilegeChange { privilege, on, principal, grant_option } = change;
    // A misspelled name would otherwise lie in wait for its table.
    match &on {
        Securable::Server | Securable::Uri(_) => {}
        Securable::Database(name) => _ = existing_database(cx, name).await?,
        Securable::Table(table) => _ = existing_table(cx, table).await?,
        Securable::Callable(path) => {
            let name = name_of(cx, path)?;
            if !cx.engine.functions.overloads(&name).await?.first().is_some_and(has_grants) {
                return Err(error_at(
                    path[0].at,
                    format!("{name} is no procedure, PL/SQL function or model"),
                ));
            }
        }
        Securable::Columns { table, columns } => {
            let table = existing_table(cx, table).await?;
            columns.iter().try_for_each(|column| column_index(&table, column).map(drop))?;
        }
    }
    let grant =
        |object| Change::Grant { principal: principal.clone(), privilege, object, grant_option };
    cx.engine.policies.apply(&Vec::from_iter(objects.into_iter().map(grant))).await?;
    Ok(Rows::summary("Privilege(s) have been granted."))
}

async fn revoke(cx: &StatementContext, change: PrivilegeChange) -> Result<Rows> {
    let objects = objects_to_change(cx, &change).await?;
    let PrivilegeChange { privilege, principal, grant_option: only_grant_option, .. } = change;
    let revoke = |object: &Object| Change::Revoke {
        principal: principal.clone(),
        privilege,
        object: object.clone(),
        only_grant_option,
    };
    let revoked = cx.engine.policies.apply(&Vec::from_iter(objects.iter().map(revoke))).await?;
    let policy = cx.engine.policies.current().await?;
    let left = policy.rights_of(policy.with_roles(principal.clone()));
    if !only_grant_option && let Some(object) = objects.iter().find(|it| left.has(privilege, it)) {
        let privilege = privilege.keyword();
        cx.query
            .functions
            .warn(format!("{principal} still has {privilege} on {object}, through another grant"));
    } else if revoked == 0 {
        cx.query.functions.warn(format!("{principal} had no such grant"));
    }
    Ok(Rows::summary("Privilege(s) have been revoked."))
}

async fn show_roles(cx: &StatementContext, member: Option<Principal>) -> Result<Rows> {
    let policy = cx.engine.policies.current().await?;
    let own = policy.principals_of(cx.access.user(), cx.access.identity.groups());
    if member.as_ref().is_some_and(|member| !own.contains(member)) {
        cx.access.require(ADMINISTER, Object::SERVER).await?;
    }
    let principals = member.map_or(own, |member| policy.with_roles(member));
    let roles = principals.into_iter().filter(|it| it.kind == PrincipalKind::Role);
    Ok(Rows::of_text(["role_name"], roles.map(|role| [role.name])))
}

/// With an object: the grants that reach it, or a part of it.
async fn show_grants(
    cx: &StatementContext,
    principal: Principal,
    on: Option<Securable>,
) -> Result<Rows> {
    let object = on.map(|on| objects(cx, &on)).transpose()?.and_then(|mut objects| objects.pop());
    let policy = cx.engine.policies.current().await?;
    let own = policy.principals_of(cx.access.user(), cx.access.identity.groups());
    if !own.contains(&principal) {
        cx.access.require(ADMINISTER, object.clone().unwrap_or(Object::SERVER)).await?;
    }
    let principals = match principal.kind {
        PrincipalKind::Role if !policy.roles.contains(&principal.name) => {
            return Err(nyala_access::Error::NoSuchRole(principal.name).into());
        }
        PrincipalKind::User if own.contains(&principal) => own,
        PrincipalKind::User => {
            let groups =
                tokio::task::block_in_place(|| groups_in_operating_system(&principal.name));
            policy.principals_of(&principal.name, &groups)
        }
        _ => policy.with_roles(principal),
    };
    let reaches = |grant: &&Grant| match &object {
        None => true,
        Some(object) if *object == Object::SERVER => grant.object == *object,
        Some(object) => grant.object.covers(object) || object.covers(&grant.object),
    };
    let rows: Vec<_> =
        policy.rights_of(principals).grants.iter().filter(reaches).map(row_of).collect();
    #[rustfmt::skip]
    let names = [
        "principal_type", "principal_name", "database", "table", "column", "uri", "storage_type",
        "storage_uri", "udf", "privilege", "grant_option", "create_time",
    ];
    let field =
        |name| Field::new(name, if name == "grant_option" { Type::Boolean } else { Type::String });
    Ok(Rows::new(names.map(field).into(), &rows))
}

/// As in Ranger, `*` stands for all that the object holds.
fn row_of(
    Grant { principal, privilege, object, grant_option, created_micros }: &Grant,
) -> Vec<Value> {
    let [database, table, column, uri] = object.parts();
    let names = [database, table, column]
        .map(|name| if name.is_empty() && uri.is_empty() { "*" } else { name });
    let udf = object.callable_name().unwrap_or_default();
    let names = if udf.is_empty() { names } else { [database, "", ""] };
    let uri = if *object == Object::SERVER { "*" } else { uri };
    let privilege = privilege.keyword().to_lowercase();
    let created = DateTime::from_timestamp_micros(*created_micros).unwrap_or_default();
    let cells = [principal.kind.keyword(), &principal.name]
        .into_iter()
        .chain(names)
        .chain([uri, "", "", udf, &privilege]);
    let created = Value::string(created.format("%Y-%m-%d %H:%M:%S").to_string());
    cells.map(Value::string).chain([Value::Boolean(*grant_option), created]).collect()
}
