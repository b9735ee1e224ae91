//! Whether the guard really protects a cluster: for `status`, the series, the Event and a policy's condition.
//!
//! The policies are read each time. What a manager stored would go on claiming them after an uninstall.

use kube::ResourceExt;
use plimsoll_api::HostedCluster;
use plimsoll_api::annotations::{GUARD_FOR, GUARDED_AT, UNGUARDED, UPGRADE_ACTION, UPGRADE_GUARD};
use plimsoll_api::conditions::ConditionStatus;
use serde::{Deserialize, Serialize};

use crate::k8s::optional::{Kind, Object, View};
use crate::k8s::{Client, Error, Json, Watcher, path};
use crate::providers::hypershift::HOSTED_CLUSTER;
use crate::settings::{Enforcement, SourceRecord};
use crate::shard::lease::SCOPE;
use crate::verdict::{Reason, Verdict};

/// The value of [`GUARD_FOR`] on the policies that judge a control plane's version.
pub const CONTROL_PLANES: &str = "control-planes";
const GROUP: &str = "admissionregistration.k8s.io";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Protection {
    pub action: Enforcement,
    /// Whether a manager runs with the guard, and the policy for that action is in place. `None` if the policies cannot be listed.
    pub installed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarded_at: Option<String>,
    /// Why no object is guarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unguarded: Option<String>,
}

impl Protection {
    /// `asked` is what its settings say. `None` where nothing asks for the guard, and no manager runs with it.
    pub fn of(hc: &HostedCluster, asked: Option<Enforcement>, parts: Option<&View<Part>>) -> Option<Self> {
        let value = |key| hc.annotations().get(key).cloned();
        let action_in = |key| Enforcement::parse(value(key)?.trim()).ok();
        let (guarded_at, unguarded) = (value(GUARDED_AT), value(UNGUARDED));
        let Some(published) =
            action_in(UPGRADE_ACTION).filter(|_| guarded_at.is_some() || unguarded.is_some())
        else {
            let action = asked.filter(|asked| *asked != Enforcement::Off)?;
            return Some(Self { action, installed: Some(false), guarded_at: None, unguarded: None });
        };
        // As in admission, which sees the cluster's own annotation only when that is the object being edited.
        let is_edited_itself = guarded_at == Some(HOSTED_CLUSTER.object(&hc.name_any()).to_string());
        let action = action_in(UPGRADE_GUARD).filter(|_| is_edited_itself).unwrap_or(published);
        let parts = parts.filter(|parts| parts.unreadable.is_empty());
        let installed =
            parts.map(|parts| scopes(parts, &hc.namespace().unwrap_or_default(), action).next().is_some());
        Some(Self { action, installed, guarded_at, unguarded })
    }

    pub fn state(&self) -> &'static str {
        match (self.action, self.installed, &self.unguarded) {
            (Enforcement::Off, ..) => "Off",
            (_, Some(false), _) => "NotInstalled",
            (_, _, Some(_)) => "Unguarded",
            (_, None, _) => "Unknown",
            (_, Some(true), None) => "Guarded",
        }
    }

    /// Whether an unsafe edit is known to be refused.
    pub fn denies(&self) -> bool {
        self.action == Enforcement::Deny && self.installed == Some(true) && self.unguarded.is_none()
    }

    /// For the `GUARD` column.
    pub fn word(&self) -> &'static str {
        if self.state() == "Guarded" { self.action.name() } else { self.state() }
    }

    /// Why the action is known to have no effect.
    pub fn gap(&self) -> Option<(Reason, String)> {
        match (self.action, self.installed, &self.unguarded) {
            (Enforcement::Off, ..) => None,
            (_, Some(false), _) => Some((
                Reason::GuardNotInstalled,
                "The upgrade guard is not installed. It needs the chart's upgradeGuard.enabled, and Kubernetes 1.30 or newer.".into(),
            )),
            (.., unguarded) => unguarded.as_ref().map(|why| (Reason::Unguarded, format!("The upgrade guard does not cover this cluster. {why}"))),
        }
    }
}

