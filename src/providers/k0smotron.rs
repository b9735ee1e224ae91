//! k0smotron's Clusters.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::source::cluster_api_if_owned_by;
use super::{Phase, Provider, Source};
use crate::k8s::Error;
use crate::k8s::decode::parse;
use crate::k8s::optional::{Kind, Object};

/// k0s supports workers one minor behind, where Kubernetes supports three.
pub const SKEW_LIMIT: u8 = 1;

pub const CLUSTER: Kind<Source> = Kind {
    kind: "Cluster",
    group: "k0smotron.io",
    plural: "clusters",
    versions: &["v1beta2", "v1beta1"],
    label_selector: "",
    decode,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cluster {
    api_version: String,
    metadata: ObjectMeta,
    status: Value,
}

fn decode(json: &[u8]) -> Result<Object<Source>, Error> {
    let Cluster { api_version, metadata, status } = parse(json)?;
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let is_up = status["ready"] == true
        || conditions.any(|condition| condition["type"] == "Available" && condition["status"] == "True");
    let secret = format!("{}-kubeconfig/value", metadata.name.as_deref().unwrap_or_default());
    let source = Source {
        skew_limit: Some(SKEW_LIMIT),
        phase: (!is_up).then_some(Phase::Provisioning),
        part_of: cluster_api_if_owned_by("K0smotronControlPlane", &metadata),
        ..Source::new(Provider::K0smotron, &api_version, &metadata, secret)
    };
    Ok(source.into_object(&metadata))
}
