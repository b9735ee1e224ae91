//! `spec.pausedUntil`, as HyperShift reads it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use plimsoll_api::annotations::PAUSED_UNTIL;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use plimsoll_featuregates::parse_go_bool;

/// A pause that is in force. The longer is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    Until(DateTime<Utc>),
    Indefinite,
}

impl Pause {
    pub fn of_cluster(hc: &HostedCluster, now: DateTime<Utc>) -> Option<Self> {
        Self::parse(hc.spec.paused_until.as_ref()?, now)
    }

    pub fn of_control_plane(hcp: &HostedControlPlane, now: DateTime<Utc>) -> Option<Self> {
        let values = [hcp.spec.paused_until.as_ref(), hcp.annotations().get(PAUSED_UNTIL)];
        values.into_iter().filter_map(|value| Self::parse(value?, now)).max()
    }

    /// A value that does not parse pauses nothing.
    fn parse(value: &str, now: DateTime<Utc>) -> Option<Self> {
        match parse_go_bool(value) {
            Some(paused) => paused.then_some(Self::Indefinite),
            None => DateTime::parse_from_rfc3339(value)
                .ok()
                .map(|time| time.to_utc())
                .filter(|time| *time > now)
                .map(Self::Until),
        }
    }

    /// When to look again. At most a minute away, because the wall clock can jump.
    pub fn review_at(self, now: DateTime<Utc>) -> Option<tokio::time::Instant> {
        let Self::Until(end) = self else { return None };
        Some(
            tokio::time::Instant::now()
                + (end - now).to_std().unwrap_or_default().min(Duration::from_secs(60)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_true_and_future_times_pause() {
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        assert_eq!(Pause::parse("True", now), Some(Pause::Indefinite));
        assert_eq!(
            Pause::parse("2026-01-01T12:00:00-01:00", now),
            Some(Pause::Until(now + chrono::TimeDelta::hours(1)))
        );
        for value in ["false", "", "2026-01-01T12:00:00Z", "2027-02-30T00:00:00Z", "yes"] {
            assert_eq!(Pause::parse(value, now), None, "{value}");
        }
    }
}
