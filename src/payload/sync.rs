//! One pass over a payload. A pass can be dropped at any point, and the next starts from the top.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use plimsoll_api::conditions::reasons;
use serde_json::Value;

use super::order::{self, Chain};
use super::survey::Survey;
use super::{Action, Document, Inventory, Obstacle, Phase, Record, health};
use crate::k8s::apply::{Applier, Discovery, Location, ObjectId, Outcome, Tenure};
use crate::k8s::{Backoff, Client, Error};

pub const FIELD_MANAGER: &str = "plimsoll-payload";
/// With backoff, about six seconds for a new CRD to be established and discovered.
const LOOKS: usize = 12;

/// What was done about one object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Applied(Outcome),
    Deleted,
    Pruned,
}

pub struct Pass<'a> {
    pub client: &'a Client,
    pub documents: &'a [Arc<Document>],
    pub has_run_levels: bool,
    pub phase: Phase,
    /// Without one, nothing is pruned.
    pub inventory: Option<&'a Inventory>,
    /// Hears of each object that is done, or has been written and is not yet healthy.
    pub progress: &'a dyn Fn(&ObjectId, Step, bool),
}

#[derive(Default)]
struct Notes {
    discovery: Discovery,
    uids: RefCell<BTreeSet<String>>,
    /// What the last pass that got to its end has applied.
    applied: BTreeSet<ObjectId>,
}

