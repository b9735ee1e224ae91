//! Bounds on what we ask of the management cluster at once.

use super::Client;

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

    /// Whether first answers are queued, as when a large fleet is first seen.
    pub fn has_backlog(&self) -> bool {
        self.routine.is_saturated()
    }

    pub fn pick(&self, is_urgent: bool) -> &Client {
        if is_urgent { &self.urgent } else { &self.routine }
    }
}
