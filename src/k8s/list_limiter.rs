//! A limit on concurrent lists that hanging guests cannot exhaust.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// After this, work goes on but gives up its place. A hanging guest costs the others no more.
const SLOT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ListLimiter(Rc<Semaphore>);

impl ListLimiter {
    pub fn new(width: usize) -> Self {
        Self(Rc::new(Semaphore::new(width)))
    }

    pub async fn admit<F: Future>(&self, work: F) -> F::Output {
        let place = self.0.acquire().await;
        let mut work = std::pin::pin!(work);
        if let Ok(output) = tokio::time::timeout(SLOT_TIMEOUT, &mut work).await {
            return output;
        }
        drop(place);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_admits_a_few_at_once_and_stragglers_give_up_their_places() {
        let list_limiter = ListLimiter::new(2);
        let admitted = Cell::new(0);
        let hang = async || {
            admitted.set(admitted.get() + 1);
            std::future::pending::<()>().await
        };
        let mut all = futures::future::join_all((0..5).map(|_| list_limiter.admit(hang())));
        for (wait, expected) in [(SLOT_TIMEOUT / 2, 2), (SLOT_TIMEOUT, 4), (SLOT_TIMEOUT, 5)] {
            _ = tokio::time::timeout(wait, &mut all).await;
            assert_eq!(admitted.get(), expected);
        }
    }
}
