//! One cluster's plan. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use plimsoll_api::conditions::ConditionStatus;
use serde::Serialize;

use crate::cli::cluster::Cluster;
use crate::hostedcluster::verdict;
use crate::kubelet::calendar::{Note, Topic};
use crate::kubelet::pool_census::PoolGroup;
use crate::kubelet::{Minor, Pools, Rule, upgrade_path, why_incomplete};
use crate::message::some_of;

const MAX_HOPS: i64 = 50;

#[derive(Default, Serialize)]
pub struct Plan<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a str>,
    namespace: Option<&'a str>,
    name: &'a str,
    #[serde(skip)]
    pub title: String,
    nodes: Option<u32>,
    pub excluded: Option<u32>,
    pub from: Option<Minor>,
    pub to: Option<Minor>,
    /// What is wrong before any step is taken.
    pub problems: Vec<String>,
    pub hops: Vec<Hop<'a>>,
    /// The hops again, in the order of the work.
    steps: Vec<Step<'a>>,
    pub notes: Vec<Note>,
    #[serde(rename = "doubt")]
    pub why_incomplete: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hop<'a> {
    pub from: Minor,
    pub to: Minor,
    pub oldest_supported_kubelet: Minor,
    /// To be upgraded to `from` before the hop.
    pub pools: Vec<Pool<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "moves", rename_all = "kebab-case")]
enum Step<'a> {
    Nodes { to: Minor, pools: Vec<Option<&'a str>> },
    ControlPlane { to: Minor },
}

#[derive(Default, Serialize)]
pub struct Pool<'a> {
    pub name: Option<&'a str>,
    pub versions: BTreeSet<Minor>,
    /// From stored data, at most a few of the `count`.
    pub nodes: BTreeSet<&'a str>,
    pub count: u32,
    /// Its template's minor, if that must move too.
    pub template: Option<Minor>,
}

