//! The parser's cursor: it reads tokens and names, bounds the depth, and words the errors.
//! The grammar is in the modules below.

mod access;
mod alter;
mod call;
mod columns;
mod create;
mod data_type;
mod embedded;
mod expression;
mod from;
mod function;
mod hints;
mod load_job;
mod model;
mod nested;
mod parentheses;
mod pivot;
mod query;
mod ranges;
mod routine;
mod statement;
mod steps;
mod unsupported;
mod update;

use crate::ast::{Ident, Position};
use crate::lexer::{Lexer, Token, TokenKind};
use crate::statement::Text;
use crate::{Error, MAX_NESTING, MAX_STATEMENT_BYTES, keywords, nearest, strings};
use parentheses::Group;

type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Parser<'a> {
    sql: &'a str,
    /// Ends with [`TokenKind::End`], which the cursor never passes.
    tokens: Vec<Token<'a>>,
    /// For each token, what it encloses.
    groups: Vec<Group>,
    cursor: usize,
    /// What has been tried at the cursor: keywords, symbols, and descriptions in lower case.
    expected: Vec<&'static str>,
    /// The latest token that was taken as an alias without AS.
    bare_alias: Option<usize>,
    /// The depth of the node being parsed.
    depth: usize,
    /// The depth of the deepest node in the expression being parsed.
    deepest: usize,
    notes: embedded::Notes,
}

impl<'a> Parser<'a> {
    /// Parses the whole of `sql` by `rule`.
    pub fn parse_all<T>(sql: &'a str, rule: fn(&mut Self) -> Result<T>) -> Result<T> {
        if sql.len() > MAX_STATEMENT_BYTES {
            let message = format!(
                "the statement has {} bytes, and the limit is {MAX_STATEMENT_BYTES} (16 MB)",
                sql.len()
            );
            return Err(Error::new(sql, Position { line: 1, column: 1 }, message));
        }
        let (tokens, groups) = parentheses::pair(sql, Lexer::new(sql))?;
        let mut parser = Self {
            sql,
            tokens,
            groups,
            cursor: 0,
            expected: Vec::new(),
            bare_alias: None,
            depth: 0,
            deepest: 0,
            notes: Default::default(),
        };
        let parsed = rule(&mut parser)?;
        while parser.peek().is(";") {
            parser.advance();
        }
        match parser.peek().kind {
            TokenKind::End => Ok(parsed),
            _ => Err(parser.expected("the end of the statement")),
        }
    }

    fn token(&self, index: usize) -> Token<'a> {
        self.tokens[index.min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> Token<'a> {
        self.tokens[self.cursor]
    }

