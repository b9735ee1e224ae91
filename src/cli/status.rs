//! `plimsoll status`.

use std::time::Duration;

use anyhow::Result;
use plimsoll_api::Version;
use plimsoll_api::census::VersionGroup;
use plimsoll_api::conditions::{
    Condition, ConditionStatus, KUBELET_VERSION_SKEW_SUPPORTED, KUBELETS_ALLOW_UPGRADE,
    MINIMUM_KUBELET_VERSION_SATISFIED,
};
use serde::Serialize;

use super::fleet::{Cluster, ClusterName, ScopeArgs, SelectionArgs};
use super::output::{self, Cell, FormatArgs};
use crate::hostedcluster::verdict;
use crate::kubelet::{Minor, why_incomplete};
use crate::message::Reason;

const REFRESH: Duration = Duration::from_secs(2);
const BAR_WIDTH: u64 = 10;

/// Show the fleet, worst cluster first
///
/// SAFE UP TO is the highest control-plane version that the oldest kubelet allows. MIX shows the
/// nodes by kubelet minor, from the oldest (█) to the newest (░).
#[derive(clap::Args)]
#[command(after_help = "Example:\n  plimsoll status -A --watch")]
pub struct Args {
    /// Only this HostedCluster
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: Option<ClusterName>,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    format: FormatArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    stale: bool,
    /// Counted or not.
    nodes: Option<u32>,
    excluded: Option<u32>,
    oldest: Option<Version>,
    minimum: Option<Version>,
    api_server: Option<Version>,
    highest_safe_control_plane: Option<Minor>,
    satisfied: Condition,
    skew_supported: Condition,
    allow_upgrade: Condition,
    versions: Option<Vec<VersionGroup>>,
    /// About annotations that have no effect.
    warnings: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let reader = args.scope.reader(args.name.as_ref(), &args.selection)?;
    let mut shown = None;
    loop {
        let mut warnings = Vec::new();
        let page = match reader.read().await {
            Ok(clusters) => {
                if clusters.is_empty() && shown.is_none() {
                    output::note(&reader.nothing_found());
                }
                let mut rows: Vec<Row> = clusters.iter().map(Row::of).collect();
                rows.sort_by_key(Row::rank);
                warnings = rows.iter().flat_map(Row::warning_lines).collect();
                args.format.render(&rows, |wide| {
                    output::table(rows.iter().map(|row| row.cells(args.selection.all_namespaces, wide)))
                })?
            }
            // The last page must not go on looking current.
            Err(error) if shown.is_some() => {
                let cause = format!("{error:#}");
                args.format.render(&serde_json::json!({"error": cause}), |_| {
                    format!("error: {}\n", output::safe(&cause))
                })?
            }
            Err(error) => return Err(error),
        };
        let clear = if args.watch && output::is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        let screen = (page, warnings);
        if shown.as_ref() != Some(&screen) {
            let (page, warnings) = &screen;
            let is_read = output::print(&format!("{clear}{page}"))?;
            warnings.iter().for_each(|warning| output::note(warning));
            if !is_read || !args.watch {
                return Ok(());
            }
        }
        shown = Some(screen);
        tokio::time::sleep(REFRESH).await;
    }
}

impl Row {
    fn of(cluster: &Cluster) -> Self {
        let evidence = &cluster.evidence;
        let census = evidence.trusted().ok();
        let oldest_for_certain =
            census.filter(|census| why_incomplete(census).is_none()).and_then(|census| census.oldest);
        Self {
            namespace: cluster.key.namespace.clone(),
            name: cluster.key.name.clone(),
            stale: cluster.is_stale,
            nodes: census.map(|census| census.total()),
            excluded: census.map(|census| census.excluded),
            oldest: evidence.oldest,
            minimum: evidence.settings.valid_floor(),
            api_server: census.and_then(|census| census.api_server),
            highest_safe_control_plane: oldest_for_certain
                .map(|oldest| evidence.skew_policy().highest_control_plane(Minor::of(oldest))),
            satisfied: verdict::satisfied(evidence).condition(MINIMUM_KUBELET_VERSION_SATISFIED),
            skew_supported: verdict::skew_supported(evidence).condition(KUBELET_VERSION_SKEW_SUPPORTED),
            allow_upgrade: verdict::allow_upgrade(evidence).condition(KUBELETS_ALLOW_UPGRADE),
            versions: census.map(|census| census.versions.clone()),
            warnings: cluster.notices.iter().map(ToString::to_string).collect(),
        }
    }

