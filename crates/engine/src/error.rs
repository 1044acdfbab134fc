//! Why a statement failed, in the words that its user reads.

use std::any::Any;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use serde::{Deserialize, Serialize};
use tokio::task::JoinError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Clients match on Impala's class names, so messages begin with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("ParseException: {0}")]
    Parse(String),
    /// The statement is wrong whatever the rows hold.
    #[error("AnalysisException: {0}")]
    Analysis(String),
    #[error("AuthorizationException: {0}")]
    Authorization(String),
    /// An unknown query option, or a value that an option does not take.
    #[error("{0}")]
    QueryOption(String),
    #[error("{0}")]
    Execution(String),
    #[error("Memory limit exceeded: {0}")]
    MemoryLimit(String),
    /// Nothing is wrong with the statement, which may well succeed if it runs again.
    #[error("{1}")]
    Interrupted(Interruption, String),
    #[error("Cancelled")]
    Cancelled,
    #[error("The query was closed, and its rows discarded")]
    Closed,
    #[error("The server is shutting down")]
    ShuttingDown,
    #[error("Internal error, which is a bug in nyala: {0}")]
    Internal(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interruption {
    /// An executor that was chosen for it could not take it.
    NotStarted,
    ExecutorLost,
    StoreDown,
    /// Or was changed, in this table.
    FileVanished(nyala_catalog::TableName),
    /// Another statement changed rows that it had read and was to change.
    Conflict,
}

impl Error {
    fn store_down(cause: &dyn std::error::Error) -> Self {
        Self::Interrupted(Interruption::StoreDown, cause.to_string())
    }

    fn interruption_in(error: &nyala_storage::Error) -> Option<Self> {
        match error {
            nyala_storage::Error::FileVanished { table, .. } => Some(Self::Interrupted(
                Interruption::FileVanished(table.clone()),
                error.to_string(),
            )),
            nyala_storage::Error::Conflict(_) => {
                Some(Self::Interrupted(Interruption::Conflict, error.to_string()))
            }
            _ => error.is_outage().then(|| Self::store_down(error)),
        }
    }

    pub fn analysis(message: impl Into<String>) -> Self {
        Self::Analysis(message.into())
    }

    /// The cause may be that node's own, such as a full disk or a missing mount.
    pub(crate) fn on_executor(mut self, address: &str) -> Self {
        use Error::{Execution, Internal, Interrupted, MemoryLimit};
        if let Execution(text) | MemoryLimit(text) | Interrupted(_, text) | Internal(text) =
            &mut self
        {
            *text += &format!(" (on the executor {address})");
        }
        self
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or(payload.downcast_ref::<String>().map(String::as_str));
        Self::Internal(message.unwrap_or("a panic with no message").to_owned())
    }

    /// Sheds the layers that DataFusion and Arrow put around an error on its way up.
    fn cause_of(error: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(error) = error.downcast_ref::<Self>() {
            error.clone()
        } else if let Some(error) = error.downcast_ref() {
            Self::cause_in_datafusion(error)
        } else if let Some(error) = error.downcast_ref::<std::sync::Arc<DataFusionError>>() {
            Self::cause_in_datafusion(error)
        } else if let Some(ArrowError::ExternalError(inner)) = error.downcast_ref() {
            Self::cause_of(inner.as_ref())
        } else if let Some(ArrowError::IoError(_, inner)) = error.downcast_ref() {
            Self::Execution(inner.to_string())
        } else if let Some(nyala_functions::Error::Analysis(message)) = error.downcast_ref() {
            Self::analysis(message)
        } else if let Some(interruption) = error.downcast_ref().and_then(Self::interruption_in) {
            interruption
        } else if error.is::<JoinError>() {
            Self::Internal(error.to_string())
        } else {
            Self::Execution(error.to_string())
        }
    }

    fn cause_in_datafusion(error: &DataFusionError) -> Self {
        match error {
            DataFusionError::Context(_, inner) | DataFusionError::Diagnostic(_, inner) => {
                Self::cause_in_datafusion(inner)
            }
            DataFusionError::Shared(inner) => Self::cause_in_datafusion(inner),
            DataFusionError::External(inner) => Self::cause_of(inner.as_ref()),
            DataFusionError::ArrowError(inner, _) => Self::cause_of(inner.as_ref()),
            DataFusionError::ExecutionJoin(inner) => Self::cause_of(inner.as_ref()),
            DataFusionError::ResourcesExhausted(message) => Self::MemoryLimit(message.clone()),
            DataFusionError::Internal(message) => Self::Internal(message.clone()),
            other => Self::Execution(other.message().into_owned()),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::cause_in_datafusion(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::cause_of(&error)
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        error.try_into_panic().map_or(Self::ShuttingDown, |panic| Self::from_panic(panic.as_ref()))
    }
}

impl From<nyala_functions::Error> for Error {
    fn from(error: nyala_functions::Error) -> Self {
        Self::cause_of(&error)
    }
}

impl From<nyala_hbase::Error> for Error {
    fn from(error: nyala_hbase::Error) -> Self {
        Self::Execution(error.to_string())
    }
}

impl From<nyala_syntax::Error> for Error {
    fn from(error: nyala_syntax::Error) -> Self {
        Self::Parse(error.to_string())
    }
}

impl From<nyala_options::Error> for Error {
    fn from(error: nyala_options::Error) -> Self {
        Self::QueryOption(error.to_string())
    }
}

impl From<nyala_state::Error> for Error {
    fn from(error: nyala_state::Error) -> Self {
        Self::Execution(error.to_string())
    }
}

impl From<nyala_access::Error> for Error {
    fn from(error: nyala_access::Error) -> Self {
        match &error {
            nyala_access::Error::Store(_) => Self::Execution(error.to_string()),
            _ => Self::Analysis(error.to_string()),
        }
    }
}

impl From<nyala_catalog::Error> for Error {
    fn from(error: nyala_catalog::Error) -> Self {
        use nyala_catalog::Error::{HiveFailed, HiveUndecided, Store, Unreadable};
        match error {
            _ if error.is_outage() => Self::store_down(&error),
            Store(_) | Unreadable { .. } | HiveFailed { .. } | HiveUndecided { .. } => {
                Self::Execution(error.to_string())
            }
            _ => Self::Analysis(error.to_string()),
        }
    }
}

impl From<nyala_storage::Error> for Error {
    fn from(error: nyala_storage::Error) -> Self {
        use nyala_storage::Error::{
            Catalog, InvalidLocation, Query, Task, UnsupportedScheme, View,
        };
        match error {
            _ if let Some(interruption) = Self::interruption_in(&error) => interruption,
            Catalog(cause) => cause.into(),
            Query(cause) => cause.into(),
            Task(cause) => cause.into(),
            InvalidLocation { .. } | UnsupportedScheme { .. } | View(_) => {
                Self::Analysis(error.to_string())
            }
            _ => Self::Execution(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn wrappers_are_shed() {
        let cause = DataFusionError::from(nyala_functions::Error::Evaluation("overflow".into()));
        let shared = DataFusionError::Shared(Arc::new(cause.context("while sorting")));
        let wrapped = DataFusionError::from(ArrowError::ExternalError(Box::new(shared)));
        assert_eq!(Error::from(wrapped).to_string(), "overflow");
    }

    #[test]
    fn a_refused_reservation_is_a_memory_error_under_any_context() {
        let refused = DataFusionError::ResourcesExhausted("too much".into()).context("advice");
        assert_eq!(Error::from(refused), Error::MemoryLimit("too much".into()));
    }
}
