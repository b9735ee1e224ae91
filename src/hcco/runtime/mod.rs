//! Runs a guest's controllers, and writes what they report to its HostedControlPlane.
//!
//! The runner keeps one session for the current settings. The session keeps a connection, with the
//! controllers on it. The publisher stores their report, and the tracker says how fresh that is.

mod context;
mod details;
pub(super) mod feature;
mod former_guests;
mod freshness;
mod pool_names;
mod publisher;
mod renewal;
mod report;
mod runner;
mod session;
mod session_config;
pub(super) mod withdrawal;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use plimsoll_api::HostedControlPlane;

pub use self::context::Context;
pub use self::freshness::{
    Expiry, FRESHNESS_ANNOTATION, FreshUntil, Freshness, FreshnessTracker, LeaseFreshness, Staleness,
    WRITE_TIMEOUT,
};
pub use self::renewal::keep_token_renewed;
pub use self::report::has_leftovers;
pub use self::runner::GuestRunner;
use crate::guest::KubeconfigStore;
use crate::k8s::{Client, Error, Key, ListLimiter, PriorityClients};
use crate::mode::{Mode, installed};
use crate::settings::{Enforcement, Settings};

/// One feature's work in a guest.
pub trait GuestController {
    /// Stored in the `plimsoll.dev/installed` annotation, so it never changes.
    fn name(&self) -> &'static str;

    /// Whether a cluster with these settings has asked for the feature.
    fn is_wanted(&self, _settings: &Settings) -> bool {
        true
    }

    fn takes_census(&self) -> bool {
        false
    }

    /// Whether the Node watch must read whole Nodes, which costs more than the Table.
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
    pub clients: PriorityClients,
    /// Bounds how many guests are listed at once.
    pub lists: ListLimiter,
    pub kubeconfigs: KubeconfigStore,
    pub grace: Duration,
    pub default_enforcement: Enforcement,
    /// Whether guests may define pools of their own, and pools are judged.
    pub reads_guest_pools: bool,
    pub enabled: Vec<Rc<dyn GuestController>>,
    /// Only ever asked to withdraw.
    pub disabled: Vec<Rc<dyn GuestController>>,
}

impl Environment {
    pub fn takes_census(&self) -> bool {
        self.enabled.iter().any(|controller| controller.takes_census())
    }

    fn all(&self) -> impl Iterator<Item = &Rc<dyn GuestController>> {
        self.enabled.iter().chain(&self.disabled)
    }

    /// The controllers that have something in this control plane's guest.
    fn installed_in(&self, hcp: &HostedControlPlane) -> Vec<&'static str> {
        self.all().map(|controller| controller.name()).filter(|name| installed(hcp).contains(name)).collect()
    }

    /// The condition types that the guest's controllers report for a cluster with these settings.
    pub fn condition_types(&self, settings: &Settings) -> Vec<&'static str> {
        let wanted = self.enabled.iter().filter(|controller| controller.is_wanted(settings));
        wanted.flat_map(|controller| controller.condition_types()).copied().collect()
    }

    /// Whether a condition of this type comes from a guest's controller, enabled or not.
    pub fn reports(&self, condition_type: &str) -> bool {
        self.all().any(|controller| controller.condition_types().contains(&condition_type))
    }
}
