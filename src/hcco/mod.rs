//! The controllers that work in one guest, and what runs them.
//!
//! They learn what to do from the HostedControlPlane and report to it, and know nothing of the
//! HostedCluster. So they run unchanged inside the manager, or alone as `plimsoll hcco`.

pub mod census;
mod context;
pub mod enforcement;
mod feature;
pub mod kernel_modules;
mod observer;
pub mod os_rollout;
mod publisher;
pub mod release;
mod report;
mod session;
pub mod shared_volumes;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

pub use context::Context;
use futures::future::LocalBoxFuture;
pub use observer::Observer;
pub use publisher::{STANDING_ANNOTATION, Standing};
pub use report::has_leftovers;

use crate::guest::Source;
use crate::k8s::{Client, Error, Key, Lanes, Turnstile};
use crate::mode::{Enforcement, Mode, Settings};

/// One feature's work in a guest.
pub trait GuestController {
    /// Stored in the `plimsoll.dev/installed` annotation, so it never changes.
    fn name(&self) -> &'static str;

    /// Whether a cluster with these settings has asked for the feature.
    fn is_wanted(&self, _settings: &Settings) -> bool {
        true
    }

    /// Whether the feed must read whole Nodes, which costs more than the Table.
    fn needs_node_details(&self) -> bool {
        false
    }

    /// The conditions that it reports. They turn Unknown while the guest cannot be observed.
    fn condition_types(&self) -> &'static [&'static str] {
        &[]
    }

    /// Runs for as long as the connection lasts, and may be dropped at any await.
    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible>;

    /// Takes out of the guest whatever must not stay without this controller.
    fn withdraw<'a>(
        &'a self,
        _guest: &'a Client,
        _cluster: &'a Key,
    ) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }
}

/// What all guests of a process share.
pub struct Environment {
    pub mode: Mode,
    pub lanes: Lanes,
    /// Bounds how many guests are listed at once.
    pub lists: Turnstile,
    pub kubeconfigs: Source,
    pub grace: Duration,
    pub default_enforcement: Enforcement,
    pub enabled: Vec<Rc<dyn GuestController>>,
    /// Only ever asked to withdraw.
    pub disabled: Vec<Rc<dyn GuestController>>,
}

impl Environment {
    pub fn takes_census(&self) -> bool {
        self.enabled.iter().any(|controller| controller.name() == census::NAME)
    }

    fn all(&self) -> impl Iterator<Item = &Rc<dyn GuestController>> {
        self.enabled.iter().chain(&self.disabled)
    }

    /// Whether a condition of this type comes from a guest's controller.
    pub fn reports(&self, condition_type: &str) -> bool {
        self.all().any(|controller| controller.condition_types().contains(&condition_type))
    }
}
