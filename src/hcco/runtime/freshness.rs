//! How far the report on a HostedControlPlane can be trusted.
//!
//! Every state but `Stale` has an end. Whoever keeps the report current must keep moving that end,
//! so code that is stuck or starved makes the report stale without having to do anything.

use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::guest::Reachability;
use crate::k8s::{Error, Key};

/// How long a change that could alter an answer may wait to be stored.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets a runner that is at work store its own, more exact, reason before its report expires.
const EXPIRY_MARGIN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    /// It is from an earlier run or connection, and the guest has not been read since.
    Unconfirmed,
    /// It matches what the guest shows. Counts and names may trail it, until their deadline.
    Current,
    /// It was current until then. A change is on its way to it.
    Updating {
        since: Instant,
    },
    Stale(Staleness),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Staleness {
    #[error("Waiting for a complete list of the guest's nodes, taken with the current settings.")]
    NotRead,
    #[error("The census cannot be written to the HostedControlPlane: {0}.")]
    WriteFailed(Error),
    #[error("A change in the guest has not been written to the HostedControlPlane in time.")]
    WriteOverdue,
    #[error("Plimsoll cannot follow the management cluster: {0}.")]
    ManagementWatchFailed(Error),
    #[error("No plimsoll hcco is renewing the Lease {0}. Start it, or check its log.")]
    NoHcco(Key),
    #[error("The cluster's plimsoll hcco cannot write its census. Check its log.")]
    HccoCannotWrite,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FreshUntil {
    pub freshness: Freshness,
    /// When it turns stale, unless there is news first.
    pub until: Option<Instant>,
}

impl FreshUntil {
    /// For a report that is only as fresh as both of these allow.
    pub fn and(&self, other: Self) -> Self {
        match (&self.freshness, &other.freshness) {
            (Freshness::Stale(_), _) => self.clone(),
            (_, Freshness::Stale(_)) => other,
            _ => Self { until: self.until.into_iter().chain(other.until).min(), ..other },
        }
    }
}

/// What ends a report, besides a change that is not stored.
#[derive(Clone, Default)]
pub enum Expiry {
    /// It claims nothing about the nodes.
    #[default]
    Never,
    /// The end of the guest's grace period.
    Guest(Weak<Reachability>),
    At(Instant, Staleness),
}

impl Expiry {
    pub(super) fn of_guest(reachability: &Rc<Reachability>) -> Self {
        Self::Guest(Rc::downgrade(reachability))
    }
}

#[derive(Clone)]
struct Facts {
    unconfirmed_since: Option<Instant>,
    /// The oldest change that may not have been stored, and the newest.
    unstored: Option<(Instant, Instant)>,
    /// By when the counts and names that are still to be stored must be.
    details_deadline: Option<Instant>,
    expiry: Expiry,
    fault: Option<Staleness>,
}

impl Facts {
    fn at(&self, grace: Duration, now: Instant) -> FreshUntil {
        let stale = |cause| FreshUntil { freshness: Freshness::Stale(cause), until: None };
        if let Some(fault) = &self.fault {
            return stale(fault.clone());
        }
        let expiry = match &self.expiry {
            Expiry::Never => None,
            Expiry::Guest(guest) => {
                let end = guest.upgrade().map_or(now, |guest| guest.deadline() + EXPIRY_MARGIN);
                Some((end, Staleness::NotRead))
            }
            Expiry::At(end, cause) => Some((*end, cause.clone())),
        };
        let ends = [
            expiry,
            self.unstored.map(|(oldest, _)| (oldest + WRITE_TIMEOUT, Staleness::WriteOverdue)),
            self.details_deadline.map(|deadline| (deadline, Staleness::WriteOverdue)),
            self.unconfirmed_since.map(|since| (since + grace + EXPIRY_MARGIN, Staleness::NotRead)),
        ];
        if let Some((_, cause)) = ends.iter().flatten().find(|(end, _)| *end <= now) {
            return stale(cause.clone());
        }
        let freshness = match (self.unconfirmed_since, self.unstored) {
            (Some(_), _) => Freshness::Unconfirmed,
            (None, Some((since, _))) => Freshness::Updating { since },
            (None, None) => Freshness::Current,
        };
        FreshUntil { freshness, until: ends.iter().flatten().map(|(end, _)| *end).min() }
    }
}

/// Clones share their facts, and each waits for changes on its own.
#[derive(Clone)]
pub struct FreshnessTracker {
    grace: Duration,
    facts: watch::Sender<Facts>,
    seen: watch::Receiver<Facts>,
}

impl FreshnessTracker {
    pub fn new(grace: Duration) -> Self {
        let facts = Facts {
            unconfirmed_since: Some(Instant::now()),
            unstored: None,
            details_deadline: None,
            expiry: Expiry::Never,
            fault: None,
        };
        let (facts, seen) = watch::channel(facts);
        Self { grace, facts, seen }
    }

    pub fn at(&self, now: Instant) -> FreshUntil {
        self.facts.borrow().at(self.grace, now)
    }

    /// [`Self::changed`] then waits for later news.
    pub fn mark_seen(&mut self) {
        self.seen.mark_unchanged();
    }

    /// Completes on news, but not when the time merely runs out.
    pub async fn changed(&mut self) {
        // It holds a sender, so this cannot fail.
        _ = self.seen.changed().await;
    }

    /// Something has been seen that could alter an answer.
    pub(super) fn saw_change(&self) {
        let now = Instant::now();
        self.update(|facts| facts.unstored = Some((facts.unstored.map_or(now, |(oldest, _)| oldest), now)));
    }

    /// `None` once the control plane holds the report's counts and names too.
    pub(super) fn set_details_deadline(&self, deadline: Option<Instant>) {
        self.update(|facts| facts.details_deadline = deadline);
    }

    /// The control plane holds all that had been seen at `as_of`, counts and names aside.
    pub fn confirm(&self, as_of: Instant, expiry: Expiry) {
        self.update(|facts| {
            let unstored = match facts.unstored {
                Some((_, newest)) if newest > as_of => Some((as_of, newest)),
                _ => None,
            };
            *facts = Facts { unconfirmed_since: None, unstored, expiry, fault: None, ..*facts };
        });
    }

    /// The guest has not been read since the stored report was written. A second call keeps the first deadline.
    pub fn unconfirm(&self, expiry: Expiry) {
        self.update(|facts| {
            let unconfirmed_since = facts.unconfirmed_since.or(Some(Instant::now()));
            *facts = Facts { unconfirmed_since, unstored: None, details_deadline: None, expiry, fault: None };
        });
    }

    pub fn fail(&self, cause: Staleness) {
        self.update(|facts| facts.fault = Some(cause));
    }

    fn update(&self, change: impl FnOnce(&mut Facts)) {
        let now = Instant::now();
        self.facts.send_if_modified(|facts| {
            let before = facts.at(self.grace, now);
            change(facts);
            let after = facts.at(self.grace, now);
            // A later deadline wakes nobody, because readers look again before the one that they know.
            let ends_sooner =
                after.until.is_some_and(|until| before.until.is_none_or(|earlier| until < earlier));
            before.freshness != after.freshness || ends_sooner
        });
    }
}

/// The annotation in which a separate `plimsoll hcco` tells the manager its [`LeaseFreshness`], on its Lease.
pub const FRESHNESS_ANNOTATION: &str = "plimsoll.dev/standing";

/// [`Freshness`] as it is stored on a Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseFreshness {
    Unconfirmed,
    Current,
    Stale,
}

