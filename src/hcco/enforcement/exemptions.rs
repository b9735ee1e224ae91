//! The names that the policy lets through, and how often they may change. No I/O.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::policy::MAX_NAME_BYTES;
use crate::k8s::{Key, RateLimit};
use crate::kubelet::NodeCounts;

/// Each change rewrites the whole policy, and makes every API server compile it again. So there may
/// be three a second apart, and after that three a minute.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const STEADY_INTERVAL: Duration = Duration::from_secs(20);
const BURST: u32 = 3;
/// What a name takes in the policy besides itself: escaped quotes and a comma.
const BYTES_AROUND_NAME: usize = 5;

#[derive(Debug, PartialEq)]
pub enum Refresh {
    Unchanged,
    Changed,
    PostponedUntil(Instant),
}

pub struct Exemptions {
    /// Sorted. `None` if they do not fit in a policy.
    names: Option<Rc<[Rc<str>]>>,
    digest: Option<u64>,
    rate_limit: RateLimit,
    not_before: Instant,
}

impl Default for Exemptions {
    fn default() -> Self {
        let rate_limit = RateLimit::new(STEADY_INTERVAL * (BURST - 1));
        Self { names: None, digest: None, rate_limit, not_before: Instant::now() }
    }
}

impl Exemptions {
    pub fn names(&self) -> Option<Rc<[Rc<str>]>> {
        self.names.clone()
    }

    pub fn is_unset(&self) -> bool {
        self.digest.is_none()
    }

    /// For a policy that is about to be written anyway.
    pub fn refresh_now(&mut self, nodes: &NodeCounts) {
        let valid = || nodes.names().filter(|name| Key::is_name(name));
        let fits = valid().map(|name| name.len() + BYTES_AROUND_NAME).sum::<usize>() <= MAX_NAME_BYTES;
        self.names = fits.then(|| {
            let mut names: Vec<Rc<str>> = valid().cloned().collect();
            names.sort();
            names.into()
        });
        self.digest = Some(nodes.names_digest());
    }

    pub fn refresh(&mut self, nodes: &NodeCounts) -> Refresh {
        if self.digest == Some(nodes.names_digest()) {
            return Refresh::Unchanged;
        }
        let now = Instant::now();
        let allowed_at = self.rate_limit.blocked_until().unwrap_or(now).max(self.not_before);
        if allowed_at > now {
            return Refresh::PostponedUntil(allowed_at);
        }
        self.rate_limit.spend(STEADY_INTERVAL);
        self.not_before = now + MIN_INTERVAL;
        self.refresh_now(nodes);
        Refresh::Changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::Bucket;

    #[tokio::test(start_paused = true)]
    async fn a_lone_change_is_taken_at_once_and_churn_three_times_a_minute() {
        let mut nodes = NodeCounts::default();
        let mut exemptions = Exemptions::default();
        let mut changed_at = Vec::new();
        for second in 0..200 {
            if second < 100 || second == 150 {
                nodes.set(&format!("n{second}"), Bucket::Unreported);
            }
            nodes.set("n0", Bucket::of(&format!("1.33.{second}")));
            if exemptions.refresh(&nodes) == Refresh::Changed {
                changed_at.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(changed_at, [0, 1, 2, 20, 40, 60, 80, 100, 150]);
        assert_eq!(exemptions.names().unwrap().len(), 101);
    }

    #[test]
    fn names_are_valid_sorted_and_bounded() {
        let names = |names: Vec<String>| {
            let mut exemptions = Exemptions::default();
            exemptions.refresh_now(&names.iter().map(|name| (name, Bucket::Unreported)).collect());
            exemptions.names().map(|names| names.join(" "))
        };
        assert_eq!(names(["b", "\"]", "a"].map(Into::into).into()).unwrap(), "a b");
        assert_eq!(names((0..5000).map(|n| format!("{n:0250}")).collect()), None);
    }
}
