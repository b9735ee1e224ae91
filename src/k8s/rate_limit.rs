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

/// Runs endless parts in one task, and pauses between two of them once they have had a slice.
///
/// `select_all` would poll them all first, and each may have a large object to decode.
pub async fn take_turns(parts: impl IntoIterator<Item = LocalBoxFuture<'_, Infallible>>) -> Infallible {
    let mut parts = Vec::from_iter(parts);
    loop {
        let one_slice = std::future::poll_fn(|context| {
            // The wall clock, because that is what the Leases wait by.
            let started = std::time::Instant::now();
            for (index, part) in parts.iter_mut().enumerate() {
                let Poll::Pending = part.as_mut().poll(context);
                if started.elapsed() >= CPU_SLICE {
                    return Poll::Ready(index + 1);
                }
            }
            Poll::Pending
        });
        let polled = one_slice.await;
        parts.rotate_left(polled);
        sleep(PAUSE).await;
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
    async fn slow_parts_take_turns_and_other_work_runs_between_any_two() {
        let log = RefCell::new(String::new());
        let slow = |name: char| -> LocalBoxFuture<Infallible> {
            let log = &log;
            Box::pin(std::future::poll_fn(move |_| {
                log.borrow_mut().push(name);
                std::thread::sleep(CPU_SLICE);
                Poll::Pending
            }))
        };
        let other = std::future::poll_fn(|_| {
            log.borrow_mut().push('.');
            if log.borrow().len() < 8 { Poll::Pending } else { Poll::Ready(()) }
        });
        tokio::select! {
            biased;
            _ = take_turns(['a', 'b', 'c'].map(slow)) => {}
            () = other => {}
        }
        assert_eq!(log.into_inner(), "a.b.c.a.");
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
