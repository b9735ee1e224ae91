//! Wiring: turns gates into controllers, and runs them for a fleet or for one guest.

mod controllers;
mod watches;

use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, select_all};
use kube::ResourceExt;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use plimsoll_featuregates::FeatureGates;
use tokio::sync::mpsc;

use self::watches::Watches;
use crate::guest::kubeconfig::Allowances;
use crate::guest::{SecretChanges, Source};
use crate::hcco::{Environment, Observer};
use crate::hcp::{self, Fleet};
use crate::k8s::{Backoff, Client, Index, Key, Lanes, path};
use crate::mode::{self, Choice, Enforcement, Mode, Undetected};
use crate::telemetry::Readiness;

/// What `manager` and `hcco` have in common.
pub struct Common {
    pub management: Client,
    pub gates: FeatureGates,
    pub mode: Choice,
    pub grace: Duration,
    pub default_enforcement: Enforcement,
    pub readiness: Readiness,
}

pub struct FleetOptions {
    pub namespaces: Vec<String>,
    pub external_hcco: bool,
    pub allow: Allowances,
}

const STARTING: &str = "start";

impl Common {
    /// Waits for CRDs and permissions that are merely missing, since an installer may be about to add them.
    async fn environment(&self, kubeconfigs: impl FnOnce(&Lanes) -> Source) -> anyhow::Result<Environment> {
        self.readiness.block(STARTING, "reading the CRDs");
        let (mut backoff, mut last) = (Backoff::up_to(Duration::from_secs(5)), None);
        let mode = loop {
            match mode::detect(&self.management, self.mode, &self.gates).await {
                Ok(mode) => break mode,
                Err(error @ Undetected::Unfit(_)) => return Err(error.into()),
                Err(error) if last.as_ref() != Some(&error) => {
                    tracing::error!("{error}");
                    self.readiness.block(STARTING, error.to_string());
                    last = Some(error);
                }
                Err(_) => {}
            }
            tokio::time::sleep(backoff.delay()).await;
        };
        let (enabled, disabled) = controllers::for_gates(self, mode)?;
        if enabled.is_empty() {
            tracing::warn!(
                "every feature gate is off, so Plimsoll only withdraws what it wrote before. \
                 Turn one on with --feature-gates MinimumKubeletVersion=true"
            );
        }
        tracing::info!(?mode, gates = %self.gates, version = env!("CARGO_PKG_VERSION"), "starting");
        let lanes = Lanes::new(&self.management);
        Ok(Environment {
            mode,
            kubeconfigs: kubeconfigs(&lanes),
            lanes,
            grace: self.grace,
            default_enforcement: self.default_enforcement,
            enabled,
            disabled,
        })
    }

    /// With every gate off there is no watch. A list now and then finds what an outgoing replica wrote.
    fn watches(&self, environment: &Environment) -> Watches {
        Watches::new(
            &self.management,
            &self.readiness,
            self.grace,
            environment.enabled.is_empty().then_some(self.grace),
        )
    }
}

/// Runs every controller for every guest.
pub async fn run_fleet(common: &Common, options: FleetOptions) -> anyhow::Result<Infallible> {
    let secrets = Rc::new(SecretChanges::default());
    let source = |lanes: &Lanes| Source::Secrets {
        management: lanes.reads.clone(),
        changes: secrets.clone(),
        allow: options.allow,
    };
    let environment = common.environment(source).await?;
    let watches = common.watches(&environment);
    let fleet = Rc::new(Fleet {
        environment,
        clusters: Index::new(),
        control_planes: Index::new(),
        namespaces: options.namespaces,
        external_hcco: options.external_hcco,
        blind_spots: watches.blind_spots(),
    });

    let (candidates, queue) = mpsc::unbounded_channel();
    let namespaces = if fleet.namespaces.is_empty() { vec![String::new()] } else { fleet.namespaces.clone() };
    let mut parts: Vec<LocalBoxFuture<Infallible>> = Vec::new();
    for namespace in &namespaces {
        let path = path::collection::<HostedCluster>(namespace);
        parts.push(watches.fill(&fleet.clusters, namespace, path, |key| _ = candidates.send(key)));
    }
    // Each cluster's control plane has a namespace of its own, so these cannot be confined.
    parts.push(watches.fill(
        &fleet.control_planes,
        "",
        path::collection::<HostedControlPlane>(""),
        |place| {
            fleet.control_planes.wake(&place.namespace);
            if let Some(cluster) = fleet.control_planes.get(&place).and_then(|hcp| mode::cluster_of(&hcp)) {
                _ = candidates.send(cluster);
            }
        },
    ));
    if !fleet.external_hcco && !fleet.environment.enabled.is_empty() {
        parts.extend(namespaces.iter().map(|namespace| watches.secrets(&secrets, namespace, None)));
        if fleet.environment.mode == Mode::Hypershift && !fleet.namespaces.is_empty() {
            parts.extend(
                [mode::SERVICE_NETWORK_SECRET, mode::ADMIN_SECRET]
                    .map(|name| watches.secrets(&secrets, "", Some(name))),
            );
        }
    }
    parts.push(Box::pin(async {
        watches.filled().await;
        common.readiness.clear(STARTING);
        hcp::supervise(fleet.clone(), queue).await
    }));
    Ok(select_all(parts).await.0)
}

/// Runs the guest controllers for one control plane.
pub async fn run_guest(common: &Common, place: Key, kubeconfig: PathBuf) -> anyhow::Result<Infallible> {
    let environment = common.environment(|_| Source::File(kubeconfig)).await?;
    let (index, watches) = (Index::<HostedControlPlane>::new(), common.watches(&environment));
    let path = path::named(&path::collection::<HostedControlPlane>(&place.namespace), &place.name);
    let fill = watches.fill(&index, &place.namespace, path, drop);
    let observer = Observer::new(&environment);
    let observe = async {
        watches.filled().await;
        common.readiness.clear(STARTING);
        let mut hcp = index.track(&place);
        loop {
            if hcp.read().is_none() {
                tracing::info!("waiting for the HostedControlPlane {place} to exist");
            }
            let uid = hcp.until(|hcp| hcp?.uid()).await;
            tokio::select! {
                biased;
                () = hcp.until(|hcp| (hcp.and_then(|hcp| hcp.uid()).as_ref() != Some(&uid)).then_some(())) => {}
                never = observer.run(index.track(&place), |_| true) => return never,
            }
            observer.farewell(None).await;
        }
    };
    Ok(tokio::select! { never = fill => never, never = observe => never })
}
