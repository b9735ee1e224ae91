//! Finds the mode from the CRDs, and checks that they can hold what we will write.

use kube::core::ObjectMeta;
use plimsoll_api::annotations::{PART_OF, PLIMSOLL};
use plimsoll_api::{HostedCluster, HostedControlPlane, crds};
use plimsoll_featuregates::FeatureGates;
use serde::Deserialize;
use serde_json::Value;

use super::Mode;
use crate::k8s::path::{self, DEFINITIONS};
use crate::k8s::{Client, Error};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// Standalone if the HostedCluster CRD is Plimsoll's, else hypershift
    Auto,
    /// With Plimsoll's own CRDs, for guests from any provider
    Standalone,
    /// Beside a stock HyperShift operator
    Hypershift,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Undetected {
    #[error("the CRD {0} is not installed: install HyperShift, or for standalone mode run `{1}`")]
    Missing(String, String),
    #[error("cannot read the CRD {0}: {1}")]
    Unread(String, Error),
    /// Waiting will not help.
    #[error("{0}")]
    Unfit(String),
}

pub async fn detect(client: &Client, choice: Choice, gates: &FeatureGates) -> Result<Mode, Undetected> {
    #[derive(Deserialize)]
    struct Definition {
        metadata: ObjectMeta,
    }
    if choice == Choice::Hypershift {
        return Ok(Mode::Hypershift);
    }
    let name = crds::name_of::<HostedCluster>();
    let definition = match client.find_metadata::<Definition>(&path::member(DEFINITIONS, &name)).await {
        // A role confined to one namespace cannot read CRDs, and the flag has said what they are.
        Err(error) if error.is_forbidden() && choice == Choice::Standalone => return Ok(Mode::Standalone),
        found => present(&name, found, gates)?,
    };
    if definition.metadata.labels.unwrap_or_default().get(PART_OF).is_some_and(|value| value == PLIMSOLL) {
        let read = async |name: &str| {
            present::<Value>(name, client.find(&path::member(DEFINITIONS, name)).await, gates)
        };
        let control_planes = crds::name_of::<HostedControlPlane>();
        let (hc, hcp) = tokio::try_join!(read(&name), read(&control_planes))?;
        if is_slim(&hc) && is_slim(&hcp) {
            return check_fields(&name, &hc, gates)
                .and(check_fields(&control_planes, &hcp, gates))
                .map(|()| Mode::Standalone);
        }
    }
    match choice {
        Choice::Standalone => Err(Undetected::Unfit(format!(
            "the CRD {name} is not Plimsoll's, so standalone mode cannot work: use --mode hypershift. \
             Never apply Plimsoll's CRDs over HyperShift's"
        ))),
        _ => Ok(Mode::Hypershift),
    }
}

/// Our label survives when HyperShift's CRDs are applied over ours. Only theirs require fields.
fn is_slim(definition: &Value) -> bool {
    definition.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec/required").is_none()
}

fn check_fields(name: &str, installed: &Value, gates: &FeatureGates) -> Result<(), Undetected> {
    let missing = crds::missing_fields(installed, gates).join(", ");
    if missing.is_empty() {
        return Ok(());
    }
    let command = install_line(gates, "apply --server-side --force-conflicts");
    Err(Undetected::Unfit(format!("the CRD {name} lacks {missing}: update it with `{command}`")))
}

fn present<T>(name: &str, found: Result<Option<T>, Error>, gates: &FeatureGates) -> Result<T, Undetected> {
    let found = found.map_err(|error| Undetected::Unread(name.into(), error))?;
    // `create`, so that a line copied from an old log cannot replace HyperShift's CRDs.
    found.ok_or_else(|| Undetected::Missing(name.into(), install_line(gates, "create")))
}

fn install_line(gates: &FeatureGates, verb: &str) -> String {
    format!("plimsoll crds --feature-gates='{gates}' | kubectl {verb} -f -")
}
