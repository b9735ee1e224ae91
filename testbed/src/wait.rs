//! Waiting on a condition.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Long enough for a loaded two-core machine. Only a failure ever takes it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Repeats `attempt` until it succeeds. On timeout, returns its last error.
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    wait_within(PATIENCE, what, attempt)
}

pub fn wait_within<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < patience => {
                std::thread::sleep(
                    (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)),
                );
            }
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
