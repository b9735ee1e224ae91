//! `plimsoll check`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_api::Version;
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::{Condition, ConditionStatus};
use serde::Serialize;

use super::first_contact::flag;
use super::fleet::{Cluster, ClusterName, Reader, ScopeArgs, SelectionArgs};
use super::node_list::SourceArgs;
use super::output::{self, FormatArgs};
use super::unanswered;
use crate::kubelet::{Minor, Rule, SkewPolicy, floor};
use crate::message::{Verdict, count};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A floor to try, such as 1.32
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    minimum_kubelet_version: Option<Version>,
    /// A Kubernetes version to try for the control plane, such as 1.35
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    control_plane_version: Option<Version>,
}

impl TargetArgs {
    /// `subcommand` with these flags, as they could be typed again.
    pub fn command(&self, subcommand: &str) -> Vec<String> {
        let floor = flag("--minimum-kubelet-version", self.minimum_kubelet_version);
        [vec![subcommand.into()], floor, flag("--control-plane-version", self.control_plane_version)].concat()
    }

    pub fn rules(&self, policy: SkewPolicy) -> Vec<(&'static str, Rule)> {
        let minimum = self.minimum_kubelet_version.map(|floor| ("minimum", Rule::Minimum(floor)));
        let control_plane = self
            .control_plane_version
            .map(|version| ("control-plane", Rule::control_plane(policy, Minor::of(version))));
        minimum.into_iter().chain(control_plane).collect()
    }
}

/// Say whether the kubelets allow a floor or a control-plane version
///
/// Exits 0 when it is safe, 1 when it is blocked, 3 when there is no telling, and 2 on bad usage or input.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  plimsoll check -A --control-plane-version 1.35\n  \
                        kubectl get nodes | plimsoll check --nodes - --minimum-kubelet-version 1.32")]
pub struct Args {
    /// The HostedCluster [default: all in the namespace]
    #[arg(value_name = "[NAMESPACE/]NAME")]
    name: Option<ClusterName>,
    #[command(flatten)]
    target: TargetArgs,
    /// Show progress until it is safe
    #[arg(long, conflicts_with = "nodes")]
    wait: bool,
    /// With --wait: give up after this long, with the exit code of the last answer
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    format: FormatArgs,
}

/// The worse is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Safety {
    Safe,
    Unknown,
    Blocked,
}

#[derive(Serialize)]
struct Outcome {
    verdict: Safety,
    /// Why there are no clusters or some are left out, or where the nodes came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    clusters: Vec<ClusterOutcome>,
}

#[derive(Serialize)]
struct ClusterOutcome {
    cluster: String,
    /// Of the guest's kubeconfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    verdict: Safety,
    /// Counted or not.
    nodes: Option<u32>,
    excluded: Option<u32>,
    checks: Vec<Condition>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        !args.target.rules(SkewPolicy::default()).is_empty(),
        "give --minimum-kubelet-version, --control-plane-version or both"
    );
    let reader = match args.source.is_direct() {
        true => {
            ensure!(
                !args.selection.all_namespaces && args.selection.selector.is_none(),
                "-A and -l choose HostedClusters, so they cannot go with --nodes or --guest-kubeconfig"
            );
            None
        }
        false => {
            ensure!(
                args.source.exclude_nodes.is_none(),
                "--exclude-nodes needs --nodes or --guest-kubeconfig: a HostedCluster has its own annotation"
            );
            Some(args.scope.reader(args.name.as_ref(), &args.selection)?)
        }
    };
    let started = Instant::now();
    let mut shown = String::new();
    loop {
        let outcome = match args.ask(reader.as_ref()).await {
            Err(error) if unanswered(&error) => Outcome::of(Vec::new(), Some(format!("{error:#}"))),
            outcome => outcome?,
        };
        if !args.wait
            || outcome.verdict == Safety::Safe
            || args.timeout.is_some_and(|timeout| started.elapsed() >= timeout)
        {
            output::print(&args.format.render(&outcome, |_| outcome.for_people())?)?;
            return Ok(ExitCode::from(outcome.verdict.exit_code()));
        }
        if outcome.progress() != shown {
            shown = outcome.progress();
            output::note(&format!("[{}s] {shown}", started.elapsed().as_secs()));
        }
        tokio::time::sleep(POLL).await;
    }
}

