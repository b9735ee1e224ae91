//! Tracks for how long a control plane's counts and pool names have been out of date. No I/O.
//!
//! They are written less often than answers. But pools' verdicts and a topology's limit depend on them,
//! so they have a deadline too.

use kube::ResourceExt;
use plimsoll_api::HostedControlPlane;
use plimsoll_api::annotations::KUBELET_POOLS;
use plimsoll_api::census::KubeletCensus;
use tokio::time::Instant;

use crate::mode::Mode;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Details {
    census: Option<KubeletCensus>,
    pool_groups: Option<String>,
}

impl Details {
    /// Boxed, because every cluster's task has room for one, and few hold one.
    pub fn of(mode: Mode, hcp: &HostedControlPlane) -> Box<Self> {
        Box::new(Self {
            census: mode.census(hcp),
            pool_groups: hcp.annotations().get(KUBELET_POOLS).cloned(),
        })
    }
}

#[derive(Default)]
pub(super) struct PendingDetails {
    since: Option<Instant>,
    /// Those that were wanted at the last write.
    last_write: Option<Box<Details>>,
}

impl PendingDetails {
    /// Since when the stored details have been out of date, if they are.
    pub fn update(&mut self, stored: &Details, wanted: &Details, now: Instant) -> Option<Instant> {
        // While nodes keep changing, the two are never equal. A write that arrived then restarts the clock.
        if stored == wanted || self.last_write.as_deref() == Some(stored) {
            *self = Self::default();
        }
        self.since = (stored != wanted).then(|| self.since.unwrap_or(now));
        self.since
    }

    pub fn record_write(&mut self, wanted: Box<Details>) {
        self.last_write = Some(wanted);
    }
}

#[test]
fn only_a_write_that_arrives_restarts_the_clock() {
    let details = |text: &str| Details { pool_groups: Some(text.into()), ..Details::default() };
    let (start, mut pending) = (Instant::now(), PendingDetails::default());
    let at = |second| start + std::time::Duration::from_secs(second);
    // In each second: what is stored, what is wanted, since when they differ, and whether a write follows.
    let steps = [
        ("a", "a", None, false),
        ("a", "b", Some(1), true),
        ("a", "c", Some(1), true),
        ("a", "d", Some(1), false),
        ("c", "e", Some(4), false),
        ("c", "f", Some(4), true),
        ("f", "f", None, false),
    ];
    for (second, (stored, wanted, since, writes)) in (0..).zip(steps) {
        assert_eq!(pending.update(&details(stored), &details(wanted), at(second)), since.map(at), "{second}");
        if writes {
            pending.record_write(details(wanted).into());
        }
    }
}
