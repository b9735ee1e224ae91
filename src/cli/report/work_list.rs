//! What a report says, in any format. No I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDate, Utc};
use plimsoll_api::Version;
use serde::Serialize;

use crate::cli::cluster::Cluster;
use crate::cli::target::{Safety, Target};
use crate::hostedcluster::Evidence;
use crate::kubelet::calendar::{Calendar, Note};
use crate::kubelet::pool_census::PoolGroup;
use crate::kubelet::{Minor, Pools, TemplateVersion, why_incomplete};
use crate::message::count;

#[derive(Serialize)]
pub struct Report<'a> {
    /// The worst first.
    pub clusters: Vec<Entry<'a>>,
    #[serde(skip)]
    target: Target,
    #[serde(skip)]
    pub group_by: Option<&'a str>,
    #[serde(skip)]
    made_at: DateTime<Utc>,
    #[serde(skip)]
    pub calendar_date: NaiveDate,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    #[serde(skip)]
    pub title: String,
    pub group: Option<&'a str>,
    pub verdict: Safety,
    pub message: String,
    pub api_server: Option<Version>,
    pub target: Option<Minor>,
    /// The oldest kubelet that the target supports.
    #[serde(rename = "oldestSupportedKubelet")]
    pub needs: Option<Minor>,
    /// Counted or not.
    pub nodes: Option<u32>,
    /// Those that must move.
    pub pools: Vec<Move<'a>>,
    /// What else stands in its way, or is not known.
    #[serde(skip)]
    pub remarks: Vec<String>,
    pub notes: Vec<Note>,
    #[serde(skip)]
    groups: &'a [PoolGroup],
}

#[derive(Default, Serialize)]
pub struct Move<'a> {
    /// `None` for nodes in no known pool.
    pub name: Option<&'a str>,
    /// How many of its nodes are too old.
    pub nodes: u32,
    pub oldest: Option<Version>,
    /// Only where it is too old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<TemplateVersion>,
}

#[derive(Default)]
pub struct Totals {
    pub clusters: usize,
    pub safe: usize,
    pub blocked: usize,
    pub unknown: usize,
    pub pools: usize,
    pub nodes: u64,
}

pub struct Group<'r, 'a> {
    pub title: String,
    pub clusters: Vec<&'r Entry<'a>>,
    pub totals: Totals,
}

/// The fleet's nodes on one minor.
#[derive(Default)]
pub struct MinorCount {
    pub nodes: u64,
    pub must_move: u64,
    pub clusters: usize,
}

impl<'a> Report<'a> {
    pub fn new(
        clusters: &'a [Cluster],
        target: Target,
        group_by: Option<&'a str>,
        calendar: &Calendar,
        now: DateTime<Utc>,
    ) -> Self {
        let entry = |cluster: &'a Cluster| Entry {
            group: group_by.and_then(|key| cluster.labels.get(key)).map(String::as_str),
            notes: cluster.notes(calendar, now.date_naive()),
            ..Entry::of(cluster, target)
        };
        let mut clusters: Vec<Entry> = clusters.iter().map(entry).collect();
        clusters.sort_by_key(|entry| (Reverse(entry.verdict), Reverse(entry.nodes_to_move())));
        Self { clusters, target, group_by, made_at: now, calendar_date: calendar.as_of.0 }
    }

    pub fn title(&self) -> String {
        match self.target {
            Target::Next => "Upgrade to the next Kubernetes minor".into(),
            Target::Minor(minor) => format!("Upgrade to Kubernetes {minor}"),
        }
    }

    pub fn date(&self) -> String {
        self.made_at.format("%Y-%m-%d %H:%M UTC").to_string()
    }

    pub fn totals(&self) -> Totals {
        Totals::of(&Vec::from_iter(&self.clusters))
    }

    /// The worst first. Without `--group-by`, there is one.
    pub fn groups(&self) -> Vec<Group<'_, 'a>> {
        let mut by_value: BTreeMap<Option<&str>, Vec<&Entry>> = BTreeMap::new();
        self.clusters.iter().for_each(|entry| by_value.entry(entry.group).or_default().push(entry));
        let title = |value: Option<&str>| match (self.group_by, value) {
            (None, _) => "Clusters".to_owned(),
            (Some(key), None) => format!("No {key}"),
            (Some(key), Some(value)) => format!("{key}: {value}"),
        };
        let group = |(value, clusters): (_, Vec<_>)| Group {
            title: title(value),
            totals: Totals::of(&clusters),
            clusters,
        };
        let mut groups: Vec<Group> = by_value.into_iter().map(group).collect();
        groups.sort_by_key(|group| Reverse((group.totals.blocked, group.totals.unknown)));
        groups
    }

    pub fn by_minor(&self) -> BTreeMap<Minor, MinorCount> {
        let mut minors: BTreeMap<Minor, MinorCount> = BTreeMap::new();
        for entry in &self.clusters {
            let mut seen = BTreeSet::new();
            for group in entry.groups {
                let minor = Minor::of(group.version);
                let counts = minors.entry(minor).or_default();
                counts.nodes += u64::from(group.count);
                counts.must_move += if Some(minor) < entry.needs { group.count.into() } else { 0 };
                counts.clusters += usize::from(seen.insert(minor));
            }
        }
        minors
    }
}

