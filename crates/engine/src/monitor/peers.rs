//! What coordinators ask each other about their statements and sessions.

use std::time::Duration;

use futures::future::join_all;
use nyala_cluster::{Channel, Cluster, Node};
use serde::{Deserialize, Serialize};

use super::{Activity, QueryDetails};
use crate::cluster::Service;
use crate::{Engine, QueryId};

const MAX_ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Inquiry {
    Activity,
    Details([u8; 16]),
    Cancel { id: [u8; 16], only_user: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Activity(Activity),
    Details(Option<Box<QueryDetails>>),
    Cancel(Cancellation),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Cancellation {
    Done,
    NotRunning,
    NotTheirs,
    Committing,
}

impl Engine {
    /// This one too. Also gives the addresses of those that did not answer.
    pub(super) async fn ask_coordinators(&self, inquiry: Inquiry) -> (Vec<Answer>, Vec<String>) {
        let (mut answers, mut silent) = (vec![self.answer(&inquiry)], Vec::new());
        let Some(cluster) = self.membership.as_ref().map(|it| &it.cluster) else {
            return (answers, silent);
        };
        let mut others = cluster.coordinators();
        others.retain(|node| node.id != cluster.own().id);
        let asked = others
            .iter()
            .map(|node| tokio::time::timeout(MAX_ANSWER_TIME, ask(cluster, node, &inquiry)));
        let asked: Vec<_> = asked.collect();
        for (node, answer) in others.iter().zip(join_all(asked).await) {
            match answer {
                Ok(Some(answer)) => answers.push(answer),
                _ => silent.push(node.address.clone()),
            }
        }
        (answers, silent)
    }

    pub(crate) async fn answer_coordinator(&self, inquiry: Inquiry, channel: Channel) {
        let answer = self.answer(&inquiry);
        // The asker looks in the history next, for all that this answer does not hold.
        tokio::time::timeout(MAX_ANSWER_TIME / 2, self.history.flush()).await.ok();
        channel.sender().send(&answer);
    }

    fn answer(&self, inquiry: &Inquiry) -> Answer {
        match inquiry {
            Inquiry::Activity => {
                let queries = self.registry.lock().unrecorded();
                Answer::Activity(Activity {
                    statements: queries.iter().map(|query| self.report_of(query).0).collect(),
                    sessions: self.session_rows(),
                    silent: Vec::new(),
                })
            }
            Inquiry::Details(id) => {
                let query = self.query(QueryId::from_bytes(*id));
                Answer::Details(query.map(|query| Box::new(self.details_of(&query))))
            }
            Inquiry::Cancel { id, only_user } => {
                Answer::Cancel(match self.query(QueryId::from_bytes(*id)) {
                    Some(query)
                        if only_user
                            .as_ref()
                            .is_some_and(|user| *user != query.origin.identity.user) =>
                    {
                        Cancellation::NotTheirs
                    }
                    Some(query) if !query.is_over() => {
                        query.cancel();
                        if query.stopped.is_cancelled() {
                            Cancellation::Done
                        } else {
                            Cancellation::Committing
                        }
                    }
                    _ => Cancellation::NotRunning,
                })
            }
        }
    }
}

async fn ask(cluster: &Cluster, node: &Node, inquiry: &Inquiry) -> Option<Answer> {
    let mut channel = cluster.link(node).await.ok()?.open();
    channel.sender().send(&Service::Inquiry(inquiry.clone()));
    Some(channel.next().await.ok()?.0)
}
