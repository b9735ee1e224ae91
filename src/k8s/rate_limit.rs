//! A token bucket whose tokens are time, and the limits on the CPU that a guest can take.

use std::convert::Infallible;
use std::task::Poll;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, sleep, sleep_until};

/// Each use has a cost, and costs are paid off as time passes. Up to `burst` may be unpaid.
#[derive(Debug)]
pub struct RateLimit {
    burst: Duration,
    paid_off_at: Instant,
}

impl RateLimit {
    pub fn new(burst: Duration) -> Self {
        Self { burst, paid_off_at: Instant::now() }
    }

    pub fn spend(&mut self, cost: Duration) {
        self.paid_off_at = self.paid_off_at.max(Instant::now()) + cost;
    }

    /// When the next use is allowed, or `None` if it is allowed now.
    pub fn blocked_until(&self) -> Option<Instant> {
        let is_over_burst = self.paid_off_at > Instant::now() + self.burst;
        is_over_burst.then(|| self.paid_off_at - self.burst)
    }

    pub async fn wait(&self) {
        if let Some(at) = self.blocked_until() {
            sleep_until(at).await;
        }
    }
}

/// Limited work gets one part in this many of the thread's time.
const CPU_SHARES: u32 = 5;
/// Enough for a large guest's first list.
const CPU_BURST: Duration = Duration::from_secs(1);
/// Even within its burst, work pauses after this much. A reader and its connection would otherwise wake each
/// other dozens of times before the Leases get a turn, which takes seconds on a throttled CPU.
const CPU_SLICE: Duration = Duration::from_millis(50);
/// A timer fires only once the runtime has polled its other work.
const PAUSE: Duration = Duration::from_millis(1);
/// Enough for a Lease's renewal. A process that was frozen must not pause for as long again.
const MAX_TURN_PAUSE: Duration = Duration::from_millis(500);

/// Runs work whose amount a guest decides. Past a burst, it gets a fifth of the thread.
pub async fn limit_cpu<T>(mut work: LocalBoxFuture<'_, T>) -> T {
    let mut limit = RateLimit::new(CPU_BURST * CPU_SHARES);
    loop {
        let mut since_pause = Duration::ZERO;
        let output = std::future::poll_fn(|context| {
            let before = thread_cpu_time();
            let poll = work.as_mut().poll(context);
            let used = thread_cpu_time().saturating_sub(before);
            limit.spend(used * CPU_SHARES);
            since_pause += used;
            match poll {
                Poll::Ready(output) => Poll::Ready(Some(output)),
                Poll::Pending if since_pause >= CPU_SLICE || limit.blocked_until().is_some() => {
                    Poll::Ready(None)
                }
                Poll::Pending => Poll::Pending,
            }
        });
        if let Some(output) = output.await {
            return output;
        }
        sleep(PAUSE).await;
        limit.wait().await;
    }
}

/// Polls futures that never finish, in order. After a slice it pauses for as long, and resumes with the next one.
///
/// `select_all` would poll them all without a pause, and each may have a large object to decode.
pub async fn take_turns(futures: impl IntoIterator<Item = LocalBoxFuture<'_, Infallible>>) -> Infallible {
    let mut futures = Vec::from_iter(futures);
    let mut resume_at = 0;
    loop {
        let one_slice = std::future::poll_fn(|context| {
            // Not CPU time, because Lease renewals time out in real time.
            let started = Instant::now();
            let first = std::mem::take(&mut resume_at);
            for index in first..futures.len() {
                let Poll::Pending = futures[index].as_mut().poll(context);
                if started.elapsed() >= CPU_SLICE {
                    resume_at = (index + 1) % futures.len();
                    return Poll::Ready(started.elapsed());
                }
            }
            if first > 0 {
                // The earlier ones may have been woken during the pause.
                context.waker().wake_by_ref();
            }
            Poll::Pending
        });
        sleep(one_slice.await.min(MAX_TURN_PAUSE)).await;
    }
}

/// Not the wall clock, so that a throttled or frozen process blames no guest for it.
fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::rc::Rc;

    use futures::FutureExt;

    use super::*;
    use crate::k8s::scheduling::block_on;

    #[test]
    fn work_that_is_always_ready_gives_the_main_future_a_turn_after_each_slice() {
        let polls = Rc::new(Cell::new(0));
        let counter = polls.clone();
        let always_ready = std::future::poll_fn(move |context| {
            counter.set(counter.get() + 1);
            let end = thread_cpu_time() + CPU_SLICE / 2;
            while thread_cpu_time() < end {}
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        });
        let main = async {
            tokio::task::spawn_local(limit_cpu(Box::pin(always_ready)));
            tokio::task::yield_now().await;
            polls.get()
        };
        let went_first = block_on(main, false).unwrap();
        assert!((1..=6).contains(&went_first), "{went_first}");
    }

    #[tokio::test(start_paused = true)]
    async fn other_work_runs_after_each_slow_future_and_the_order_is_kept() {
        // Capitals are slow, and a dot is the other work.
        for (names, expected) in [("ABC", "A.B.C.A."), ("aBc", "aB.c.aB."), ("abC", "abC.abC.")] {
            let log = &RefCell::new(String::new());
            let future = |name: char| -> LocalBoxFuture<Infallible> {
                Box::pin(std::future::poll_fn(move |_| {
                    log.borrow_mut().push(name);
                    if name.is_uppercase() {
                        tokio::time::advance(CPU_SLICE).now_or_never();
                    }
                    Poll::Pending
                }))
            };
            let other = std::future::poll_fn(|_| {
                log.borrow_mut().push('.');
                if log.borrow().len() < expected.len() { Poll::Pending } else { Poll::Ready(()) }
            });
            tokio::select! {
                biased;
                _ = take_turns(names.chars().map(future)) => {}
                () = other => {}
            }
            assert_eq!(*log.borrow(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_the_rest_is_paced() {
        let start = Instant::now();
        let mut limit = RateLimit::new(Duration::from_secs(20));
        let mut seconds = Vec::new();
        for _ in 0..5 {
            limit.wait().await;
            limit.spend(Duration::from_secs(10));
            seconds.push(start.elapsed().as_secs());
        }
        assert_eq!(seconds, [0, 0, 0, 10, 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn busy_work_is_made_to_wait_once_its_burst_is_spent() {
        let excess = Duration::from_millis(100);
        let start = Instant::now();
        let busy = async {
            let end = thread_cpu_time() + CPU_BURST + excess;
            while thread_cpu_time() < end {}
            tokio::task::yield_now().await;
        };
        limit_cpu(Box::pin(busy)).await;
        assert!(start.elapsed() >= excess * CPU_SHARES);
    }
}
