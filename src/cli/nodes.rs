//! `plimsoll nodes`.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use plimsoll_api::conditions::ConditionStatus;
use plimsoll_api::kernel_modules::labels;
use serde::Serialize;

use super::check::TargetArgs;
use super::daemon;
use super::fleet::ScopeArgs;
use super::node_list::{NodeList, NodeSummary, SourceArgs};
use super::output::{self, Cell, FormatArgs};
use crate::guest::SlimNode;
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
    #[arg(value_parser = daemon::object_name)]
    name: Option<String>,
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
    #[serde(flatten)]
    node: NodeSummary<'a>,
    ready: bool,
    since: Option<DateTime<Utc>>,
    excluded: bool,
    blocks: Vec<&'static str>,
    os_image: &'a str,
    kernel: &'a str,
    /// The loaded version of each versioned kernel module, by `namespace/name`.
    modules: BTreeMap<String, &'a str>,
}

pub async fn run(args: Args) -> Result<()> {
    let node_list = args.source.read(args.name.as_deref(), &args.scope).await?;
    output::note(&node_list.provenance());
    let asked = args.target.rules(node_list.policy);
    let rules = if asked.is_empty() { standing_rules(&node_list)? } else { asked };

    let mut nodes: Vec<&SlimNode> = node_list.nodes.iter().collect();
    nodes.sort_by_key(|node| (node_list.bucket(node), node.name()));
    let rows = nodes.into_iter().map(|node| Row::of(node, node_list.bucket(node), &rules));
    let rows: Vec<Row> = rows.filter(|row| !args.blocking || !row.blocks.is_empty()).collect();
    if rows.is_empty() && args.blocking {
        output::note("No node is known to be in the way.");
    }
    output::print(&args.format.render(&rows, |wide| output::table(rows.iter().map(|row| row.cells(wide))))?)?;
    Ok(())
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
    fn of(node: &'a SlimNode, bucket: Bucket, rules: &[(&'static str, Rule)]) -> Self {
        let blocks = match bucket {
            Bucket::Version(version) => {
                rules.iter().filter(|(_, rule)| rule.is_broken_by(version)).map(|(name, _)| *name).collect()
            }
            Bucket::Unparsable => vec!["unparsable"],
            Bucket::Unreported | Bucket::Excluded => Vec::new(),
        };
        Self {
            node: NodeSummary::of(node),
            os_image: &node.status.node_info.os_image,
            kernel: &node.status.node_info.kernel_version,
            modules: node
                .metadata
                .labels
                .iter()
                .filter_map(|(key, version)| {
                    labels::parse_version_ready(key)
                        .map(|(namespace, name)| (format!("{namespace}/{name}"), version.as_str()))
                })
                .collect(),
            ready: node.is_ready(),
            since: node.readiness().and_then(|ready| ready.last_transition_time),
            excluded: bucket == Bucket::Excluded,
            blocks,
        }
    }

    fn cells(&self, wide: bool) -> Vec<(&'static str, Cell)> {
        let blocks = match (self.excluded, self.blocks.is_empty()) {
            (true, _) => Cell::of("(excluded)"),
            (_, true) => Cell::of("-"),
            _ => Cell::of(self.blocks.join(",")).painted(ConditionStatus::False),
        };
        let mut cells = vec![
            ("NAME", Cell::of(self.node.name)),
            ("VERSION", Cell::maybe(Some(crate::message::printable(self.node.version, 60)))),
            ("POOL", Cell::maybe(self.node.pool)),
            ("STATUS", Cell::of(if self.ready { "Ready" } else { "NotReady" })),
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
