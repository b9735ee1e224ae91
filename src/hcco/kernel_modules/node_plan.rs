//! One node: Modules → its NodeModulesConfig → worker pods → status → labels. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use plimsoll_api::kernel_modules::{
    Module, ModuleEntry, NODE_MODULES, NodeModules, NodeModulesConfig, labels,
};

use super::recipe::{Recipe, is_schedulable, kernel_of, selects};
use super::worker_pod::{Job, Stage, key_of, may_have_run, stage_of};
use crate::guest::{NodePatch, SlimNode};
use crate::k8s::Key;

pub struct Known<'a> {
    pub module: &'a Module,
    /// `None` for one that is refused or not yet protected by its finalizer: what it has stays as it is.
    pub recipe: Option<Recipe<'a>>,
    /// Its deletion has waited long enough for nodes that cannot unload it.
    pub is_abandoned: bool,
}

pub type Modules<'a> = BTreeMap<Key, Known<'a>>;
type Entries = BTreeMap<Key, ModuleEntry>;

pub struct NodePlan<'a> {
    /// To be stored before anything else is done.
    pub config: NodeModulesConfig,
    /// The jobs whose success it newly records.
    pub finished: Vec<&'a Job>,
    pub start: Vec<Job>,
    pub remove: Vec<&'a Pod>,
    pub patch: NodePatch<'a>,
}

fn by_key(entries: &[ModuleEntry]) -> Entries {
    entries.iter().map(|entry| (key_of(entry), entry.clone())).collect()
}

pub fn is_as_wanted(loaded: &ModuleEntry, wanted: &ModuleEntry) -> bool {
    (&loaded.config, &loaded.version) == (&wanted.config, &wanted.version)
}

pub fn plan<'a>(
    node: &'a SlimNode,
    modules: &Modules,
    stored: &NodeModulesConfig,
    pods: &'a [(&'a Pod, Job)],
) -> NodePlan<'a> {
    let (before, boot) = (by_key(&stored.spec.modules), &node.status.node_info.boot_id);
    let wanted: Entries = modules
        .iter()
        .filter_map(|(key, known)| Some((key.clone(), wanted_entry(node, key, known, before.get(key))?)))
        .collect();
    let is_abandoned = |key: &Key| modules.get(key).is_some_and(|known| known.is_abandoned);
    // A reboot has unloaded everything, whether or not the node was ever seen NotReady.
    let is_of_this_boot =
        |entry: &ModuleEntry| entry.boot_id == *boot && entry.config.kernel_version == kernel_of(node);

    let (mut loaded, mut finished) = (by_key(&stored.status.modules), Vec::new());
    for (_, job) in
        pods.iter().filter(|(pod, job)| stage_of(pod) == Stage::Succeeded && is_of_this_boot(&job.entry))
    {
        let is_news = match job.is_load {
            true => {
                modules.contains_key(&key_of(&job.entry))
                    && loaded.insert(key_of(&job.entry), job.entry.clone()).as_ref() != Some(&job.entry)
            }
            false => loaded.remove(&key_of(&job.entry)).is_some(),
        };
        finished.extend(is_news.then_some(job));
    }
    // An unloader that is no longer wanted may have done some or all of its work, so load again.
    for (_, job) in pods.iter().filter(|(pod, job)| !job.is_load && may_have_run(pod)) {
        if wanted.get(&key_of(&job.entry)).is_some_and(|wanted| is_as_wanted(&job.entry, wanted)) {
            loaded.remove(&key_of(&job.entry));
        }
    }
    loaded.retain(|key, entry| is_of_this_boot(entry) && !is_abandoned(key));

    let job_for = |key: &Key| match (loaded.get(key), wanted.get(key)) {
        (Some(loaded), None) => Some(Job { is_load: false, entry: loaded.clone() }),
        // A cordon only withdraws labels. It never starts an unload.
        (_, Some(wanted)) if !node.is_ready() || !is_schedulable(node, &wanted.tolerations) => None,
        (Some(loaded), Some(wanted)) => {
            (!is_as_wanted(loaded, wanted)).then(|| Job { is_load: false, entry: loaded.clone() })
        }
        (None, wanted) => {
            let mut entry = wanted?.clone();
            entry.boot_id = boot.clone();
            is_of_this_boot(&entry).then_some(Job { is_load: true, entry })
        }
    };
    let busy: BTreeSet<Key> = pods.iter().map(|(_, job)| key_of(&job.entry)).collect();
    let keys: BTreeSet<&Key> = wanted.keys().chain(loaded.keys()).collect();
    let is_over = |(pod, job): &&(&Pod, Job)| match stage_of(pod) {
        Stage::Succeeded | Stage::Failed => true,
        _ if !is_of_this_boot(&job.entry) || is_abandoned(&key_of(&job.entry)) => true,
        Stage::Running => pod.metadata.deletion_timestamp.is_some(),
        Stage::Idle => {
            pod.metadata.deletion_timestamp.is_some() || job_for(&key_of(&job.entry)).as_ref() != Some(job)
        }
    };

    let mut config = stored.clone();
    (config.spec.modules, config.status.modules) =
        (wanted.values().cloned().collect(), loaded.values().cloned().collect());
    let mark = |key: &Key, what| {
        (format!("beta.{}{}.{}.module-{what}", labels::PREFIX, key.namespace, key.name), String::new())
    };
    config
        .labels_mut()
        .retain(|label, _| !label.ends_with(".module-configured") && !label.ends_with(".module-in-use"));
    config.labels_mut().extend(
        wanted
            .keys()
            .map(|key| mark(key, "configured"))
            .chain(keys.iter().copied().chain(&busy).map(|key| mark(key, "in-use"))),
    );

    let in_use = |key: &Key| keys.contains(key) || busy.contains(key);
    let summary = summary(node, modules, &wanted, &loaded);
    NodePlan {
        config,
        finished,
        start: keys.iter().filter(|key| !busy.contains(key)).filter_map(|key| job_for(key)).collect(),
        remove: pods.iter().filter(is_over).map(|(pod, _)| *pod).collect(),
        patch: node_labels(node, modules, &wanted, &loaded, in_use)
            .annotation(NODE_MODULES, summary.as_deref()),
    }
}

