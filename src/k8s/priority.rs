//! Bounds on what we ask of the management cluster at once.

use tokio::sync::Semaphore;

use super::Client;

const WIDTH: usize = 8;

/// Separate queues, so that a changed verdict never waits behind a start-up backlog.
pub struct PriorityClients {
    /// Writes that change an answer already given.
    pub urgent: Client,
    /// Creations, deletions and first answers.
    pub routine: Client,
    pub reads: Client,
    pub events: Client,
    /// Held by the new clusters that are next to start.
    starts: Semaphore,
}

impl PriorityClients {
    pub fn new(client: &Client) -> Self {
        Self {
            urgent: client.with_concurrency(WIDTH),
            routine: client.with_concurrency(WIDTH),
            reads: client.with_concurrency(WIDTH),
            events: client.with_concurrency(2),
            starts: Semaphore::new(WIDTH),
        }
    }

    /// Whether first answers are queued, as when a large fleet is first seen.
    pub fn has_backlog(&self) -> bool {
        self.routine.is_saturated() || self.starts.available_permits() == 0
    }

    /// Lets new clusters start only as fast as the queues drain. It waits for no guest, so a dead one delays nobody.
    ///
    /// Thousands that started at once would all wait in the queues, and their timers would starve the Leases' renewals.
    pub async fn wait_to_start(&self) {
        let _next = self.starts.acquire().await;
        for client in [&self.urgent, &self.reads, &self.routine] {
            drop(client.take_turn().await);
        }
    }

    pub fn pick(&self, is_urgent: bool) -> &Client {
        if is_urgent { &self.urgent } else { &self.routine }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures::future::join_all;

    use super::*;
    use crate::k8s::Peer;

    #[tokio::test(start_paused = true)]
    async fn however_many_clusters_are_new_few_are_under_way_and_the_queue_stays_full() {
        const CLUSTERS: u32 = 2000;
        const WRITES: u32 = 4;
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let clients = PriorityClients::new(&Client::new(&config, Peer::Management, Duration::MAX).unwrap());
        let (under_way, most) = (Cell::new(0), Cell::new(0));
        let started = tokio::time::Instant::now();
        join_all((0..CLUSTERS).map(async |_| {
            clients.wait_to_start().await;
            under_way.set(under_way.get() + 1);
            most.set(most.get().max(under_way.get()));
            for _ in 0..WRITES {
                let _turn = clients.routine.take_turn().await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            under_way.set(under_way.get() - 1);
        }))
        .await;
        assert!(most.get() <= 100, "{most:?}");
        assert!(started.elapsed().as_secs() as u32 <= CLUSTERS * WRITES / WIDTH as u32 + WRITES);
        assert!(!clients.has_backlog());
    }
}
