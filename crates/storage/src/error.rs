//! What can go wrong in reading and writing tables.

use std::io;
use std::path::PathBuf;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use nyala_catalog::TableName;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use \"{location}\": {scheme}: locations are not supported; give a local path, or a \
         file:, hdfs: or s3a: URL"
    )]
    UnsupportedScheme { location: String, scheme: String },
    #[error("\"{location}\" is not a valid location: {problem}")]
    InvalidLocation { location: String, problem: String },
    #[error("could not read \"{url}\": {source}")]
    Unreadable { url: String, source: io::Error },
    #[error("cannot use \"{root}\": {problem}")]
    Unusable { root: String, problem: String },
    #[error("Cannot use {table}: it {reason}")]
    Unsupported { table: TableName, reason: String },
    #[error(
        "could not read table \"{table}\": file \"{url}\" was removed or changed after the table's \
         files were listed. The table was dropped, or another program is rewriting it; run the query again."
    )]
    FileVanished { table: TableName, url: String },
    #[error("could not {action} \"{}\": {source}", path.display())]
    Disk { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "cannot delete the files in \"{folder}\", which also holds {what}; nothing was changed"
    )]
    HoldsMore { folder: String, what: String },
    #[error("{0} is a view, which has no files of its own")]
    View(TableName),
    #[error("Cannot load files into {0}: its rows must be put in ranges or buckets. Use INSERT")]
    RowsArePlaced(TableName),
    #[error(
        "No range partition of {table} holds {column} = {value}; nothing was written. Use ALTER \
         TABLE ADD RANGE PARTITION"
    )]
    NoRange { table: TableName, column: String, value: String },
    #[error("The archive policy of {table} is not valid: {problem}")]
    InvalidPolicy { table: TableName, problem: String },
    #[error("{problem}")]
    CannotMove { problem: String },
    #[error("INPATH location '{url}' {problem}")]
    InvalidSource { url: String, problem: String },
    #[error("the table's files cannot move to \"{folder}\", the folder of {table}: it is in use")]
    FolderInUse { table: TableName, folder: String },
    #[error(
        "two parts of the statement write to \"{0}\", and one of them overwrites it; nothing was \
         written"
    )]
    WrittenTwice(String),
    #[error("Cannot load files into {0}: its primary key must be checked. Use INSERT or UPSERT")]
    RowsAreKeyed(TableName),
    #[error(
        "the file \"{url}\" of the primary-key table {table} has no key index, so nyala did not \
         write it. Move it away, and INSERT its rows"
    )]
    NoKeyIndex { table: TableName, url: String },
    #[error(
        "another statement has changed rows of \"{0}\" that this one read; nothing was written"
    )]
    Conflict(TableName),
    #[error(
        "two parts of the statement write to the primary-key table \"{0}\"; nothing was written"
    )]
    KeyedTwice(TableName),
    #[error("table \"{0}\" was dropped or renamed while the statement ran; nothing was written")]
    TableDropped(TableName),
    #[error(
        "table \"{0}\" was altered while the statement ran; nothing was written. Run it again."
    )]
    TableAltered(TableName),
    #[error(
        "{source}. The change to \"{table}\" will take effect wholly or not at all; check the table \
         before you repeat the statement."
    )]
    Undecided { table: TableName, source: Box<Error> },
    #[error(
        "an interrupted write to \"{table}\" must be completed before it is used, but {source}"
    )]
    Unfinished { table: TableName, source: Box<Error> },
    #[error("the state store's record of a write cannot be read: {0}")]
    Intent(#[from] serde_json::Error),
    #[error("the state store failed: {0}")]
    Journal(#[from] sqlx::Error),
    #[error(transparent)]
    Format(#[from] crate::FormatError),
    #[error(transparent)]
    State(#[from] nyala_state::Error),
    #[error(transparent)]
    Catalog(#[from] nyala_catalog::Error),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// From the query that feeds a write.
    #[error(transparent)]
    Query(#[from] DataFusionError),
    #[error("a storage task ended early: {0}")]
    Task(#[from] tokio::task::JoinError),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the state store could not be reached, and nothing was changed.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Journal(error) | Self::State(nyala_state::Error::Database(error)) => {
                nyala_state::is_outage(error)
            }
            Self::Catalog(error) => error.is_outage(),
            Self::Unfinished { source, .. } => source.is_outage(),
            _ => false,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Unreadable { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(error) => error,
            error => Self::External(Box::new(error)),
        }
    }
}
