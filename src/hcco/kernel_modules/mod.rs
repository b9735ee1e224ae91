//! Loads kernel modules through worker pods, and labels each node with what is really loaded.

mod node_plan;
mod recipe;
mod screening;
mod worker_pod;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::{KERNEL_MODULES_MANAGED, reasons};
use plimsoll_api::kernel_modules::{Module, ModuleCounts, NODE_MODULES, NodeModulesConfig};
use serde_json::{Value, json};

use self::node_plan::{Known, Modules, is_as_wanted};
use self::worker_pod::{Job, Stage, key_of};
use super::Context;
use super::feature::{Feature, Turn, Verdict, drive, with_finalizer, withdraw_finalizer};
use crate::guest::{NodePatch, SlimNode, list_nodes};
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::write::{self, set_entry};
use crate::k8s::{Client, Error, Key, Mirror, Observed, path};
use crate::telemetry::series::{Gauge, Series};
use crate::text::printable;

const FIELD_MANAGER: &str = "plimsoll-kernel-modules";
const FINALIZER: &str = "kmm.node.kubernetes.io/module-finalizer";
/// Annotation on a Module: why it is refused.
const REFUSED: &str = "plimsoll.dev/refused";
/// A pod that the kubelet rejects at once must not be made again at once.
const FAILED_POD_REST: Duration = Duration::from_secs(10);

const MAX_SERIES: usize = 64;
static NODES: Gauge = Gauge {
    name: "plimsoll_kernel_module_nodes",
    help: "Nodes by loaded module and version. Past 64 series, both labels are \"other\".",
    labels: &["module", "version"],
};

pub struct KernelModules {
    pub worker_image: String,
    pub unload_patience: Duration,
}

impl Feature for KernelModules {
    const NAME: &str = "KernelModules";
    const CONTROLLER: &str = "kernel-modules";
    const CONDITION: &str = KERNEL_MODULES_MANAGED;
    const UPSTREAM: &[&str] = &["kmm-operator-controller", "kmm-operator-controller-manager"];
    const NEEDS_NODE_DETAILS: bool = true;

    fn definitions() -> Vec<Value> {
        plimsoll_api::crds::kernel_modules()
    }

    async fn serve(&self, context: Context, outbox: Outbox, series: Series) -> Infallible {
        let guest = Guest {
            options: self,
            started: Timestamp::now(),
            modules: Mirror::of(path::collection::<Module>("")),
            configs: Mirror::of(path::collection::<NodeModulesConfig>("")),
            pods: Mirror::of(worker_pod::collection()),
            context,
            outbox,
            series,
        };
        let mirrors = [&guest.modules as _, &guest.configs as _, &guest.pods as _];
        drive::<Self>(&guest.context, &mirrors, async |turn| guest.pass(turn).await).await
    }

    async fn withdraw(guest: &Client) -> Result<(), Error> {
        withdraw_finalizer::<Module>(guest, path::collection::<Module>(""), FINALIZER).await?;
        withdraw_finalizer::<Pod>(guest, worker_pod::collection(), worker_pod::FINALIZER).await?;
        withdraw_summaries(guest, &list_nodes(guest).await?).await.map(drop)
    }

    async fn stand_aside(context: &Context) -> Result<bool, Error> {
        let nodes = context.view.borrow().nodes.clone();
        withdraw_summaries(&context.guest, nodes.values().map(Rc::as_ref)).await
    }
}

/// OS rollouts would wait on a summary that nobody keeps current.
async fn withdraw_summaries(
    guest: &Client,
    nodes: impl IntoIterator<Item = &SlimNode>,
) -> Result<bool, Error> {
    let mut wrote = false;
    for node in nodes {
        wrote |= NodePatch::to(node).annotation(NODE_MODULES, None).send(guest, FIELD_MANAGER).await?;
    }
    Ok(wrote)
}

struct Guest<'a> {
    options: &'a KernelModules,
    /// No unload was tried before this, so no deletion has been waiting for one.
    started: Timestamp,
    context: Context,
    modules: Mirror<Module>,
    configs: Mirror<NodeModulesConfig>,
    pods: Mirror<Pod>,
    outbox: Outbox,
    series: Series,
}

/// What is left of `span` since `start`, if anything.
fn time_left(start: Option<Timestamp>, span: Duration) -> Option<Duration> {
    span.checked_sub(Timestamp::now().duration_since(start?).unsigned_abs())
}

