//! Runs everything on one thread, and lets the work for the management cluster go first.
//!
//! Thousands of clusters' tasks can be ready at once. In one queue with them, each step of a Lease's renewal
//! would wait for them all. So they are local tasks, of which tokio polls a few dozen at a time. In between, it polls
//! the main future, with the Leases and watches, and the spawned tasks: `/healthz` and the management connections.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use super::batching;

/// One thread serves a thousand guests, and spares each event a hand-over between threads.
pub fn block_on<T>(work: impl Future<Output = T>, batches_io: bool) -> std::io::Result<T> {
    let mut builder = Builder::new_current_thread();
    if batches_io {
        batching::enable(&mut builder);
    }
    let runtime = builder.enable_all().build()?;
    // Otherwise it would be polled whenever a local task is.
    let mut work = FuturesUnordered::from_iter([work]);
    let outcome = LocalSet::new().block_on(&runtime, work.select_next_some());
    // A hanging name lookup must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Runs a guest's HTTP/1.1 connections as local tasks.
#[derive(Clone)]
pub(super) struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, connection: F) {
        tokio::task::spawn_local(connection);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_request_of_several_steps_does_not_wait_for_every_clusters_task() {
        let polled = Rc::new(Cell::new(0));
        let request = async {
            for _ in 0..10_000 {
                let polled = polled.clone();
                tokio::task::spawn_local(async move { polled.set(polled.get() + 1) });
            }
            for _ in 0..4 {
                tokio::spawn(async {}).await.unwrap();
            }
            polled.get()
        };
        let went_first = block_on(request, false).unwrap();
        assert!(went_first < 1000, "{went_first}");
    }
}
