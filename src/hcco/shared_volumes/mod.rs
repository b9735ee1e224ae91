//! Offers each SharedVolume's EFS access point as a claim. It never calls AWS.

mod act;
mod decide;
mod driver;
mod objects;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

pub use driver::Images;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{SHARED_VOLUMES_MANAGED, reasons};
use plimsoll_api::shared_volumes::{ClaimReference, SharedVolume};
use serde_json::Value;
use tokio::time::Instant;

use self::act::act;
use self::decide::Need;
use super::Context;
use super::feature::{Feature, Turn, Verdict, drive, with_finalizer, withdraw_finalizer};
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::{Client, Error, Key, Mirror, path};
use crate::telemetry::series::{Gauge, Series};

const FIELD_MANAGER: &str = "plimsoll-shared-volumes";
const FINALIZER: &str = "finalizer.awsefs.managed.openshift.io";
const PHASES: [&str; 4] = ["Pending", "Ready", "Failed", "Deleting"];
static VOLUMES: Gauge =
    Gauge { name: "plimsoll_shared_volumes", help: "SharedVolumes by phase.", labels: &["phase"] };

pub struct SharedVolumes {
    pub images: Images,
}

impl Feature for SharedVolumes {
    const NAME: &str = "SharedVolumes";
    const CONTROLLER: &str = "shared-volumes";
    const CONDITION: &str = SHARED_VOLUMES_MANAGED;
    const UPSTREAM: &[&str] = &["aws-efs-operator"];
    const NEEDS_NODE_DETAILS: bool = false;

    fn definitions() -> Vec<Value> {
        plimsoll_api::crds::shared_volumes()
    }

    async fn serve(&self, context: Context, outbox: Outbox, series: Series) -> Infallible {
        let owned = |collection: String| {
            path::with(&collection, "labelSelector", &format!("{}=true", objects::OWNED))
        };
        let guest = Guest {
            images: &self.images,
            shared: Mirror::of(path::collection::<SharedVolume>("")),
            volumes: Mirror::of(owned(path::collection::<PersistentVolume>(""))),
            claims: Mirror::of(owned(path::collection::<PersistentVolumeClaim>(""))),
            daemon_set: Mirror::of(path::named(
                &path::collection::<DaemonSet>(driver::NAMESPACE),
                driver::DAEMON_SET,
            )),
            context,
            outbox,
            series,
        };
        let mirrors = [&guest.shared as _, &guest.volumes as _, &guest.claims as _, &guest.daemon_set as _];
        let mut checked = None;
        drive::<Self>(&guest.context, &mirrors, async |turn| guest.pass(turn, &mut checked).await).await
    }

    async fn withdraw(guest: &Client) -> Result<(), Error> {
        withdraw_finalizer::<SharedVolume>(guest, path::collection::<SharedVolume>(""), FINALIZER).await
    }
}

struct Guest<'a> {
    images: &'a Images,
    context: Context,
    shared: Mirror<SharedVolume>,
    volumes: Mirror<PersistentVolume>,
    claims: Mirror<PersistentVolumeClaim>,
    daemon_set: Mirror<DaemonSet>,
    outbox: Outbox,
    series: Series,
}

/// The last look at the driver's objects.
struct DriverCheck {
    at: Instant,
    daemon_set: Option<(Option<String>, Option<i64>)>,
    is_ours: bool,
}

