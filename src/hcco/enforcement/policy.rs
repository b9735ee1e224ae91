//! The ValidatingAdmissionPolicy that holds a floor. No I/O.

use plimsoll_api::Version;
use plimsoll_api::annotations::{MANAGED_BY, PLIMSOLL};
use serde_json::{Value, json};

use crate::k8s::apply::Manifest;
use crate::k8s::{Key, Selector, path};
use crate::mode::Enforcement;
use crate::text::sha256;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const PREFIX: &str = "plimsoll-minimum-kubelet-";
/// CEL refuses an expression of more than 100,000 characters.
const NAMES_PER_EXPRESSION: usize = 300;
/// etcd refuses an object of more than 1.5 MiB.
pub const MAX_NAME_BYTES: usize = 1 << 20;

/// Several HostedClusters may point at one guest, and each has its own.
pub fn name_for(cluster: &Key) -> String {
    format!("{PREFIX}{}", &sha256(cluster.to_string())[..10])
}

/// Where the policy is kept, and where its binding is.
pub fn collections() -> [String; 2] {
    ["validatingadmissionpolicies", "validatingadmissionpolicybindings"]
        .map(|plural| path::resource(API_VERSION, plural, ""))
}

pub struct Policy<'a> {
    pub name: &'a str,
    pub floor: Version,
    pub action: Enforcement,
    pub exclude: Option<&'a Selector>,
    /// A restarting kubelet tries to create its Node, and before 1.32 never gets past a refusal.
    /// It would then not report a rollback, so the names of existing Nodes are exempt.
    ///
    /// They are compiled in, and not a parameter: an API server that has once been left with no
    /// binding to a ConfigMap parameter never reads one again (kubernetes/kubernetes#130887).
    pub existing: &'a [&'a str],
}

impl Policy<'_> {
    /// The policy and its binding.
    pub fn manifests(&self) -> [Manifest; 2] {
        let actions: &[&str] = if self.action == Enforcement::Deny { &["Deny"] } else { &["Warn", "Audit"] };
        let binding = json!({"policyName": self.name, "validationActions": actions});
        [("ValidatingAdmissionPolicy", self.spec()), ("ValidatingAdmissionPolicyBinding", binding)].map(
            |(kind, spec)| {
                let metadata = json!({"name": self.name, "labels": {MANAGED_BY: PLIMSOLL}});
                Manifest::new(
                    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}),
                )
            },
        )
    }

    fn spec(&self) -> Value {
        let Version { major, minor, patch } = self.floor;
        let chunks: Vec<&[&str]> = self.existing.chunks(NAMES_PER_EXPRESSION).collect();
        let mut variables: Vec<(String, String)> = chunks
            .iter()
            .enumerate()
            .map(|(n, names)| (format!("existing{n}"), format!("object.metadata.name in {}", json!(names))))
            .collect();
        let exempt =
            (0..chunks.len()).map(|n| format!("variables.existing{n}")).chain([excluded(self.exclude)]);
        variables.extend([
            ("exempt", exempt.collect::<Vec<_>>().join(" || ")),
            ("reported", "object.?status.?nodeInfo.?kubeletVersion.orValue('')".into()),
            ("v", "variables.reported.findAll('[0-9]+', 3).map(part, int(part))".into()),
            ("parses", "variables.reported.matches('^v?[0-9]{1,9}[.][0-9]{1,9}[.][0-9]{1,9}([^0-9]|$)') && variables.v != [0, 0, 0]".into()),
            ("below", format!(
                "variables.v[0] < {major} || variables.v[0] == {major} && (variables.v[1] < {minor} || variables.v[1] == {minor} && variables.v[2] < {patch})"
            )),
            // Each policy judges only its own probe, so that one refusal cannot hide another.
            ("isProbe", format!("request.?dryRun.orValue(false) && object.metadata.name.startsWith('{PREFIX}')")),
            ("applies", format!("variables.isProbe ? object.metadata.name == '{}' : !variables.exempt", self.name)),
        ].map(|(name, expression)| (name.to_owned(), expression)));

        let advice = format!(
            " {}. Upgrade the node. In an emergency, set plimsoll.dev/enforcement=Off on the HostedCluster, or stop \
             Plimsoll and delete ValidatingAdmissionPolicy {}.",
            self.complaint(),
            self.name
        );
        json!({
            "failurePolicy": "Fail",
            // Never updates: a Node must always be able to report its real version.
            "matchConstraints": {
                "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}],
            },
            "variables": variables.iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect::<Value>(),
            "validations": [{
                "expression": "!(variables.parses && variables.below && variables.applies)",
                "messageExpression": format!("'Kubelet ' + variables.v.map(part, string(part)).join('.') + {}", json!(advice)),
                "reason": "Forbidden",
            }],
        })
    }

    /// Part of every refusal, by which a probe knows that this floor is the one in force.
    pub fn complaint(&self) -> String {
        format!("is below this cluster's minimum of {}", self.floor)
    }

    /// A Node just below the floor, for a dry run.
    pub fn probe(&self) -> Value {
        let version = match self.floor {
            Version { major, minor: 0, patch: 0 } => Version::new(major.saturating_sub(1), 999, 0),
            Version { major, minor, patch: 0 } => Version::new(major, minor - 1, 999),
            floor => Version { patch: floor.patch - 1, ..floor },
        };
        json!({"metadata": {"name": self.name}, "status": {"nodeInfo": {"kubeletVersion": format!("v{version}")}}})
    }
}

/// The selector in CEL. JSON strings are CEL strings, so its text stays text.
fn excluded(selector: Option<&Selector>) -> String {
    let Some(Selector(requirements)) = selector else { return "false".into() };
    let terms = requirements.iter().map(|requirement| {
        let key = json!(requirement.key);
        let has_value = requirement
            .values
            .as_ref()
            .map(|values| format!(" && object.metadata.labels[{key}] in {}", json!(values)));
        let not = if requirement.negated { "!" } else { "" };
        format!(
            "{not}(has(object.metadata.labels) && {key} in object.metadata.labels{})",
            has_value.unwrap_or_default()
        )
    });
    format!("({})", terms.collect::<Vec<_>>().join(" && "))
}
