//! A limit on concurrency that stragglers cannot exhaust.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// After this, work goes on but gives up its place. A hanging guest costs the others no more.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Turnstile(Rc<Semaphore>);

impl Turnstile {
    pub fn new(width: usize) -> Self {
        Self(Rc::new(Semaphore::new(width)))
    }

    pub async fn admit<F: Future>(&self, work: F) -> F::Output {
        let place = self.0.acquire().await;
        let mut work = std::pin::pin!(work);
        if let Ok(output) = tokio::time::timeout(PATIENCE, &mut work).await {
            return output;
        }
        drop(place);
        work.await
    }
}
