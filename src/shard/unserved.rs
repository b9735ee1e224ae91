//! The clusters that discovery has missed, as a shard's Lease lists them. No I/O.

use serde::{Deserialize, Serialize};

use crate::k8s::Key;
use crate::message::printable;

/// They must fit in an annotation.
const MAX_LISTED: usize = 200;

/// A source that should have a HostedCluster and has none, or a kind that may hide some.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", self.explain())]
pub struct Unserved {
    /// Empty for all.
    pub namespace: String,
    /// Empty where the clusters cannot be named.
    pub name: String,
    pub provider: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    NoHostedCluster,
    NameTaken,
    /// Why its kind cannot be listed, as a sentence.
    Unlisted(String),
    /// The Lease cannot hold them all.
    TooMany,
    /// Never stored: no live Lease says what this part of the fleet holds.
    NoManager,
}

impl Cause {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoHostedCluster => "NoHostedCluster",
            Self::NameTaken => "NameTaken",
            Self::Unlisted(_) => "Unlisted",
            Self::TooMany => "TooMany",
            Self::NoManager => "NoManager",
        }
    }
}

impl Unserved {
    pub fn new(key: &Key, provider: &str, cause: Cause) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone(), provider: provider.into(), cause }
    }

    fn explain(&self) -> String {
        let provider = printable(&self.provider, 63);
        let opt_out = "or label it plimsoll.dev/discovery=false";
        match &self.cause {
            Cause::NoHostedCluster => format!("This {provider} cluster has no HostedCluster. If this lasts, see its Events for why, {opt_out}."),
            Cause::NameTaken => format!(
                "This {provider} cluster is not judged, because the HostedCluster of its name is another's. Add a \
                 HostedCluster for it by hand under another name, and label the source plimsoll.dev/discovery=false."
            ),
            Cause::Unlisted(cause) => format!(
                "Discovery may have missed {provider} clusters. {} Let the manager list them, or take {provider} out of --discover.",
                printable(cause, 700)
            ),
            Cause::TooMany => "More clusters have no HostedCluster than can be named. If this lasts, see the manager's log.".into(),
            Cause::NoManager => "Discovery may have missed clusters, because no live manager holds one of its shards. If this \
                                 lasts, check that Plimsoll is running."
                .into(),
        }
    }
}

pub(super) fn too_many() -> Unserved {
    Unserved::new(&Key::default(), "", Cause::TooMany)
}

pub(super) fn to_annotation(mut all: Vec<Unserved>) -> String {
    if all.len() > MAX_LISTED {
        all.truncate(MAX_LISTED);
        all.push(too_many());
    }
    serde_json::to_string(&all).unwrap_or_default()
}
