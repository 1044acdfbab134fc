//! A query that is closed when its reader goes, as it does when a client hangs up.

use std::ops::Deref;
use std::sync::Arc;

use nyala_engine::{Query, Result, Session};

pub(crate) struct Running(Arc<Query>);

impl Running {
    /// Returns once it has rows, or has ended.
    pub async fn start(session: &Arc<Session>, sql: &str) -> Result<Self> {
        let query = Self(session.execute(sql, &[]).await?);
        query.ready().await.map(|()| query)
    }
}

impl Deref for Running {
    type Target = Query;

    fn deref(&self) -> &Query {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.close();
    }
}
