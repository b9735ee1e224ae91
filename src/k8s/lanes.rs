//! Bounds on what we ask of the management cluster at once.

use super::Client;

/// Separate queues, so that a changed verdict never waits behind a start-up backlog.
pub struct Lanes {
    /// Writes that change an answer already given.
    pub urgent: Client,
    /// Creations, deletions and first answers.
    pub routine: Client,
    pub reads: Client,
    pub events: Client,
}

impl Lanes {
    pub fn new(client: &Client) -> Self {
        Self {
            urgent: client.lane(8),
            routine: client.lane(8),
            reads: client.lane(8),
            events: client.lane(2),
        }
    }

    pub fn pick(&self, is_urgent: bool) -> &Client {
        if is_urgent { &self.urgent } else { &self.routine }
    }
}
