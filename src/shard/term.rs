//! The time in which a Lease lets its holder work.

use std::task::Poll;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Copy)]
struct Term {
    number: u64,
    /// `None` never ends.
    until: Option<Instant>,
}

impl Term {
    fn is_running(self) -> bool {
        self.until.is_none_or(|until| Instant::now() < until)
    }
}

pub struct LeaseTerm(watch::Sender<Term>);

impl LeaseTerm {
    pub fn vacant() -> Self {
        Self(watch::Sender::new(Term { number: 0, until: Some(Instant::now()) }))
    }

    /// For work that needs no Lease.
    pub fn unconditional() -> Self {
        Self(watch::Sender::new(Term { number: 0, until: None }))
    }

    pub fn is_held(&self) -> bool {
        self.0.borrow().is_running()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.borrow().until.filter(|_| self.is_held())
    }

    /// Extending a running term wakes nobody. After a lapse, a new term begins.
    pub(super) fn extend(&self, until: Instant) {
        self.0.send_if_modified(|term| {
            let is_new = !term.is_running();
            *term = Term { number: term.number + u64::from(is_new), until: Some(until) };
            is_new
        });
    }

    pub(super) fn end(&self) {
        self.0.send_modify(|term| term.until = Some(Instant::now()));
    }

    /// Waits for a term, and runs `work` until it is done or the term ends.
    ///
    /// The clock is read before every poll. A process that was frozen therefore takes no further
    /// step when it resumes, whichever of its tasks happens to wake first.
    pub async fn during<F: Future>(&self, work: impl FnOnce() -> F) -> Option<F::Output> {
        let mut terms = self.0.subscribe();
        let number = terms.wait_for(|term| term.is_running()).await.ok()?.number;
        let is_over = |term: &Term| term.number != number || !term.is_running();
        let deadline_passed =
            std::future::poll_fn(|_| if is_over(&self.0.borrow()) { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            biased;
            () = deadline_passed => None,
            _ = terms.wait_for(is_over) => None,
            output = Box::pin(work()) => Some(output),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_takes_no_step_past_the_deadline_even_if_nobody_says_so() {
        let term = LeaseTerm::vacant();
        let steps = Cell::new(0);
        term.extend(Instant::now() + Duration::from_secs(3600));
        let step = |_: &mut std::task::Context| {
            steps.set(steps.get() + 1);
            Poll::<()>::Pending
        };
        let mut work = Box::pin(term.during(|| std::future::poll_fn(step)));
        assert_eq!((work.as_mut().now_or_never(), steps.get()), (None, 1));
        term.extend(Instant::now());
        assert_eq!((work.now_or_never(), steps.get()), (Some(None), 1));
    }
}
