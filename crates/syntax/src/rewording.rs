//! Other forms of a statement's text, made from its tokens alone: it need not parse.

use crate::lexer::{Lexer, Token, TokenKind};

const MASK: &str = "'***'";
const ENCRYPTION: [&str; 2] = ["aes_encrypt", "aes_decrypt"];
/// At the end of a part of the name of a column, an option or a property.
const SECRET_WORDS: [&str; 4] = ["password", "passwd", "pwd", "secret"];
/// At the end of a part of the key of a property. In the names of columns these are mostly harmless.
const SECRET_KEY_WORDS: [&str; 3] = ["token", "credential", "key"];

/// The text with a mask in place of all that may be a password or a key; `None` if it mentions none.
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
    // The strings of a block may be statements themselves.
    let is_dynamic = tokens().any(|token| token.is("IMMEDIATE"));
    let names_a_secret = tokens().zip(tokens().skip(1)).any(|(token, next)| {
        names_a_secret(token, next)
            || is_dynamic && names_a_secret(Token { kind: TokenKind::Word, ..token }, next)
    });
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
    (copied > 0 || names_a_secret).then(|| masked + &sql[copied..])
}

pub fn without_strings(sql: &str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for token in Lexer::new(sql).filter(|it| it.kind == TokenKind::String) {
        masked.extend([&sql[copied..token.offset], MASK]);
        copied = token.end();
    }
    masked + &sql[copied..]
}

fn names_a_secret(token: Token, next: Token) -> bool {
    let mut parts = token.text.split(|letter: char| !letter.is_ascii_alphabetic());
    let ends_in = |part: &str, words: &[&str]| {
        words.iter().any(|word| part.trim_end_matches('s').ends_with(word))
    };
    match token.kind {
        TokenKind::String => {
            next.is("=")
                && parts
                    .any(|part| ends_in(part, &SECRET_WORDS) || ends_in(part, &SECRET_KEY_WORDS))
        }
        _ => {
            ENCRYPTION.iter().any(|name| token.text.contains(name))
                || parts.any(|part| ends_in(part, &SECRET_WORDS))
        }
    }
}

/// Such as `s3a://key:secret@bucket`, or a JDBC URL with a password.
fn has_login(text: &str) -> bool {
    let starts_with_login = |url: &str| {
        let user = url.split_once('@').and_then(|(login, _)| login.split(':').next());
        user.is_some_and(|user| !user.contains('/'))
    };
    let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.trim_end().ends_with(word));
    text.split("://").skip(1).any(starts_with_login) || text.rsplit('=').skip(1).any(is_secret)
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
    /// Whether it is a whole value in the rows of INSERT … VALUES, in a PARTITION clause or in UPDATE's SET.
    pub takes_column_type: bool,
}

pub fn parameters_in(sql: &str) -> Vec<Parameter> {
    let is_insert = Lexer::new(sql).next().is_some_and(|first| first.is_any(&["INSERT", "UPSERT"]));
    let is_update = Lexer::new(sql).next().is_some_and(|first| first.is("UPDATE"));
    // For each open parenthesis, whether it holds a row, a list of rows, or partition keys.
    let (mut found, mut open, mut is_in_rows) = (Vec::new(), Vec::new(), false);
    let tokens = |skipped| Lexer::new(sql).skip(skipped);
    for ((before, token), after) in tokens(0).zip(tokens(1)).zip(tokens(2)) {
        is_in_rows |= is_insert && open.is_empty() && token.is("VALUES");
        let holds_values = open.last().copied();
        if token.is("(") {
            let starts_a_row = is_in_rows && before.is_any(&["VALUES", "(", ","]);
            open.push(before.is("PARTITION") || starts_a_row && holds_values != Some(false));
        } else if token.is(")") {
            open.pop();
        } else if token.is("?") {
            let is_alone = before.is_any(&["(", ",", "="]) && after.is_any(&[")", ",", "AS"]);
            let is_assigned = is_update
                && open.is_empty()
                && before.is("=")
                && (after.is_any(&[",", "FROM", "WHERE", ";"]) || after.kind == TokenKind::End);
            let takes_column_type = holds_values == Some(true) && is_alone || is_assigned;
            found.push(Parameter { offset: token.offset, takes_column_type });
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
            "call p(§, p_password => §)",
        ] {
            let expected = marked.replace("'fs.s3a.access.key'", "§").replace('§', MASK);
            assert_eq!(without_secrets(&marked.replace('§', "\"X\"")), Some(expected));
        }
        for (sql, expected) in [
            ("select aes_decrypt(c, 'open", "select aes_decrypt(c, '***'"),
            (
                "begin execute immediate 'select aes_encrypt(s, ''k'')'; end",
                "begin execute immediate '***''***''***'; end",
            ),
            ("set my_secret=a/b", "set my_secret='***'"),
            ("comment 'a' location 's3a://id:a/b@bucket/t'", "comment 'a' location '***'"),
            ("select 'jdbc:x://h/d;user=u;Pwd=p'", "select '***'"),
            ("select 'password = p', 'https://token@h/x'", "select '***', '***'"),
            ("select 'http://a/b and ftp://u:p@h'", "select '***'"),
            ("('ssl.trustStorePassword'='p')", "('***'='***')"),
            ("('accessToken'='p')", "('***'='***')"),
            ("select cast(password as date) from t", "select cast(password as date) from t"),
        ] {
            assert_eq!(without_secrets(sql).unwrap(), expected);
        }
        for clean in [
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
        let found = |sql| {
            Vec::from_iter(parameters_in(sql).iter().map(|it| (it.offset, it.takes_column_type)))
        };
        assert_eq!(found("select '?' /* ? */, ?"), [(20, false)]);
        assert_eq!(
            found("insert into t values (?, f(?), ?+1)"),
            [(22, true), (27, false), (31, false)]
        );
        let nested = found("insert into t partition (p = ?) values ((? as a, ?), (?, ?))");
        assert!(nested.len() == 5 && nested.iter().all(|(_, takes_type)| *takes_type));
    }
}
