//! Runs the checks on many guests side by side, for `preflight` and `report --preflight`.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::cli::clusters::ClusterReader;
use crate::cli::{output, progress};
use crate::preflight::{self, Check, Guest, Options};
use crate::settings::period;
use crate::verdict::explain;
use crate::view::check::Question;
use crate::view::checked::Checked;
use crate::view::{Cluster, Target};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Preflight checks to leave out
    #[arg(long, value_enum, value_name = "CHECK", value_delimiter = ',')]
    pub skip: Vec<Check>,
    /// How long one guest's preflight checks may take
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = period)]
    timeout: Duration,
}

impl CheckArgs {
    /// In the clusters' order. `on_result` is told each as it arrives.
    pub async fn run(
        &self,
        reader: &ClusterReader<'_>,
        clusters: &[Cluster],
        target: Target,
        on_result: impl Fn(&Checked),
    ) -> Vec<Checked> {
        progress::with_bar(clusters.iter().map(|cluster| self.check(reader, cluster, target)), on_result)
            .await
    }

    async fn check(&self, reader: &ClusterReader<'_>, cluster: &Cluster, target: Target) -> Checked {
        let deadline = Instant::now() + self.timeout;
        let read = match timeout_at(deadline, reader.read_guest(cluster)).await {
            Ok(read) => read.map_err(|error| format!("{}.", format!("{error:#}").trim_end_matches('.'))),
            Err(_) => Err("The guest did not answer within --timeout.".into()),
        };
        // Without the guest, what the manager has stored may still answer for the kubelets.
        let evidence = match &read {
            Ok((_, nodes)) => cluster.evidence.clone().with_own_census(nodes.census(), &nodes.groups()),
            Err(cause) if cluster.namespace().is_none() => Cluster::failed_context(cause.clone()).evidence,
            Err(_) => cluster.evidence.clone(),
        };
        let answers = Question { floor: None, target: Some(target) }.answers(&evidence);
        let mut answers = Vec::from_iter(answers.into_iter().map(|(.., verdict)| verdict));
        if read.is_ok() {
            cluster.withhold_if_unconfirmed(&mut answers);
        }
        let (assessment, to) = (evidence.assess(), target.for_cluster(evidence.inventory().ok()));

        let read = read.map(|(client, nodes)| (client.with_memory_limit(), nodes));
        let guest = read.as_ref().map_err(Clone::clone).and_then(|(client, nodes)| {
            let assessment = assessment.as_ref().map_err(ToString::to_string)?;
            Ok(Guest { client, nodes: &nodes.nodes, assessment, target: to.ok_or(explain::NO_API_SERVER)? })
        });
        let options = Options { skip: &self.skip, deadline };
        let checks = preflight::run(guest.as_ref().map_err(String::as_str), &answers, &options).await;
        Checked::new(cluster, evidence.running_minor(), to, checks)
    }
}

/// For a format that is printed only at the end.
pub fn note_verdict(checked: &Checked) {
    output::note(&format!("{}: {}", checked.title, explain::word(checked.verdict)));
}
