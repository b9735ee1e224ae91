//! `plimsoll plan`.

mod steps;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use plimsoll_api::Version;
use serde::Serialize;

use self::steps::Plan;
use super::calendar::CalendarArgs;
use super::cluster::Cluster;
use super::first_contact::flag;
use super::output::{self, FormatArgs};
use super::sources::{ClusterArgs, Depth};
use super::target::Target;
use crate::hostedcluster::verdict;
use crate::kubelet::calendar::Calendar;
use crate::kubelet::{Minor, floor};

/// Lay out an upgrade, one minor at a time, with the pools that must move before each hop
///
/// With a name, it reads the guest through its kubeconfig Secret. With -A or -l, it reads only what the
/// manager has stored. Exits 3 if some version is unknown, because the plan may then be incomplete.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  plimsoll plan clusters/prod --to 1.36\n  plimsoll plan -A --to next\n  \
                        plimsoll plan --nodes nodes.json --from 1.33 --to 1.36"
)]
pub struct Args {
    /// The Kubernetes version to reach, or `next`
    #[arg(long, value_name = "VERSION")]
    to: Target,
    /// The control plane's version today [default: the API server's; for a file, the newest kubelet's]
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    from: Option<Version>,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    calendar: CalendarArgs,
    #[command(flatten)]
    format: FormatArgs,
}

#[derive(Serialize)]
struct Plans<'a> {
    clusters: Vec<Plan<'a>>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let calendar = args.calendar.load()?;
    let command = [vec!["plan".into()], flag("--to", Some(args.to)), flag("--from", args.from)].concat();
    args.clusters.ensure_named(&command).await?;
    let found = args.clusters.open(Depth::Nodes, command)?.read_upgradable().await?;
    found.messages.iter().for_each(|message| output::note(message));

    if let (false, [cluster]) = (args.clusters.asks_for_many(), &found.clusters[..]) {
        let plan = args.plan(cluster, &calendar)?;
        if let Some((from, to)) = plan.from.zip(plan.to) {
            ensure!(to >= from, "the control plane is at {from}, which is past {to}");
        }
        output::print(&args.format.render(&plan, |_| text::of_one(&plan))?)?;
        return Ok(super::unless_incomplete(plan.why_incomplete.is_some()));
    }
    let plan = |cluster| {
        args.plan(cluster, &calendar).unwrap_or_else(|error| Plan::impossible(cluster, format!("{error:#}")))
    };
    let plans = Plans { clusters: found.clusters.iter().map(plan).collect() };
    output::print(&args.format.render(&plans, |_| text::of_many(&plans.clusters))?)?;
    let is_incomplete =
        plans.clusters.is_empty() || plans.clusters.iter().any(|plan| plan.why_incomplete.is_some());
    Ok(super::unless_incomplete(is_incomplete))
}

impl Args {
    fn plan<'a>(&self, cluster: &'a Cluster, calendar: &Calendar) -> Result<Plan<'a>> {
        let from = match (self.from, &cluster.own_nodes) {
            (Some(from), _) => Minor::of(from),
            (None, Some(nodes)) => nodes
                .control_plane("--from")?
                .context("the control plane's version is unknown: give --from")?,
            (None, None) => {
                verdict::api_servers(&cluster.evidence).map_err(|unknown| anyhow!(unknown.message))?.1
            }
        };
        Plan::new(cluster, from, self.to.starting_at(from), cluster.notes(calendar, Utc::now().date_naive()))
    }
}