    fn ahead(&self, count: usize) -> Token<'a> {
        self.token(self.cursor + count)
    }

    fn at_end(&self) -> bool {
        self.peek().kind == TokenKind::End || self.peek().is(";")
    }

    fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.skip(1);
        token
    }

    fn skip(&mut self, count: usize) {
        self.cursor = (self.cursor + count).min(self.tokens.len() - 1);
        self.expected.clear();
    }

    /// The source text from the token at `start` up to the cursor.
    fn text_since(&self, start: usize) -> &'a str {
        let tokens = &self.tokens[start..self.cursor];
        tokens.last().map_or("", |last| &self.sql[tokens[0].offset..last.end()])
    }

    /// Whether this keyword or symbol is next. If not, an error here will list it.
    fn sees(&mut self, text: &'static str) -> bool {
        let seen = self.peek().is(text);
        if !seen {
            self.expected.push(text);
        }
        seen
    }

    fn eat(&mut self, text: &'static str) -> bool {
        let seen = self.sees(text);
        if seen {
            self.advance();
        }
        seen
    }

    /// Takes the words if all are next, and does not offer them in an error.
    fn eat_quietly(&mut self, words: &[&str]) -> bool {
        let seen = words.iter().enumerate().all(|(offset, word)| self.ahead(offset).is(word));
        if seen {
            self.skip(words.len());
        }
        seen
    }

    /// Takes a phrase such as ORDER BY, whose first word makes the others required.
    fn eat_phrase(&mut self, words: &[&'static str]) -> Result<bool> {
        let seen = self.eat(words[0]);
        if seen {
            words[1..].iter().try_for_each(|word| self.expect(word))?;
        }
        Ok(seen)
    }

    /// Takes one of the keywords, and gives the value that stands beside it.
    fn eat_choice<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.eat(word)).map(|(_, value)| *value)
    }

    fn expect(&mut self, text: &'static str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn expect_choice<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Result<T> {
        self.eat_choice(choices).ok_or_else(|| self.unexpected())
    }

    /// Parses by `rule` if `phrase` is next.
    fn clause<T>(
        &mut self,
        phrase: &[&'static str],
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat_phrase(phrase)?.then(|| rule(self)).transpose()
    }

    fn comma_list<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = rule(self)?;
        self.expect(")")?;
        Ok(inside)
    }

    fn parenthesized_list<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.comma_list(rule))
    }

    fn possibly_empty_list<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat_quietly(&["(", ")"]) { Ok(Vec::new()) } else { self.parenthesized_list(rule) }
    }

    /// Parses the children of a node. Every recursion that opens no parenthesis passes through here.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        self.reach(self.depth)?;
        let child = rule(self)?;
        self.depth -= 1;
        Ok(child)
    }

    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_NESTING { Err(too_deep(self.sql, self.peek().at)) } else { Ok(()) }
    }

    fn sees_name(&self) -> bool {
        let token = self.peek();
        token.kind == TokenKind::QuotedName
            || token.kind == TokenKind::Word && !keywords::is_reserved(token.text)
    }

    fn name(&mut self) -> Result<Ident> {
        if self.sees_name() {
            return self.take_as_name();
        }
        let mut error = self.expected("a name");
        if self.peek().kind == TokenKind::Word {
            let word = self.peek().text;
            error.message += &format!(". It is a reserved word: as a name, write `{word}`");
        }
        Err(error)
    }

    fn take_as_name(&mut self) -> Result<Ident> {
        let Token { kind, text, at, .. } = self.advance();
        let name = match kind {
            TokenKind::QuotedName => unquoted(text).replace("``", "`").trim().to_lowercase(),
            TokenKind::String => strings::unescape(unquoted(text)).trim().to_lowercase(),
            _ => text.to_lowercase(),
        };
        if name.is_empty() {
            return Err(self.error_at(at, "a name cannot be empty"));
        }
        Ok(Ident { name, at })
    }

    /// A dotted name. It stops before `.*`.
    fn path(&mut self) -> Result<Vec<Ident>> {
        let mut parts = vec![self.name()?];
        while self.peek().is(".") && !self.ahead(1).is("*") {
            self.advance();
            // After a dot, even a reserved word can only be a name.
            let is_word = self.peek().kind == TokenKind::Word;
            parts.push(if is_word { self.take_as_name()? } else { self.name()? });
        }
        Ok(parts)
    }

    fn alias(&mut self) -> Result<Option<Ident>> {
        let after_as = self.eat_quietly(&["AS"]);
        let token = self.peek();
        match token.kind {
            TokenKind::String | TokenKind::QuotedName => self.take_as_name().map(Some),
            _ if after_as => self.name().map(Some),
            // SORT BY and its like begin with words that are not reserved.
            TokenKind::Word if self.ahead(1).is("BY") => Ok(None),
            TokenKind::Word if self.notes.is_plsql && token.is("INTO") => Ok(None),
            TokenKind::Word
                if token.is("INSERT") && self.ahead(1).is_any(&["INTO", "OVERWRITE"]) =>
            {
                Ok(None)
            }
            TokenKind::Word if keywords::is_bare_alias(token.text) => {
                self.bare_alias = Some(self.cursor);
                self.take_as_name().map(Some)
            }
            _ => Ok(None),
        }
    }

    fn string(&mut self) -> Result<String> {
        match self.peek().kind {
            TokenKind::String => Ok(strings::unescape(unquoted(self.advance().text))),
            _ => Err(self.expected("a string")),
        }
    }

    fn text(&mut self) -> Result<Text> {
        let at = self.peek().at;
        Ok(Text { value: self.string()?, at })
    }

    fn error_at(&self, at: Position, message: impl Into<String>) -> Error {
        Error::new(self.sql, at, message)
    }

    fn expected(&mut self, description: &'static str) -> Error {
        self.expected.push(description);
        self.unexpected()
    }

    /// The error for a token that is none of those tried.
    fn unexpected(&self) -> Error {
        let token = self.peek();
        let mut options: Vec<String> = Vec::new();
        for text in &self.expected {
            let is_symbol = !text.starts_with(char::is_alphabetic);
            let option = if is_symbol { format!("'{text}'") } else { text.to_string() };
            if !options.contains(&option) {
                options.push(option);
            }
        }
        let mut list = options.pop().unwrap_or_default();
        if !options.is_empty() {
            list = format!("{} or {list}", options.join(", "));
        }
        let message = format!("expected {list}, but found {}", describe(token));
        self.error_at(token.at, message + &self.suggestion().unwrap_or_default())
    }

    fn suggestion(&self) -> Option<String> {
        let token = self.peek();
        let is_keyword = |text: &&str| text.starts_with(|c: char| c.is_ascii_uppercase());
        if token.kind == TokenKind::Word
            && !keywords::is_reserved(token.text)
            && let Some(near) =
                nearest(token.text, self.expected.iter().copied().filter(is_keyword))
        {
            return Some(format!(". Did you mean {near}?"));
        }
        let alias = self.tokens[self.bare_alias.filter(|alias| alias + 1 == self.cursor)?].text;
        let near = nearest(alias, keywords::AFTER_ALIAS.iter().copied())?;
        Some(format!(". Did you mean {near} instead of '{alias}'?"))
    }
}

fn unquoted(text: &str) -> &str {
    &text[1..text.len() - 1]
}

fn describe(token: Token) -> String {
    const MAX_CHARACTERS: usize = 40;
    let text = match token.text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &token.text[..end]),
        None => token.text.to_owned(),
    };
    match token.kind {
        TokenKind::End => "the end of the statement".to_owned(),
        TokenKind::String | TokenKind::QuotedName => text,
        _ => format!("'{text}'"),
    }
}

fn too_deep(sql: &str, at: Position) -> Error {
    Error::new(sql, at, format!("the statement is nested more than {MAX_NESTING} levels deep"))
}
