//! What can be wrong with a data file, and how it reaches the user.

use std::fmt::Display;

use datafusion_common::DataFusionError;
use nyala_catalog::{Column, TableName};
use nyala_functions::Context;
use nyala_options::ReadOptions;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("could not read file \"{url}\": {problem}")]
    File { url: String, problem: String },
    #[error("could not read column \"{column}\" of file \"{url}\": {problem}")]
    Column { url: String, column: String, problem: String },
    #[error("could not write column \"{column}\": {problem}")]
    Unwritable { column: String, problem: String },
    #[error("could not write to table \"{table}\": {problem}")]
    Table { table: TableName, problem: String },
    #[error("could not write a Parquet file: {0}")]
    ParquetWriter(#[from] parquet::errors::ParquetError),
}

impl FormatError {
    pub(crate) fn file(url: &str, problem: impl Display) -> Self {
        Self::File { url: url.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn unwritable(column: &Column, problem: impl Display) -> Self {
        Self::Unwritable { column: column.name.clone(), problem: problem.to_string() }
    }
}

impl From<FormatError> for DataFusionError {
    fn from(error: FormatError) -> Self {
        crate::Error::from(error).into()
    }
}

/// A fault found by code that does not know which file and column it is reading.
pub(crate) type Problem = Box<dyn std::error::Error + Send + Sync>;

/// One column of one file, as a statement reads it.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub url: &'a str,
    pub column: &'a Column,
    pub context: &'a Context,
    pub options: ReadOptions,
}

impl Origin<'_> {
    pub fn error(&self, problem: impl Display) -> FormatError {
        FormatError::Column {
            url: self.url.to_owned(),
            column: self.column.name.clone(),
            problem: problem.to_string(),
        }
    }

    /// Reports a value that the column's type cannot hold, and what is read in its place.
    pub fn bad_value(&self, problem: impl Display, substitute: &str) -> Result<(), Problem> {
        if self.options.abort_on_error {
            return Err(problem.to_string().into());
        }
        let subject = subject(self.url, Some(&self.column.name));
        self.context.warn(format!("{subject}{problem}; such values are read as {substitute}"));
        Ok(())
    }
}

fn subject(url: &str, column: Option<&str>) -> String {
    match column {
        Some(column) => format!("column \"{column}\" of file \"{url}\": "),
        None => format!("file \"{url}\": "),
    }
}

/// Gives a warning that a [`Flaw`] of this file once gave, unless another of its kind has been given.
pub(crate) fn warn_again(warning: &str, url: &str, context: &Context) {
    let kind_of = |warning: &str| {
        let (column, rest) = warning.split_once(&subject(url, None))?;
        Some([column, rest.rsplit_once("; such ")?.1].map(str::to_owned))
    };
    let kind = kind_of(warning);
    if kind.is_none() || !context.warnings().iter().any(|known| kind_of(known) == kind) {
        context.warn(warning);
    }
}

/// A value or a line that cannot be read, found by code that does not know where in the file it is.
pub(crate) struct Flaw {
    /// Among the rows of the window.
    pub row: usize,
    /// `None` if the whole line is at fault.
    pub column: Option<String>,
    pub problem: String,
    /// What is read in its place.
    pub substitute: &'static str,
    pub is_fatal: bool,
}

pub(crate) type FlawKind = (Option<String>, &'static str);

impl Flaw {
    /// One warning of each kind is enough for a file.
    pub fn kind(&self) -> FlawKind {
        (self.column.clone(), self.substitute)
    }

    /// Whether another of its kind has been reported, by any thread.
    pub fn is_known(&self, url: &str, context: &Context) -> bool {
        let subject = subject(url, self.column.as_deref());
        let is_alike =
            |known: &String| known.starts_with(&subject) && known.ends_with(self.substitute);
        !self.is_fatal && context.warnings().iter().any(is_alike)
    }

    /// `place` is such as "on line 7".
    pub fn report(self, url: &str, place: &str, context: &Context) -> Result<(), FormatError> {
        let problem = format!("{place}, {}", self.problem);
        if self.is_fatal {
            return Err(match self.column {
                Some(column) => FormatError::Column { url: url.to_owned(), column, problem },
                None => FormatError::file(url, problem),
            });
        }
        let subject = subject(url, self.column.as_deref());
        let (kind, read) = (self.column.map_or("lines", |_| "values"), self.substitute);
        context.warn(format!("{subject}{problem}; such {kind} are read as {read}"));
        Ok(())
    }
}
