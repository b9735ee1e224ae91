//! Kamaji's TenantControlPlanes.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::source::cluster_api_if_owned_by;
use super::{Phase, Provider, Source};
use crate::k8s::Error;
use crate::k8s::decode::parse;
use crate::k8s::optional::{Kind, Object};

pub const TENANT_CONTROL_PLANE: Kind<Source> = Kind {
    kind: "TenantControlPlane",
    group: "kamaji.clastix.io",
    plural: "tenantcontrolplanes",
    versions: &["v1alpha1"],
    label_selector: "",
    decode,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TenantControlPlane {
    api_version: String,
    metadata: ObjectMeta,
    status: Value,
}

fn decode(json: &[u8]) -> Result<Object<Source>, Error> {
    let TenantControlPlane { api_version, metadata, status } = parse(json)?;
    let usual = format!("{}-admin-kubeconfig", metadata.name.as_deref().unwrap_or_default());
    let named = status["kubeconfig"]["admin"]["secretName"].as_str().filter(|name| !name.is_empty());
    // Not `admin.svc`, which the commands could not reach from outside.
    let secret = format!("{}/admin.conf", named.unwrap_or(&usual));
    let source = Source {
        phase: match status["kubernetesResources"]["version"]["status"].as_str() {
            None | Some("" | "Provisioning") => Some(Phase::Provisioning),
            Some("Sleeping") => Some(Phase::Asleep),
            Some(_) => None,
        },
        part_of: cluster_api_if_owned_by("KamajiControlPlane", &metadata),
        ..Source::new(Provider::Kamaji, &api_version, &metadata, secret)
    };
    Ok(source.into_object(&metadata))
}
