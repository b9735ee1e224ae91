//! Offers each SharedVolume's EFS access point as a claim. It never calls AWS.

mod decide;
mod driver;
mod objects;

use std::collections::BTreeMap;
use std::convert::Infallible;

pub use driver::Images;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Resource, ResourceExt};
use plimsoll_api::conditions::{ConditionStatus, SHARED_VOLUMES_MANAGED, reasons};
use plimsoll_api::shared_volumes::{ClaimReference, SharedVolume};
use serde_json::json;
use tokio::time::Instant;

use self::decide::Need;
use super::feature::{Feature, Turn, with_finalizer, withdraw_finalizer};
use super::{Context, GuestController};
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::{Client, Error, Key, Mirror, path};
use crate::mode::Settings;
use crate::telemetry::series::{Gauge, Series};

const FIELD_MANAGER: &str = "plimsoll-shared-volumes";
const FINALIZER: &str = "finalizer.awsefs.managed.openshift.io";
const PHASES: [&str; 4] = ["Pending", "Ready", "Failed", "Deleting"];
const FEATURE: Feature = Feature {
    name: "SharedVolumes",
    condition: SHARED_VOLUMES_MANAGED,
    definitions: plimsoll_api::crds::shared_volumes,
    upstream: &["aws-efs-operator"],
};
static VOLUMES: Gauge =
    Gauge { name: "plimsoll_shared_volumes", help: "SharedVolumes by phase.", labels: &["phase"] };

pub struct SharedVolumes {
    pub images: Images,
}

impl GuestController for SharedVolumes {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.opts_in_to(FEATURE.name)
    }

    fn condition_types(&self) -> &'static [&'static str] {
        &[FEATURE.condition]
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let (outbox, courier) = Outbox::new();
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
                series: Series::new(&context.cluster.namespace, &context.cluster.name),
                context,
                outbox,
            };
            let (mirrors, mut checked) =
                ([&guest.shared as _, &guest.volumes as _, &guest.claims as _, &guest.daemon_set as _], None);
            tokio::join!(
                FEATURE.drive(&guest.context, &mirrors, async |turn: &mut Turn| guest
                    .pass(turn, &mut checked)
                    .await),
                courier
            )
            .0
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, _: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(withdraw_finalizer::<SharedVolume>(guest, path::collection::<SharedVolume>(""), FINALIZER))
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
        self.context.mark_installed(FEATURE.name).await;
        let daemon_set = self.daemon_set.all().first().map(|live| (live.uid(), live.metadata.generation));
        // The DaemonSet is watched. The rest, and claims that are not ours, are looked at once in each grace period.
        if checked
            .as_ref()
            .is_none_or(|last| last.daemon_set != daemon_set || last.at.elapsed() >= self.context.grace)
        {
            let installed = driver::install(&self.context.guest, self.images).await;
            *checked = installed.as_ref().ok().map(|wrote| DriverCheck {
                at: Instant::now(),
                daemon_set,
                is_ours: wrote.is_some(),
            });
            turn.note(installed.map(Option::unwrap_or_default));
        }
        turn.again_in(
            self.context
                .grace
                .saturating_sub(checked.as_ref().map(|last| last.at.elapsed()).unwrap_or_default())
                .max(std::time::Duration::from_secs(1)),
        );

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
        turn.verdict = match all
            .iter()
            .find(|shared| shared.status.phase == "Failed" || shared.flaw.is_some())
        {
            Some(failed) => (
                ConditionStatus::False,
                reasons::VOLUME_FAILED,
                format!(
                    "SharedVolume {} has failed. Its status says why.{driver}",
                    Key::of(&failed.metadata)
                ),
            ),
            None => {
                (ConditionStatus::True, reasons::AS_EXPECTED, format!("No SharedVolume has failed.{driver}"))
            }
        };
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
            _ => (self.act(shared).await, true),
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

    /// Decides again from live objects, because the caches lag and see only what carries our label.
    async fn act(&self, shared: &SharedVolume) -> Result<Need, Error> {
        let (guest, owner) = (&self.context.guest, Key::of(&shared.metadata));
        let (mut volume, mut free_name) = (None, None);
        for name in objects::volume_names(&owner).into_iter().rev() {
            match guest
                .find::<PersistentVolume>(&path::object::<PersistentVolume>(&Key::new("", &name)))
                .await?
            {
                Some(found) if objects::owner_of(&found.metadata).as_ref() == Some(&owner) => {
                    volume = Some(found)
                }
                Some(_) => {}
                None => free_name = Some(name),
            }
        }
        let claim: Option<PersistentVolumeClaim> =
            guest.find(&path::object::<PersistentVolumeClaim>(&objects::claim_key(&owner))).await?;
        let need = decide::need(shared, volume.as_ref(), claim.as_ref());
        let claim = claim.filter(|claim| objects::owner_of(&claim.metadata).as_ref() == Some(&owner));
        // A claim that was restored from elsewhere may be bound to a volume that is not ours at all.
        if let (Need::ReplaceClaim | Need::Remove, Some(name)) =
            (&need, claim.as_ref().and_then(|claim| claim.spec.as_ref()?.volume_name.as_ref()))
        {
            let bound: Option<PersistentVolume> =
                guest.find(&path::object::<PersistentVolume>(&Key::new("", name))).await?;
            if bound
                .and_then(|bound| bound.spec?.persistent_volume_reclaim_policy)
                .is_some_and(|policy| policy != "Retain")
            {
                return Ok(Need::Refuse(decide::WOULD_DELETE_DATA.into()));
            }
        }
        match (&need, &volume) {
            (Need::CreateVolume, _) => {
                let Some(name) = free_name else {
                    return Ok(Need::Refuse("Both names for its PersistentVolume are taken.".into()));
                };
                guest
                    .create(
                        &path::collection::<PersistentVolume>(""),
                        FIELD_MANAGER,
                        &objects::volume(&name, &owner, &shared.spec, claim.as_ref()),
                    )
                    .await?;
            }
            (Need::CreateClaim, Some(volume)) => {
                guest
                    .create(
                        &path::collection::<PersistentVolumeClaim>(&owner.namespace),
                        FIELD_MANAGER,
                        &objects::claim(&owner, &volume.name_any()),
                    )
                    .await?;
            }
            (Need::ClearStaleClaimRef, Some(volume)) => {
                let patch = json!({"metadata": {"resourceVersion": volume.resource_version()}, "spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
                guest
                    .merge_patch(
                        &path::object::<PersistentVolume>(&Key::of(&volume.metadata)),
                        FIELD_MANAGER,
                        &patch,
                    )
                    .await?;
            }
            (Need::ReplaceClaim, _) => delete(guest, claim.as_ref()).await?,
            (Need::Remove, _) => {
                delete(guest, claim.as_ref()).await?;
                delete(guest, volume.as_ref()).await?;
            }
            _ => {}
        }
        Ok(need)
    }
}

async fn delete<K: Resource<DynamicType = ()>>(guest: &Client, object: Option<&K>) -> Result<(), Error> {
    let Some(metadata) = object.map(K::meta) else { return Ok(()) };
    guest.delete(&path::object::<K>(&Key::of(metadata)), metadata.uid.as_deref()).await
}
