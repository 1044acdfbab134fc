//! Names the parts of PL/SQL that nyala lacks, where a syntax error would leave the user guessing.

use super::{Parser, Result};
use crate::Error;
use crate::lexer::TokenKind;

const STEPS: &[(&str, &str)] = &[
    ("FORALL", "FORALL"),
    ("GOTO", "GOTO"),
    ("LOCK", "LOCK TABLE"),
    ("MERGE", "MERGE"),
    ("PIPE", "PIPE ROW"),
    ("ROLLBACK", "ROLLBACK, since each statement commits by itself,"),
    ("SAVEPOINT", "SAVEPOINT, since each statement commits by itself,"),
];

const DECLARATIONS: &[(&str, &str)] = &[
    ("FUNCTION", "a nested FUNCTION"),
    ("PROCEDURE", "a nested PROCEDURE"),
    ("SUBTYPE", "SUBTYPE"),
    ("TYPE", "TYPE, for a RECORD, TABLE, VARRAY or REF CURSOR,"),
];

/// Looked for only in a statement that does not parse.
#[rustfmt::skip]
const PHRASES: &[(&[&str], &str)] = &[
    (&["BULK", "COLLECT"], "BULK COLLECT"),
    (&["CURRENT", "OF"], "WHERE CURRENT OF"),
    (&["FOR", "UPDATE"], "FOR UPDATE"),
    (&["CONNECT", "BY"], "CONNECT BY"),
    (&["INSERT", "ALL"], "INSERT ALL"),
    (&["SET", "TRANSACTION"], "SET TRANSACTION"),
    (&["AUTHID", "DEFINER"], "AUTHID DEFINER"),
    (&["LANGUAGE", "JAVA"], "LANGUAGE JAVA"),
    (&["(", "+", ")"], "the outer join (+)"),
    (&["$IF"], "conditional compilation with $IF"),
    (&["PARALLEL_ENABLE"], "PARALLEL_ENABLE"),
    (&["PIPELINED"], "PIPELINED"),
    (&["RESULT_CACHE"], "RESULT_CACHE"),
    (&["RETURNING"], "RETURNING"),
    (&["SYS_REFCURSOR"], "SYS_REFCURSOR"),
    (&["BLOB"], "BLOB"),
    (&["RAW"], "RAW"),
    (&["ROWID"], "ROWID"),
    (&["XMLTYPE"], "XMLTYPE"),
    (&["@"], "a database link"),
];

impl Parser<'_> {
    pub(super) fn unsupported(&self, what: &str) -> Error {
        self.error_at(self.peek().at, format!("{what} is not supported"))
    }

    pub(super) fn refuse_step(&self) -> Result<()> {
        let found = STEPS.iter().find(|(word, _)| self.peek().is(word) && !self.ahead(1).is("("));
        found.map_or(Ok(()), |(_, what)| Err(self.unsupported(what)))
    }

    pub(super) fn refuse_declaration(&self) -> Result<()> {
        if self.peek().is("PRAGMA") && !self.ahead(1).is("EXCEPTION_INIT") {
            return Err(self.unsupported(&format!("PRAGMA {}", self.ahead(1).text.to_uppercase())));
        }
        let found = DECLARATIONS.iter().find(|(word, _)| self.peek().is(word));
        found.map_or(Ok(()), |(_, what)| Err(self.unsupported(what)))
    }

    /// After CREATE [OR REPLACE].
    pub(super) fn refuse_creation(&self) -> Result<()> {
        match self.peek().is_any(&["PACKAGE", "SEQUENCE", "SYNONYM", "TRIGGER", "TYPE"]) {
            true => Err(self.unsupported(&format!("CREATE {}", self.peek().text.to_uppercase()))),
            false => Ok(()),
        }
    }

    pub(super) fn naming_the_unsupported<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        rule(self).map_err(|error| match self.unsupported_nearby() {
            Some((index, what)) if !error.message.contains("is not supported") => {
                self.error_at(self.token(index).at, format!("{what} is not supported"))
            }
            _ => error,
        })
    }

    /// A phrase at which the parser has stopped, or whose first word it has taken for an alias.
    fn unsupported_nearby(&self) -> Option<(usize, &'static str)> {
        (self.cursor.saturating_sub(2)..=self.cursor).find_map(|index| {
            let (token, next) = (self.token(index), self.token(index + 1));
            if token.is("Q") && next.kind == TokenKind::String && next.offset == token.end() {
                return Some((index, "the quote q'[...]'"));
            }
            if self.token(index + 1).is("=") && self.token(index + 2).is(">") {
                return Some((index, "a named argument of a function"));
            }
            let is_here = |words: &[&str]| {
                words.iter().enumerate().all(|(at, word)| self.token(index + at).is(word))
            };
            PHRASES.iter().find(|(words, _)| is_here(words)).map(|(_, what)| (index, *what))
        })
    }
}
