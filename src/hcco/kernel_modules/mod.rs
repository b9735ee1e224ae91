//! Loads kernel modules through worker pods, and labels each node with what is really loaded.

mod node_plan;
mod recipe;
mod worker_pod;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use plimsoll_api::conditions::{ConditionStatus, KERNEL_MODULES_MANAGED, reasons};
use plimsoll_api::kernel_modules::{Module, ModuleCounts, NODE_MODULES, NodeModulesConfig};
use serde_json::json;

use self::node_plan::{Known, Modules, is_as_wanted};
use self::recipe::Recipe;
use self::worker_pod::{Job, Stage, key_of};
use super::feature::{Feature, Turn, with_finalizer, withdraw_finalizer};
use super::{Context, GuestController};
use crate::guest::{NodePatch, SlimNode, list_nodes};
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::write::set_entry;
use crate::k8s::{Client, Error, Key, Mirror, Observed, path};
use crate::mode::Settings;
use crate::telemetry::series::{Gauge, Series};
use crate::text::printable;

const FIELD_MANAGER: &str = "plimsoll-kernel-modules";
const FINALIZER: &str = "kmm.node.kubernetes.io/module-finalizer";
/// Annotation on a Module: why it is refused.
const REFUSED: &str = "plimsoll.dev/refused";
/// A pod that the kubelet rejects at once must not be made again at once.
const FAILED_POD_REST: Duration = Duration::from_secs(10);
/// Each pass compiles them all, on the thread that serves every guest.
const MAX_REGEXPS: usize = 256;
const MAX_SERIES: usize = 64;
const FEATURE: Feature = Feature {
    name: "KernelModules",
    condition: KERNEL_MODULES_MANAGED,
    definitions: plimsoll_api::crds::kernel_modules,
    upstream: &["kmm-operator-controller", "kmm-operator-controller-manager"],
};
static NODES: Gauge = Gauge {
    name: "plimsoll_kernel_module_nodes",
    help: "Nodes by loaded module and version. Past 64 series, both labels are \"other\".",
    labels: &["module", "version"],
};

pub struct KernelModules {
    pub worker_image: String,
    pub unload_patience: Duration,
}

impl GuestController for KernelModules {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.opts_in_to(FEATURE.name)
    }

    fn needs_node_details(&self) -> bool {
        true
    }

    fn condition_types(&self) -> &'static [&'static str] {
        &[FEATURE.condition]
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let (outbox, courier) = Outbox::new();
            let guest = Guest {
                options: self,
                modules: Mirror::of(path::collection::<Module>("")),
                configs: Mirror::of(path::collection::<NodeModulesConfig>("")),
                pods: Mirror::of(worker_pod::collection()),
                series: Series::new(&context.cluster.namespace, &context.cluster.name),
                context,
                outbox,
            };
            let mirrors = [&guest.modules as _, &guest.configs as _, &guest.pods as _];
            tokio::join!(
                FEATURE.drive(&guest.context, &mirrors, async |turn: &mut Turn| guest.pass(turn).await),
                courier
            )
            .0
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, _: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(async {
            withdraw_finalizer::<Module>(guest, path::collection::<Module>(""), FINALIZER).await?;
            withdraw_finalizer::<Pod>(guest, worker_pod::collection(), worker_pod::FINALIZER).await?;
            // OS rollouts would wait on it.
            for node in list_nodes(guest).await? {
                NodePatch::to(&node).annotation(NODE_MODULES, None).send(guest, FIELD_MANAGER).await?;
            }
            Ok(())
        })
    }
}

struct Guest<'a> {
    options: &'a KernelModules,
    context: Context,
    modules: Mirror<Module>,
    configs: Mirror<NodeModulesConfig>,
    pods: Mirror<Pod>,
    outbox: Outbox,
    series: Series,
}

/// What is left of `span` since `start`, if anything.
fn time_left(start: Option<&Time>, span: Duration) -> Option<Duration> {
    span.checked_sub(Timestamp::now().duration_since(start?.0).unsigned_abs())
}

