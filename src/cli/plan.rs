//! `plimsoll plan`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use plimsoll_api::Version;
use serde::Serialize;

use super::first_contact::flag;
use super::fleet::{ClusterName, ScopeArgs};
use super::listed_node::ListedNode;
use super::node_list::SourceArgs;
use super::output::{self, FormatArgs};
use crate::kubelet::upgrade_path::{self, Hop};
use crate::kubelet::{Bucket, Minor, floor, why_incomplete};
use crate::message::{count, some_of};

const MAX_HOPS: i64 = 50;

/// Lay out an upgrade, one minor at a time, with the pools that must move before each hop
///
/// Exits 3 if some node's version is unknown, because the plan may then be incomplete.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  plimsoll plan prod -n clusters --to 1.36\n  plimsoll plan --nodes nodes.json --from 1.33 --to 1.36"
)]
pub struct Args {
    /// The HostedCluster. Its kubeconfig Secret is read
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: Option<ClusterName>,
    /// The Kubernetes version to reach
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    to: Version,
    /// The control plane's version today [default: the API server's; for a file, the newest kubelet's]
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    from: Option<Version>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    format: FormatArgs,
}

#[derive(Serialize)]
struct Plan<'a> {
    /// Of the guest's kubeconfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a str>,
    nodes: usize,
    excluded: u32,
    from: Minor,
    to: Minor,
    hops: Vec<PlannedHop<'a>>,
    /// Why the plan may be incomplete.
    #[serde(rename = "doubt")]
    why_incomplete: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlannedHop<'a> {
    from: Minor,
    to: Minor,
    oldest_supported_kubelet: Minor,
    /// To be upgraded to `from` before the hop.
    pools: Vec<Pool<'a>>,
}

#[derive(Default, Serialize)]
struct Pool<'a> {
    name: Option<&'a str>,
    versions: BTreeSet<Minor>,
    nodes: Vec<&'a str>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let command = [vec!["plan".into()], flag("--to", Some(args.to)), flag("--from", args.from)].concat();
    let node_list = args.source.read(args.name.as_ref(), &args.scope, &command).await?;
    output::note(&node_list.provenance());
    let from = match args.from {
        Some(from) => Minor::of(from),
        None => node_list
            .control_plane("--from")?
            .context("the control plane's version is unknown: give --from")?,
    };
    let to = Minor::of(args.to);
    ensure!(to >= from, "the control plane is at {from}, which is past {to}");
    ensure!(
        to.ahead_of(from).is_some_and(|hops| hops <= MAX_HOPS),
        "{to} is more than {MAX_HOPS} minors from {from}"
    );

    let known = node_list.nodes.iter().filter_map(|node| match node.bucket {
        Bucket::Version(version) => Some((node, Minor::of(version))),
        _ => None,
    });
    let (nodes, minors): (Vec<&ListedNode>, Vec<Minor>) = known.unzip();
    let hops = upgrade_path::hops(node_list.policy, from, to, minors);
    ensure!(
        hops.iter().all(|hop| hop.needs <= hop.from),
        "with a skew policy of 0, no order of upgrades is supported"
    );

    let census = node_list.census();
    let too_new = census.newest.map(Minor::of).filter(|newest| *newest > from);
    if let Some(newest) = too_new {
        output::note(&format!(
            "Some kubelets run {newest}, which is unsupported until the control plane reaches it."
        ));
    }
    let hops = hops.iter().map(|hop| PlannedHop::of(hop, &nodes)).collect();
    let plan = Plan {
        context: node_list.context.as_deref(),
        nodes: node_list.nodes.len(),
        excluded: census.excluded,
        from,
        to,
        hops,
        why_incomplete: why_incomplete(&census),
    };
    output::print(&args.format.render(&plan, |_| plan.for_people())?)?;
    Ok(ExitCode::from(if plan.why_incomplete.is_some() { super::CANNOT_TELL } else { 0 }))
}

impl<'a> PlannedHop<'a> {
    fn of(hop: &Hop, nodes: &[&'a ListedNode]) -> Self {
        let mut pools: BTreeMap<Option<&str>, Pool> = BTreeMap::new();
        for (position, minor) in &hop.movers {
            let node = nodes[*position];
            let name = node.pool.as_deref();
            let pool = pools.entry(name).or_insert_with(|| Pool { name, ..Pool::default() });
            pool.versions.insert(*minor);
            pool.nodes.push(&node.name);
        }
        Self {
            from: hop.from,
            to: hop.to,
            oldest_supported_kubelet: hop.needs,
            pools: pools.into_values().collect(),
        }
    }
}

impl Plan<'_> {
    fn for_people(&self) -> String {
        let mut steps = Vec::new();
        for hop in &self.hops {
            if !hop.pools.is_empty() {
                let pools: String = hop
                    .pools
                    .iter()
                    .map(|pool| format!("\n     {}", output::safe(&pool.describe())))
                    .collect();
                steps.push(format!(
                    "Upgrade to {}, because {} needs kubelets of {} or newer:{pools}",
                    hop.from, hop.to, hop.oldest_supported_kubelet
                ));
            }
            steps.push(format!("Upgrade the control plane from {} to {}.", hop.from, hop.to));
        }
        let mut lines: Vec<String> =
            steps.iter().enumerate().map(|(index, step)| format!("{}. {step}", index + 1)).collect();
        lines.extend(steps.is_empty().then(|| format!("The control plane is at {} already.", self.to)));
        lines.extend((self.excluded > 0).then(|| format!("{} excluded.", count(self.excluded, "node"))));
        lines.extend(
            self.why_incomplete
                .as_ref()
                .map(|doubt| format!("This plan may be incomplete. {}", output::safe(doubt))),
        );
        lines.join("\n") + "\n"
    }
}

impl Pool<'_> {
    fn describe(&self) -> String {
        let versions = self.versions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let names = some_of(self.nodes.iter().map(ToString::to_string), self.nodes.len());
        let pool = self.name.map_or("in no pool".into(), |name| format!("pool {name}"));
        format!("{pool}: {} on {versions} ({names})", count(self.nodes.len(), "node"))
    }
}
