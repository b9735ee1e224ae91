//! Bounds on what we ask of the management cluster at once.

use std::time::Duration;

use tokio::time::Instant;

use super::Client;

const BACKLOG_DELAY: Duration = Duration::from_secs(5);

/// Separate queues, so that a changed verdict never waits behind a start-up backlog.
pub struct PriorityClients {
    /// Writes that change an answer already given.
    pub urgent: Client,
    /// Creations, deletions and first answers.
    pub routine: Client,
    pub reads: Client,
    pub events: Client,
}

impl PriorityClients {
    pub fn new(client: &Client) -> Self {
        Self {
            urgent: client.with_concurrency(8),
            routine: client.with_concurrency(8),
            reads: client.with_concurrency(8),
            events: client.with_concurrency(2),
        }
    }

    /// While first answers are queued, a write that gives none should wait until then.
    pub fn backlog_until(&self) -> Option<Instant> {
        self.routine.is_saturated().then(|| Instant::now() + BACKLOG_DELAY)
    }

    pub fn pick(&self, is_urgent: bool) -> &Client {
        if is_urgent { &self.urgent } else { &self.routine }
    }
}
