use nyala_state::StateStore;

use super::Privilege::{All, Insert, Select};
use super::*;

fn principal(kind: PrincipalKind, name: &str) -> Principal {
    Principal { kind, name: name.to_owned() }
}

#[test]
fn an_object_covers_only_what_is_inside_it() {
    let uri = |text: &str| Object::Uri(text.to_owned());
    assert!(uri("file:///a").covers(&uri("file:///a/b")));
    assert!(!uri("file:///a").covers(&uri("file:///ab")));
    assert!(Object::SERVER.covers(&uri("file:///a")));
    assert!(!Object::named(&["db"]).covers(&uri("file:///a")));
    assert!(Object::named(&["db"]).covers(&Object::named(&["db", "t", "c"])));
    assert!(!Object::named(&["db", "t", "c"]).covers(&Object::named(&["db", "t"])));
}

async fn a_change_is_seen_by_every_process(url: &str) {
    let state = StateStore::open(url).await.unwrap();
    let (one, other) = (PolicyStore::new(state.clone()), PolicyStore::new(state));
    let rights = async || {
        let policy = other.current().await.unwrap();
        policy.rights_of(policy.principals_of("ada", &["staff".to_owned()]))
    };
    let (role, table) = (principal(PrincipalKind::Role, "r"), Object::named(&["db", "t"]));
    let grant = |privilege, grant_option| Change::Grant {
        principal: role.clone(),
        privilege,
        object: table.clone(),
        grant_option,
    };
    let revoke = |privilege, only_grant_option| Change::Revoke {
        principal: role.clone(),
        privilege,
        object: table.clone(),
        only_grant_option,
    };
    assert!(matches!(one.apply(&[grant(Select, false)]).await, Err(Error::NoSuchRole(_))));
    assert!(!rights().await.has_any(&table));

    let join = Change::Join { role: "r".into(), member: principal(PrincipalKind::Group, "staff") };
    let create = Change::CreateRole("r".into());
    let changes =
        [create.clone(), join, grant(Select, true), grant(Select, false), grant(Insert, false)];
    one.apply(&changes).await.unwrap();
    assert!(rights().await.may_grant(Select, &table), "a second grant keeps the option");
    assert!(!rights().await.has(All, &table) && !rights().await.may_grant(Insert, &table));

    one.apply(&[revoke(Select, true)]).await.unwrap();
    assert!(rights().await.has(Select, &table) && !rights().await.may_grant(Select, &table));
    assert_eq!(one.apply(&[revoke(All, false)]).await.unwrap(), 2);
    assert!(!rights().await.has_any(&table));

    one.apply(&[grant(All, false), Change::DropRole("r".into()), create]).await.unwrap();
    let policy = other.current().await.unwrap();
    assert!(policy.grants.is_empty() && policy.memberships.is_empty(), "a new role starts empty");
}

#[tokio::test]
async fn under_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    a_change_is_seen_by_every_process(&format!("sqlite://{}/state.db", folder.path().display()))
        .await;
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn under_postgres() {
    let server = std::env::var("NYALA_TEST_POSTGRES").expect("NYALA_TEST_POSTGRES is set");
    a_change_is_seen_by_every_process(&format!("{server}/postgres")).await;
}
