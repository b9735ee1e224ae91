//! Kubeconfig Secrets that ask to be discovered, for clusters of any other provider.

use k8s_openapi::api::core::v1::Secret;

use super::{Provider, Source};
use crate::k8s::Error;
use crate::k8s::decode::{MetadataOf, parse};
use crate::k8s::optional::{Kind, Object};

pub const KUBECONFIG: Kind<Source> = Kind {
    kind: "Secret",
    group: "",
    plural: "secrets",
    versions: &["v1"],
    label_selector: "plimsoll.dev/kubeconfig=true",
    decode,
};

fn decode(json: &[u8]) -> Result<Object<Source>, Error> {
    let metadata = parse::<MetadataOf<Secret>>(json)?.metadata;
    let name = metadata.name.clone().unwrap_or_default();
    Ok(Source::new(Provider::Secret, "v1", &metadata, name).into_object(&metadata))
}
