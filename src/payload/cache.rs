//! One pull and one parsed copy of each release, however many clusters run it.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use oci_client::secrets::RegistryAuth;
use tokio::sync::{OnceCell, Semaphore};

use super::{Files, Image, Payload, Registries, load};

const PULL_DEADLINE: Duration = Duration::from_secs(600);
/// Or every cluster on a broken image would download it in turn, and starve the good ones.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

/// Keeps whatever someone still holds, and the last few besides.
struct Shelf<V> {
    held: RefCell<HashMap<String, Weak<OnceCell<V>>>>,
    recent: RefCell<VecDeque<Rc<OnceCell<V>>>>,
}

impl<V> Shelf<V> {
    const SPARE: usize = 2;

    fn new() -> Self {
        Self { held: RefCell::default(), recent: RefCell::default() }
    }

    fn slot(&self, key: String) -> Rc<OnceCell<V>> {
        let (mut held, mut recent) = (self.held.borrow_mut(), self.recent.borrow_mut());
        let slot = held.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        held.retain(|_, slot| slot.strong_count() > 0);
        held.insert(key, Rc::downgrade(&slot));
        recent.retain(|other| !Rc::ptr_eq(other, &slot));
        recent.push_front(slot.clone());
        recent.truncate(Self::SPARE);
        slot
    }
}

/// A content that does not load never will, so that is cached too.
type Parsed = Result<Arc<Payload>, String>;

pub struct Cache {
    registries: Registries,
    files: Shelf<Arc<Files>>,
    /// Templates depend on the image's name and the profile.
    parsed: Shelf<Parsed>,
    failures: RefCell<HashMap<String, (Instant, String)>>,
    queues: RefCell<HashMap<String, Rc<Queues>>>,
}

/// Each registry has its own, so that one that hangs holds up no other.
struct Queues {
    logins: Semaphore,
    pulls: Semaphore,
}

impl Default for Queues {
    fn default() -> Self {
        Self { logins: Semaphore::new(8), pulls: Semaphore::new(2) }
    }
}

pub struct Fetched {
    pub digest: String,
    pub payload: Arc<Payload>,
    _slot: Rc<OnceCell<Parsed>>,
}

impl Cache {
    pub fn new(registries: Registries) -> Self {
        Self {
            registries,
            files: Shelf::new(),
            parsed: Shelf::new(),
            failures: RefCell::default(),
            queues: RefCell::default(),
        }
    }

    /// Nothing is taken from the cache until the registry has shown the image to this very login.
    pub async fn fetch(&self, image: &Image, login: RegistryAuth, profile: Option<&str>) -> Result<Fetched> {
        self.registries.check(image)?;
        let queues = self.queues.borrow_mut().entry(image.registry().into()).or_default().clone();
        let admitted = async {
            let _turn = queues.logins.acquire().await;
            self.registries.admit(image, login).await
        };
        let admitted = admitted.await?;
        let (name, profile) = (admitted.image.whole(), profile.map(str::to_owned));
        let pull = || async {
            self.failures.borrow_mut().retain(|_, (at, _)| at.elapsed() < FAILURE_MEMORY);
            if let Some((_, cause)) = self.failures.borrow().get(&name) {
                anyhow::bail!("{cause}");
            }
            let _turn = queues.pulls.acquire().await;
            let pulled = tokio::time::timeout(PULL_DEADLINE, admitted.pull())
                .await
                .context("the pull took more than ten minutes");
            let remember = |error: &anyhow::Error| {
                _ = self.failures.borrow_mut().insert(name.clone(), (Instant::now(), format!("{error:#}")))
            };
            pulled.flatten().inspect_err(remember).map(Arc::new)
        };
        let slot = self.parsed.slot(format!("{name} {profile:?}"));
        let parse = || async {
            let files = self.files.slot(admitted.digest.clone()).get_or_try_init(pull).await?.clone();
            let name = name.clone();
            let loaded = tokio::task::spawn_blocking(move || load(&files, &name, profile.as_deref())).await?;
            anyhow::Ok(loaded.map(Arc::new).map_err(|error| format!("{error:#}")))
        };
        let payload = slot.get_or_try_init(parse).await?.clone().map_err(|error| anyhow!(error))?;
        Ok(Fetched { digest: admitted.digest, payload, _slot: slot })
    }
}