impl Args {
    async fn ask(&self, reader: Option<&Reader>) -> Result<Outcome> {
        let command = self.target.command("check");
        let Some(reader) = reader else {
            let node_list = self.source.read(None, &self.scope, &command).await?;
            let cluster = self.judge(node_list.source.clone(), Ok(&node_list.census()), node_list.policy);
            let cluster = ClusterOutcome { context: node_list.context.clone(), ..cluster };
            return Ok(Outcome::of(vec![cluster], Some(node_list.provenance())));
        };
        let mut clusters = reader.read().await.map_err(|error| self.source.advise(error, &command))?;
        let found = clusters.len();
        // Nobody upgrades a cluster that is being deleted, so it counts only if it is asked for by name.
        clusters.retain(|cluster| self.name.is_some() || !cluster.is_being_deleted);
        let message = match found - clusters.len() {
            0 => clusters.is_empty().then(|| reader.nothing_found()),
            deleted => Some(format!("Left out, because deletion has begun: {}.", count(deleted, "cluster"))),
        };
        let judge = |Cluster { key, evidence, .. }: &Cluster| {
            self.judge(
                key.to_string(),
                evidence.trusted(),
                self.source.skew_policy.unwrap_or(evidence.skew_policy()),
            )
        };
        Ok(Outcome::of(clusters.iter().map(judge).collect(), message))
    }

    fn judge(
        &self,
        cluster: String,
        census: Result<&KubeletCensus, Verdict>,
        policy: SkewPolicy,
    ) -> ClusterOutcome {
        let check = |(name, rule): (&str, Rule)| {
            census
                .as_ref()
                .map_or_else(|unknown| unknown.condition(name), |census| rule.ask(census).condition(name))
        };
        let checks: Vec<Condition> = self.target.rules(policy).into_iter().map(check).collect();
        let verdicts = checks.iter().map(|check| match check.status {
            ConditionStatus::True => Safety::Safe,
            ConditionStatus::False => Safety::Blocked,
            ConditionStatus::Unknown => Safety::Unknown,
        });
        let census = census.ok();
        let nodes = census.map(KubeletCensus::total);
        let excluded = census.map(|census| census.excluded);
        ClusterOutcome {
            cluster,
            context: None,
            verdict: verdicts.max().unwrap_or(Safety::Unknown),
            nodes,
            excluded,
            checks,
        }
    }
}

impl Safety {
    fn exit_code(self) -> u8 {
        match self {
            Self::Safe => 0,
            Self::Blocked => 1,
            Self::Unknown => super::CANNOT_TELL,
        }
    }

    fn painted(self) -> String {
        match self {
            Self::Safe => output::paint("safe", ConditionStatus::True),
            Self::Blocked => output::paint("blocked", ConditionStatus::False),
            Self::Unknown => output::paint("cannot tell", ConditionStatus::Unknown),
        }
    }
}

impl Outcome {
    /// No clusters at all is no evidence of safety.
    fn of(mut clusters: Vec<ClusterOutcome>, message: Option<String>) -> Self {
        clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.verdict));
        Self { verdict: clusters.first().map_or(Safety::Unknown, |worst| worst.verdict), message, clusters }
    }

    fn for_people(&self) -> String {
        let mut lines = Vec::from_iter(self.message.as_deref().map(output::safe));
        for cluster in &self.clusters {
            let nodes = cluster.nodes.map(|nodes| format!(" ({})", count(nodes, "node"))).unwrap_or_default();
            lines.push(format!("{}{nodes}: {}", output::safe(&cluster.cluster), cluster.verdict.painted()));
            lines.extend(cluster.checks.iter().map(|check| format!("  {}", output::safe(&check.message))));
        }
        lines.dedup();
        match self.clusters.len() {
            0 => lines.push(self.verdict.painted()),
            1 => {}
            _ => lines.push(format!("\n{}: {}", self.verdict.painted(), self.tally())),
        }
        lines.join("\n") + "\n"
    }

    fn tally(&self) -> String {
        let safe = self.clusters.iter().filter(|cluster| cluster.verdict == Safety::Safe).count();
        format!("{safe} of {} safe.", count(self.clusters.len(), "cluster"))
    }

    fn progress(&self) -> String {
        let Some(worst) = self.clusters.first() else { return self.message.clone().unwrap_or_default() };
        let obstacle = worst.checks.iter().find(|check| check.status != ConditionStatus::True);
        format!(
            "{} Waiting for {}: {}",
            self.tally(),
            worst.cluster,
            obstacle.map_or("", |check| &check.message)
        )
    }
}
