//! Which API server versions answer at a guest's address.
//!
//! During an upgrade, a load balancer hands each connection to either version. So a version is
//! believed until it has been missing from many samples in a row.

use plimsoll_api::Version;
use serde::Deserialize;

use crate::k8s::{Client, Error};

/// With one old server among three, the chance of missing it this often is 1 in 17,000.
const MISSES_TO_FORGET: u8 = 24;
const MAX_MINORS: usize = 4;

/// For each minor, the highest patch seen and how many samples have missed it since.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiServers(Vec<(Version, u8)>);

impl ApiServers {
    /// Carries on from a stored census, so that a restart in mid-upgrade forgets neither version.
    pub fn resume(oldest: Option<Version>, newest: Option<Version>) -> Self {
        Self([oldest, newest].into_iter().flatten().map(|version| (version, 0)).collect())
    }

    pub fn sampled(&mut self, version: Version) {
        let same_minor = |known: &Version| (known.major, known.minor) == (version.major, version.minor);
        for (known, misses) in &mut self.0 {
            *misses = if *known == version { 0 } else { *misses + 1 };
            if same_minor(known) && (version > *known || *misses >= MISSES_TO_FORGET) {
                (*known, *misses) = (version, 0);
            }
        }
        self.0.retain(|(_, misses)| *misses < MISSES_TO_FORGET);
        if !self.0.iter().any(|(known, _)| same_minor(known)) {
            self.0.push((version, 0));
        }
        self.0.sort();
        if self.0.len() > MAX_MINORS {
            self.0.remove(1);
        }
    }

    /// Whether the last sample was all that is believed.
    pub fn is_settled(&self) -> bool {
        matches!(self.0[..], [(_, 0)])
    }

    pub fn newest(&self) -> Option<Version> {
        self.0.last().map(|(version, _)| *version)
    }

    /// `None` unless it differs from the newest.
    pub fn oldest(&self) -> Option<Version> {
        self.0.first().map(|(version, _)| *version).filter(|_| self.0.len() > 1)
    }
}

pub async fn ask_version(client: &Client) -> Result<Version, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        git_version: String,
        emulation_minor: Option<String>,
    }
    let info: Info = client.get("/version").await?;
    let binary = Version::from_reported(&info.git_version).ok_or(Error::Malformed("a Kubernetes version"))?;
    // A server that emulates an older minor is that minor, as far as kubelets go.
    let emulated =
        info.emulation_minor.and_then(|minor| minor.parse().ok()).filter(|minor| *minor < binary.minor);
    Ok(emulated.map_or(binary, |minor| Version::new(binary.major, minor, 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Version = Version::new(1, 33, 4);
    const NEW: Version = Version::new(1, 34, 1);

    #[test]
    fn two_minors_hold_steady_until_one_stops_answering() {
        let mut servers = ApiServers::resume(None, Some(OLD));
        for sample in [NEW, NEW, NEW, OLD].repeat(50) {
            servers.sampled(sample);
            assert_eq!((servers.oldest(), servers.newest()), (Some(OLD), Some(NEW)));
        }
        (0..MISSES_TO_FORGET).for_each(|_| servers.sampled(NEW));
        assert_eq!((servers.oldest(), servers.newest(), servers.is_settled()), (None, Some(NEW), true));
    }

    #[test]
    fn two_patches_do_not_flap_and_a_rollback_is_seen() {
        let patched = Version { patch: 2, ..NEW };
        let mut servers = ApiServers::default();
        for sample in [patched, NEW].repeat(50) {
            servers.sampled(sample);
            assert_eq!((servers.oldest(), servers.newest()), (None, Some(patched)));
        }
        (0..MISSES_TO_FORGET).for_each(|_| servers.sampled(NEW));
        assert_eq!(servers.newest(), Some(NEW));
    }
}
