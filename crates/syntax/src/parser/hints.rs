//! Hints. Where the grammar has no place for one, a comment that holds it is only a comment.

use super::{Parser, Result};
use crate::ast::Hint;
use crate::lexer::{Lexer, Token, TokenKind};

pub(super) const STRAIGHT_JOIN: &str = "straight_join";

impl Parser<'_> {
    /// Those in the comments just before the cursor.
    pub(super) fn commented_hints(&self) -> Vec<Hint> {
        let mut hints = Vec::new();
        let start = self.tokens[..self.cursor].last().map_or(0, Token::end);
        let mut blanks = Lexer::new(&self.sql[start..self.peek().offset]);
        while let Some(comment) = blanks.next_comment() {
            if let Some(list) = comment.trim_start().strip_prefix('+') {
                read_hints(Lexer::new(list), &mut hints);
            }
        }
        hints
    }

    /// The hints at the cursor: in the comments just before it, then as a keyword or in brackets.
    pub(super) fn hints(&mut self) -> Result<Vec<Hint>> {
        let mut hints = self.commented_hints();
        if self.eat_quietly(&["["]) {
            let first = self.cursor;
            while !self.eat("]") {
                if self.at_end() {
                    return Err(self.unexpected());
                }
                self.advance();
            }
            read_hints(self.tokens[first..self.cursor].iter().copied(), &mut hints);
        }
        Ok(hints)
    }
}

/// No hint is an error, so whatever is not a word or an argument is passed over.
fn read_hints<'a>(tokens: impl Iterator<Item = Token<'a>>, hints: &mut Vec<Hint>) {
    let mut in_arguments = false;
    for token in tokens {
        match (token.kind, hints.last_mut()) {
            (TokenKind::Word | TokenKind::Number, Some(hint)) if in_arguments => {
                hint.args.push(token.text.to_owned())
            }
            (TokenKind::Word, _) => {
                hints.push(Hint { name: token.text.to_lowercase(), args: Vec::new() })
            }
            _ => in_arguments = token.is("(") || in_arguments && !token.is(")"),
        }
    }
}
