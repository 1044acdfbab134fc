//! The syntax tree of the statements about roles and privileges.

use std::fmt;

use crate::ast::Ident;
use crate::statement::Text;

#[derive(Clone, Debug, PartialEq)]
pub enum AccessStatement {
    CreateRole(Ident),
    DropRole(Ident),
    GrantRole {
        role: Ident,
        member: Principal,
    },
    RevokeRole {
        role: Ident,
        member: Principal,
    },
    Grant(PrivilegeChange),
    /// With `grant_option`, it takes only that away.
    Revoke(PrivilegeChange),
    ShowRoles,
    /// Of a user or a group, or else of whoever asks.
    ShowRolesOf(Option<Principal>),
    ShowGrants {
        principal: Principal,
        on: Option<Securable>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrivilegeChange {
    pub privilege: Privilege,
    pub on: Securable,
    pub principal: Principal,
    pub grant_option: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Securable {
    Server,
    Database(Ident),
    Table(Vec<Ident>),
    Columns {
        table: Vec<Ident>,
        columns: Vec<Ident>,
    },
    Uri(Text),
    /// A procedure, a function in PL/SQL, or a model.
    Callable(Vec<Ident>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    All,
    Alter,
    Create,
    Drop,
    Execute,
    Insert,
    Refresh,
    Select,
}

impl Privilege {
    pub const KEYWORDS: [(&'static str, Self); 8] = [
        ("ALL", Self::All),
        ("ALTER", Self::Alter),
        ("CREATE", Self::Create),
        ("DROP", Self::Drop),
        ("EXECUTE", Self::Execute),
        ("INSERT", Self::Insert),
        ("REFRESH", Self::Refresh),
        ("SELECT", Self::Select),
    ];

    pub fn keyword(self) -> &'static str {
        Self::KEYWORDS[self as usize].0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PrincipalKind {
    User,
    Group,
    Role,
}

impl PrincipalKind {
    pub const KEYWORDS: [(&'static str, Self); 3] =
        [("USER", Self::User), ("GROUP", Self::Group), ("ROLE", Self::Role)];

    pub fn keyword(self) -> &'static str {
        Self::KEYWORDS[self as usize].0
    }
}

/// A role's name is in lower case. The others are as they were written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Principal {
    pub kind: PrincipalKind,
    pub name: String,
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.keyword(), self.name)
    }
}
