//! The versions that a command is asked about, and how its answers are ranked.

use std::fmt;
use std::str::FromStr;

use plimsoll_api::Version;
use plimsoll_api::conditions::ConditionStatus;
use serde::Serialize;

use super::first_contact::flag;
use crate::hostedcluster::{Evidence, verdict};
use crate::kubelet::floor::{self, InvalidFloor};
use crate::kubelet::{Minor, Rule};
use crate::message::Verdict;

/// A version for the control plane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// One minor above each cluster's API server.
    Next,
    Minor(Minor),
}

impl FromStr for Target {
    type Err = InvalidFloor;

    fn from_str(text: &str) -> Result<Self, InvalidFloor> {
        if text.trim().eq_ignore_ascii_case("next") {
            return Ok(Self::Next);
        }
        floor::parse(text).map(|version| Self::Minor(Minor::of(version)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Next => f.write_str("next"),
            Self::Minor(minor) => minor.fmt(f),
        }
    }
}

impl Target {
    pub fn starting_at(self, control_plane: Minor) -> Minor {
        match self {
            Self::Next => control_plane.next(),
            Self::Minor(minor) => minor,
        }
    }

    /// The error is an Unknown.
    pub fn for_cluster(self, evidence: &Evidence) -> Result<Minor, Verdict> {
        match self {
            Self::Next => verdict::api_servers(evidence).map(|(_, newest)| newest.next()),
            Self::Minor(minor) => Ok(minor),
        }
    }

    /// Whether the cluster's nodes and pools allow it.
    pub fn ask(self, evidence: &Evidence) -> Verdict {
        let ask = |minor| verdict::ask(evidence, Rule::control_plane(evidence.skew_policy(), minor));
        self.for_cluster(evidence).map_or_else(|unknown| unknown, ask)
    }
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A floor to try, such as 1.32
    #[arg(long, value_name = "VERSION", value_parser = floor::parse)]
    pub minimum_kubelet_version: Option<Version>,
    /// A Kubernetes version to try for the control plane, such as 1.35, or `next`
    #[arg(long, visible_alias = "to", value_name = "VERSION")]
    pub control_plane_version: Option<Target>,
}

impl TargetArgs {
    pub fn is_empty(&self) -> bool {
        self.minimum_kubelet_version.is_none() && self.control_plane_version.is_none()
    }

    /// `subcommand` with these flags, as they could be typed again.
    pub fn command(&self, subcommand: &str) -> Vec<String> {
        let floor = flag("--minimum-kubelet-version", self.minimum_kubelet_version);
        [vec![subcommand.into()], floor, flag("--control-plane-version", self.control_plane_version)].concat()
    }
}

/// The worse is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Safety {
    Safe,
    Unknown,
    Blocked,
}

impl Safety {
    pub fn of(status: ConditionStatus) -> Self {
        match status {
            ConditionStatus::True => Self::Safe,
            ConditionStatus::False => Self::Blocked,
            ConditionStatus::Unknown => Self::Unknown,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Unknown => "cannot tell",
            Self::Blocked => "blocked",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::{Bucket, NodeCounts};

    #[test]
    fn next_is_one_minor_above_the_api_server_and_is_never_guessed() {
        for (target, api_server, expected) in [
            ("next", Some("1.33.4"), Safety::Safe),
            ("NEXT", Some("1.34.0"), Safety::Blocked),
            ("next", None, Safety::Unknown),
            ("v1.34", None, Safety::Safe),
        ] {
            let mut census = [("node", Bucket::of("v1.31.0"))].into_iter().collect::<NodeCounts>().census();
            census.api_server = api_server.map(|version| version.parse().unwrap());
            let answer = target.parse::<Target>().unwrap().ask(&Evidence::without_settings(Ok(census)));
            assert_eq!(Safety::of(answer.status), expected, "{target} from {api_server:?}");
        }
    }
}
