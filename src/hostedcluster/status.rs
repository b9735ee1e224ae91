//! The one writer of a HostedCluster's status, Events and series.

use chrono::{DateTime, Utc};
use plimsoll_api::HostedCluster;
use plimsoll_api::conditions::{
    self, Condition, ConditionStatus, MINIMUM_KUBELET_VERSION_SATISFIED, VALID_CONFIGURATION, reasons,
};

use super::{Evidence, metrics, verdict};
use crate::k8s::conditions::merge;
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::{Error, Lanes, Tracked};
use crate::mode::Mode;
use crate::telemetry::series::Series;

const FIELD_MANAGER: &str = "plimsoll-hcp";
const WENT_BACKWARDS: &str = "OldestKubeletWentBackwards";

/// What is to be said about a cluster.
pub struct Findings {
    /// `None` withdraws the oldest version and the kubelet series.
    pub evidence: Option<Evidence>,
    /// The verdicts, and the conditions of the guest's other controllers.
    pub conditions: Vec<Condition>,
    /// `None` leaves what is stored.
    pub version: Option<plimsoll_api::release::VersionStatus>,
}

pub struct StatusWriter<'a> {
    mode: Mode,
    lanes: &'a Lanes,
    is_relayed: &'a dyn Fn(&str) -> bool,
    outbox: Outbox,
    series: Series,
    last_rollback: Option<DateTime<Utc>>,
}

impl<'a> StatusWriter<'a> {
    pub fn new(
        mode: Mode,
        lanes: &'a Lanes,
        is_relayed: &'a dyn Fn(&str) -> bool,
        outbox: Outbox,
        series: Series,
    ) -> Self {
        Self { mode, lanes, is_relayed, outbox, series, last_rollback: None }
    }

    pub async fn write(
        &mut self,
        hc: &Tracked<HostedCluster>,
        read: &HostedCluster,
        findings: Findings,
    ) -> Result<bool, Error> {
        let (mode, now) = (self.mode, Utc::now());
        let Findings { evidence, conditions: ours, version } = findings;
        let is_ours = |type_: &str| verdict::is_verdict(mode, type_) || (self.is_relayed)(type_);

        let mut wanted = read.clone();
        wanted.status.conditions =
            merge(&read.status.conditions, is_ours, &ours, read.metadata.generation, now);
        wanted.status.version = version.or(wanted.status.version);
        let oldest = evidence.as_ref().and_then(|evidence| evidence.oldest);
        mode.set_oldest(&mut wanted, oldest);

        // One request a pass, so that each Event follows the write that it tells of.
        if wanted.status != read.status {
            wanted.metadata = read.metadata.clone();
        }

        let rollback = mode.oldest(read).zip(mode.oldest(&wanted)).filter(|(was, is)| is < was);
        self.last_rollback = rollback.map(|_| now).or(self.last_rollback);
        // Before the write: alerts must fire even if the status cannot be stored.
        let last_rollback =
            self.last_rollback.map(|time| metrics::LAST_ROLLBACK.sample(&[], time.timestamp() as f64));
        self.series.replace(
            evidence
                .iter()
                .flat_map(metrics::of_evidence)
                .chain(metrics::of_conditions(&ours))
                .chain(last_rollback),
        );

        let had_answer =
            |condition: &Condition| is_ours(&condition.type_) && condition.status != ConditionStatus::Unknown;
        let client = self.lanes.pick(read.status.conditions.iter().any(had_answer));
        if !hc.update(client, FIELD_MANAGER, read, &wanted).await? {
            return Ok(false);
        }
        let went_backwards = rollback.map(|(was, is)| {
            Notice::warning(WENT_BACKWARDS, format!("The oldest kubelet went from {was} back to {is}: a node joined or restarted with an older version."))
        });
        for notice in ours
            .iter()
            .filter_map(|condition| announce(&read.status.conditions, condition))
            .chain(went_backwards)
        {
            self.outbox.post(&self.lanes.events, read, notice);
        }
        Ok(true)
    }
}

/// An Event for each change of verdict. Of a new cluster's first conditions, only the main one is news.
fn announce(stored: &[Condition], new: &Condition) -> Option<Notice> {
    let old = conditions::find(stored, &new.type_);
    let is_news = match old.filter(|old| old.reason != reasons::WAITING_FOR_CENSUS) {
        Some(old) => (old.status, &old.reason) != (new.status, &new.reason),
        None if new.reason == reasons::WAITING_FOR_CENSUS => false,
        None => {
            new.type_ == MINIMUM_KUBELET_VERSION_SATISFIED
                || new.status == ConditionStatus::False && !is_by_choice(new)
        }
    };
    let notice = if new.status == ConditionStatus::True || is_by_choice(new) {
        Notice::normal
    } else {
        Notice::warning
    };
    (is_news && new.type_ != VALID_CONFIGURATION)
        .then(|| notice(&new.reason, format!("{} is {}: {}", new.type_, new.status, new.message)))
}

fn is_by_choice(condition: &Condition) -> bool {
    condition.type_ == conditions::CLUSTER_VERSION_PROGRESSING
        || [
            reasons::RETRIEVING_PAYLOAD,
            reasons::NO_MINIMUM,
            reasons::ENFORCEMENT_OFF,
            reasons::WARN_ONLY,
            reasons::RECONCILIATION_PAUSED,
        ]
        .contains(&condition.reason.as_str())
}
