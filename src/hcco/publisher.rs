//! Writes a guest's report to its HostedControlPlane.

use std::convert::Infallible;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::HostedControlPlane;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Environment;
use super::report::{Report, differ_only_in_detail};
use super::session::Plan;
use crate::k8s::{Error, Pacer, Tracked};
use crate::mode::Mode;

const FIELD_MANAGER: &str = "plimsoll-hcco";
/// A rolling upgrade changes the counts all the time, and each write wakes every operator.
const DETAIL_INTERVAL: Duration = Duration::from_secs(2);
const CONFLICT_PATIENCE: Duration = Duration::from_secs(5);

/// How far the report on a HostedControlPlane can be trusted.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    /// It is from an earlier run, and the guest has not been read since.
    #[default]
    Inherited,
    /// A live observer agrees with it.
    Vouched,
    /// Nobody keeps it up to date, for the reason in this sentence.
    Lapsed(String),
}

/// How a separate `plimsoll hcco` tells the manager: on its Lease, in one word.
pub const STANDING_ANNOTATION: &str = "plimsoll.dev/standing";

impl Standing {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Inherited => "Inherited",
            Self::Vouched => "Vouched",
            Self::Lapsed(_) => "Lapsed",
        }
    }

    pub fn from_word(word: &str) -> Self {
        let known = [Self::Inherited, Self::Vouched].into_iter().find(|standing| standing.word() == word);
        known.unwrap_or_else(|| {
            Self::Lapsed("The cluster's plimsoll hcco cannot write its census. Check its log.".into())
        })
    }
}

pub(super) async fn publish(
    environment: &Environment,
    plan: &Plan,
    mut hcp: Tracked<HostedControlPlane>,
    mut report: watch::Receiver<Report>,
    standing: &watch::Sender<Standing>,
) -> Infallible {
    let mut pacer = Pacer::new("hcco");
    let (mut details_due, mut failing_since) = (Instant::now(), None);
    loop {
        pacer.begin().await;
        let mut postponed = None;
        if let Some(read) = hcp.read() {
            let (wanted, has_news) = {
                let report = report.borrow_and_update();
                (Box::new(report.applied_to(&read, environment, plan, Utc::now())), report.has_news())
            };
            postponed = Some(details_due)
                .filter(|due| *due > Instant::now() && can_wait(environment.mode, &read, &wanted));
            let outcome = match postponed {
                Some(_) => Ok(false),
                None => {
                    let client = environment.lanes.pick(environment.mode.census(&read).is_some());
                    Box::pin(hcp.update(client, FIELD_MANAGER, &read, &wanted)).await
                }
            };
            if outcome == Ok(true) {
                details_due = Instant::now() + DETAIL_INTERVAL;
            }
            failing_since = outcome.is_err().then(|| failing_since.unwrap_or_else(Instant::now));
            if let Some(now) = standing_after(&outcome, has_news, failing_since) {
                standing.send_if_modified(|standing| std::mem::replace(standing, now) != *standing);
            }
            pacer.end(&outcome);
        }
        tokio::select! {
            _ = report.changed() => {}
            () = hcp.changed() => {}
            () = pacer.due(postponed) => {}
        }
    }
}

fn standing_after(
    outcome: &Result<bool, Error>,
    has_news: bool,
    failing_since: Option<Instant>,
) -> Option<Standing> {
    match outcome {
        Ok(_) => Some(if has_news { Standing::Vouched } else { Standing::Inherited }),
        Err(error)
            if error.is_conflict()
                && failing_since.is_some_and(|since| since.elapsed() < CONFLICT_PATIENCE) =>
        {
            None
        }
        Err(error) => Some(Standing::Lapsed(format!(
            "The census cannot be written to the HostedControlPlane: {error}."
        ))),
    }
}

fn can_wait(mode: Mode, read: &HostedControlPlane, wanted: &HostedControlPlane) -> bool {
    let (Some(old), Some(new)) = (mode.census(read), mode.census(wanted)) else { return false };
    let mut rest = wanted.clone();
    mode.set_census(&mut rest, Some(old.clone()));
    old != new && differ_only_in_detail(&old, &new) && rest == *read
}
