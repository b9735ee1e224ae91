//! `plimsoll check`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::conditions::{Condition, ConditionStatus};
use serde::Serialize;

use super::cluster::{Cluster, Identity};
use super::output::{self, FormatArgs};
use super::sources::{ClusterArgs, Depth};
use super::target::{Safety, TargetArgs};
use super::unanswered;
use crate::hostedcluster::verdict;
use crate::kubelet::Rule;
use crate::message::count;

const POLL: Duration = Duration::from_secs(1);

/// Say whether the kubelets and node pools allow a floor or a control-plane version
///
/// Exits 0 when it is safe, 1 when it is blocked, 3 when there is no telling, and 2 on bad usage or input.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  plimsoll check -A --to next\n  \
                        kubectl get nodes | plimsoll check --nodes - --minimum-kubelet-version 1.32")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Show progress until it is safe
    #[arg(long, conflicts_with = "nodes")]
    wait: bool,
    /// With --wait: give up after this long, with the exit code of the last answer
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    format: FormatArgs,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    #[serde(skip)]
    title: String,
    verdict: Safety,
    /// Counted or not.
    nodes: Option<u32>,
    excluded: Option<u32>,
    checks: Vec<Condition>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(!args.target.is_empty(), "give --minimum-kubelet-version, --control-plane-version or both");
    args.clusters.source.ensure_knows_next(args.target.control_plane_version)?;
    let sources = args.clusters.open(Depth::Stored, args.target.command("check"))?;
    let started = Instant::now();
    let mut shown = String::new();
    loop {
        let outcome = match sources.read_upgradable().await {
            Ok(found) => Outcome::of(
                found.clusters.iter().map(|cluster| args.judge(cluster)).collect(),
                &found.messages,
            ),
            Err(error) if unanswered(&error) => Outcome::of(Vec::new(), &[format!("{error:#}")]),
            Err(error) => return Err(error),
        };
        if !args.wait
            || outcome.verdict == Safety::Safe
            || args.timeout.is_some_and(|timeout| started.elapsed() >= timeout)
        {
            output::print(&args.format.render(&outcome, |_| outcome.for_people())?)?;
            return Ok(ExitCode::from(exit_code(outcome.verdict)));
        }
        if outcome.progress() != shown {
            shown = outcome.progress();
            output::note(&format!("[{}s] {shown}", started.elapsed().as_secs()));
        }
        tokio::time::sleep(POLL).await;
    }
}

impl Args {
    fn judge(&self, cluster: &Cluster) -> ClusterOutcome {
        let evidence = &cluster.evidence;
        let minimum = self.target.minimum_kubelet_version;
        let minimum = minimum.map(|floor| verdict::ask(evidence, Rule::Minimum(floor)).condition("minimum"));
        let control_plane = self.target.control_plane_version;
        let control_plane = control_plane.map(|target| target.ask(evidence).condition("control-plane"));
        let checks: Vec<Condition> = minimum.into_iter().chain(control_plane).collect();

        let name = match &cluster.identity {
            Identity::Hosted(key) => key.to_string(),
            Identity::Plain(source) => source.clone(),
            Identity::FailedContext => cluster.name().into(),
        };
        let census = evidence.trusted().ok();
        ClusterOutcome {
            title: if self.clusters.has_several_contexts() { cluster.title() } else { name.clone() },
            cluster: name,
            context: cluster.context.clone(),
            verdict: checks.iter().map(|check| Safety::of(check.status)).max().unwrap_or(Safety::Unknown),
            nodes: census.map(KubeletCensus::total),
            excluded: census.map(|census| census.excluded),
            checks,
        }
    }
}

fn exit_code(safety: Safety) -> u8 {
    match safety {
        Safety::Safe => 0,
        Safety::Blocked => 1,
        Safety::Unknown => super::CANNOT_TELL,
    }
}

fn painted(safety: Safety) -> String {
    let status = match safety {
        Safety::Safe => ConditionStatus::True,
        Safety::Blocked => ConditionStatus::False,
        Safety::Unknown => ConditionStatus::Unknown,
    };
    output::paint(safety.word(), status)
}

impl Outcome {
    /// No clusters at all is no evidence of safety.
    fn of(mut clusters: Vec<ClusterOutcome>, messages: &[String]) -> Self {
        clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.verdict));
        let message = (!messages.is_empty()).then(|| messages.join("\n"));
        Self { verdict: clusters.first().map_or(Safety::Unknown, |worst| worst.verdict), message, clusters }
    }

    fn for_people(&self) -> String {
        let mut lines =
            Vec::from_iter(self.message.iter().flat_map(|message| message.lines()).map(output::safe));
        for cluster in &self.clusters {
            let nodes = cluster.nodes.map(|nodes| format!(" ({})", count(nodes, "node"))).unwrap_or_default();
            lines.push(format!("{}{nodes}: {}", output::safe(&cluster.title), painted(cluster.verdict)));
            lines.extend(cluster.checks.iter().map(|check| format!("  {}", output::safe(&check.message))));
        }
        lines.dedup();
        match self.clusters.len() {
            0 => lines.push(painted(self.verdict)),
            1 => {}
            _ => lines.push(format!("\n{}: {}", painted(self.verdict), self.tally())),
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
            worst.title,
            obstacle.map_or("", |check| &check.message)
        )
    }
}
