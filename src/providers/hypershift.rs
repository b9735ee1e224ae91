//! HyperShift's NodePools.

use kube::core::ObjectMeta;
use plimsoll_api::Version;
use serde::Deserialize;

use super::Role;
use crate::k8s::decode::parse;
use crate::k8s::optional::{Kind, Object};
use crate::k8s::{Error, Key};
use crate::kubelet::{Minor, Pool, TemplateVersion};

pub const NODE_POOL: Kind<Role> = Kind {
    kind: "NodePool",
    group: "hypershift.openshift.io",
    plural: "nodepools",
    versions: &["v1beta1"],
    label_selector: "",
    decode,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodePool {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    cluster_name: String,
    release: Release,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Release {
    image: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    /// Of OpenShift, once it has been applied.
    version: String,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    observed_generation: Option<i64>,
}

fn decode(json: &[u8]) -> Result<Object<Role>, Error> {
    let pool: NodePool = parse(json)?;
    let key = Key::of(&pool.metadata);
    let role = match pool.metadata.deletion_timestamp {
        Some(_) => Role::BeingDeleted,
        None => Role::Pool(Pool {
            name: key.name.clone(),
            kind: NODE_POOL.kind.into(),
            version: pool.template_minor().map(TemplateVersion::Minor),
            ..Pool::default()
        }),
    };
    Ok(Object { key, cluster: pool.spec.cluster_name, facts: role })
}

impl NodePool {
    fn template_minor(&self) -> Option<Minor> {
        let image = &self.spec.release.image;
        let (name, digest) =
            image.split_once('@').map_or((&**image, None), |(name, digest)| (name, Some(digest)));
        let tag = name.rsplit('/').next().and_then(|last| last.split_once(':'));
        let from_tag = tag.and_then(|(_, tag)| kubernetes_minor(tag));
        let from_status = kubernetes_minor(&self.status.version).filter(|_| !self.status_lags());
        // Beside a digest, the tag is only a comment.
        if digest.is_some() { from_status.or(from_tag) } else { from_tag.or(from_status) }
    }

    /// Whether `status.version` may be that of an earlier image.
    fn status_lags(&self) -> bool {
        let conditions = self.status.conditions.as_deref().unwrap_or_default();
        let find = |type_| conditions.iter().find(|condition| condition.r#type == type_);
        let is_updating = find("UpdatingVersion").is_some_and(|condition| condition.status == "True");
        let is_behind = |condition: &Condition| {
            condition.observed_generation.is_some_and(|observed| Some(observed) < self.metadata.generation)
        };
        let is_for_other_image = match find("ValidReleaseImage") {
            Some(valid) if valid.status != "True" => true,
            // The generation alone would also say so after each change of replicas.
            Some(valid) if valid.message.ends_with(&format!(" {}", self.spec.release.image)) => false,
            Some(valid) => is_behind(valid),
            None => !conditions.is_empty() && conditions.iter().all(is_behind),
        };
        is_updating || is_for_other_image
    }
}

/// Of a version such as `4.20.5-x86_64`.
fn kubernetes_minor(openshift: &str) -> Option<Minor> {
    Minor::of_openshift(Version::from_reported(openshift)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_template_is_the_image_and_the_status_counts_only_once_it_has_caught_up() {
        let valid = |image: &str| {
            json!([{"type": "ValidReleaseImage", "status": "True", "message": format!("Using release image: {image}"), "observedGeneration": 1},
                   {"type": "AutoscalingEnabled", "status": "False", "observedGeneration": 2}])
        };
        let updating = json!([{"type": "UpdatingVersion", "status": "True", "observedGeneration": 2}]);
        for (image, status, conditions, expected) in [
            ("quay.io/ocp:4.18.3-x86_64", "", json!(null), Some("1.31")),
            ("quay.io/ocp:5.0.0-ec.1-multi", "4.22.0", updating.clone(), Some("1.36")),
            ("host:5000/ocp@sha256:ab", "4.19.2", json!(null), Some("1.32")),
            ("ocp@sha256:ab", "4.19.2", valid("ocp@sha256:ab"), Some("1.32")),
            ("ocp:4.20.0@sha256:ab", "4.19.2", json!([]), Some("1.32")),
            ("ocp:latest", "4.19.2", json!([]), Some("1.32")),
            ("ocp@sha256:ab", "4.19.2", valid("ocp@sha256:earlier"), None),
            ("ocp@sha256:ab", "4.19.2", updating, None),
            ("ocp@sha256:ab", "", json!([]), None),
            ("4.18.0:5000/ocp:v1.2.3", "", json!([]), None),
        ] {
            let pool = json!({
                "metadata": {"generation": 2}, "spec": {"release": {"image": image}},
                "status": {"version": status, "conditions": conditions},
            });
            let minor = NodePool::deserialize(pool).unwrap().template_minor();
            assert_eq!(minor.map(|minor| minor.to_string()).as_deref(), expected, "{image} {conditions}");
        }
    }
}
