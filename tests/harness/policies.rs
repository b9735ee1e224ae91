//! KubeletPolicies.

use plimsoll_testbed::Api;

use super::*;

pub const POLICY_GATE: &str = "--feature-gates=KubeletPolicy=true";

pub fn install_policy_crd(api: &Api) {
    api.apply(&objects::from_yaml(&read(repository("deploy/kubeletpolicy-crd.yaml"))).unwrap()[0]).unwrap();
}

pub fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "KubeletPolicy", "metadata": {"name": name}, "spec": spec})
}

impl World {
    /// Creates or replaces a policy for the test's own namespace, and returns its path.
    pub fn policy(&self, name: &str, mut spec: Value) -> String {
        spec["namespaces"] = json!([self.namespace]);
        objects::path(&self.api().apply(&policy(&format!("{}-{name}", self.namespace), spec)).unwrap())
    }
}
