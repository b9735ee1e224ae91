//! `plimsoll hcco`: the guest controllers for one control plane.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;

use super::{Common, STARTING};
use crate::guest::Source;
use crate::hcco::{Observer, STANDING_ANNOTATION, Standing};
use crate::k8s::{Index, Key, Tracked, path};
use crate::shard::{Claim, Holder, Notes, ROLE, Tenure, liveness};

pub async fn run_guest(common: &Common, place: Key, kubeconfig: PathBuf) -> anyhow::Result<()> {
    let environment = common.unless_stopped(common.environment(|_| Source::File(kubeconfig))).await;
    let Some(environment) = environment.transpose()? else { return Ok(()) };
    let is_active = !environment.enabled.is_empty();
    let (control_planes, leases) = (Index::<HostedControlPlane>::new(), Index::<Lease>::new());
    let (watches, lease) = (common.watches(&environment), liveness::hcco_lease(&place));
    let only = |collection: String, key: &Key| path::named(&collection, &key.name);
    let mut parts = vec![watches.fill(
        &control_planes,
        "",
        only(path::collection::<HostedControlPlane>(&place.namespace), &place),
        drop,
    )];
    parts.extend(
        is_active.then(|| {
            watches.fill(&leases, "", only(path::collection::<Lease>(&place.namespace), &lease), drop)
        }),
    );

    let (observer, tenure) =
        (Observer::new(&environment), if is_active { Tenure::vacant() } else { Tenure::unconditional() });
    let observe = async {
        watches.filled().await;
        common.readiness.clear(STARTING);
        loop {
            tenure.during(|| observe(&observer, control_planes.track(&place))).await;
            observer.interrupted();
        }
    };
    let hold_lease = async {
        if !is_active || common.unless_stopped(watches.filled()).await.is_none() {
            return common.stopped().await;
        }
        let (claim, claims) = watch::channel(Claim::Yield);
        let (labels, notes) = (BTreeMap::from([(ROLE.into(), "hcco".into())]), watch::Sender::default());
        let holder = Holder {
            identity: &common.identity,
            lease: leases.track(&lease),
            labels,
            claim: claims,
            notes: notes.subscribe(),
            // A process that was frozen may get here before its observer has noticed.
            before_term: &|_| _ = notes.send_replace(notes_on(&Standing::Inherited)),
            tenure: &tenure,
        };
        let steer = async {
            common
                .unless_stopped(claim_with_standing(&observer, &claim, &notes, watches.blind_spots()))
                .await;
            claim.send_replace(Claim::Resign);
        };
        tokio::join!(holder.run(), steer);
    };
    tokio::select! {
        (never, ..) = futures::future::select_all(parts) => match never {},
        () = observe => Ok(()),
        () = hold_lease => Ok(()),
    }
}

async fn observe(observer: &Observer<'_>, mut hcp: Tracked<HostedControlPlane>) -> Infallible {
    loop {
        if hcp.read().is_none() {
            tracing::info!("waiting for the HostedControlPlane {} to exist", hcp.key());
        }
        let (uid, follower) = (hcp.until(|hcp| hcp?.uid()).await, hcp.clone());
        tokio::select! {
            biased;
            () = hcp.until(|hcp| (hcp.and_then(|hcp| hcp.uid()).as_ref() != Some(&uid)).then_some(())) => {}
            never = observer.run(follower, |_| true) => return never,
        }
        observer.interrupted();
        observer.farewell(None).await;
    }
}

/// The Lease tells the manager how far the report can be trusted. One who cannot see gives it up.
async fn claim_with_standing(
    observer: &Observer<'_>,
    claim: &watch::Sender<Claim>,
    notes: &watch::Sender<Notes>,
    mut blind_spots: watch::Receiver<crate::hcp::BlindSpots>,
) {
    let mut standing = observer.standing();
    loop {
        notes.send_replace(notes_on(&standing.borrow_and_update()));
        claim.send_replace(if blind_spots.borrow_and_update().is_empty() {
            Claim::Hold
        } else {
            Claim::Yield
        });
        tokio::select! { _ = standing.changed() => {}, _ = blind_spots.changed() => {} }
    }
}

fn notes_on(standing: &Standing) -> Notes {
    Notes::from([(STANDING_ANNOTATION.into(), standing.word().into())])
}
