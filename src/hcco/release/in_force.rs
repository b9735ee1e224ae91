//! Applies the release in force, whether or not another is waiting.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::conditions::ConditionStatus::{False, True, Unknown};
use plimsoll_api::conditions::{CLUSTER_VERSION_PROGRESSING, CLUSTER_VERSION_SUCCEEDING};
use plimsoll_api::release::Release;
use tokio::time::sleep;

use super::loading::Loaded;
use super::{Cluster, decide};
use crate::k8s::apply::Outcome;
use crate::k8s::sha256;
use crate::k8s::{Action, Driver, Failure, Reconciler};
use crate::message::{Reason, Verdict};
use crate::payload::{Inventory, Obstacle, Pass, Phase, Step};
use crate::telemetry::series::{Gauge, Series};

static INFO: Gauge =
    Gauge { name: "plimsoll_release_info", help: "The release in force.", labels: &["version"] };
static MANIFESTS: Gauge = Gauge {
    name: "plimsoll_release_manifests",
    help: "The release's manifests, as of the last pass: done or pending.",
    labels: &["state"],
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

struct Applying<'a> {
    cluster: &'a Cluster<'a>,
    release: &'a Release,
    loaded: Loaded,
    series: Series,
    /// Only in the first pass. A retry counts from zero again, which is no news.
    shows_progress: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
struct Unfinished(Obstacle);

impl Failure for Unfinished {
    /// Waiting for a workload is no failure.
    fn is_expected(&self) -> bool {
        self.0.reason.is_none()
    }
}

impl Reconciler for Applying<'_> {
    type Error = Unfinished;

    async fn reconcile(&mut self) -> Result<Action, Unfinished> {
        let cluster = self.cluster;
        let done = Cell::new(0);
        let total = self.loaded.documents.len();
        let outcome = tokio::select! {
            outcome = cluster.pass(&self.loaded, &done) => outcome,
            never = cluster.show_progress(&done, total), if self.shows_progress => match never {},
        };
        self.shows_progress = false;
        if outcome.is_ok() {
            cluster.change_status(|status| decide::complete(status, Utc::now()));
        }
        cluster.report_pass(done.get(), total, outcome.as_ref().err());
        self.series.replace([
            INFO.sample(&[&self.release.version], 1),
            MANIFESTS.sample(&["done"], done.get() as f64),
            MANIFESTS.sample(&["pending"], (total - done.get()) as f64),
        ]);
        outcome.map_err(Unfinished)?;
        Ok(Action::await_change().requeue_after(cluster.sync.resync.mul_f64(0.75 + fastrand::f64() / 2.0)))
    }

    /// Nothing in the guest is watched, and a new release replaces this reconciler.
    async fn changed(&mut self) {
        std::future::pending().await
    }
}

impl Cluster<'_> {
    pub(super) async fn keep_in_force(&self) -> Infallible {
        let mut statuses = self.status.subscribe();
        loop {
            let release = statuses.borrow_and_update().desired.clone();
            tokio::select! {
                biased;
                _ = statuses.wait_for(|status| status.desired != release) => {}
                never = self.keep_applied(&release) => return never,
            }
        }
    }

    async fn keep_applied(&self, release: &Release) -> Infallible {
        let context = &self.context;
        if release.image.is_empty() {
            for (type_, status) in
                [(CLUSTER_VERSION_PROGRESSING, False), (CLUSTER_VERSION_SUCCEEDING, Unknown)]
            {
                context.set_condition(
                    type_,
                    &Verdict::new(status, Reason::NoRelease, "No release has been accepted yet."),
                );
            }
            return std::future::pending().await;
        }
        let failed = |message| {
            let verdict = Verdict::new(False, Reason::RetrievePayloadFailed, message);
            context.set_condition(CLUSTER_VERSION_SUCCEEDING, &verdict);
        };
        let loaded = self.load(release, failed).await;
        // Stored before anything is applied, so that a restart never goes back to the last release.
        let mut hcp = context.hcp.clone();
        hcp.until(|hcp| (hcp?.status.version_status.as_ref()?.desired == *release).then_some(())).await;

        let mut applying = Applying {
            cluster: self,
            release,
            loaded,
            series: Series::new(&context.cluster.namespace, &context.cluster.name),
            shows_progress: decide::phase(&self.status.borrow()) != Phase::Reconcile,
        };
        Driver::new("release").max_backoff(self.sync.resync.min(MAX_BACKOFF)).run(&mut applying).await
    }

    /// Counts the manifests in `done` as it goes.
    async fn pass(&self, loaded: &Loaded, done: &Cell<usize>) -> Result<(), Obstacle> {
        let inventory = Inventory::named(&sha256(self.context.cluster.to_string())[..10]);
        let pass = Pass {
            client: &self.context.guest,
            documents: &loaded.documents,
            has_run_levels: loaded.fetched.payload.version.is_some(),
            phase: decide::phase(&self.status.borrow()),
            inventory: Some(&inventory),
            progress: &|object, step, is_done| {
                done.set(done.get() + usize::from(is_done));
                if step != Step::Applied(Outcome::Unchanged) {
                    tracing::debug!(%object, ?step, "synced");
                }
            },
        };
        pass.run().await
    }

    async fn show_progress(&self, done: &Cell<usize>, total: usize) -> Infallible {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            self.report_progress(done.get(), total, "");
        }
    }

    fn report_progress(&self, done: usize, total: usize, waiting: &str) {
        let status = self.status.borrow();
        let title = decide::title(&status.desired);
        let (status, reason, message) = match decide::phase(&status) {
            Phase::Reconcile => (False, Reason::AsExpected, format!("The cluster is at {title}.{waiting}")),
            _ => (
                True,
                Reason::Progressing,
                format!("Working towards {title}: {done} of {total} done.{waiting}"),
            ),
        };
        self.context.set_condition(CLUSTER_VERSION_PROGRESSING, &Verdict::new(status, reason, message));
    }

    pub(super) fn report_pass(&self, done: usize, total: usize, obstacle: Option<&Obstacle>) {
        let waiting = obstacle
            .filter(|obstacle| obstacle.reason.is_none())
            .map(|obstacle| format!(" Waiting for {}", obstacle.message));
        self.report_progress(done, total, &waiting.unwrap_or_default());
        let (status, reason, message) = match obstacle {
            Some(Obstacle { reason: Some(reason), message, .. }) => (
                False,
                *reason,
                format!("{message} `plimsoll payload apply` shows the API server's own words."),
            ),
            _ => (True, Reason::AsExpected, "No manifest is failing.".into()),
        };
        self.context.set_condition(CLUSTER_VERSION_SUCCEEDING, &Verdict::new(status, reason, message));
    }
}
