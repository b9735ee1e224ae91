//! Request paths. Every name in them is percent-encoded.

use kube::Resource;

use super::Key;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The objects of a kind in one namespace, or with `""` in all.
pub fn collection<K: Resource<DynamicType = ()>>(namespace: &str) -> String {
    resource(&K::api_version(&()), &K::plural(&()), namespace)
}

pub fn object<K: Resource<DynamicType = ()>>(key: &Key) -> String {
    member(&collection::<K>(&key.namespace), &key.name)
}

/// Like [`collection`], for a kind that is only known at run time.
pub fn resource(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = group_version(api_version);
    let scope = if namespace.is_empty() { root } else { member(&format!("{root}/namespaces"), namespace) };
    member(&scope, plural)
}

pub fn group_version(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => member(&member("/apis", group), version),
        None => member("/api", api_version),
    }
}

pub fn member(collection: &str, name: &str) -> String {
    format!("{collection}/{}", escape(name))
}

/// Adds one query parameter.
pub fn with(path: &str, parameter: &str, value: &str) -> String {
    let separator = if path.contains('?') { '&' } else { '?' };
    format!("{path}{separator}{parameter}={}", escape(value))
}

/// Narrows a list or watch to one name.
pub fn named(collection: &str, name: &str) -> String {
    with(collection, "fieldSelector", &format!("metadata.name={name}"))
}

fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_segment() {
        let path = object::<Secret>(&Key::new("a/../b", "c?watch=1 d"));
        assert_eq!(path, "/api/v1/namespaces/a%2F..%2Fb/secrets/c%3Fwatch%3D1%20d");
    }
}