    /// The condition that most needs attention, with a word for it and its severity.
    fn worst(&self) -> (&Condition, &str, u8) {
        let is = |condition: &Condition, status| condition.status == status;
        match (&self.satisfied, &self.skew_supported, &self.allow_upgrade) {
            (_, skew, _) if self.stale => (skew, "Stale", 2),
            (floor, ..) if Reason::of(floor) == Some(Reason::KubeletTooOld) => (floor, "BelowMinimum", 0),
            (floor, ..) if is(floor, ConditionStatus::False) => (floor, &floor.reason, 0),
            (_, skew, _) if is(skew, ConditionStatus::False) => (skew, "SkewUnsupported", 1),
            (unknown, ..) | (_, unknown, _) if is(unknown, ConditionStatus::Unknown) => {
                (unknown, &unknown.reason, 2)
            }
            (.., upgrade) if is(upgrade, ConditionStatus::False) => (upgrade, "UpgradeBlocked", 3),
            (floor, ..) => (floor, "OK", 4),
        }
    }

    fn warning_lines(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(|warning| format!("Warning: {}/{}: {warning}", self.namespace, self.name))
    }

    fn rank(&self) -> (u8, bool, Option<Version>) {
        (self.worst().2, self.oldest.is_none(), self.oldest)
    }

    fn cells(&self, with_namespace: bool, wide: bool) -> Vec<(&'static str, Cell)> {
        let (condition, word, _) = self.worst();
        let nodes = self.nodes.zip(self.excluded).map(|(nodes, excluded)| match excluded {
            0 => nodes.to_string(),
            _ => format!("{} (+{excluded} excluded)", nodes - excluded),
        });
        let mut cells = Vec::from_iter(with_namespace.then(|| ("NAMESPACE", Cell::of(&self.namespace))));
        cells.extend([
            ("NAME", Cell::of(&self.name)),
            ("NODES", Cell::maybe(nodes)),
            ("OLDEST", Cell::maybe(self.oldest)),
            ("MINIMUM", Cell::maybe(self.minimum)),
            ("API SERVER", Cell::maybe(self.api_server)),
            ("SAFE UP TO", Cell::maybe(self.highest_safe_control_plane)),
            ("VERDICT", Cell::of(word).painted(condition.status)),
            ("MIX", Cell::maybe(self.versions.as_deref().map(bar))),
        ]);
        cells.extend(wide.then(|| ("MESSAGE", Cell::of(&condition.message))));
        cells
    }
}

/// Rounds up from the old end, so that one old node among thousands still shows.
fn bar(versions: &[VersionGroup]) -> String {
    let minors = versions.chunk_by(|a, b| Minor::of(a.version) == Minor::of(b.version));
    let counts: Vec<u64> =
        minors.map(|groups| groups.iter().map(|group| u64::from(group.nodes.count)).sum()).collect();
    let total = counts.iter().sum::<u64>().max(1);
    let mut so_far = 0;
    let mut bar = Vec::new();
    for (index, count) in counts.iter().enumerate() {
        so_far += count;
        bar.resize(
            (so_far * BAR_WIDTH).div_ceil(total) as usize,
            ['░', '▒', '▓', '█'][(counts.len() - 1 - index).min(3)],
        );
    }
    bar.into_iter().collect()
}
