//! Finds where the statements of a script end, without parsing them.

use crate::lexer::{Lexer, Token, TokenKind};

/// Each statement from its first token to its last, without the semicolon.
pub fn split_statements(script: &str) -> Vec<&str> {
    let (mut statements, mut current, mut reader) = (Vec::new(), None, Reader::default());
    for token in Lexer::new(script) {
        if reader.ends_at(token, script) || token.kind == TokenKind::End {
            statements.extend(current.take().map(|(start, end)| &script[start..end]));
        } else if !token.is(";") {
            current = Some((current.map_or(token.offset, |(start, _)| start), token.end()));
        }
    }
    statements
}

/// Whether the text ends with a semicolon that is outside quotes, comments and PL/SQL's blocks.
pub fn ends_statement(text: &str) -> bool {
    let mut reader = Reader::default();
    let tokens = Lexer::new(text).filter(|token| token.kind != TokenKind::End);
    tokens.fold(false, |_, token| reader.ends_at(token, text))
}

/// Follows one statement after another.
#[derive(Default)]
struct Reader<'a> {
    kind: Kind,
    previous: &'a str,
    before_previous: &'a str,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Undecided,
    /// After CREATE, as long as it may be of a procedure or a function.
    Creation,
    /// Until RETURN or RETURNS tells which language it is in.
    Function,
    Plain,
    /// With the number of BEGINs and CASEs that lack their END, once there has been a BEGIN.
    Procedural(Option<usize>),
}

impl<'a> Reader<'a> {
    fn ends_at(&mut self, token: Token<'a>, text: &str) -> bool {
        let previous = std::mem::replace(&mut self.previous, token.text);
        let started_a_step = std::mem::replace(&mut self.before_previous, previous) == ";";
        let is_over = match self.kind {
            // SQL*Plus's line of one slash, which also ends a block that lacks an END.
            _ if token.is("/") && previous == ";" => text[token.end()..]
                .split(['\n', '\r'])
                .next()
                .is_none_or(|rest| rest.trim().is_empty()),
            Kind::Procedural(Some(1)) if previous.eq_ignore_ascii_case("BEGIN") => token.is(";"),
            Kind::Procedural(open) => token.is(";") && open == Some(0),
            _ => token.is(";"),
        };
        self.kind = if is_over {
            Kind::Undecided
        } else {
            self.kind.after(previous, started_a_step, token)
        };
        is_over
    }
}

impl Kind {
    fn after(self, previous: &str, started_a_step: bool, token: Token) -> Self {
        let follows = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(previous));
        match self {
            Self::Undecided if token.is("EXPLAIN") => self,
            Self::Undecided if token.is("BEGIN") => Self::Procedural(Some(1)),
            Self::Undecided if token.is("DECLARE") => Self::Procedural(None),
            Self::Undecided if token.is("CREATE") => Self::Creation,
            Self::Creation if token.is_any(&["OR", "REPLACE", "EDITIONABLE"]) => self,
            Self::Creation if token.is("PROCEDURE") => Self::Procedural(None),
            Self::Creation if token.is("FUNCTION") => Self::Function,
            Self::Function if token.is("RETURN") => Self::Procedural(None),
            Self::Function if !token.is("RETURNS") => self,
            Self::Procedural(_) if follows(&["."]) => self,
            Self::Procedural(open) => Self::Procedural(match open {
                _ if token.is("BEGIN")
                    && follows(&[
                        ";", ">", "AS", "BEGIN", "DECLARE", "ELSE", "IS", "LOOP", "THEN",
                    ]) =>
                {
                    Some(open.unwrap_or(0) + 1)
                }
                // The END before these was not that of a BEGIN or a CASE.
                Some(count)
                    if started_a_step && follows(&["END"]) && token.is_any(&["IF", "LOOP"]) =>
                {
                    Some(count + 1)
                }
                Some(count) if token.is("CASE") && !follows(&["END"]) => Some(count + 1),
                Some(count) if token.is("END") => Some(count.saturating_sub(1)),
                _ => open,
            }),
            _ => Self::Plain,
        }
    }
}
