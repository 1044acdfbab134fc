//! Other forms of a statement's text, made from its tokens alone: it need not parse.

use std::borrow::Cow;

use crate::lexer::{Lexer, Token, TokenKind};

const MASK: &str = "'***'";
/// In the name of a column, an option or a property.
const SECRET_WORDS: [&str; 3] = ["password", "passwd", "secret"];
/// In the key of a property. As columns, these are mostly harmless.
const SECRET_KEY_WORDS: [&str; 6] = ["token", "credential", ".key", "_key", "-key", "apikey"];

/// The text with a mask in place of each literal that may be a password or a key. It is borrowed
/// if it has none. A key can reach `aes_encrypt` from anywhere, so there all literals are masked.
pub fn without_secrets(sql: &str, is_about_encryption: bool) -> Cow<'_, str> {
    let (mut masked, mut copied) = (String::new(), 0);
    // The last token's name, unless it is an operator, and whether an operator has followed.
    let (mut subject, mut is_compared, mut is_set) = (None::<Token>, false, false);
    for (index, token) in Lexer::new(sql).enumerate() {
        is_set |= index == 0 && token.is("SET");
        let is_text = matches!(token.kind, TokenKind::String | TokenKind::Unterminated);
        let is_value = is_text
            || token.kind == TokenKind::Number
            || is_set && is_compared && token.kind != TokenKind::End;
        let is_named_secret = subject.is_some_and(|subject| {
            names_a_secret(subject) && (is_compared || subject.is("PASSWORD") && is_text)
        });
        if is_value && (is_about_encryption || is_named_secret) || is_text && has_login(token.text)
        {
            masked.extend([&sql[copied..token.offset], MASK]);
            copied = token.end();
        }
        if token.is_any(&["=", "!", "<", ">", "LIKE"]) {
            is_compared = true;
        } else if !(is_set && is_compared) {
            (subject, is_compared) = (Some(token), false);
        }
    }
    if copied == 0 { sql.into() } else { (masked + &sql[copied..]).into() }
}

pub fn mentions_encryption(sql: &str) -> bool {
    contains_any(sql, &["aes_encrypt", "aes_decrypt"])
}

fn names_a_secret(token: Token) -> bool {
    contains_any(token.text, &SECRET_WORDS)
        || token.kind == TokenKind::String && contains_any(token.text, &SECRET_KEY_WORDS)
}

/// Such as `s3a://key:secret@bucket`, or a JDBC URL with a password.
fn has_login(text: &str) -> bool {
    let login = text.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
    let names_user = |(user, _): (&str, &str)| !user.contains('/');
    login.and_then(|(login, _)| login.split_once(':')).is_some_and(names_user)
        || contains_any(text, &["password=", "secret="])
}

fn contains_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| {
        let mut windows = text.as_bytes().windows(word.len());
        windows.any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    })
}

/// The same for statements that differ only in literals, the length of lists of them, comments,
/// spaces and case.
pub fn shape_of(sql: &str) -> String {
    let mut shape = String::new();
    for token in Lexer::new(sql).filter(|token| !token.is(";") && token.kind != TokenKind::End) {
        match token.kind {
            TokenKind::String | TokenKind::Number => {
                shape.truncate(shape.strip_suffix("- ").map_or(shape.len(), str::len));
                shape.push('?');
            }
            _ => shape.extend(token.text.trim_matches('`').chars().flat_map(char::to_lowercase)),
        }
        shape.push(' ');
        for (list, repeat) in [("? , ? ", ", ? "), ("( ? ) , ( ? ) ", ", ( ? ) ")] {
            if shape.ends_with(list) {
                shape.truncate(shape.len() - repeat.len());
            }
        }
    }
    shape
}

/// The text before, between and after the `?` marks that are outside quotes and comments.
pub fn split_at_parameters(sql: &str) -> Vec<&str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for mark in Lexer::new(sql).filter(|token| token.is("?")) {
        pieces.push(&sql[start..mark.offset]);
        start = mark.end();
    }
    pieces.push(&sql[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_nothing_else_is() {
        for (sql, expected) in [
            (
                "select AES_encrypt(c, k) from (select 'x' k) t",
                "select AES_encrypt(c, k) from (select '***' k) t",
            ),
            ("select aes_decrypt(c, 'open", "select aes_decrypt(c, '***'"),
            (
                "t ('dbcp.password'='x', 'fs.s3a.access.key' = \"y\", 'a'='b')",
                "t ('dbcp.password'='***', 'fs.s3a.access.key' = '***', 'a'='b')",
            ),
            ("where password != 'x' and token = 'y'", "where password != '***' and token = 'y'"),
            ("set my_secret=a/b", "set my_secret='***''***''***'"),
            ("location 's3a://id:a/b@bucket/t'", "location '***'"),
            ("select 'jdbc:x://h/d?user=u&Password=p'", "select '***'"),
        ] {
            assert_eq!(without_secrets(sql, mentions_encryption(sql)), expected);
        }
        for clean in
            ["select password, 'a@b.c' from t where id = 1", "set mt_dop=2", "'file:///a:b@c'"]
        {
            assert!(matches!(without_secrets(clean, false), Cow::Borrowed(_)), "{clean}");
        }
    }

    #[test]
    fn a_shape_leaves_out_literals_and_layout() {
        let shape = shape_of("select a from t where b in (1) and c = 'x'");
        assert_eq!(
            shape_of("SELECT `a` /* x */ FROM t\nWHERE b IN (7, -8, 9) AND c = 'y';"),
            shape
        );
        assert_ne!(shape_of("select a from u where b in (1) and c = 'x'"), shape);
        assert_eq!(shape_of("values (1, 2), (3, 4), (5, 6)"), shape_of("values (1, 2)"));
    }

    #[test]
    fn a_mark_in_a_string_or_a_comment_is_no_parameter() {
        assert_eq!(split_at_parameters("? '?' /* ? */ ?;"), ["", " '?' /* ? */ ", ";"]);
    }
}
