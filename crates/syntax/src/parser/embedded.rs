//! Expressions and SQL within PL/SQL: the names that they mention, and what is spelled otherwise there.

use std::mem::{replace, take};

use super::{Parser, Result, unquoted};
use crate::ast::{ExprKind, Ident, JoinedTable, Literal, TableSource};
use crate::lexer::TokenKind;
use crate::procedural::{Dynamic, Embedded, Term};
use crate::statement::{Set, Statement};
use crate::strings;

const ATTRIBUTES: &[&str] = &["FOUND", "ISOPEN", "NOTFOUND", "ROWCOUNT"];

#[derive(Default)]
pub(super) struct Notes {
    /// Nothing else here is used outside PL/SQL.
    pub is_plsql: bool,
    is_in_term: bool,
    mentions: Vec<Vec<Ident>>,
    called: Vec<Vec<Ident>>,
    /// While a SELECT may have an INTO: the targets that it has had.
    into: Option<Vec<Vec<Ident>>>,
    /// In the text of an EXECUTE IMMEDIATE: those met so far.
    placeholders: Option<Vec<String>>,
    /// In a block, a placeholder that is repeated takes one value.
    merges_placeholders: bool,
}

impl Notes {
    pub fn take_called(&mut self) -> Vec<Vec<Ident>> {
        take(&mut self.called)
    }

    pub fn note(&mut self, path: &[Ident], is_called: bool) {
        if self.is_plsql {
            if is_called { &mut self.called } else { &mut self.mentions }.push(path.to_vec());
        }
    }
}

impl Parser<'_> {
    pub(super) fn in_plsql<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = replace(&mut self.notes.is_plsql, true);
        let parsed = self.naming_the_unsupported(rule);
        self.notes.is_plsql = outer;
        parsed
    }

    pub(super) fn term(&mut self) -> Result<Term> {
        self.notes.mentions.clear();
        self.notes.is_in_term = true;
        let expr = self.expr()?;
        self.notes.is_in_term = false;
        Ok(Term { expr, mentions: take(&mut self.notes.mentions) })
    }

    pub(super) fn embedded_query(&mut self) -> Result<Embedded> {
        self.embedded(|parser| Ok(Statement::Query(Box::new(parser.query()?))))
    }

    pub(super) fn embedded_step(&mut self) -> Result<Embedded> {
        let at = self.peek().at;
        self.notes.into = self.peek().is_any(&["SELECT", "WITH"]).then(Vec::new);
        let embedded = self.embedded(Self::statement_within_block)?;
        match (matches!(*embedded.statement, Statement::Query(_)), embedded.into.is_empty()) {
            (true, true) => Err(self.error_at(at, "a SELECT in a block needs INTO, or a cursor")),
            (false, false) => Err(self.error_at(at, "only a SELECT has INTO")),
            _ => Ok(embedded),
        }
    }

    pub(crate) fn dynamic(&mut self) -> Result<Dynamic> {
        self.notes.placeholders = Some(Vec::new());
        self.notes.merges_placeholders = self.peek().is_any(&["BEGIN", "DECLARE"]);
        let embedded = self.in_plsql(|parser| parser.embedded(Self::statement_within_block))?;
        Ok(Dynamic { embedded, placeholders: self.notes.placeholders.as_ref().map_or(0, Vec::len) })
    }

    fn embedded(&mut self, rule: fn(&mut Self) -> Result<Statement>) -> Result<Embedded> {
        self.notes.mentions.clear();
        let (start, statement) = (self.cursor, Box::new(rule(self)?));
        Ok(Embedded {
            statement,
            text: self.text_since(start).to_owned(),
            mentions: take(&mut self.notes.mentions),
            into: self.notes.into.take().unwrap_or_default(),
        })
    }

    fn statement_within_block(&mut self) -> Result<Statement> {
        // The text of these is stored, and read again outside any block.
        let is_stored = self.peek().is_any(&["CREATE", "ALTER"])
            && (1..=3).any(|at| self.ahead(at).is_any(&["VIEW", "FUNCTION"]));
        let at = self.peek().at;
        self.notes.is_plsql = !is_stored;
        let statement = self.statement();
        self.notes.is_plsql = true;
        match statement? {
            Statement::Use(_) => Err(self.error_at(at, "USE is not supported in a block")),
            Statement::Set(Set::List { .. }) => Err(self.error_at(at, "SET needs an option")),
            statement => Ok(statement),
        }
    }

    /// After the items of a SELECT.
    pub(super) fn select_into(&mut self) -> Result<()> {
        let is_outermost = self.notes.into.as_ref().is_some_and(Vec::is_empty);
        if is_outermost && self.eat("INTO") {
            self.notes.into = Some(self.comma_list(Self::path)?);
        }
        Ok(())
    }

    /// Oracle's table of one row.
    pub(super) fn drop_dual(&self, from: &mut Vec<JoinedTable>) {
        if let [only] = &from[..]
            && let TableSource::Path(path) = &only.table.source
            && self.notes.is_plsql
            && matches!(&path[..], [table] if table.name == "dual")
        {
            from.clear();
        }
    }

    /// The operands that only PL/SQL has.
    pub(super) fn plsql_operand(&mut self) -> Result<Option<ExprKind>> {
        let (token, next) = (self.peek(), self.ahead(1));
        if self.notes.is_in_term && (self.sees_subquery() || token.is("EXISTS")) {
            return Err(self.unsupported("a subquery outside SQL, in place of SELECT INTO,"));
        }
        let (name, length) = if token.kind == TokenKind::String {
            return Ok(Some(ExprKind::Literal(Literal::String(self.doubled_quotes().into()))));
        } else if token.is_any(&["SYSDATE", "SYSTIMESTAMP"]) && !next.is_any(&["(", "."]) {
            let now = Ident { name: "now".to_owned(), at: self.advance().at };
            return Ok(Some(ExprKind::Call(super::call::plain(vec![now], Vec::new()))));
        } else if token.kind == TokenKind::Word && next.is("%") && self.ahead(2).is_any(ATTRIBUTES)
        {
            (format!("{}%{}", token.text, self.ahead(2).text).to_lowercase(), 3)
        } else if let Some(met) = &mut self.notes.placeholders
            && (token.is("?") || token.is(":") && next.offset == token.end())
        {
            let written = next.text.to_lowercase();
            let merges = self.notes.merges_placeholders && token.is(":");
            let index = met.iter().position(|it| merges && *it == written).unwrap_or(met.len());
            met.extend((index == met.len()).then_some(written));
            (format!(":{}", index + 1), if token.is("?") { 1 } else { 2 })
        } else {
            return Ok(None);
        };
        self.skip(length);
        let path = vec![Ident { name, at: token.at }];
        self.notes.note(&path, false);
        Ok(Some(ExprKind::Path(path)))
    }

    /// `'it''s'` is two tokens that touch.
    fn doubled_quotes(&mut self) -> String {
        let mut token = self.advance();
        let mut text = strings::unescape(unquoted(token.text));
        while self.peek().offset == token.end() && self.peek().text.starts_with('\'') {
            token = self.advance();
            text.push('\'');
            text += &strings::unescape(unquoted(token.text));
        }
        text
    }
}