impl Guest<'_> {
    async fn pass(&self, turn: &mut Turn, checked: &mut Option<DriverCheck>) {
        self.context.mark_installed(SharedVolumes::NAME).await;
        self.look_after_driver(turn, checked).await;

        let (all, volumes) = (self.shared.all(), self.volumes.all());
        let by_owner: BTreeMap<Key, &PersistentVolume> = volumes
            .iter()
            .filter_map(|volume| Some((objects::owner_of(&volume.metadata)?, &volume.object)))
            .collect();
        let mut first_with_ids = BTreeMap::new();
        for shared in all.iter().filter(|shared| shared.flaw.is_none()) {
            let key = Key::of(&shared.metadata);
            let twin = first_with_ids
                .entry((key.namespace.clone(), &shared.spec.file_system_id, &shared.spec.access_point_id))
                .or_insert(key.name.clone());
            turn.note(
                self.reconcile(
                    shared,
                    by_owner.get(&key).copied(),
                    Some(&**twin).filter(|twin| *twin != key.name),
                )
                .await,
            );
        }

        let all = self.shared.all();
        self.series.replace(PHASES.map(|phase| {
            VOLUMES.sample(&[phase], all.iter().filter(|shared| shared.status.phase == phase).count() as f64)
        }));
        let driver = if checked.as_ref().is_some_and(|last| !last.is_ours) {
            " Another EFS driver is installed, so only volumes are managed."
        } else {
            ""
        };
        let failed = all.iter().find(|shared| shared.status.phase == "Failed" || shared.flaw.is_some());
        turn.verdict = Some(match failed.map(|failed| Key::of(&failed.metadata)) {
            Some(key) => Verdict::new(
                False,
                reasons::VOLUME_FAILED,
                format!("SharedVolume {key} has failed. Its status says why.{driver}"),
            ),
            None => Verdict::new(True, reasons::AS_EXPECTED, format!("No SharedVolume has failed.{driver}")),
        });
    }

    /// The DaemonSet is watched. The rest, and claims that are not ours, are looked at once in each grace period.
    async fn look_after_driver(&self, turn: &mut Turn, checked: &mut Option<DriverCheck>) {
        let daemon_set = self.daemon_set.all().first().map(|live| (live.uid(), live.metadata.generation));
        let grace = self.context.grace;
        if checked.as_ref().is_none_or(|last| last.daemon_set != daemon_set || last.at.elapsed() >= grace) {
            let installed = driver::install(&self.context.guest, self.images).await;
            let check = |wrote: &Option<bool>| DriverCheck {
                at: Instant::now(),
                daemon_set,
                is_ours: wrote.is_some(),
            };
            *checked = installed.as_ref().ok().map(check);
            turn.note(installed.map(Option::unwrap_or_default));
        }
        let age = checked.as_ref().map(|last| last.at.elapsed()).unwrap_or_default();
        turn.again_in(grace.saturating_sub(age).max(Duration::from_secs(1)));
    }

    /// `twin` is an earlier SharedVolume in the namespace with the same IDs.
    async fn reconcile(
        &self,
        shared: &SharedVolume,
        cached: Option<&PersistentVolume>,
        twin: Option<&str>,
    ) -> Result<bool, Error> {
        let (guest, owner) = (&self.context.guest, Key::of(&shared.metadata));
        let (is_deleted, is_protected) = (
            shared.metadata.deletion_timestamp.is_some(),
            shared.finalizers().iter().any(|name| name == FINALIZER),
        );
        let mut wanted = with_finalizer(shared, FINALIZER, is_protected || !is_deleted);
        if !is_protected {
            if shared.status.phase.is_empty() {
                wanted.status.phase = "Pending".into();
            }
            return self.shared.update(guest, FIELD_MANAGER, shared, &wanted).await;
        }
        let claim = self.claims.get(&objects::claim_key(&owner));
        let (need, acted) = match decide::need(shared, cached, claim.as_ref().map(|claim| &claim.object)) {
            need @ Need::Nothing(_) => (Ok(need), false),
            _ => (act(guest, shared).await, true),
        };
        let (phase, message) = match &need {
            Ok(Need::Nothing(note)) => {
                let name = objects::claim_key(&owner).name;
                wanted.status.claim_ref = Some(ClaimReference {
                    api_group: String::new(),
                    kind: "PersistentVolumeClaim".into(),
                    name,
                });
                let warning = twin.map(|twin| {
                    format!("SharedVolume {twin} has the same IDs, and a pod that mounts both will hang.")
                });
                ("Ready", warning.unwrap_or_else(|| note.to_string()))
            }
            Ok(Need::Refuse(cause)) => ("Failed", cause.clone()),
            Ok(Need::Remove) => {
                wanted = with_finalizer(shared, FINALIZER, false);
                ("Deleting", String::new())
            }
            Ok(Need::RevertSpec(ids)) => {
                wanted.spec = ids.clone();
                self.outbox.post(
                    guest,
                    shared,
                    Notice::warning(
                        "EditReverted",
                        "The IDs cannot change, and have been put back. Create a new SharedVolume.",
                    ),
                );
                (&*shared.status.phase, shared.status.message.clone())
            }
            Ok(_) => ("Pending", String::new()),
            Err(error) if error.is_conflict() => return need.map(|_| false),
            Err(error) => ("Failed", format!("A request failed, and will be retried: {error}.")),
        };
        (wanted.status.phase, wanted.status.message) = (phase.into(), message);
        let wrote = self.shared.update(guest, FIELD_MANAGER, shared, &wanted).await?;
        if wrote
            && wanted.status != shared.status
            && (phase == "Failed" || phase == "Ready" && (shared.status.phase != phase || twin.is_some()))
        {
            let notice = if phase == "Failed" || twin.is_some() { Notice::warning } else { Notice::normal };
            self.outbox.post(
                guest,
                shared,
                notice(phase, format!("SharedVolume {owner} is {phase}. {}", wanted.status.message)),
            );
        }
        need.map(|need| wrote || acted && !matches!(need, Need::Nothing(_) | Need::Refuse(_)))
    }
}
