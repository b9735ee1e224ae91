//! Lets periodic work share its wake-ups, which cost more than the work itself.
//!
//! While events come close together, as nodes' heartbeats do, the thread pauses briefly and then
//! handles all that arrived. Periodic timers are aligned, so that a quiet fleet's events come close together too.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::Instant;

/// The longest that an event waits for its batch.
const WINDOW: Duration = Duration::from_millis(45);
/// Longer than most requests take, so that a chain of them is not delayed at each step.
const SUSPENSION: Duration = Duration::from_millis(300);
/// Periodic timers share ticks this far apart.
const TICK: Duration = Duration::from_secs(15);

struct Batching {
    suspended_until: Instant,
    /// When the thread last began to wait for an event.
    waiting_since: Instant,
    /// Whether that event came within the window.
    is_busy: bool,
}

impl Batching {
    fn new(now: Instant) -> Self {
        Self { suspended_until: now, waiting_since: now, is_busy: false }
    }

    fn should_pause(&self, now: Instant) -> bool {
        self.is_busy && now >= self.suspended_until
    }

    fn wake(&mut self, now: Instant) {
        self.is_busy = now - self.waiting_since < WINDOW;
    }
}

static STATE: LazyLock<Mutex<Batching>> = LazyLock::new(|| Mutex::new(Batching::new(Instant::now())));

thread_local! {
    static FIRST_TICK: Instant = Instant::now();
}

fn state() -> MutexGuard<'static, Batching> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a runtime with one thread. It blocks that thread, but only when no task is ready to run.
pub fn enable(runtime: &mut Builder) {
    runtime.on_thread_park(|| {
        let should_pause = state().should_pause(Instant::now());
        if should_pause {
            std::thread::sleep(WINDOW);
        }
        state().waiting_since = Instant::now();
    });
    runtime.on_thread_unpark(|| state().wake(Instant::now()));
}

/// For work that an answer may be waiting for. Call it at each step.
pub fn suspend() {
    state().suspended_until = Instant::now() + SUSPENSION;
}

/// Shortens a periodic wait, so that it ends on a shared tick. One of under two ticks stays as it is.
pub fn aligned(wait: Duration) -> Duration {
    align(wait, FIRST_TICK.with(Instant::elapsed))
}

/// The next multiple of `period`, so that timers of that period fire together.
pub fn next_tick(period: Duration) -> Instant {
    let (now, first) = (Instant::now(), FIRST_TICK.with(Instant::clone));
    now + period - past_tick(now - first, period)
}

fn past_tick(since_first_tick: Duration, period: Duration) -> Duration {
    Duration::from_nanos_u128(since_first_tick.as_nanos() % period.as_nanos().max(1))
}

fn align(wait: Duration, since_first_tick: Duration) -> Duration {
    if wait < TICK * 2 { wait } else { wait - past_tick(since_first_tick + wait, TICK) }
}

#[test]
fn only_frequent_events_with_nothing_urgent_are_batched() {
    let start = Instant::now();
    let at = |millis| start + Duration::from_millis(millis);
    for (woken_at, suspended_until, pauses) in [(20, 0, true), (0, 0, true), (45, 0, false), (20, 21, false)]
    {
        let mut batching = Batching { suspended_until: at(suspended_until), ..Batching::new(start) };
        batching.wake(at(woken_at));
        assert_eq!(batching.should_pause(at(woken_at)), pauses, "{woken_at}");
    }
}

#[test]
fn an_aligned_wait_ends_on_a_tick_and_is_never_longer() {
    for (wait, since_first_tick, expected) in
        [(30, 0, 30), (30, 1, 29), (30, 14, 16), (45, 31, 44), (29, 7, 29)]
    {
        let [wait, since_first_tick, expected] = [wait, since_first_tick, expected].map(Duration::from_secs);
        assert_eq!(align(wait, since_first_tick), expected);
    }
}
