//! GRANT, REVOKE, and what SHOW says of roles and privileges.

use super::{Parser, Result};
use crate::lexer::TokenKind;
use crate::statement::{
    AccessStatement, Principal, PrincipalKind, Privilege, PrivilegeChange, Securable, Statement,
};

const OF_CALLABLES: [Privilege; 4] =
    [Privilege::All, Privilege::Alter, Privilege::Drop, Privilege::Execute];

impl Parser<'_> {
    pub(super) fn grant(&mut self) -> Result<Statement> {
        if self.eat("ROLE") {
            let role = self.name()?;
            self.expect("TO")?;
            let member = self.member()?;
            return Ok(Statement::Access(AccessStatement::GrantRole { role, member }));
        }
        let change = self.privilege_change("TO")?;
        let grant_option = self.eat_phrase(&["WITH", "GRANT", "OPTION"])?;
        Ok(Statement::Access(AccessStatement::Grant(PrivilegeChange { grant_option, ..change })))
    }

    pub(super) fn revoke(&mut self) -> Result<Statement> {
        if self.eat("ROLE") {
            let role = self.name()?;
            self.expect("FROM")?;
            let member = self.member()?;
            return Ok(Statement::Access(AccessStatement::RevokeRole { role, member }));
        }
        let grant_option = self.eat_phrase(&["GRANT", "OPTION", "FOR"])?;
        let change = PrivilegeChange { grant_option, ..self.privilege_change("FROM")? };
        Ok(Statement::Access(AccessStatement::Revoke(change)))
    }

    /// `None` if SHOW is followed by something else.
    pub(super) fn show_access(&mut self) -> Result<Option<AccessStatement>> {
        Ok(Some(if self.eat("ROLES") {
            AccessStatement::ShowRoles
        } else if self.eat_phrase(&["CURRENT", "ROLES"])? {
            AccessStatement::ShowRolesOf(None)
        } else if self.eat_phrase(&["ROLE", "GRANT"])? {
            AccessStatement::ShowRolesOf(Some(self.member()?))
        } else if self.eat("GRANT") {
            let kind = self.expect_choice(&PrincipalKind::KEYWORDS)?;
            let principal = self.principal(kind)?;
            AccessStatement::ShowGrants { principal, on: self.clause(&["ON"], Self::shown_object)? }
        } else {
            return Ok(None);
        }))
    }

    fn privilege_change(&mut self, preposition: &'static str) -> Result<PrivilegeChange> {
        let at = self.peek().at;
        let privilege = self.expect_choice(&Privilege::KEYWORDS)?;
        let has_columns = privilege == Privilege::Select && self.sees("(");
        let columns = has_columns.then(|| self.parenthesized_list(Self::name)).transpose()?;
        self.expect("ON")?;
        let on = match (self.securable()?, columns) {
            (Securable::Table(table), Some(columns)) => Securable::Columns { table, columns },
            (_, Some(_)) => return Err(self.error_at(at, "only a table has columns")),
            (Securable::Uri(_), _) if privilege != Privilege::All => {
                return Err(self.error_at(at, "the only privilege on a URI is ALL"));
            }
            (Securable::Table(_), _) if privilege == Privilege::Create => {
                return Err(self.error_at(at, "CREATE is a privilege on a database or the server"));
            }
            (Securable::Table(_), _) if privilege == Privilege::Execute => {
                return Err(self.error_at(at, "EXECUTE is no privilege on a table"));
            }
            (Securable::Callable(_), _) if !OF_CALLABLES.contains(&privilege) => {
                return Err(self.error_at(at, "its privileges are ALL, ALTER, DROP and EXECUTE"));
            }
            (on, None) => on,
        };
        self.expect(preposition)?;
        let kind = self.eat_choice(&PrincipalKind::KEYWORDS).unwrap_or(PrincipalKind::Role);
        Ok(PrivilegeChange { privilege, on, principal: self.principal(kind)?, grant_option: false })
    }

    fn securable(&mut self) -> Result<Securable> {
        Ok(if self.eat("SERVER") {
            // There is one server, whatever it is called.
            if self.sees_name() && !self.peek().is("TO") {
                self.advance();
            }
            Securable::Server
        } else if self.eat_database() {
            Securable::Database(self.name()?)
        } else if self.eat("FUNCTION") || self.callable_kind().is_some() {
            Securable::Callable(self.path()?)
        } else if self.eat("URI") {
            Securable::Uri(self.text()?)
        } else {
            self.expect("TABLE")?;
            Securable::Table(self.path()?)
        })
    }

    fn shown_object(&mut self) -> Result<Securable> {
        if !self.eat("COLUMN") {
            return self.securable();
        }
        let mut table = self.path()?;
        if table.len() == 1 {
            return Err(self.error_at(table[0].at, "write the column as table.column"));
        }
        let columns = table.split_off(table.len() - 1);
        Ok(Securable::Columns { table, columns })
    }

    fn member(&mut self) -> Result<Principal> {
        let kind = self.expect_choice(&PrincipalKind::KEYWORDS[..2])?;
        self.principal(kind)
    }

    fn principal(&mut self, kind: PrincipalKind) -> Result<Principal> {
        let name = match kind {
            PrincipalKind::Role => self.name()?.name,
            _ if self.peek().kind == TokenKind::String => self.string()?,
            _ => self.name_as_written()?,
        };
        Ok(Principal { kind, name })
    }

    /// Users and groups are told apart by their case.
    pub(super) fn name_as_written(&mut self) -> Result<String> {
        let token = self.peek();
        self.name()?;
        let is_quoted = token.kind == TokenKind::QuotedName;
        Ok(if is_quoted { super::unquoted(token.text) } else { token.text }.replace("``", "`"))
    }
}
