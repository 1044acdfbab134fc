//! Writes down who did what, and who was refused.

use itertools::Itertools;
use nyala_access::Object;
use nyala_history::{AuditRow, excerpt, list_of, now_micros};

use super::{Access, Identity};
use crate::{Engine, Error, Query, QueryId, Result};

const MICROS_PER_DAY: i64 = 86_400_000_000;

impl Engine {
    /// For what is no statement, such as a login. A `refusal` says why it was denied.
    pub fn audit(&self, identity: &Identity, action: &str, refusal: Option<&str>) {
        let outcome = if refusal.is_some() { "denied" } else { "allowed" }.to_owned();
        let reason = refusal.unwrap_or_default().to_owned();
        self.history.audit(&AuditRow { outcome, reason, ..self.audit_row(identity, action) });
    }

    /// Once for each statement: before it runs a plan, which a crash could cut short, or else at its
    /// end. A denial is always written.
    pub(crate) fn audit_statement(&self, query: &Query, failure: Option<&Error>) {
        let origin = &query.origin;
        let (outcome, reason) = match failure {
            Some(error) if origin.is_denial(error) => ("denied", origin.error_text(error)),
            Some(error) => ("failed", origin.error_text(error)),
            None => ("allowed", String::new()),
        };
        let mut trail = origin.trail.lock();
        if std::mem::replace(&mut trail.is_audited, true) && outcome != "denied" {
            return;
        }
        let mut needs = trail.needs.iter().map(|(object, need)| match object {
            Object::Uri(uri) if trail.has_secrets && uri.contains('@') => {
                format!("{need} on a URI")
            }
            _ => format!("{need} on {object}"),
        });
        self.history.audit(&AuditRow {
            outcome: outcome.to_owned(),
            reason: excerpt(&reason),
            privileges: needs.join(", "),
            table_names: list_of(trail.tables.union(&trail.hidden_tables).map(ToString::to_string)),
            query_id: query.id().to_string(),
            statement: excerpt(&origin.sql),
            ..self.audit_row(&origin.identity, trail.kind)
        });
    }

    fn audit_row(&self, identity: &Identity, action: &str) -> AuditRow {
        let started_micros = now_micros();
        AuditRow {
            id: QueryId::random().to_string(),
            started_micros,
            expires_micros: started_micros + i64::from(self.audit_retention_days) * MICROS_PER_DAY,
            user_name: identity.user.clone(),
            proxy: identity.proxy.clone().unwrap_or_default(),
            client: identity.client.clone(),
            protocol: identity.protocol.to_owned(),
            action: action.to_owned(),
            ..AuditRow::default()
        }
    }
}

impl Access {
    /// Notes a denial that no statement will.
    pub fn auditing<T>(&self, action: &str, outcome: Result<T>) -> Result<T> {
        if let Err(error @ Error::Authorization(_)) = &outcome {
            self.engine.audit(&self.identity, action, Some(&error.to_string()));
        }
        outcome
    }
}