fn wanted_entry(
    node: &SlimNode,
    key: &Key,
    known: &Known,
    before: Option<&ModuleEntry>,
) -> Option<ModuleEntry> {
    let (module, version) = (known.module, &known.module.spec.module_loader.container.version);
    let allowed = node.label(&labels::version_worker_pod(&key.namespace, &key.name));
    match &known.recipe {
        _ if module.metadata.deletion_timestamp.is_some() => None,
        None => before.cloned(),
        Some(_) if !selects(module, node) || !version.is_empty() && allowed.is_none() => None,
        // The Module has moved on and this node has not been told to, so it keeps what it has.
        Some(_) if !version.is_empty() && allowed != Some(version) => before.cloned(),
        Some(recipe) => recipe
            .entry_for(node)
            .filter(|entry| before.is_some() || is_schedulable(node, &entry.tolerations)),
    }
}

/// All of them in one patch, so that `ready` and `version.ready` never disagree.
fn node_labels<'a>(
    node: &'a SlimNode,
    modules: &Modules,
    wanted: &Entries,
    loaded: &Entries,
    in_use: impl Fn(&Key) -> bool,
) -> NodePatch<'a> {
    let mut ours: BTreeMap<String, &str> = BTreeMap::new();
    for (key, entry) in loaded
        .iter()
        .filter(|(key, entry)| is_schedulable(node, &wanted.get(key).unwrap_or(entry).tolerations))
    {
        ours.insert(labels::ready(&key.namespace, &key.name), "");
        ours.extend(
            (!entry.version.is_empty())
                .then(|| (labels::version_ready(&key.namespace, &key.name), &*entry.version)),
        );
    }
    for (key, known) in modules {
        let [asked, worker, schedule] =
            [labels::version_module, labels::version_worker_pod, labels::version_schedule_pod]
                .map(|label| label(&key.namespace, &key.name));
        let is_versioned = !known.module.spec.module_loader.container.version.is_empty();
        // One step a pass: the module's users go, then the module, and they come back in reverse.
        let next =
            match (node.label(&asked).filter(|_| is_versioned), node.label(&worker), node.label(&schedule)) {
                (_, worker, schedule) if known.recipe.is_none() => (worker, schedule),
                (asked, worker, _) if asked == worker => (worker, worker),
                (_, worker, Some(_)) => (worker, None),
                (_, Some(_), None) => (None, None),
                (asked, None, None) => (asked.filter(|_| !in_use(key)), None),
            };
        ours.extend(
            [(worker, next.0), (schedule, next.1)]
                .into_iter()
                .filter_map(|(label, value)| Some((label, value?))),
        );
    }
    let is_ours = |label: &&String| match label.split_once(labels::PREFIX) {
        Some(("", name)) => name.ends_with(".ready") && !name.starts_with("version-module."),
        Some(("beta.", name)) => {
            name.starts_with("version-worker-pod.") || name.starts_with("version-schedule-pod.")
        }
        _ => false,
    };
    let keys = node.metadata.labels.keys().filter(is_ours).chain(ours.keys());
    keys.fold(NodePatch::to(node), |patch, label| patch.label(label, ours.get(label).copied()))
}

/// For OS rollouts, which hold a node's slot until its modules are back.
fn summary(node: &SlimNode, modules: &Modules, wanted: &Entries, loaded: &Entries) -> Option<String> {
    let mut summary = NodeModules::default();
    for (key, known) in modules.iter().filter(|(_, known)| {
        selects(known.module, node) && known.module.metadata.deletion_timestamp.is_none()
    }) {
        let list = match wanted.get(key) {
            _ if loaded.contains_key(key) => &mut summary.loaded,
            Some(entry) if entry.config.kernel_version == kernel_of(node) => &mut summary.pending,
            None if known.recipe.as_ref().is_some_and(|recipe| recipe.entry_for(node).is_some()) => {
                &mut summary.pending
            }
            _ => &mut summary.unmapped,
        };
        list.push(key.to_string());
    }
    let is_empty = summary == NodeModules::default();
    summary.boot_id = node.status.node_info.boot_id.clone();
    serde_json::to_string(&summary).ok().filter(|_| !is_empty)
}