impl LeaseFreshness {
    /// The manager trusts a renewal for most of the Lease's duration, so little time is left for a write.
    const MAX_UPDATE_TIME: Duration = Duration::from_secs(2);

    pub fn of(freshness: &Freshness, now: Instant) -> Self {
        match freshness {
            Freshness::Current => Self::Current,
            Freshness::Updating { since } if now < *since + Self::MAX_UPDATE_TIME => Self::Current,
            Freshness::Updating { .. } | Freshness::Unconfirmed | Freshness::Stale(Staleness::NotRead) => {
                Self::Unconfirmed
            }
            Freshness::Stale(_) => Self::Stale,
        }
    }

    /// These spellings are shared with other releases.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unconfirmed => "Inherited",
            Self::Current => "Vouched",
            Self::Stale => "Lapsed",
        }
    }

    pub fn parse(word: &str) -> Self {
        [Self::Unconfirmed, Self::Current]
            .into_iter()
            .find(|known| known.as_str() == word)
            .unwrap_or(Self::Stale)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const GRACE: Duration = Duration::from_secs(60);
    const SECOND: Duration = Duration::from_secs(1);

    /// The state now, and for how many seconds it lasts if nobody does anything.
    fn state(tracker: &FreshnessTracker) -> (Freshness, Option<u64>) {
        let now = Instant::now();
        let FreshUntil { freshness, until } = tracker.at(now);
        if let Some(until) = until {
            assert!(matches!(tracker.at(until).freshness, Freshness::Stale(_)));
        }
        (freshness, until.map(|until| (until - now).as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn an_earlier_report_stands_for_one_grace_period_however_often_the_session_restarts() {
        let tracker = FreshnessTracker::new(GRACE);
        advance(GRACE).await;
        tracker.unconfirm(Expiry::Never);
        assert_eq!(state(&tracker), (Freshness::Unconfirmed, Some(3)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_report_is_current_only_while_the_guest_answers_and_is_watched() {
        let tracker = FreshnessTracker::new(GRACE);
        let guest = Rc::new(Reachability::new(&Key::new("freshness", "test"), GRACE));
        tracker.confirm(Instant::now(), Expiry::of_guest(&guest));
        advance(GRACE / 2).await;
        assert_eq!(state(&tracker), (Freshness::Current, Some(33)));
        guest.watched();
        assert_eq!(state(&tracker), (Freshness::Current, Some(63)));
        drop(guest);
        assert_eq!(state(&tracker), (Freshness::Stale(Staleness::NotRead), None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_must_be_stored_in_time_and_a_write_covers_only_what_came_before_it() {
        let tracker = FreshnessTracker::new(GRACE);
        tracker.confirm(Instant::now(), Expiry::Never);
        let first_change = Instant::now();
        tracker.saw_change();
        advance(SECOND).await;
        let write_began = Instant::now();
        advance(SECOND * 3).await;
        tracker.saw_change();
        assert_eq!(state(&tracker), (Freshness::Updating { since: first_change }, Some(6)));

        tracker.confirm(write_began, Expiry::Never);
        assert_eq!(state(&tracker), (Freshness::Updating { since: write_began }, Some(7)));
        tracker.confirm(Instant::now(), Expiry::Never);
        assert_eq!(state(&tracker), (Freshness::Current, None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_confirmation_does_not_move_the_deadline_for_counts_and_names() {
        let tracker = FreshnessTracker::new(GRACE);
        tracker.set_details_deadline(Some(Instant::now() + GRACE));
        advance(SECOND).await;
        tracker.confirm(Instant::now(), Expiry::Never);
        assert_eq!(state(&tracker), (Freshness::Current, Some(59)));
        advance(GRACE).await;
        tracker.confirm(Instant::now(), Expiry::Never);
        assert_eq!(state(&tracker), (Freshness::Stale(Staleness::WriteOverdue), None));
        tracker.set_details_deadline(None);
        assert_eq!(state(&tracker), (Freshness::Current, None));
    }

    #[test]
    fn a_lease_says_current_only_in_the_released_word_for_it() {
        let now = Instant::now();
        for (freshness, word) in [
            (Freshness::Current, "Vouched"),
            (Freshness::Updating { since: now }, "Vouched"),
            (Freshness::Updating { since: now - SECOND * 2 }, "Inherited"),
            (Freshness::Unconfirmed, "Inherited"),
            (Freshness::Stale(Staleness::WriteOverdue), "Lapsed"),
        ] {
            assert_eq!(LeaseFreshness::of(&freshness, now).as_str(), word);
            assert_eq!(LeaseFreshness::parse(word).as_str(), word);
        }
        assert_eq!(LeaseFreshness::parse(""), LeaseFreshness::Stale);
    }
}