impl Guest<'_> {
    async fn pass(&self, turn: &mut Turn) {
        self.context.mark_installed(KernelModules::NAME).await;
        let (guest, nodes, listed, pods) = (
            &self.context.guest,
            self.context.view.borrow().nodes.clone(),
            self.modules.all(),
            self.pods.all(),
        );
        let (mut modules, mut refusals) = (Modules::new(), BTreeMap::new());
        for (module, recipe) in listed.iter().zip(screening::screen(&listed, &self.configs.all())) {
            let key = Key::of(&module.metadata);
            let recipe = recipe.map_err(|cause| refusals.insert(key.clone(), cause));
            let deleted = module.metadata.deletion_timestamp.as_ref().map(|time| time.0.max(self.started));
            let left = time_left(deleted, self.options.unload_patience).inspect(|left| turn.again_in(*left));
            let recipe = recipe.ok().filter(|_| module.finalizers().iter().any(|name| name == FINALIZER));
            modules.insert(key, Known { module, recipe, is_abandoned: deleted.is_some() && left.is_none() });
        }
        let mut jobs: BTreeMap<&str, Vec<(&Pod, Job)>> = BTreeMap::new();
        for pod in &pods {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
            match (node.filter(|node| nodes.contains_key(*node)), Job::of(pod)) {
                (Some(node), Some(job)) => jobs.entry(node).or_default().push((pod, job)),
                (None, Some(_)) => _ = turn.note(self.remove_pod(pod).await),
                (_, None) => {}
            }
        }
        for node in nodes.values() {
            self.reconcile_node(node, &modules, jobs.get(node.name()).map_or(&[], Vec::as_slice), turn).await;
        }
        let (configs, orphans): (Vec<_>, Vec<_>) =
            self.configs.all().into_iter().partition(|config| nodes.contains_key(&config.name_any()));
        for orphan in orphans {
            turn.note(write::delete(guest, &orphan.object).await.map(|()| true));
        }
        for (key, known) in &modules {
            let has_pods = jobs.values().flatten().any(|(_, job)| key_of(&job.entry) == *key);
            let usable = nodes.values().filter(|node| {
                recipe::selects(known.module, node)
                    && recipe::is_schedulable(node, &known.module.spec.tolerations)
            });
            turn.note(
                self.reconcile_module(known, refusals.get(key), usable.count(), &configs, has_pods).await,
            );
        }
        self.export(&configs);
        turn.verdict = Some(match refusals.first_key_value() {
            Some((key, cause)) => {
                Verdict::new(False, reasons::INVALID_MODULE, format!("Module {key} is refused: {cause}."))
            }
            None => Verdict::new(True, reasons::AS_EXPECTED, "Every Module is accepted."),
        });
    }

    async fn reconcile_node(
        &self,
        node: &SlimNode,
        modules: &Modules<'_>,
        jobs: &[(&Pod, Job)],
        turn: &mut Turn,
    ) {
        let (guest, stored, blank) =
            (&self.context.guest, self.configs.get(&Key::new("", node.name())), NodeModulesConfig::default());
        let plan = node_plan::plan(node, modules, stored.as_ref().map_or(&blank, |stored| stored), jobs);
        let written = match &stored {
            Some(stored) => self.configs.update(guest, FIELD_MANAGER, stored, &plan.config).await,
            None if plan.config.spec.modules.is_empty() && plan.config.status.modules.is_empty() => Ok(false),
            None => {
                let metadata = json!({"name": node.name(), "ownerReferences": [node.as_owner()]});
                let mut empty = json!(blank);
                empty["metadata"] = metadata;
                let created =
                    guest.create(&path::collection::<NodeModulesConfig>(""), FIELD_MANAGER, &empty).await;
                turn.note(created.map(|_| true));
                return;
            }
        };
        // Labels and pods follow what is stored, and never run ahead of it.
        if !turn.note(written) {
            return;
        }
        turn.note(plan.patch.send(guest, FIELD_MANAGER).await);
        plan.finished.iter().for_each(|job| self.announce(job, node));
        for pod in plan.remove {
            let is_resting =
                worker_pod::stage_of(pod) == Stage::Failed && pod.metadata.deletion_timestamp.is_none();
            let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
            match time_left(created.filter(|_| is_resting), FAILED_POD_REST) {
                Some(left) => turn.again_in(left),
                None => _ = turn.note(self.remove_pod(pod).await),
            }
        }
        for job in plan.start {
            turn.note(self.start_pod(&job, node, &plan.config).await.map(|()| true));
        }
    }

    fn announce(&self, job: &Job, node: &SlimNode) {
        let (reason, verb) =
            if job.is_load { ("ModuleLoaded", "loaded") } else { ("ModuleUnloaded", "unloaded") };
        let message = format!("Module {} is {verb} on node {}.", key_of(&job.entry), node.name());
        let mut subject = Node::default();
        subject.metadata.name = Some(node.name().into());
        subject.metadata.uid = Some(node.metadata.uid.clone());
        self.outbox.post(&self.context.guest, &subject, Notice::normal(reason, message));
    }

    async fn start_pod(&self, job: &Job, node: &SlimNode, owner: &NodeModulesConfig) -> Result<(), Error> {
        let create = async |in_refuge| {
            let pod = job.pod(node, owner, &self.options.worker_image, in_refuge);
            let pods = path::collection::<Pod>(pod["metadata"]["namespace"].as_str().unwrap_or_default());
            self.context.guest.create(&pods, FIELD_MANAGER, &pod).await.map(drop)
        };
        match create(false).await {
            Err(error) if !job.is_load && (error.mentions("being terminated") || error.is_not_found()) => {
                create(true).await
            }
            created => created,
        }
    }

    async fn remove_pod(&self, pod: &Pod) -> Result<bool, Error> {
        let guest = &self.context.guest;
        let released = self
            .pods
            .update(guest, FIELD_MANAGER, pod, &with_finalizer(pod, worker_pod::FINALIZER, false))
            .await?;
        if pod.metadata.deletion_timestamp.is_some() {
            return Ok(released);
        }
        write::delete(guest, pod).await.map(|()| true)
    }

    /// Its counts, its finalizer, and the word on why it is refused.
    async fn reconcile_module(
        &self,
        known: &Known<'_>,
        refusal: Option<&String>,
        usable_nodes: usize,
        configs: &[Rc<Observed<NodeModulesConfig>>],
        has_pods: bool,
    ) -> Result<bool, Error> {
        let (guest, module, key) = (&self.context.guest, known.module, Key::of(&known.module.metadata));
        let (mut counts, mut is_in_use) = (
            ModuleCounts { nodes_matching_selector_number: usable_nodes as i32, ..ModuleCounts::default() },
            has_pods,
        );
        for config in configs {
            let [wanted, loaded] = [&config.spec, &config.status]
                .map(|entries| entries.modules.iter().find(|entry| key_of(entry) == key));
            counts.desired_number += i32::from(wanted.is_some());
            counts.available_number +=
                i32::from(loaded.zip(wanted).is_some_and(|(loaded, wanted)| is_as_wanted(loaded, wanted)));
            is_in_use |= wanted.or(loaded).is_some();
        }
        let is_deleted = module.metadata.deletion_timestamp.is_some();
        let mut wanted = match (is_deleted, is_in_use) {
            (true, true) => module.clone(),
            _ => with_finalizer(module, FINALIZER, !is_deleted && (is_in_use || refusal.is_none())),
        };
        wanted.status.module_loader = Some(counts);
        set_entry(wanted.annotations_mut(), REFUSED, refusal);
        let wrote = self.modules.update(guest, FIELD_MANAGER, module, &wanted).await?;
        if let Some(cause) = refusal.filter(|cause| module.annotations().get(REFUSED) != Some(cause)) {
            self.outbox.post(
                guest,
                module,
                Notice::warning(
                    reasons::INVALID_MODULE,
                    format!("The Module is refused, and nothing is changed for it: {cause}."),
                ),
            );
        }
        if known.is_abandoned && wanted.finalizers() != module.finalizers() {
            self.outbox.post(
                guest,
                module,
                Notice::warning(
                    "UnloadAbandoned",
                    format!("Module {key} was not unloaded in time, and may stay loaded until a reboot."),
                ),
            );
        }
        Ok(wrote)
    }

    fn export(&self, configs: &[Rc<Observed<NodeModulesConfig>>]) {
        let mut counts: BTreeMap<[String; 2], u32> = BTreeMap::new();
        for entry in configs.iter().flat_map(|config| &config.status.modules) {
            let labels = [key_of(entry).to_string(), entry.version.clone()].map(|text| printable(&text, 63));
            let has_room = counts.len() < MAX_SERIES || counts.contains_key(&labels);
            *counts.entry(if has_room { labels } else { ["other".into(), "other".into()] }).or_default() += 1;
        }
        self.series.replace(
            counts.iter().map(|([module, version], count)| NODES.sample(&[module, version], *count)),
        );
    }
}