/// For a policy's condition: how a cluster falls short of the guard that it is to have. `parts` is `None` while the guard is off.
pub fn shortfall(hc: &HostedCluster, asked: Enforcement, parts: Option<&View<Part>>) -> Option<Verdict> {
    let is_coming_or_going = hc.metadata.deletion_timestamp.is_some()
        || SourceRecord::of(hc).is_some_and(|source| source.phase.is_some());
    if is_coming_or_going {
        return None;
    }
    if parts.is_some() && !hc.annotations().contains_key(UPGRADE_ACTION) {
        return Some(Verdict::unknown(
            Reason::WaitingForCensus,
            "The upgrade guard has not judged this cluster yet.",
        ));
    }
    // Without the guard, the annotations may be left from a time when it was on.
    let bare = HostedCluster::default();
    let protection = Protection::of(if parts.is_some() { hc } else { &bare }, Some(asked), parts)?;
    let unlisted =
        parts.and_then(View::why_incomplete).map(|cause| Verdict::unknown(Reason::PoliciesUnknown, cause));
    protection
        .gap()
        .map(|(reason, message)| Verdict::new(ConditionStatus::False, reason, message))
        .or(unlisted)
}

/// One of the guard's objects in the management cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Policy(String),
    Binding { policy: String, actions: Vec<String>, namespaces: Vec<Vec<String>>, scope: String },
    Other,
}

const fn kind(kind: &'static str, plural: &'static str, decode: fn(Json) -> Object<Part>) -> Kind<Part> {
    Kind { label_selector: GUARD_FOR, ..Kind::new([GROUP, kind, plural], &["v1"], decode) }
}

pub static KINDS: [Kind<Part>; 2] = [
    kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies", |object| {
        part(object, Part::Policy(object.key().name))
    }),
    kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", binding),
];

fn part(object: Json, part: Part) -> Object<Part> {
    let is_wanted = object.at("metadata.labels").field(GUARD_FOR).text() == CONTROL_PLANES;
    Object { key: object.key(), cluster: String::new(), facts: if is_wanted { part } else { Part::Other } }
}

fn binding(object: Json) -> Object<Part> {
    let spec = object.at("spec");
    let terms = spec.at("matchResources.namespaceSelector.matchExpressions").items();
    let binding = Part::Binding {
        policy: spec.at("policyName").text(),
        actions: spec.at("validationActions").parse().unwrap_or_default(),
        namespaces: terms.map(|term| term.at("values").parse().unwrap_or_default()).collect(),
        scope: spec.at("paramRef.selector.matchLabels").field(SCOPE).text(),
    };
    part(object, binding)
}

/// Once, for a command.
pub async fn read(client: &Client) -> Result<View<Part>, Error> {
    let mut objects = Vec::new();
    for kind in &KINDS {
        match Watcher::list_once(client, path::resource(&format!("{GROUP}/v1"), kind.plural, ""), kind).await
        {
            // Before Kubernetes 1.30.
            Err(error) if error.is_not_found() => {}
            listed => objects.extend(listed?.into_iter().map(|object| object.facts)),
        }
    }
    Ok(View { objects, unreadable: Vec::new() })
}

/// The scopes of the managers whose heartbeats a policy with this action reads, in this namespace.
pub(super) fn scopes<'a>(
    parts: &'a View<Part>,
    namespace: &'a str,
    action: Enforcement,
) -> impl Iterator<Item = &'a str> {
    parts.objects.iter().filter_map(move |part| {
        let Part::Binding { policy, actions, namespaces, scope } = part else { return None };
        let applies = actions.iter().any(|bound| bound == action.name())
            && namespaces.iter().all(|listed| listed.iter().any(|listed| listed == namespace))
            && parts.objects.contains(&Part::Policy(policy.clone()));
        applies.then_some(scope.as_str())
    })
}

#[test]
fn a_cluster_that_the_guard_has_not_judged_is_not_called_guarded() {
    let parts = View::of(Vec::new());
    let status = |parts| shortfall(&HostedCluster::default(), Enforcement::Deny, parts).map(|gap| gap.status);
    assert_eq!(status(Some(&parts)), Some(ConditionStatus::Unknown));
    assert_eq!(status(None), Some(ConditionStatus::False));
}
