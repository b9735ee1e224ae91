//! The one reconcile loop.
//!
//! A controller says what to do next, and the driver decides when. It owns backoff, rate limits,
//! metrics and yielding, so that no controller can spin or starve the others in its task.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Backoff, Error, RateLimit};
use crate::telemetry;

/// After a burst, a controller gets ten passes a second that write or fail, or a hundred that do not.
const BURST: Duration = Duration::from_secs(2);
const WRITE_COST: Duration = Duration::from_millis(100);
const READ_COST: Duration = Duration::from_millis(10);
/// A requeue for a time that has already passed waits this long.
const MIN_REQUEUE_DELAY: Duration = Duration::from_millis(100);

pub trait Reconciler {
    type Error: Failure;

    /// One pass. It reads its inputs as they are now, and must work whatever it was woken for.
    async fn reconcile(&mut self) -> Result<Action, Self::Error>;

    /// Completes once an input differs from what the last pass read. It may be dropped at any await.
    async fn changed(&mut self);
}

/// An error that ends a pass. The driver retries after a backoff, or sooner if an input changes.
pub trait Failure: Display {
    /// Whether it is part of normal operation, and so is neither logged nor counted.
    fn is_expected(&self) -> bool;

    /// How long the server has asked us to stay away. No change of input shortens that.
    fn retry_after(&self) -> Option<Duration> {
        None
    }
}

impl Failure for Error {
    /// A conflict only means that the watch is about to bring a newer object.
    fn is_expected(&self) -> bool {
        self.is_conflict()
    }

    fn retry_after(&self) -> Option<Duration> {
        self.retry_after()
    }
}

/// What to do after a pass that succeeded. A change of input always starts another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Action {
    requeue_at: Option<Instant>,
    wrote: bool,
    stops: bool,
}

impl Action {
    pub fn await_change() -> Self {
        Self::default()
    }

    /// Ends [`Driver::run_until_stopped`].
    pub fn stop() -> Self {
        Self { stops: true, ..Self::default() }
    }

    /// Also reconciles at this time, if there is one. Of several times, the earliest counts.
    pub fn requeue_at(self, at: impl Into<Option<Instant>>) -> Self {
        Self { requeue_at: self.requeue_at.into_iter().chain(at.into()).min(), ..self }
    }

    pub fn requeue_after(self, delay: Duration) -> Self {
        self.requeue_at(Instant::now() + delay)
    }

    /// Records whether the pass wrote anything, for the rate limit.
    pub fn wrote(self, wrote: bool) -> Self {
        Self { wrote: self.wrote || wrote, ..self }
    }
}

pub struct Driver {
    /// The `controller` label in metrics and logs.
    name: &'static str,
    min_interval: Duration,
    backoff: Backoff,
    rate_limit: RateLimit,
    last_error: Option<String>,
}

/// When the next pass may start, and when it must.
struct Schedule {
    not_before: Instant,
    due: Option<Instant>,
}