/// Something that runs a kubelet, or would start one.
enum Member<'a> {
    Nodes(&'a PoolGroup),
    Template(&'a str),
}

impl<'a> Plan<'a> {
    /// For a cluster of which too little is known.
    pub fn impossible(cluster: &'a Cluster, cause: String) -> Self {
        Self { why_incomplete: Some(cause), ..Self::empty(cluster) }
    }

    fn empty(cluster: &'a Cluster) -> Self {
        Self {
            context: cluster.context.as_deref(),
            namespace: cluster.namespace(),
            name: cluster.name(),
            title: cluster.title(),
            ..Self::default()
        }
    }

    pub fn new(cluster: &'a Cluster, from: Minor, to: Minor, mut notes: Vec<Note>) -> Result<Self> {
        let evidence = &cluster.evidence;
        let census = evidence.trusted().map_err(|unknown| anyhow!(unknown.message))?;
        ensure!(
            to.ahead_of(from).is_some_and(|hops| hops <= MAX_HOPS),
            "{to} is more than {MAX_HOPS} minors from {from}"
        );
        let pools = evidence.pools().transpose();
        let known_pools = pools.clone().ok().flatten();
        let hops = hops(cluster, known_pools, from, to);
        ensure!(
            hops.iter().all(|hop| hop.oldest_supported_kubelet <= hop.from),
            "with a skew policy of 0, no order of upgrades is supported"
        );
        notes.extend(known_pools.filter(|_| !hops.is_empty()).and_then(kubeadm_note));

        let floor = evidence.settings.valid_floor().map(Rule::Minimum);
        let today = floor.into_iter().chain([Rule::control_plane(evidence.skew_policy(), from)]);
        let broken = today
            .map(|rule| verdict::ask(evidence, rule))
            .filter(|answer| answer.status == ConditionStatus::False);
        let pools_unknown = pools.map_or_else(Some, |pools| pools?.why_incomplete());
        Ok(Self {
            nodes: Some(census.total()),
            excluded: Some(census.excluded),
            from: Some(from),
            to: Some(to),
            problems: broken.map(|answer| answer.message).collect(),
            steps: hops.iter().flat_map(Hop::steps).collect(),
            hops,
            notes,
            why_incomplete: why_incomplete(census)
                .or(pools_unknown.map(|unknown| unknown.message))
                .or(known_pools.and_then(Pools::why_list_is_short)),
            ..Self::empty(cluster)
        })
    }
}

fn hops<'a>(cluster: &'a Cluster, pools: Option<&'a Pools>, from: Minor, to: Minor) -> Vec<Hop<'a>> {
    let nodes = cluster.groups.iter().map(|group| (Member::Nodes(group), Minor::of(group.version)));
    let templates = pools.into_iter().flat_map(Pools::templates);
    let templates = templates.map(|(pool, version)| (Member::Template(&pool.name), version.minor()));
    let (members, minors): (Vec<Member>, Vec<Minor>) = nodes.chain(templates).unzip();
    let hops = upgrade_path::hops(cluster.evidence.skew_policy(), from, to, minors);
    hops.iter().map(|hop| Hop::of(hop, &members)).collect()
}

impl<'a> Hop<'a> {
    fn of(hop: &upgrade_path::Hop, members: &[Member<'a>]) -> Self {
        let mut pools: BTreeMap<Option<&str>, Pool> = BTreeMap::new();
        for &(position, minor) in &hop.movers {
            let name = match members[position] {
                Member::Nodes(group) => group.grouping.pool.as_deref(),
                Member::Template(name) => Some(name),
            };
            let pool = pools.entry(name).or_insert_with(|| Pool { name, ..Pool::default() });
            match members[position] {
                Member::Nodes(group) => {
                    pool.versions.insert(minor);
                    pool.nodes.extend(group.names.iter().map(String::as_str));
                    pool.count = pool.count.saturating_add(group.count);
                }
                Member::Template(_) => pool.template = pool.template.or(Some(minor)),
            }
        }
        Self {
            from: hop.from,
            to: hop.to,
            oldest_supported_kubelet: hop.needs,
            pools: pools.into_values().collect(),
        }
    }

    fn steps(&self) -> impl Iterator<Item = Step<'a>> + use<'a> {
        let pools = Vec::from_iter(self.pools.iter().map(|pool| pool.name));
        let nodes = (!pools.is_empty()).then_some(Step::Nodes { to: self.from, pools });
        nodes.into_iter().chain([Step::ControlPlane { to: self.to }])
    }
}

fn kubeadm_note(pools: &Pools) -> Option<Note> {
    let names =
        Vec::from_iter(pools.pools.iter().filter(|pool| pool.uses_kubeadm).map(|pool| pool.name.clone()));
    let fact =
        "By default, Cluster API adds no Machine to a kubeadm pool that is a minor behind its control plane";
    let message = format!(
        "{fact}. Upgrade these after each hop if they must scale: {}.",
        some_of(names.clone(), names.len())
    );
    (!names.is_empty()).then(|| Note {
        topic: Topic::Kubeadm,
        fact: fact.into(),
        subject: "kubeadm".into(),
        nodes: 0,
        message,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::cluster::tests::cluster;

    fn plan(kubelets: &[&str], templates: &[&str], to: &str) -> serde_json::Value {
        let cluster = cluster(kubelets, templates);
        json!(Plan::new(&cluster, "1.34".parse().unwrap(), to.parse().unwrap(), Vec::new()).unwrap())
    }

    #[test]
    fn a_template_moves_as_its_nodes_would() {
        let plan = plan(&["1.31.0"], &["1.31", "1.32"], "1.36");
        assert_eq!(
            plan["steps"],
            json!([
                {"moves": "nodes", "to": "1.34", "pools": ["pool-0"]},
                {"moves": "control-plane", "to": "1.35"},
                {"moves": "nodes", "to": "1.35", "pools": ["pool-1"]},
                {"moves": "control-plane", "to": "1.36"},
            ])
        );
        assert_eq!(
            plan["hops"][1]["pools"],
            json!([{"name": "pool-1", "versions": [], "nodes": [], "count": 0, "template": "1.32"}])
        );
    }

    #[test]
    fn what_is_wrong_or_unknown_today_is_said_even_with_no_hop() {
        for (kubelets, templates, problems, is_in_doubt) in [
            (&["1.33.0"][..], &[][..], 0, false),
            (&["1.31.0"], &[], 1, false),
            (&["1.33.0"], &["1.30"], 2, false),
            (&["1.35.0"], &[""], 1, true),
        ] {
            let plan = plan(kubelets, templates, "1.34");
            assert_eq!(
                (plan["problems"].as_array().unwrap().len(), !plan["doubt"].is_null()),
                (problems, is_in_doubt)
            );
        }
    }
}