/// Each fact once, with how much it concerns and in which of these clusters.
pub fn notes_of<'r>(clusters: impl IntoIterator<Item = &'r Entry<'r>>) -> Vec<(String, Vec<&'r str>)> {
    let mut facts: BTreeMap<_, (u64, Vec<&str>)> = BTreeMap::new();
    for entry in clusters {
        for note in &entry.notes {
            let (nodes, titles) = facts.entry((note.topic, &note.fact)).or_default();
            *nodes += u64::from(note.nodes);
            titles.push(&entry.title);
        }
    }
    let sentence =
        |fact, nodes, clusters| format!("{fact}: {} in {}", count(nodes, "node"), count(clusters, "cluster"));
    facts
        .into_iter()
        .map(|((_, fact), (nodes, titles))| (sentence(fact, nodes, titles.len()), titles))
        .collect()
}

impl<'a> Entry<'a> {
    fn of(cluster: &'a Cluster, target: Target) -> Self {
        let evidence = &cluster.evidence;
        let answer = target.ask(evidence);
        let census = evidence.trusted().ok();
        let target = target.for_cluster(evidence).ok();
        let needs = target.map(|target| evidence.skew_policy().oldest_kubelet(target));
        let pools = census.and(evidence.pools()).and_then(Result::ok);
        let mut entry = Self {
            context: cluster.context.as_deref(),
            namespace: cluster.namespace(),
            name: cluster.name(),
            title: cluster.title(),
            group: None,
            verdict: Safety::of(answer.status),
            message: answer.message,
            api_server: census.and_then(|census| census.api_server),
            target,
            needs,
            nodes: census.map(|census| census.total()),
            pools: needs.map(|needs| moves(&cluster.groups, pools, needs)).unwrap_or_default(),
            notes: Vec::new(),
            remarks: Vec::new(),
            groups: &cluster.groups,
        };
        entry.remarks = entry.find_remarks(evidence);
        entry
    }

    fn find_remarks(&self, evidence: &Evidence) -> Vec<String> {
        if self.verdict == Safety::Safe {
            return Vec::new();
        }
        let (Ok(census), Some(target), false) = (evidence.trusted(), self.target, self.pools.is_empty())
        else {
            let is_past = self.target.is_some_and(|target| self.api_server.map(Minor::of) > Some(target));
            return vec![if is_past {
                "It is past this version already.".into()
            } else {
                self.message.clone()
            }];
        };
        let pools = evidence.pools().transpose();
        let known = pools.clone().ok().flatten();
        let templates = known.into_iter().flat_map(Pools::templates).map(|(_, version)| version.minor());
        let newest = templates.chain(census.newest.map(Minor::of)).max().filter(|newest| *newest > target);
        let remarks = [
            newest
                .map(|newest| format!("Some nodes or pools are on {newest}, which is newer than {target}.")),
            why_incomplete(census),
            pools.map_or_else(Some, |pools| pools?.why_incomplete()).map(|unknown| unknown.message),
            known.and_then(Pools::why_list_is_short),
        ];
        remarks.into_iter().flatten().collect()
    }

    fn nodes_to_move(&self) -> u64 {
        self.pools.iter().map(|pool| u64::from(pool.nodes)).sum()
    }

    /// Such as `1.34 to 1.35`.
    pub fn upgrade(&self) -> String {
        match (self.api_server.map(Minor::of), self.target) {
            (Some(from), Some(to)) if from < to => format!("{from} to {to}"),
            (Some(from), _) => format!("at {from}"),
            (None, Some(to)) => format!("to {to}"),
            (None, None) => "unknown".into(),
        }
    }

    /// Where its pools must go. A kubelet may not pass the API server, so a long way takes several steps.
    pub fn destination(&self) -> String {
        match (self.needs, self.api_server.map(Minor::of)) {
            (Some(needs), Some(api_server)) if needs > api_server => format!("{needs} or newer, in steps"),
            (Some(needs), _) => format!("{needs} or newer"),
            (None, _) => String::new(),
        }
    }
}

