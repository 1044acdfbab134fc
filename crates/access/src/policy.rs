//! All roles and grants at one moment, and one user's share of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Object, Principal, PrincipalKind, Privilege};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub principal: Principal,
    pub privilege: Privilege,
    pub object: Object,
    pub grant_option: bool,
    pub created_micros: i64,
}

#[derive(Debug, Default)]
pub struct Policy {
    pub(crate) version: i64,
    pub roles: BTreeSet<String>,
    /// Of each user and group.
    pub(crate) memberships: BTreeMap<Principal, Vec<String>>,
    pub(crate) grants: BTreeMap<Principal, Vec<Grant>>,
}

impl Policy {
    /// The user, their groups, and the roles of either.
    pub fn principals_of(&self, user: &str, groups: &[String]) -> BTreeSet<Principal> {
        let user = Principal { kind: PrincipalKind::User, name: user.to_owned() };
        let group = |name: &String| Principal { kind: PrincipalKind::Group, name: name.clone() };
        let members = groups.iter().map(group).chain([user]);
        members.flat_map(|member| self.with_roles(member)).collect()
    }

    pub fn with_roles(&self, member: Principal) -> BTreeSet<Principal> {
        let role = |name: &String| Principal { kind: PrincipalKind::Role, name: name.clone() };
        let roles = self.memberships.get(&member).into_iter().flatten().map(role);
        roles.chain([member]).collect()
    }

    pub fn rights_of(&self, principals: BTreeSet<Principal>) -> Rights {
        let grants = principals.iter().filter_map(|principal| self.grants.get(principal));
        Rights { grants: grants.flatten().cloned().collect(), principals }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub principals: BTreeSet<Principal>,
    pub grants: Vec<Grant>,
}

impl Rights {
    pub fn has(&self, privilege: Privilege, object: &Object) -> bool {
        self.giving(privilege, object).next().is_some()
    }

    pub fn may_grant(&self, privilege: Privilege, object: &Object) -> bool {
        self.giving(privilege, object).any(|grant| grant.grant_option)
    }

    /// Whether they have any privilege on the object, or on something in it.
    pub fn has_any(&self, object: &Object) -> bool {
        self.grants.iter().any(|grant| grant.object.covers(object) || object.covers(&grant.object))
    }

    fn giving<'a>(
        &'a self,
        privilege: Privilege,
        object: &'a Object,
    ) -> impl Iterator<Item = &'a Grant> {
        self.grants.iter().filter(move |grant| {
            [privilege, Privilege::All].contains(&grant.privilege) && grant.object.covers(object)
        })
    }
}
