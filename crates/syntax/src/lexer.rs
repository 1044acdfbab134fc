//! Text to tokens. It never fails: what is wrong with a token is the parser's to say.

use crate::ast::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// A keyword or a bare name.
    Word,
    /// A name in backticks.
    QuotedName,
    String,
    Number,
    /// `||`, `&&`, `..`, or any one character. `<=` is two tokens, as Impala allows a space in it.
    Symbol,
    /// A quote or comment that is still open at the end of the text.
    Unterminated,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// In bytes, from the start of the text.
    pub offset: usize,
    pub at: Position,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol. Quoted tokens never are: their text has the quotes.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

/// Yields every token, and last an [`TokenKind::End`].
pub(crate) struct Lexer<'a> {
    rest: &'a str,
    offset: usize,
    at: Position,
    ended: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, offset: 0, at: Position { line: 1, column: 1 }, ended: false }
    }

    fn consume(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        for character in taken.chars() {
            self.at = match character {
                '\n' => Position { line: self.at.line.saturating_add(1), column: 1 },
                _ => Position { column: self.at.column.saturating_add(1), ..self.at },
            };
        }
        self.rest = rest;
        self.offset += bytes;
        taken
    }

    /// Skips spaces and then one comment, and gives the text within that.
    pub fn next_comment(&mut self) -> Option<&'a str> {
        let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
        self.consume(self.rest.len() - self.rest.trim_start_matches(blank).len());
        if self.rest.starts_with("--") {
            return Some(
                &self.consume(self.rest.find(['\n', '\r']).unwrap_or(self.rest.len()))[2..],
            );
        }
        let length = self.rest.strip_prefix("/*")?.find("*/")?;
        Some(&self.consume(length + 4)[2..length + 2])
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        if self.ended {
            return None;
        }
        while self.next_comment().is_some() {}
        let (offset, at) = (self.offset, self.at);
        let (kind, bytes) = first_token(self.rest);
        self.ended = kind == TokenKind::End;
        Some(Token { kind, text: self.consume(bytes), offset, at })
    }
}

pub(crate) fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// The kind of the token that starts `text`, and its length in bytes.
fn first_token(text: &str) -> (TokenKind, usize) {
    let Some(first) = text.chars().next() else { return (TokenKind::End, 0) };
    match text.as_bytes() {
        [b'\'' | b'"' | b'`', ..] => quoted(text.as_bytes()),
        [b'/', b'*', ..] => (TokenKind::Unterminated, text.len()),
        [b'|', b'|', ..] | [b'&', b'&', ..] | [b'.', b'.', ..] => (TokenKind::Symbol, 2),
        // A name may start with digits, as in `db.2024_sales`, so the longer reading wins.
        [b'.', b'0'..=b'9', ..] if number_length(text) > word_length(&text[1..]) => {
            (TokenKind::Number, number_length(text))
        }
        [b'0'..=b'9', ..] if number_length(text) >= word_length(text) => {
            (TokenKind::Number, number_length(text))
        }
        _ if is_word_character(first) => (TokenKind::Word, word_length(text)),
        _ => (TokenKind::Symbol, first.len_utf8()),
    }
}

fn quoted(text: &[u8]) -> (TokenKind, usize) {
    let quote = text[0];
    let mut length = 1;
    loop {
        length += match (quote, &text[length..]) {
            (_, []) => return (TokenKind::Unterminated, length),
            (b'`', [b'`', b'`', ..]) | (b'\'' | b'"', [b'\\', _, ..]) => 2,
            (b'`', [b'`', ..]) => return (TokenKind::QuotedName, length + 1),
            (_, [byte, ..]) if *byte == quote => return (TokenKind::String, length + 1),
            _ => 1,
        };
    }
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_character(c)).unwrap_or(text.len())
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let after_digits =
        |at: usize| at + bytes[at..].iter().take_while(|b| b.is_ascii_digit()).count();
    let mut length = after_digits(0);
    if bytes[length..].starts_with(b".") && !bytes[length..].starts_with(b"..") {
        length = after_digits(length + 1);
    }
    match bytes[length..] {
        [b'e' | b'E', b'0'..=b'9', ..] => after_digits(length + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => after_digits(length + 2),
        _ => length,
    }
}