/// The oldest first.
fn moves<'a>(groups: &'a [PoolGroup], pools: Option<&'a Pools>, needs: Minor) -> Vec<Move<'a>> {
    let mut moves: BTreeMap<Option<&str>, Move> = BTreeMap::new();
    for group in groups.iter().filter(|group| Minor::of(group.version) < needs) {
        let pool = moves.entry(group.grouping.pool.as_deref()).or_default();
        pool.nodes = pool.nodes.saturating_add(group.count);
        pool.oldest = pool.oldest.into_iter().chain([group.version]).min();
    }
    for (pool, version) in
        pools.into_iter().flat_map(Pools::templates).filter(|(_, version)| version.minor() < needs)
    {
        moves.entry(Some(&pool.name)).or_default().template.get_or_insert(version);
    }
    let mut moves: Vec<Move> = moves.into_iter().map(|(name, pool)| Move { name, ..pool }).collect();
    moves.sort_by_key(|pool| pool.oldest.or(pool.template.map(TemplateVersion::at_most)));
    moves
}

impl Move<'_> {
    pub fn title(&self) -> &str {
        self.name.unwrap_or("(no pool)")
    }

    /// Such as `3 nodes from 1.31.2, template 1.31`.
    pub fn describe(&self) -> String {
        let nodes = self.oldest.map(|oldest| format!("{} from {oldest}", count(self.nodes, "node")));
        let template = self.template.map(|template| format!("template {template}"));
        Vec::from_iter(nodes.into_iter().chain(template)).join(", ")
    }
}

impl Totals {
    fn of(clusters: &[&Entry]) -> Self {
        let with = |verdict| clusters.iter().filter(|entry| entry.verdict == verdict).count();
        Self {
            clusters: clusters.len(),
            safe: with(Safety::Safe),
            blocked: with(Safety::Blocked),
            unknown: with(Safety::Unknown),
            pools: clusters.iter().map(|entry| entry.pools.len()).sum(),
            nodes: clusters.iter().map(|entry| entry.nodes_to_move()).sum(),
        }
    }

    pub fn sentence(&self) -> String {
        let Self { safe, blocked, unknown, .. } = self;
        let work =
            format!(" To move first: {} with {}.", count(self.pools, "pool"), count(self.nodes, "node"));
        let work = if self.pools > 0 { &work } else { "" };
        format!(
            "{}: {blocked} blocked, {unknown} cannot tell, {safe} safe.{work}",
            count(self.clusters, "cluster")
        )
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::cluster::tests::cluster;

    pub fn report(clusters: &[Cluster]) -> Report<'_> {
        let calendar = Calendar::parse(Calendar::BUILT_IN.as_bytes()).unwrap();
        Report::new(clusters, Target::Next, Some("team"), &calendar, "2026-12-26T00:00:00Z".parse().unwrap())
    }

    /// A blocked cluster that has `text` wherever a guest or a user can put some.
    pub fn saying(text: &str) -> [Cluster; 2] {
        let mut blocked = cluster(&["1.30.0"], &[]);
        blocked.groups[0].grouping.pool = Some(text.into());
        blocked.labels.insert("team".into(), text.into());
        blocked.context = Some(text.into());
        [blocked, Cluster::failed_context(text.into())]
    }

    #[test]
    fn a_pool_to_move_hides_no_other_obstacle() {
        let clusters = [cluster(&["1.30.0", "1.36.0", "fake"], &[""])];
        let remarks = report(&clusters).clusters.remove(0).remarks.join(" ");
        assert!(
            ["newer than 1.35", "does not parse", "cannot be told"].iter().all(|part| remarks.contains(part)),
            "{remarks}"
        );
    }

    #[test]
    fn the_worst_comes_first_with_the_pools_that_must_move() {
        let clusters = [
            cluster(&["1.33.0"], &["1.32"]),
            cluster(&["1.33.0"], &[""]),
            cluster(&["1.33.0"], &["1.33", "1.31"]),
            cluster(&["1.30.4", "1.31.0", "1.34.0"], &["1.30.4"]),
        ];
        let report = report(&clusters);
        let shown = report.clusters.iter().map(|entry| json!([entry.verdict, entry.pools]));
        let with_nodes = json!([
            {"name": "pool-0", "nodes": 1, "oldest": "1.30.4", "template": "1.30.4"},
            {"name": null, "nodes": 1, "oldest": "1.31.0"},
        ]);
        assert_eq!(
            Vec::from_iter(shown),
            [
                json!(["blocked", with_nodes]),
                json!(["blocked", [{"name": "pool-1", "nodes": 0, "oldest": null, "template": "1.31"}]]),
                json!(["unknown", []]),
                json!(["safe", []]),
            ]
        );
        let sentence = "4 clusters: 2 blocked, 1 cannot tell, 1 safe. To move first: 3 pools with 2 nodes.";
        assert_eq!(report.totals().sentence(), sentence);
        let by_minor =
            report.by_minor().into_values().map(|minor| (minor.nodes, minor.must_move, minor.clusters));
        assert_eq!(Vec::from_iter(by_minor), [(1, 1, 1), (1, 1, 1), (3, 0, 3), (1, 0, 1)]);
    }
}
