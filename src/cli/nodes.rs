//! `plimsoll nodes`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use plimsoll_api::conditions::ConditionStatus;
use serde::Serialize;

use super::fleet::{ClusterName, ScopeArgs};
use super::listed_node::ListedNode;
use super::node_list::{NodeList, SourceArgs};
use super::output::{self, Cell, FormatArgs};
use super::target::{Target, TargetArgs};
use crate::kubelet::{Bucket, Rule};

/// List a cluster's nodes, oldest kubelet first
///
/// BLOCKS says what a node is in the way of: the minimum, today's skew policy, or the upgrade to
/// the next minor. With --minimum-kubelet-version or --control-plane-version, only of those.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  plimsoll nodes prod -n clusters --blocking\n  kubectl get nodes -o json | plimsoll nodes --nodes -"
)]
pub struct Args {
    /// The HostedCluster. Its kubeconfig Secret is read
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: Option<ClusterName>,
    /// Only the nodes that are in the way
    #[arg(long)]
    blocking: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    format: FormatArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    version: &'a str,
    pool: Option<&'a str>,
    ready: Option<bool>,
    since: Option<DateTime<Utc>>,
    excluded: bool,
    blocks: Vec<&'static str>,
    os_image: &'a str,
    kernel: &'a str,
    /// The loaded version of each versioned kernel module, by `namespace/name`.
    modules: BTreeMap<&'a str, &'a str>,
    /// Of the guest's kubeconfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a str>,
}

pub async fn run(args: Args) -> Result<()> {
    let node_list = args.source.read(args.name.as_ref(), &args.scope, &args.target.command("nodes")).await?;
    output::note(&node_list.provenance());
    let rules = if args.target.is_empty() {
        standing_rules(&node_list)?
    } else {
        asked_rules(&args.target, &node_list)?
    };

    let mut nodes: Vec<&ListedNode> = node_list.nodes.iter().collect();
    nodes.sort_by_key(|node| (node.bucket, &node.name));
    let rows = nodes.into_iter().map(|node| Row::of(node, &rules, node_list.context.as_deref()));
    let rows: Vec<Row> = rows.filter(|row| !args.blocking || !row.blocks.is_empty()).collect();
    if rows.is_empty() && args.blocking {
        output::note("No node is known to be in the way.");
    }
    output::print(&args.format.render(&rows, |wide| output::table(rows.iter().map(|row| row.cells(wide))))?)?;
    Ok(())
}

fn asked_rules(asked: &TargetArgs, node_list: &NodeList) -> Result<Vec<(&'static str, Rule)>> {
    let mut rules =
        Vec::from_iter(asked.minimum_kubelet_version.map(|floor| ("minimum", Rule::Minimum(floor))));
    let minor = match asked.control_plane_version {
        None => return Ok(rules),
        Some(Target::Minor(minor)) => minor,
        Some(Target::Next) => {
            node_list.control_plane("a version")?.context("the control plane's version is unknown")?.next()
        }
    };
    rules.push(("control-plane", Rule::control_plane(node_list.policy, minor)));
    Ok(rules)
}

fn standing_rules(node_list: &NodeList) -> Result<Vec<(&'static str, Rule)>> {
    let policy = node_list.policy;
    let mut rules = Vec::from_iter(node_list.floor.map(|floor| ("minimum", Rule::Minimum(floor))));
    if let Some(minor) = node_list.control_plane("--control-plane-version")? {
        rules.extend([
            ("skew", Rule::control_plane(policy, minor)),
            ("upgrade", Rule::Upgrade { policy, to: minor.next() }),
        ]);
    }
    Ok(rules)
}

impl<'a> Row<'a> {
    fn of(node: &'a ListedNode, rules: &[(&'static str, Rule)], context: Option<&'a str>) -> Self {
        let blocks = match node.bucket {
            Bucket::Version(version) => {
                rules.iter().filter(|(_, rule)| rule.is_broken_by(version)).map(|(name, _)| *name).collect()
            }
            Bucket::Unparsable => vec!["unparsable"],
            Bucket::Unreported | Bucket::Excluded => Vec::new(),
        };
        Self {
            name: &node.name,
            version: &node.version,
            pool: node.grouping.pool.as_deref(),
            ready: node.ready,
            since: node.since,
            excluded: node.bucket == Bucket::Excluded,
            blocks,
            os_image: &node.os_image,
            kernel: &node.kernel,
            modules: node.modules.iter().map(|(module, version)| (&**module, &**version)).collect(),
            context,
        }
    }

    fn cells(&self, wide: bool) -> Vec<(&'static str, Cell)> {
        let blocks = match (self.excluded, self.blocks.is_empty()) {
            (true, _) => Cell::of("(excluded)"),
            (_, true) => Cell::of("-"),
            _ => Cell::of(self.blocks.join(",")).painted(ConditionStatus::False),
        };
        let mut cells = vec![
            ("NAME", Cell::of(self.name)),
            ("VERSION", Cell::maybe(Some(crate::message::printable(self.version, 60)))),
            ("POOL", Cell::maybe(self.pool)),
            ("STATUS", Cell::maybe(self.ready.map(|ready| if ready { "Ready" } else { "NotReady" }))),
            ("FOR", Cell::maybe(self.since.map(age))),
            ("BLOCKS", blocks),
        ];
        if wide {
            let modules =
                Vec::from_iter(self.modules.iter().map(|(module, version)| format!("{module}={version}")))
                    .join(",");
            cells.extend(
                [("OS IMAGE", self.os_image), ("KERNEL", self.kernel), ("MODULES", &modules)]
                    .map(|(title, text)| (title, Cell::maybe(Some(text)))),
            );
        }
        cells
    }
}

fn age(since: DateTime<Utc>) -> String {
    let seconds = (Utc::now() - since).num_seconds().max(0);
    let (length, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= length * 2)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
