use std::fmt;

use nyala_syntax::ast::Position;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A statement that parses but has no meaning.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Error {
    message: String,
    at: Option<Position>,
    suggestion: Option<String>,
    is_refusal: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), at: None, suggestion: None, is_refusal: false }
    }

    /// For want of a privilege.
    pub fn refusal(message: impl Into<String>) -> Self {
        Self { is_refusal: true, ..Self::new(message) }
    }

    pub fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    pub(crate) fn at(at: Position, message: impl Into<String>) -> Self {
        Self { at: Some(at), ..Self::new(message) }
    }

    /// Suggests the candidate that `name` may be a misspelling of.
    pub(crate) fn suggesting<'a>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self { suggestion: nyala_syntax::nearest(name, candidates).map(str::to_owned), ..self }
    }

    /// Points at where a view or function is used, since positions within its text mean nothing to the user.
    pub(crate) fn within(self, what: fmt::Arguments, at: Position) -> Self {
        Self { message: format!("{}, in {what}", self.message), at: Some(at), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(at) = self.at {
            write!(f, " (line {}, column {})", at.line, at.column)?;
        }
        if let Some(suggestion) = &self.suggestion {
            write!(f, ". Did you mean '{suggestion}'?")?;
        }
        Ok(())
    }
}
