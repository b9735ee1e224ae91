//! Delays between attempts.

use std::time::Duration;

/// Doubles up to a cap, with jitter so that a fleet does not retry in step.
#[derive(Debug)]
pub struct Backoff {
    next: Duration,
    cap: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(200);

    pub fn up_to(cap: Duration) -> Self {
        Self { next: Self::FIRST.min(cap), cap }
    }

    pub fn reset(&mut self) {
        *self = Self::up_to(self.cap);
    }

    pub fn delay(&mut self) -> Duration {
        let delay = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.cap);
        delay
    }

    /// Honours `Retry-After`, up to twice the cap: a server cannot make us stay away for good.
    pub fn delay_with(&mut self, retry_after: Option<Duration>) -> Duration {
        (self.delay() + retry_after.unwrap_or_default()).min(self.cap * 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_vary() {
        let cap = Duration::from_secs(30);
        let mut backoff = Backoff::up_to(cap);
        let delays: Vec<Duration> = std::iter::repeat_with(|| backoff.delay()).take(30).collect();
        assert!(delays[0] <= Backoff::FIRST);
        assert!(delays[10..].iter().all(|delay| (cap / 2..=cap).contains(delay)));
        assert!(delays[10..].windows(2).any(|pair| pair[0] != pair[1]));
    }
}
