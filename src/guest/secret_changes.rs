//! Tells each guest when its kubeconfig Secret changes, and remembers nothing of any other Secret.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tokio::sync::watch;

use crate::k8s::decode::Revision;
use crate::k8s::{Change, Key};

/// Carries the resourceVersion last seen, or `None` once the Secret is known to be absent.
#[derive(Default)]
pub struct SecretChanges(RefCell<HashMap<Key, watch::Sender<Option<String>>>>);

impl SecretChanges {
    pub fn follow(&self, key: &Key) -> watch::Receiver<Option<String>> {
        let mut followed = self.0.borrow_mut();
        if followed.len() == followed.capacity() {
            followed.retain(|_, sender| !sender.is_closed());
        }
        followed.entry(key.clone()).or_default().subscribe()
    }

    /// Takes in a change from a watch that sees the Secrets for which `covers` holds.
    pub fn absorb(&self, covers: impl Fn(&Key) -> bool, change: Change<Revision>) {
        let followed = self.0.borrow();
        let tell = |key: &Key, resource_version: Option<&String>| {
            if let Some(sender) = followed.get(key) {
                sender.send_replace(resource_version.cloned());
            }
        };
        match change {
            Change::Applied(secret) => tell(&secret.key, Some(&secret.resource_version)),
            Change::Deleted(secret) => tell(&secret.key, None),
            Change::Listed(secrets) => {
                secrets.iter().for_each(|secret| tell(&secret.key, Some(&secret.resource_version)));
                let listed: HashSet<&Key> = secrets.iter().map(|secret| &secret.key).collect();
                followed
                    .keys()
                    .filter(|key| covers(key) && !listed.contains(key))
                    .for_each(|key| tell(key, None));
            }
            Change::Alive | Change::Failed(_) => {}
        }
    }
}
