//! Other forms of a statement's text, made from its tokens alone: it need not parse.

use crate::lexer::{Lexer, Token, TokenKind};

const MASK: &str = "'***'";
const ENCRYPTION: [&str; 2] = ["aes_encrypt", "aes_decrypt"];
/// As a part of the name of a column, an option or a property.
const SECRET_WORDS: [&str; 4] = ["password", "passwd", "pwd", "secret"];
/// As a part of the key of a property. In the names of columns these are mostly harmless.
const SECRET_KEY_WORDS: [&str; 5] = ["token", "credential", "credentials", "key", "apikey"];

/// The text with a mask in place of all that may be a password or a key; `None` if it has none.
///
/// A value can reach a secret column or `aes_encrypt` from anywhere in a statement, so one that
/// mentions either loses all its strings.
pub fn without_secrets(sql: &str) -> Option<String> {
    let lower = sql.to_ascii_lowercase();
    let mut signs = ENCRYPTION.iter().chain(&SECRET_WORDS).chain(&SECRET_KEY_WORDS).chain(&["://"]);
    if !signs.any(|sign| lower.contains(sign)) {
        return None;
    }
    let tokens = || Lexer::new(&lower);
    let names_a_secret =
        tokens().zip(tokens().skip(1)).any(|(token, next)| names_a_secret(token, next));
    if let Some((name, _)) = sql.split_once('=')
        && names_a_secret
        && tokens().next().is_some_and(|first| first.is("SET"))
    {
        return Some(format!("{name}={MASK}"));
    }
    let (mut masked, mut copied) = (String::new(), 0);
    for token in
        tokens().filter(|it| matches!(it.kind, TokenKind::String | TokenKind::Unterminated))
    {
        if names_a_secret || has_login(token.text) {
            masked.extend([&sql[copied..token.offset], MASK]);
            copied = token.end();
        }
    }
    (copied > 0).then(|| masked + &sql[copied..])
}

fn names_a_secret(token: Token, next: Token) -> bool {
    let mut parts = token.text.split(|letter: char| !letter.is_ascii_alphabetic());
    match token.kind {
        TokenKind::String => {
            next.is("=")
                && parts
                    .any(|part| SECRET_WORDS.contains(&part) || SECRET_KEY_WORDS.contains(&part))
        }
        _ => {
            ENCRYPTION.iter().any(|name| token.text.contains(name))
                || parts.any(|part| {
                    SECRET_WORDS.iter().any(|word| part.trim_end_matches('s').ends_with(word))
                })
        }
    }
}

/// Such as `s3a://key:secret@bucket`, or a JDBC URL with a password.
fn has_login(text: &str) -> bool {
    let login = text.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
    let names_user = |(user, _): (&str, &str)| !user.contains('/');
    login.and_then(|(login, _)| login.split_once(':')).is_some_and(names_user)
        || text
            .match_indices('=')
            .any(|(at, _)| SECRET_WORDS.iter().any(|word| text[..at].ends_with(word)))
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

/// A `?` that is outside quotes and comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// In bytes.
    pub offset: usize,
    /// Whether it is a whole value in the rows of INSERT … VALUES.
    pub is_inserted: bool,
}

pub fn parameters_in(sql: &str) -> Vec<Parameter> {
    let is_insert = Lexer::new(sql).next().is_some_and(|first| first.is("INSERT"));
    let (mut found, mut depth, mut is_in_rows) = (Vec::new(), 0, false);
    let tokens = |skipped| Lexer::new(sql).skip(skipped);
    for ((before, token), after) in tokens(0).zip(tokens(1)).zip(tokens(2)) {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        is_in_rows |= is_insert && depth == 0 && token.is("VALUES");
        if token.is("?") {
            let is_alone = before.is_any(&["(", ","]) && after.is_any(&[")", ","]);
            found.push(Parameter {
                offset: token.offset,
                is_inserted: is_in_rows && depth == 1 && is_alone,
            });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_nothing_else_is() {
        for marked in [
            "select AES_encrypt(c, k) from (select § k) t",
            "t (§ = §, 'fs.s3a.access.key' = §)",
            "insert into users (name, userPassword) values (§, md5(§))",
            "select 1 from é where § = lower(`pwd`)",
            "set my_secret=§",
        ] {
            let expected = marked.replace("'fs.s3a.access.key'", "§").replace('§', MASK);
            assert_eq!(without_secrets(&marked.replace('§', "\"X\"")), Some(expected));
        }
        for (sql, expected) in [
            ("select aes_decrypt(c, 'open", "select aes_decrypt(c, '***'"),
            ("set my_secret=a/b", "set my_secret='***'"),
            ("comment 'a' location 's3a://id:a/b@bucket/t'", "comment 'a' location '***'"),
            ("select 'jdbc:x://h/d;user=u;Pwd=p'", "select '***'"),
        ] {
            assert_eq!(without_secrets(sql).unwrap(), expected);
        }
        for clean in [
            "select password from t where id = 1",
            "select secretary from t where token = 'top secret' and o_key = 'a@b.c'",
            "set mt_dop=2",
            "'file:///a:b@c'",
        ] {
            assert_eq!(without_secrets(clean), None, "{clean}");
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
        let found =
            |sql| Vec::from_iter(parameters_in(sql).iter().map(|it| (it.offset, it.is_inserted)));
        assert_eq!(found("select '?' /* ? */, ?"), [(20, false)]);
        assert_eq!(
            found("insert into t values (?, f(?), ?+1)"),
            [(22, true), (27, false), (31, false)]
        );
    }
}
