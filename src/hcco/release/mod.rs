//! Keeps a release payload applied to the guest, and starts a new one only when the kubelets allow.

mod decide;

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use chrono::Utc;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Secret;
use oci_client::secrets::RegistryAuth;
use plimsoll_api::conditions::ConditionStatus::{self, False, True, Unknown};
use plimsoll_api::conditions::{
    CLUSTER_VERSION_PROGRESSING, CLUSTER_VERSION_RELEASE_ACCEPTED, CLUSTER_VERSION_SUCCEEDING, reasons,
};
use plimsoll_api::release::{Release, VersionStatus};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Context, GuestController};
use crate::k8s::apply::Outcome;
use crate::k8s::{Backoff, Client, Key, path};
use crate::kubelet::SkewPolicy;
use crate::mode::{ReleaseSettings, Settings};
use crate::payload::{
    Cache, Document, Fetched, Image, Inventory, Obstacle, Pass, Phase, Selection, Step, pull_secret,
};
use crate::telemetry::process::reconciled;
use crate::telemetry::series::{Gauge, Series};
use crate::text::{printable, sha256};

static INFO: Gauge =
    Gauge { name: "plimsoll_release_info", help: "The release in force.", labels: &["version"] };
static MANIFESTS: Gauge = Gauge {
    name: "plimsoll_release_manifests",
    help: "The release's manifests, as of the last pass: done or pending.",
    labels: &["state"],
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct ReleaseSync {
    pub management: Client,
    pub cache: Cache,
    pub resync: Duration,
}

impl GuestController for ReleaseSync {
    fn name(&self) -> &'static str {
        "ReleasePayload"
    }

    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.release != Ok(None)
    }

    fn condition_types(&self) -> &'static [&'static str] {
        &[CLUSTER_VERSION_RELEASE_ACCEPTED, CLUSTER_VERSION_PROGRESSING, CLUSTER_VERSION_SUCCEEDING]
    }

    fn run(&self, mut context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let stored = context.hcp.until(|hcp| Some(hcp?.status.version_status.clone())).await;
            let status = watch::Sender::new(stored.unwrap_or_default());
            let mut request = next_request(&mut context, None).await;
            loop {
                let cluster = Cluster {
                    sync: self,
                    context: context.clone(),
                    settings: &request.0,
                    policy: request.1,
                    status: &status,
                };
                request = tokio::select! {
                    biased;
                    next = next_request(&mut context, Some(&request)) => next,
                    never = cluster.admit_request() => return never,
                    never = cluster.keep_in_force() => return never,
                };
            }
        })
    }
}

async fn next_request(
    context: &mut Context,
    current: Option<&(ReleaseSettings, SkewPolicy)>,
) -> (ReleaseSettings, SkewPolicy) {
    let mode = context.mode;
    let request = context.hcp.until(|hcp| {
        let settings = mode.control_plane_settings(&hcp?.object);
        Some((settings.release.ok()??, settings.skew_policy.ok()?.unwrap_or_default()))
            .filter(|request| Some(request) != current)
    });
    request.await
}

struct Cluster<'a> {
    sync: &'a ReleaseSync,
    context: Context,
    settings: &'a ReleaseSettings,
    policy: SkewPolicy,
    status: &'a watch::Sender<VersionStatus>,
}

struct Loaded {
    fetched: Fetched,
    documents: Vec<Arc<Document>>,
}

fn title(release: &Release) -> String {
    printable(if release.version.is_empty() { &release.image } else { &release.version }, 200)
}

