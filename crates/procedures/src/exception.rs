//! What a handler can catch, and how it reads if none does.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nyala_engine::Error;

/// Of calls, and of output, that an error shows.
const MAX_SHOWN_LINES: usize = 20;
const MAX_SHOWN_LINE_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    /// Oracle's.
    Code(i32),
    /// By a block.
    Declared(usize),
}

pub(crate) const CASE_NOT_FOUND: Identity = Identity::Code(-6592);
pub(crate) const CURSOR_ALREADY_OPEN: Identity = Identity::Code(-6511);
pub(crate) const INVALID_CURSOR: Identity = Identity::Code(-1001);
pub(crate) const NO_DATA_FOUND: Identity = Identity::Code(100);
pub(crate) const NO_RETURN: Identity = Identity::Code(-6503);
pub(crate) const STORAGE_ERROR: Identity = Identity::Code(-6500);
pub(crate) const TOO_MANY_ROWS: Identity = Identity::Code(-1422);
const VALUE_ERROR: Identity = Identity::Code(-6502);
const ZERO_DIVIDE: Identity = Identity::Code(-1476);
const NO_SUCH_TABLE: Identity = Identity::Code(-942);
const NAME_IS_TAKEN: Identity = Identity::Code(-955);
const NOT_ALLOWED: Identity = Identity::Code(-1031);
const WRONG_STATEMENT: Identity = Identity::Code(-900);
const STATEMENT_FAILED: Identity = Identity::Code(-604);

pub(crate) const APPLICATION_CODES: std::ops::RangeInclusive<i32> = -20999..=-20000;

const PREDEFINED: [(&str, Identity); 8] = [
    ("case_not_found", CASE_NOT_FOUND),
    ("cursor_already_open", CURSOR_ALREADY_OPEN),
    ("invalid_cursor", INVALID_CURSOR),
    ("no_data_found", NO_DATA_FOUND),
    ("storage_error", STORAGE_ERROR),
    ("too_many_rows", TOO_MANY_ROWS),
    ("value_error", VALUE_ERROR),
    ("zero_divide", ZERO_DIVIDE),
];

/// The engine's errors have no codes. These are the words of those that a script tells apart.
const WORDINGS: [(&str, Identity); 5] = [
    ("Cannot divide decimal by zero", ZERO_DIVIDE),
    ("Decimal expression overflowed", VALUE_ERROR),
    ("Table does not exist", NO_SUCH_TABLE),
    ("Could not resolve table reference", NO_SUCH_TABLE),
    ("Table already exists", NAME_IS_TAKEN),
];

pub(crate) fn predefined(name: &str) -> Option<Identity> {
    PREDEFINED.iter().find(|(own, _)| *own == name).map(|(_, identity)| *identity)
}

pub(crate) fn is_never_raised(name: &str) -> bool {
    matches!(name, "dup_val_on_index" | "invalid_number" | "program_error" | "timeout_on_resource")
}

pub(crate) fn can_occur(code: i32) -> bool {
    let named = PREDEFINED.iter().chain(&WORDINGS).map(|(_, identity)| *identity);
    let mut all = named.chain([NO_RETURN, NOT_ALLOWED, WRONG_STATEMENT, STATEMENT_FAILED]);
    APPLICATION_CODES.contains(&code) || all.any(|identity| identity == Identity::Code(code))
}

impl Identity {
    pub fn unique() -> Self {
        static DECLARED: AtomicUsize = AtomicUsize::new(0);
        Self::Declared(DECLARED.fetch_add(1, Relaxed))
    }

    /// SQLCODE.
    pub fn code(self) -> i32 {
        if let Self::Code(code) = self { code } else { 1 }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Exception {
    pub identity: Identity,
    pub error: Error,
    /// Where it was raised, and then where that was called.
    pub trace: Vec<String>,
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let worded =
            |text: &str| WORDINGS.iter().find(|(start, _)| text.starts_with(start)).map(|it| it.1);
        let identity = match &error {
            Error::Analysis(text) | Error::Parse(text) => worded(text).unwrap_or(WRONG_STATEMENT),
            Error::Execution(text) => worded(text).unwrap_or(STATEMENT_FAILED),
            Error::Authorization(_) => NOT_ALLOWED,
            _ => STATEMENT_FAILED,
        };
        Self { identity, error, trace: Vec::new() }
    }
}

impl Exception {
    pub fn new(identity: Identity, message: impl Into<String>) -> Self {
        Self { identity, error: Error::Execution(message.into()), trace: Vec::new() }
    }

    pub fn wrong(message: impl Into<String>) -> Self {
        Error::analysis(message).into()
    }

    pub fn of_value(cause: impl Display) -> Self {
        Self::new(VALUE_ERROR, format!("VALUE_ERROR: {cause}"))
    }

    pub fn can_be_caught(&self) -> bool {
        !matches!(self.error, Error::Cancelled | Error::ShuttingDown)
    }

    /// The client gets no rows with an error, so it ends with the last of the `output`.
    pub fn into_error(mut self, output: &[u8]) -> Error {
        use Error::{
            Analysis, Authorization, Execution, Internal, Interrupted, MemoryLimit, Parse,
            QueryOption,
        };
        if let Analysis(text)
        | Authorization(text)
        | Execution(text)
        | Internal(text)
        | Interrupted(_, text)
        | MemoryLimit(text)
        | Parse(text)
        | QueryOption(text) = &mut self.error
        {
            text.extend(
                self.trace.iter().take(MAX_SHOWN_LINES).map(|place| format!("\n  at {place}")),
            );
            let output = String::from_utf8_lossy(output);
            let last = Vec::from_iter(output.lines().rev().take(MAX_SHOWN_LINES));
            text.extend((!last.is_empty()).then_some("\nThe last output:"));
            let shown = |line: &&str| {
                format!("\n  {}", &line[..line.floor_char_boundary(MAX_SHOWN_LINE_BYTES)])
            };
            text.extend(last.iter().rev().map(shown));
        }
        self.error
    }
}
