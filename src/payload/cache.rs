//! One pull and one parsed copy of each release, however many clusters run it.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{OnceCell, Semaphore};

use super::registry::pull_secret::Login;
use super::registry::{ResolvedImage, Unavailable};
use super::{Files, Image, Payload, Registries, load};

const PULL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a failed pull is cached, so that the clusters on a broken image do not each download it.
const FAILURE_TTL: Duration = Duration::from_secs(60);

/// Keeps an entry for as long as someone holds its slot, and the most recently used ones too.
struct WeakCache<V> {
    slots: RefCell<HashMap<String, Weak<OnceCell<V>>>>,
    recent: RefCell<VecDeque<Rc<OnceCell<V>>>>,
}

impl<V> WeakCache<V> {
    const MAX_RECENT: usize = 2;

    fn new() -> Self {
        Self { slots: RefCell::default(), recent: RefCell::default() }
    }

    fn slot(&self, key: String) -> Rc<OnceCell<V>> {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        slots.retain(|_, slot| slot.strong_count() > 0);
        slots.insert(key, Rc::downgrade(&slot));

        let mut recent = self.recent.borrow_mut();
        recent.retain(|other| !Rc::ptr_eq(other, &slot));
        recent.push_front(slot.clone());
        recent.truncate(Self::MAX_RECENT);
        slot
    }
}

/// An error and its causes as text, because `anyhow::Error` cannot be cloned.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
struct CachedError(String);

impl CachedError {
    fn of(error: &anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// The same files always fail to load in the same way, so the error is cached too.
type Parsed = Result<Arc<Payload>, CachedError>;

struct FailedPull {
    until: Instant,
    error: CachedError,
}

pub struct Cache {
    registries: Registries,
    /// By digest.
    files: WeakCache<Arc<Files>>,
    /// By image name and profile, on which templates depend.
    parsed: WeakCache<Parsed>,
    /// By image name.
    failed_pulls: RefCell<HashMap<String, FailedPull>>,
    /// By registry, so that one that hangs holds up no other.
    limits: RefCell<HashMap<String, Rc<ConcurrencyLimits>>>,
}

struct ConcurrencyLimits {
    logins: Semaphore,
    pulls: Semaphore,
}

impl Default for ConcurrencyLimits {
    fn default() -> Self {
        Self { logins: Semaphore::new(8), pulls: Semaphore::new(2) }
    }
}

pub struct Fetched {
    pub digest: String,
    pub payload: Arc<Payload>,
    /// Keeps the payload in the cache.
    _slot: Rc<OnceCell<Parsed>>,
}

/// How long the registry asked us to wait, if [`Cache::fetch`] failed for that.
pub fn retry_after(error: &anyhow::Error) -> Option<Duration> {
    error.downcast_ref::<Unavailable>()?.retry_after
}

impl Cache {
    pub fn new(registries: Registries) -> Self {
        Self {
            registries,
            files: WeakCache::new(),
            parsed: WeakCache::new(),
            failed_pulls: RefCell::default(),
            limits: RefCell::default(),
        }
    }

    /// One of `logins` must be able to read the image's manifest, even if the payload is cached.
    pub async fn fetch(&self, image: &Image, logins: &[Login], profile: Option<&str>) -> Result<Fetched> {
        self.registries.check(image)?;
        let resolved = self.resolve(image, logins).await?;
        let slot = self.parsed.slot(format!("{} {profile:?}", resolved.image.whole()));
        let parsed = slot.get_or_try_init(|| self.parse(&resolved, profile)).await?;
        let payload = parsed.clone()?;
        Ok(Fetched { digest: resolved.digest, payload, _slot: slot })
    }

    async fn resolve(&self, image: &Image, logins: &[Login]) -> Result<ResolvedImage> {
        let limits = self.limits_for(image);
        let _permit = limits.logins.acquire().await;
        self.registries.resolve(image, logins).await
    }

    /// The outer error is a failed pull, which a later call may retry.
    async fn parse(&self, resolved: &ResolvedImage, profile: Option<&str>) -> Result<Parsed> {
        let slot = self.files.slot(resolved.digest.clone());
        let files = slot.get_or_try_init(|| self.pull(resolved)).await?.clone();
        let name = resolved.image.whole();
        let profile = profile.map(str::to_owned);
        let loaded = tokio::task::spawn_blocking(move || load(&files, &name, profile.as_deref())).await?;
        Ok(loaded.map(Arc::new).map_err(|error| CachedError::of(&error)))
    }

    async fn pull(&self, resolved: &ResolvedImage) -> Result<Arc<Files>> {
        let name = resolved.image.whole();
        if let Some(error) = self.recent_failure(&name) {
            return Err(error.into());
        }
        let limits = self.limits_for(&resolved.image);
        let _permit = limits.pulls.acquire().await;
        let pulled = tokio::time::timeout(PULL_TIMEOUT, resolved.pull()).await;
        let pulled = pulled.context("the pull took more than ten minutes").flatten();
        if let Err(error) = &pulled {
            let ttl = retry_after(error).unwrap_or(FAILURE_TTL);
            let failure = FailedPull { until: Instant::now() + ttl, error: CachedError::of(error) };
            self.failed_pulls.borrow_mut().insert(name, failure);
        }
        pulled.map(Arc::new)
    }

    fn recent_failure(&self, name: &str) -> Option<CachedError> {
        let mut failed_pulls = self.failed_pulls.borrow_mut();
        failed_pulls.retain(|_, failure| Instant::now() < failure.until);
        failed_pulls.get(name).map(|failure| failure.error.clone())
    }

    fn limits_for(&self, image: &Image) -> Rc<ConcurrencyLimits> {
        self.limits.borrow_mut().entry(image.registry().into()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_while_it_is_held_or_recent() {
        let cache: WeakCache<u32> = WeakCache::new();
        let held = cache.slot("held".into());
        held.set(0).unwrap();
        for (key, value) in [("old", 1), ("recent", 2), ("newest", 3)] {
            cache.slot(key.into()).set(value).unwrap();
        }
        for (key, expected) in [("recent", Some(2)), ("newest", Some(3)), ("held", Some(0)), ("old", None)] {
            assert_eq!(cache.slot(key.into()).get().copied(), expected, "{key}");
        }
    }
}