impl Pass<'_> {
    pub async fn run(&self) -> Result<(), Obstacle> {
        let Some(inventory) = self.inventory else { return self.apply_all(&Notes::default()).await };
        let entries = Inventory::entries(self.documents);
        let about_inventory =
            |error| Obstacle::refused(format!("The inventory, ConfigMap {}", inventory.key()), error);

        // Recorded first, so that a release that is abandoned halfway is still pruned by the next.
        let mut record = inventory.read(self.client).await.map_err(about_inventory)?;
        let (recorded, has_completed) = (record.all(), record.has_completed);
        if !entries.is_subset(&recorded) {
            record.pending.extend(&entries - &recorded);
            inventory.write(self.client, &record).await.map_err(about_inventory)?;
        }
        // A status can be lost, and a release must not then be installed over a running one.
        let phase = if has_completed && self.phase == Phase::Install { Phase::Update } else { self.phase };
        let notes = Notes { applied: record.applied.clone(), ..Notes::default() };
        Pass { phase, ..*self }.apply_all(&notes).await?;

        let (dropped, kept) = (&recorded - &entries, notes.uids.take());
        let leftovers = inventory.leftovers(self.client, &notes.discovery, &dropped, &kept).await;
        for leftover in leftovers.map_err(|error| Obstacle::refused("Looking for what to prune", error))? {
            let deleted = self.client.delete(&leftover.path, leftover.live["metadata"]["uid"].as_str()).await;
            deleted.map_err(|error| Obstacle::refused(format!("Pruning {}", leftover.id), error))?;
            (self.progress)(leftover.id, Step::Pruned, false);
        }
        let completed = Record { applied: entries, pending: BTreeSet::new(), has_completed: true };
        if completed != record {
            inventory.write(self.client, &completed).await.map_err(about_inventory)?;
        }
        Ok(())
    }

    async fn apply_all(&self, notes: &Notes) -> Result<(), Obstacle> {
        let width = if self.phase == Phase::Reconcile { 2 } else { 16 };
        // Only in an install is most of a payload likely to be missing.
        let survey =
            if self.phase == Phase::Install { Survey::of(self.documents) } else { Survey::default() };
        let mut obstacles = Vec::new();
        for mut stage in order::stages(self.documents, self.has_run_levels, self.phase) {
            if self.phase == Phase::Reconcile {
                fastrand::shuffle(&mut stage);
            }
            let outcomes: Vec<_> = stream::iter(stage)
                .map(|chain| self.apply_chain(chain, notes, &survey))
                .buffer_unordered(width)
                .collect()
                .await;
            obstacles.extend(outcomes.into_iter().filter_map(Result::err));
            if self.phase == Phase::Update && !obstacles.is_empty() {
                break;
            }
        }
        // The same one each time, whatever order the chains ran in, and a failure before a wait.
        let first = obstacles.into_iter().min_by_key(|(document, obstacle)| {
            (obstacle.reason.is_none(), &document.file, document.position)
        });
        first.map_or(Ok(()), |(_, obstacle)| Err(obstacle))
    }

    async fn apply_chain<'d>(
        &self,
        chain: Chain<'d>,
        notes: &Notes,
        survey: &Survey<'d>,
    ) -> Result<(), (&'d Document, Obstacle)> {
        for document in chain {
            let outcome = match document.action {
                Action::Delete => {
                    self.delete(document, notes).await.map_err(|error| Obstacle::refused(document, error))
                }
                Action::Apply | Action::CreateOnly => self.apply(document, notes, survey).await,
            };
            outcome.map_err(|obstacle| (document, obstacle))?;
        }
        Ok(())
    }

    async fn apply<'d>(
        &self,
        document: &'d Document,
        notes: &Notes,
        survey: &Survey<'d>,
    ) -> Result<(), Obstacle> {
        let refused = |error| Obstacle::refused(document, error);
        let Some(location) = self.locate(document, notes).await.map_err(refused)? else {
            return Err(Obstacle::failure(
                reasons::UPDATE_PAYLOAD_RESOURCE_TYPE_MISSING,
                document,
                "the cluster does not serve its kind",
            ));
        };
        let live = match survey.is_absent(self.client, document, &location.path).await {
            true => None,
            false => self.client.find(&location.path).await.map_err(refused)?,
        };
        let has_run = self.phase == Phase::Reconcile && notes.applied.contains(&document.id);
        if live.is_none() && has_run && document.expires() {
            (self.progress)(&document.id, Step::Applied(Outcome::Unchanged), true);
            return Ok(());
        }
        let (outcome, mut live) = self.write(document, &location, live).await?;
        if document.id.is_definition() {
            let established = async || {
                self.client
                    .get(&location.path)
                    .await
                    .map(|live| health::is(&live, "Established", "True").then_some(live))
            };
            if !health::is(&live, "Established", "True") {
                live = patiently::<Value>(established).await.map_err(refused)?.unwrap_or(live);
            }
        }
        notes.uids.borrow_mut().extend(live["metadata"]["uid"].as_str().map(Into::into));
        let health = health::check(document, &live, self.phase, chrono::Utc::now());
        (self.progress)(&document.id, Step::Applied(outcome), health.is_ok());
        health
    }

    async fn write(
        &self,
        document: &Document,
        location: &Location,
        live: Option<Value>,
    ) -> Result<(Outcome, Value), Obstacle> {
        let refused = |error| Obstacle::refused(document, error);
        let applier = Applier { client: self.client, manager: FIELD_MANAGER };
        let manifest = document.manifest.in_namespace(&location.namespace);
        let tenure = if document.action == Action::CreateOnly { Tenure::Seed } else { Tenure::Shared };
        match applier.apply_over(live, &location.path, &manifest, tenure).await {
            Err(error) if document.needs_replacing(&error) => {}
            applied => return applied.map_err(refused),
        }
        let earlier: Value = self.client.get(&location.path).await.map_err(refused)?;
        if !health::has_ended(&earlier) {
            return Err(Obstacle::wait(document, "an earlier Job of this name has not finished"));
        }
        self.client.delete(&location.path, earlier["metadata"]["uid"].as_str()).await.map_err(refused)?;
        Ok((Outcome::Created, applier.force(&location.path, &manifest).await.map_err(refused)?))
    }

    /// Discovery lags a little behind a CRD that this payload has just established.
    async fn locate(&self, document: &Document, notes: &Notes) -> Result<Option<Location>, Error> {
        let look = async || notes.discovery.locate(self.client, &document.id).await;
        match look().await? {
            None if self.documents.iter().any(|other| other.defines() == Some(document.id.group_kind())) => {
                patiently(look).await
            }
            found => Ok(found),
        }
    }

    async fn delete(&self, document: &Document, notes: &Notes) -> Result<(), Error> {
        let mut step = Step::Applied(Outcome::Unchanged);
        if self.phase == Phase::Update
            && let Some(location) = notes.discovery.locate(self.client, &document.id).await?
            && let Some(live) = self.client.find_metadata::<Value>(&location.path).await?
            && live["metadata"]["deletionTimestamp"].is_null()
        {
            self.client.delete(&location.path, live["metadata"]["uid"].as_str()).await?;
            step = Step::Deleted;
        }
        (self.progress)(&document.id, step, true);
        Ok(())
    }
}

async fn patiently<T>(look: impl AsyncFn() -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    let mut backoff = Backoff::up_to(Duration::from_millis(800));
    for _ in 0..LOOKS {
        tokio::time::sleep(backoff.delay()).await;
        if let Some(found) = look().await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