impl Cluster<'_> {
    fn change_status(&self, change: impl FnOnce(&mut VersionStatus)) {
        self.status.send_modify(change);
        self.context.report(|report| &mut report.version, Some(self.status.borrow().clone()));
    }

    /// Retries until the image loads, and tells `failed` why it has not.
    async fn load(&self, image: &str, digest: Option<&str>, failed: impl Fn(String)) -> Loaded {
        let attempt = async || {
            let named: Image = image.parse()?;
            let image = digest.map_or(named.clone(), |digest| named.at(digest));
            let ReleaseSettings { profile, feature_set, capabilities, .. } = self.settings.clone();
            let fetched =
                self.sync.cache.fetch(&image, self.login(&image).await?, profile.as_deref()).await?;
            let selection = Selection { profile, feature_set, capabilities };
            if let Some(name) = selection.unknown_capability(&fetched.payload) {
                anyhow::bail!("none of its documents names the capability {}", crate::text::quote(name));
            }
            Ok(Loaded { documents: selection.of(&fetched.payload)?, fetched })
        };
        let mut backoff = Backoff::up_to(self.context.grace);
        loop {
            match Box::pin(attempt()).await {
                Ok(loaded) => return loaded,
                Err(error) => {
                    failed(format!("The release {} cannot be loaded: {error:#}.", printable(image, 300)))
                }
            }
            sleep(backoff.delay()).await;
        }
    }

    async fn login(&self, image: &Image) -> anyhow::Result<RegistryAuth> {
        let Some(name) = &self.settings.pull_secret else { return Ok(RegistryAuth::Anonymous) };
        let key = Key::new(&self.context.cluster.namespace, name);
        let login = async {
            let secret: Secret = self
                .sync
                .management
                .find(&path::object::<Secret>(&key))
                .await?
                .context("it does not exist")?;
            let config = pull_secret::KEYS
                .iter()
                .find_map(|key| secret.data.as_ref()?.get(*key))
                .context("it has no key .dockerconfigjson")?;
            pull_secret::login(&config.0, image)
        };
        login.await.with_context(|| format!("pull secret {key}"))
    }

    /// Makes the requested release the one in force, as soon as it may be.
    async fn admit_request(&self) -> Infallible {
        let (image, mut context) = (&self.settings.image, self.context.clone());
        let say = |status, reason: &str, message: String| {
            self.context.set_condition(CLUSTER_VERSION_RELEASE_ACCEPTED, status, reason, message)
        };
        if self.status.borrow().requested_image != *image {
            self.change_status(|status| status.requested_image = image.clone());
            say(Unknown, reasons::RETRIEVING_PAYLOAD, "The release is being fetched.".into());
        }
        if self.status.borrow().desired.image != *image {
            let Loaded { fetched, documents } =
                self.load(image, None, |message| say(False, reasons::RETRIEVE_PAYLOAD_FAILED, message)).await;
            loop {
                // A verdict may stand through a grace period. A release must not start in one.
                let census = Some(context.view.borrow_and_update())
                    .filter(|view| !view.is_interrupted)
                    .and_then(|view| view.census());
                match census.map(|census| decide::objection(&fetched.payload, self.policy, &census)) {
                    Some(None) => break,
                    Some(Some(objection)) => say(
                        False,
                        objection.reason,
                        format!("The release waits, and starts by itself. {}", objection.message),
                    ),
                    None => {}
                }
                context.view_changed().await;
            }
            self.change_status(|status| {
                decide::accept(status, image, &fetched.digest, &fetched.payload, Utc::now())
            });
            let desired = self.status.borrow().desired.clone();
            self.report_pass(&desired, 0, documents.len(), None);
        }
        say(
            True,
            reasons::PAYLOAD_LOADED,
            format!(
                "The release {} is accepted. Its signatures are not checked.",
                title(&self.status.borrow().desired)
            ),
        );
        std::future::pending().await
    }

    /// Applies the release in force, whether or not another is waiting.
    async fn keep_in_force(&self) -> Infallible {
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
            context.set_condition(
                CLUSTER_VERSION_PROGRESSING,
                False,
                reasons::NO_RELEASE,
                "No release has been accepted yet.",
            );
            context.set_condition(
                CLUSTER_VERSION_SUCCEEDING,
                Unknown,
                reasons::NO_RELEASE,
                "No release has been accepted yet.",
            );
            return std::future::pending().await;
        }
        let failed = |message| {
            context.set_condition(
                CLUSTER_VERSION_SUCCEEDING,
                False,
                reasons::RETRIEVE_PAYLOAD_FAILED,
                message,
            )
        };
        let loaded = self.load(&release.image, Some(&release.digest), failed).await;
        // Stored before anything is applied, so that a restart never goes back to the last release.
        context
            .hcp
            .clone()
            .until(|hcp| (hcp?.status.version_status.as_ref()?.desired == *release).then_some(()))
            .await;

        let inventory = Inventory::named(&sha256(context.cluster.to_string())[..10]);
        let (series, total) =
            (Series::new(&context.cluster.namespace, &context.cluster.name), loaded.documents.len());
        let (mut backoff, mut is_first) =
            (Backoff::up_to(self.sync.resync.min(Duration::from_secs(30))), true);
        loop {
            let (phase, done, started) = (decide::phase(&self.status.borrow()), Cell::new(0), Instant::now());
            let progress = |object: &_, step, is_done| {
                done.set(done.get() + usize::from(is_done));
                if step != Step::Applied(Outcome::Unchanged) {
                    tracing::debug!(%object, ?step, "synced");
                }
            };
            let has_run_levels = loaded.fetched.payload.version.is_some();
            let pass = Pass {
                client: &context.guest,
                documents: &loaded.documents,
                has_run_levels,
                phase,
                inventory: Some(&inventory),
                progress: &progress,
            };
            let outcome = tokio::select! {
                outcome = Box::pin(pass.run()) => outcome,
                // A retry counts from zero again, which is no news.
                never = self.show_progress(release, &done, total), if is_first && phase != Phase::Reconcile => return never,
            };
            is_first = false;
            reconciled(
                "release",
                started.elapsed(),
                outcome.as_ref().is_err_and(|obstacle| obstacle.reason.is_some()),
            );
            if outcome.is_ok() {
                self.change_status(|status| decide::complete(status, Utc::now()));
                backoff.reset();
            }
            self.report_pass(release, done.get(), total, outcome.as_ref().err());
            let counts = [("done", done.get()), ("pending", total - done.get())]
                .map(|(state, count)| MANIFESTS.sample(&[state], count as f64));
            series.replace(counts.into_iter().chain([INFO.sample(&[&release.version], 1)]));
            sleep(if outcome.is_ok() {
                self.sync.resync.mul_f64(0.75 + fastrand::f64() / 2.0)
            } else {
                backoff.delay()
            })
            .await;
        }
    }

    async fn show_progress(&self, release: &Release, done: &Cell<usize>, total: usize) -> Infallible {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            self.report_progress(release, done.get(), total, "");
        }
    }

    fn report_progress(&self, release: &Release, done: usize, total: usize, waiting: &str) {
        let (status, reason, message): (ConditionStatus, _, _) = match decide::phase(&self.status.borrow()) {
            Phase::Reconcile => {
                (False, reasons::AS_EXPECTED, format!("The cluster is at {}.{waiting}", title(release)))
            }
            _ => (
                True,
                reasons::PROGRESSING,
                format!("Working towards {}: {done} of {total} done.{waiting}", title(release)),
            ),
        };
        self.context.set_condition(CLUSTER_VERSION_PROGRESSING, status, reason, message);
    }

    fn report_pass(&self, release: &Release, done: usize, total: usize, obstacle: Option<&Obstacle>) {
        let waiting = obstacle
            .filter(|obstacle| obstacle.reason.is_none())
            .map(|obstacle| format!(" Waiting for {}", obstacle.message));
        self.report_progress(release, done, total, &waiting.unwrap_or_default());
        let (status, reason, message) = match obstacle {
            Some(Obstacle { reason: Some(reason), message }) => (
                False,
                *reason,
                format!("{message} `plimsoll payload apply` shows the API server's own words."),
            ),
            _ => (True, reasons::AS_EXPECTED, "No manifest is failing.".into()),
        };
        self.context.set_condition(CLUSTER_VERSION_SUCCEEDING, status, reason, message);
    }
}