impl Driver {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            min_interval: Duration::ZERO,
            backoff: Backoff::up_to(Duration::from_secs(10)),
            rate_limit: RateLimit::new(BURST),
            last_error: None,
        }
    }

    pub fn max_backoff(self, max: Duration) -> Self {
        Self { backoff: Backoff::up_to(max), ..self }
    }

    /// The least time between passes, so that a burst of changes gets one.
    pub fn min_interval(self, min_interval: Duration) -> Self {
        Self { min_interval, ..self }
    }

    pub async fn run(self, reconciler: &mut impl Reconciler) -> Infallible {
        self.run_until_stopped(reconciler).await;
        std::future::pending().await
    }

    pub async fn run_until_stopped(mut self, reconciler: &mut impl Reconciler) {
        // Boxed, so that a controller at rest does not carry the state of a pass.
        while let Some(schedule) = Box::pin(self.pass(reconciler)).await {
            // Neither wait below is sure to yield, and the other futures in this task must get a turn.
            tokio::task::yield_now().await;
            match schedule.due {
                Some(due) => _ = tokio::time::timeout_at(due, reconciler.changed()).await,
                None => reconciler.changed().await,
            }
            if schedule.not_before > Instant::now() {
                sleep_until(schedule.not_before).await;
            }
        }
    }

    /// `None` once the controller has stopped.
    async fn pass(&mut self, reconciler: &mut impl Reconciler) -> Option<Schedule> {
        let started = Instant::now();
        let outcome = reconciler.reconcile().await;
        let now = Instant::now();

        let failure = outcome.as_ref().err().filter(|error| !error.is_expected()).map(ToString::to_string);
        telemetry::process::reconciled(self.name, now - started, failure.is_some());
        if failure.is_some() && failure != self.last_error {
            tracing::warn!(controller = self.name, error = failure, "a pass failed, and will be retried");
        }
        self.last_error = failure;

        let mut not_before = now + self.min_interval;
        let due = match outcome {
            Ok(action) if action.stops => return None,
            Ok(action) => {
                self.backoff.reset();
                self.rate_limit.spend(if action.wrote { WRITE_COST } else { READ_COST });
                action.requeue_at.map(|at| if at > now { at } else { now + MIN_REQUEUE_DELAY })
            }
            Err(error) => {
                self.rate_limit.spend(WRITE_COST);
                let retry_at = now + self.backoff.delay_with(error.retry_after());
                if error.retry_after().is_some() {
                    not_before = retry_at;
                }
                Some(retry_at)
            }
        };
        let not_before = not_before.max(self.rate_limit.blocked_until().unwrap_or(now));
        Some(Schedule { not_before, due })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[derive(Clone, Copy, Debug, thiserror::Error)]
    #[error("refused")]
    struct Refused(Option<Duration>);

    impl Failure for Refused {
        fn is_expected(&self) -> bool {
            false
        }

        fn retry_after(&self) -> Option<Duration> {
            self.0
        }
    }

    type Outcome = Result<Action, Refused>;

    struct Scripted {
        /// Is given the number of passes so far.
        pass: fn(usize) -> Outcome,
        /// How often an input changes. Zero is an input that is always changed.
        changes_every: Option<Duration>,
        passes: Vec<Instant>,
    }

    impl Reconciler for Scripted {
        type Error = Refused;

        async fn reconcile(&mut self) -> Outcome {
            self.passes.push(Instant::now());
            (self.pass)(self.passes.len() - 1)
        }

        async fn changed(&mut self) {
            match self.changes_every {
                Some(Duration::ZERO) => {}
                Some(interval) => sleep(interval).await,
                None => std::future::pending().await,
            }
        }
    }

    const MINUTE: Duration = Duration::from_secs(60);
    const ALWAYS: Option<Duration> = Some(Duration::ZERO);

    /// When each pass of the first minute started.
    async fn passes(
        driver: Driver,
        pass: fn(usize) -> Outcome,
        changes_every: Option<Duration>,
    ) -> Vec<Duration> {
        let start = Instant::now();
        let mut scripted = Scripted { pass, changes_every, passes: Vec::new() };
        _ = timeout(MINUTE, driver.run(&mut scripted)).await;
        scripted.passes.iter().map(|at| *at - start).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn whatever_a_controller_returns_its_passes_are_bounded() {
        type Case = (&'static str, fn(usize) -> Outcome, Option<Duration>, std::ops::RangeInclusive<usize>);
        let cases: [Case; 8] = [
            ("at rest", |_| Ok(Action::await_change()), None, 1..=1),
            ("a resync", |_| Ok(Action::await_change().requeue_after(MINUTE * 2 / 5)), None, 3..=3),
            (
                "a requeue in the past",
                |_| Ok(Action::await_change().requeue_at(Instant::now())),
                None,
                590..=601,
            ),
            ("a flood of changes", |_| Ok(Action::await_change()), ALWAYS, 6000..=6201),
            ("a fight with another writer", |_| Ok(Action::await_change().wrote(true)), ALWAYS, 600..=621),
            ("a lasting failure", |_| Err(Refused(None)), None, 10..=18),
            ("a failure under a flood", |_| Err(Refused(None)), ALWAYS, 600..=621),
            ("Retry-After under a flood", |_| Err(Refused(Some(MINUTE / 4))), ALWAYS, 4..=4),
        ];
        for (case, pass, changes_every, expected) in cases {
            let count = passes(Driver::new("test"), pass, changes_every).await.len();
            assert!(expected.contains(&count), "{case}: {count} passes");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pass_that_succeeds_ends_the_retries_even_if_it_had_nothing_to_do() {
        let fail_once = |passes| if passes == 0 { Err(Refused(None)) } else { Ok(Action::await_change()) };
        assert_eq!(passes(Driver::new("test"), fail_once, None).await.len(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_success_resets_the_backoff() {
        let pass = |passes| match passes {
            6 => Ok(Action::await_change().requeue_after(Duration::from_secs(1))),
            _ => Err(Refused(None)),
        };
        let times = passes(Driver::new("test"), pass, None).await;
        assert!(times[6] - times[5] > Duration::from_secs(3));
        assert!(times[8] - times[7] < Duration::from_millis(250));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lone_change_is_reconciled_at_once_and_a_minimum_interval_batches_them() {
        let write = |_| Ok(Action::await_change().wrote(true));
        let interval = Duration::from_secs(25);
        assert_eq!(passes(Driver::new("test"), write, Some(interval)).await, [0, 1, 2].map(|n| interval * n));
        let batching = Driver::new("test").min_interval(interval);
        assert_eq!(passes(batching, write, ALWAYS).await, [0, 1, 2].map(|n| interval * n));
    }

    #[tokio::test(start_paused = true)]
    async fn a_sibling_in_the_same_task_runs_between_any_two_passes() {
        let pass = |passes| Ok(if passes == 9 { Action::stop() } else { Action::await_change() });
        let mut scripted = Scripted { pass, changes_every: ALWAYS, passes: Vec::new() };
        let polls = Cell::new(0);
        let sibling = std::future::poll_fn(|_| {
            polls.set(polls.get() + 1);
            std::task::Poll::<()>::Pending
        });
        tokio::select! {
            biased;
            () = Driver::new("test").run_until_stopped(&mut scripted) => {}
            () = sibling => {}
        }
        assert_eq!((scripted.passes.len(), polls.get()), (10, 9));
    }
}
