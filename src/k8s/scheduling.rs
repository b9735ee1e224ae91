//! Runs everything on one thread, and lets the work for the management cluster go first.
//!
//! Thousands of clusters' tasks can be ready at once. In one queue with them, each step of a Lease's renewal
//! would wait for them all. So they are local tasks, of which tokio polls a few dozen at a time. In between, it polls
//! the main future, with the Leases and watches, and the spawned tasks: `/healthz` and the management connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::LocalBoxFuture;
use futures::task::AtomicWaker;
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
    let outcome = LocalSet::new().block_on(&runtime, only_when_woken(Box::pin(work)));
    // A hanging name lookup must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Polls `work` only when it is woken itself, and not whenever the other futures of its task are.
pub async fn only_when_woken<T>(mut work: LocalBoxFuture<'_, T>) -> T {
    let flag = Arc::new(WakeFlag { is_set: AtomicBool::new(true), task: AtomicWaker::new() });
    let waker = Waker::from(flag.clone());
    std::future::poll_fn(|context| {
        flag.task.register(context.waker());
        match flag.is_set.swap(false, Ordering::AcqRel) {
            true => work.as_mut().poll(&mut Context::from_waker(&waker)),
            false => Poll::Pending,
        }
    })
    .await
}

struct WakeFlag {
    is_set: AtomicBool,
    task: AtomicWaker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::Release);
        self.task.wake();
    }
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

    #[tokio::test(start_paused = true)]
    async fn work_is_not_polled_for_the_others_in_its_task() {
        let mut polls = 0;
        let mut sleep = std::pin::pin!(tokio::time::sleep(std::time::Duration::from_secs(1)));
        let counted = std::future::poll_fn(|context| {
            polls += 1;
            sleep.as_mut().poll(context)
        });
        let busy = async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
        };
        tokio::join!(only_when_woken(Box::pin(counted)), busy);
        assert_eq!(polls, 2);
    }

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