impl Guest<'_> {
    async fn pass(&self, turn: &mut Turn) {
        self.context.mark_installed(FEATURE.name).await;
        let (guest, nodes, listed, pods) = (
            &self.context.guest,
            self.context.view.borrow().nodes.clone(),
            self.modules.all(),
            self.pods.all(),
        );
        let (mut modules, mut refusals) = (Modules::new(), BTreeMap::new());
        let mut regexps = 0;
        for module in &listed {
            regexps += module
                .spec
                .module_loader
                .container
                .kernel_mappings
                .iter()
                .filter(|mapping| !mapping.regexp.is_empty())
                .count();
            let excess = (regexps > MAX_REGEXPS)
                .then(|| format!("the guest's Modules have more than {MAX_REGEXPS} regexps between them"));
            let (key, deleted) = (Key::of(&module.metadata), module.metadata.deletion_timestamp.as_ref());
            let recipe = module
                .flaw
                .clone()
                .or(excess)
                .map_or_else(|| Recipe::check(module), Err)
                .map_err(|cause| refusals.insert(key.clone(), cause));
            let left = time_left(deleted, self.options.unload_patience).inspect(|left| turn.again_in(*left));
            let recipe = recipe.ok().filter(|_| module.finalizers().iter().any(|name| name == FINALIZER));
            modules.insert(key, Known { module, recipe, is_abandoned: deleted.is_some() && left.is_none() });
        }
        let mut jobs: BTreeMap<&str, Vec<(&Pod, Job)>> = BTreeMap::new();
        for pod in &pods {
            match (
                pod.spec
                    .as_ref()
                    .and_then(|spec| spec.node_name.as_deref())
                    .filter(|node| nodes.contains_key(*node)),
                Job::of(pod),
            ) {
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
            turn.note(
                guest
                    .delete(
                        &path::object::<NodeModulesConfig>(&Key::of(&orphan.metadata)),
                        orphan.metadata.uid.as_deref(),
                    )
                    .await
                    .map(|()| true),
            );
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
        turn.verdict = match refusals.first_key_value() {
            Some((key, cause)) => (
                ConditionStatus::False,
                reasons::INVALID_MODULE,
                format!("Module {key} is refused: {cause}."),
            ),
            None => (ConditionStatus::True, reasons::AS_EXPECTED, "Every Module is accepted.".into()),
        };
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
                let empty = json!({"apiVersion": NodeModulesConfig::api_version(&()), "kind": NodeModulesConfig::kind(&()), "metadata": metadata, "spec": {}});
                turn.note(
                    guest
                        .create(&path::collection::<NodeModulesConfig>(""), FIELD_MANAGER, &empty)
                        .await
                        .map(|_| true),
                );
                return;
            }
        };
        // Labels and pods follow what is stored, and never run ahead of it.
        if !turn.note(written) {
            return;
        }
        turn.note(plan.patch.send(guest, FIELD_MANAGER).await);
        for job in plan.finished {
            let (mut subject, (reason, verb)) = (
                Node::default(),
                if job.is_load { ("ModuleLoaded", "loaded") } else { ("ModuleUnloaded", "unloaded") },
            );
            (subject.metadata.name, subject.metadata.uid) =
                (Some(node.name().into()), Some(node.metadata.uid.clone()));
            self.outbox.post(
                guest,
                &subject,
                Notice::normal(
                    reason,
                    format!("Module {} is {verb} on node {}.", key_of(&job.entry), node.name()),
                ),
            );
        }
        for pod in plan.remove {
            let is_resting =
                worker_pod::stage_of(pod) == Stage::Failed && pod.metadata.deletion_timestamp.is_none();
            match time_left(pod.metadata.creation_timestamp.as_ref().filter(|_| is_resting), FAILED_POD_REST)
            {
                Some(left) => turn.again_in(left),
                None => _ = turn.note(self.remove_pod(pod).await),
            }
        }
        for job in plan.start {
            let create = async |in_refuge| {
                let pod = job.pod(node, &plan.config, &self.options.worker_image, in_refuge);
                guest
                    .create(
                        &path::collection::<Pod>(pod["metadata"]["namespace"].as_str().unwrap_or_default()),
                        FIELD_MANAGER,
                        &pod,
                    )
                    .await
                    .map(|_| true)
            };
            turn.note(match create(false).await {
                Err(error)
                    if !job.is_load && (error.mentions("being terminated") || error.is_not_found()) =>
                {
                    create(true).await
                }
                created => created,
            });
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
        guest
            .delete(&path::object::<Pod>(&Key::of(&pod.metadata)), pod.metadata.uid.as_deref())
            .await
            .map(|()| true)
    }

    /// Its counts, its finalizer, and the word on why it is refused.
    async fn reconcile_module(
        &self,
        known: &Known<'_>,
        refusal: Option<&String>,
        usable_nodes: usize,
        configs: &[std::rc::Rc<Observed<NodeModulesConfig>>],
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

    fn export(&self, configs: &[std::rc::Rc<Observed<NodeModulesConfig>>]) {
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
