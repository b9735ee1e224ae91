//! How far a kubelet may trail its API server. Only minors are compared.

use std::fmt;
use std::str::FromStr;

use plimsoll_api::Version;

/// A release series, such as 1.32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(u32, u32);

impl Minor {
    pub fn of(version: Version) -> Self {
        Self(version.major, version.minor)
    }

    pub fn next(self) -> Self {
        Self(self.0, self.1 + 1)
    }

    /// How many minors this is ahead of `other`, if they share a major.
    pub fn ahead_of(self, other: Self) -> Option<i64> {
        (self.0 == other.0).then(|| i64::from(self.1) - i64::from(other.1))
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl serde::Serialize for Minor {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SkewPolicy {
    #[default]
    Kubernetes,
    OpenShift,
    Minors(u8),
}

impl FromStr for SkewPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "kubernetes" => Ok(Self::Kubernetes),
            "openshift" => Ok(Self::OpenShift),
            number => number
                .parse()
                .map(Self::Minors)
                .map_err(|_| "use kubernetes, openshift or a number of minors".into()),
        }
    }
}

impl SkewPolicy {
    /// The oldest kubelet that an API server supports. It never falls as the API server rises.
    pub fn oldest_kubelet(self, api_server: Minor) -> Minor {
        let Minor(major, minor) = api_server;
        let allowed = match self {
            // A kubelet below 1.25 may trail by only two, so 1.28 is the first to allow three.
            Self::Kubernetes if minor < 28 => 2,
            Self::Kubernetes => 3,
            // 4.y is 1.(y+13), and allows two on even y.
            Self::OpenShift if minor < 36 => 1 + minor % 2,
            // 5.y is 1.(y+36). 4.23 is also 1.36, and agrees.
            Self::OpenShift => 1 + minor % 3,
            Self::Minors(minors) => minors.into(),
        };
        Minor(major, minor.saturating_sub(allowed))
    }

    /// The newest control plane that supports this kubelet.
    pub fn highest_control_plane(self, kubelet: Minor) -> Minor {
        let candidates = std::iter::successors(Some(kubelet), |minor| Some(minor.next()));
        candidates.take_while(|minor| self.oldest_kubelet(*minor) <= kubelet).last().unwrap_or(kubelet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(policy: SkewPolicy, minors: std::ops::RangeInclusive<u32>) -> Vec<u32> {
        minors.map(|minor| minor - policy.oldest_kubelet(Minor(1, minor)).1).collect()
    }

    #[test]
    fn kubernetes_allows_three_from_kubelet_1_25() {
        assert_eq!(allowed(SkewPolicy::Kubernetes, 26..=29), [2, 2, 3, 3]);
        assert_eq!(SkewPolicy::Kubernetes.highest_control_plane(Minor(1, 24)), Minor(1, 26));
        assert_eq!(SkewPolicy::Kubernetes.highest_control_plane(Minor(1, 25)), Minor(1, 28));
    }

    #[test]
    fn openshift_follows_its_long_term_releases() {
        // 4.20 to 4.22, then 4.23 or 5.0, then 5.1 to 5.3.
        assert_eq!(allowed(SkewPolicy::OpenShift, 33..=39), [2, 1, 2, 1, 2, 3, 1]);
        assert_eq!(SkewPolicy::OpenShift.highest_control_plane(Minor(1, 35)), Minor(1, 38));
    }

    #[test]
    fn the_oldest_supported_kubelet_never_falls() {
        for policy in
            [SkewPolicy::Kubernetes, SkewPolicy::OpenShift, SkewPolicy::Minors(0), SkewPolicy::Minors(255)]
        {
            assert!((0..300).map(|minor| policy.oldest_kubelet(Minor(1, minor))).is_sorted(), "{policy:?}");
        }
    }
}
