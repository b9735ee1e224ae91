//! A copy of the managers' Leases that names no cluster, so that any user may read it. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lease::{Listed, UNCONFIRMED, UNSERVED, holder_of, listed_on};
use super::{Cause, Unserved, unserved};
use crate::k8s::{Key, sha256};

/// The copy is one annotation, which the API server limits to 256 KiB. Escapes and the Leases take the rest.
const MAX_BYTES_IN_LISTS: usize = 160 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RedactedLeases(Vec<Lease>);

/// A cluster goes by its UID's, which only its readers know, or by its name's if the writer has not seen it.
fn digest(text: &str) -> String {
    sha256(text)[..12].into()
}

/// Rewrites a shard's two lists. One that does not parse stays as unusable as it was.
fn rewrite(
    lease: &mut Lease,
    cluster: impl Fn(&str) -> Option<String>,
    source: impl Fn(Unserved) -> Option<Unserved>,
) {
    let listed = listed_on(lease).map(|listed| {
        Listed::from_iter(listed.into_iter().filter_map(|(name, time)| Some((cluster(&name)?, time))))
    });
    let annotations = lease.annotations_mut();
    if let Some(stored) = annotations.get_mut(UNCONFIRMED) {
        *stored = json!(listed).to_string();
    }
    if let Some(stored) = annotations.get_mut(UNSERVED).filter(|stored| !stored.is_empty()) {
        let all = serde_json::from_str::<Vec<Unserved>>(stored).ok();
        *stored = json!(all.map(|all| Vec::from_iter(all.into_iter().filter_map(source)))).to_string();
    }
}

/// Replaces the longest lists by ones that confirm nothing, until the rest fit.
fn shorten(leases: &mut [Lease]) {
    let annotations = leases.iter_mut().flat_map(Lease::annotations_mut);
    let mut lists =
        Vec::from_iter(annotations.filter(|(key, _)| [UNCONFIRMED, UNSERVED].contains(&key.as_str())));
    lists.sort_by_key(|(_, list)| list.len());
    let mut bytes = 0;
    for (key, list) in lists {
        bytes += list.len();
        if bytes > MAX_BYTES_IN_LISTS {
            *list = if key == UNSERVED { json!([unserved::too_many()]) } else { json!(null) }.to_string();
        }
    }
}

impl RedactedLeases {
    pub fn of<'a>(leases: impl Iterator<Item = &'a Lease>, uid_of: impl Fn(&Key) -> Option<String>) -> Self {
        let redact = |lease: &Lease| {
            let mut copy = Lease { spec: lease.spec.clone(), ..Lease::default() };
            copy.metadata.name.clone_from(&lease.metadata.name);
            copy.metadata.labels.clone_from(&lease.metadata.labels);
            copy.metadata.annotations.clone_from(&lease.metadata.annotations);
            let spec = copy.spec.get_or_insert_default();
            (spec.holder_identity, spec.acquire_time) = (holder_of(lease).map(|_| "a manager".into()), None);
            let source = |entry: Unserved| Unserved {
                // So that a check of the HostedCluster with this name still learns of its namesake.
                name: uid_of(&Key::new(&entry.namespace, &entry.name))
                    .map(|uid| digest(&uid))
                    .unwrap_or_default(),
                namespace: if entry.namespace.is_empty() {
                    entry.namespace
                } else {
                    digest(&entry.namespace)
                },
                cause: if let Cause::Unlisted(_) = entry.cause {
                    Cause::Unlisted("They cannot be listed.".into())
                } else {
                    entry.cause
                },
                ..entry
            };
            rewrite(
                &mut copy,
                // A cluster that the writer has not seen yet must stay unconfirmed.
                |name| Some(digest(&uid_of(&Key::parse(name)?).unwrap_or(name.into()))),
                |entry| Some(source(entry)),
            );
            copy
        };
        let mut all = Vec::from_iter(leases.map(redact));
        all.sort_by_key(|lease| lease.metadata.name.clone());
        shorten(&mut all);
        Self(all)
    }

    /// The Leases, as far as they are about `namespace` and these clusters, which come with their UIDs.
    pub fn restore(mut self, namespace: &str, clusters: impl Iterator<Item = (Key, String)>) -> Vec<Lease> {
        let names = BTreeMap::from_iter(
            clusters.flat_map(|(key, uid)| [(digest(&uid), key.clone()), (digest(&key.to_string()), key)]),
        );
        let source = |entry: Unserved| match &*entry.namespace {
            "" => Some(entry),
            // Whoever reads all namespaces must not miss it for want of a name.
            hidden if namespace.is_empty() || hidden == digest(namespace) => {
                let key = names.get(&entry.name).cloned().unwrap_or_else(|| Key::new(namespace, ""));
                Some(Unserved { namespace: key.namespace, name: key.name, ..entry })
            }
            _ => None,
        };
        self.0
            .iter_mut()
            .for_each(|lease| rewrite(lease, |hidden| names.get(hidden).map(Key::to_string), source));
        self.0
    }

    /// Whether the two differ in more than renewals.
    pub fn differs_from(&self, other: &Self) -> bool {
        fn content(lease: &Lease) -> impl PartialEq {
            (&lease.metadata, holder_of(lease))
        }
        !self.0.iter().map(content).eq(other.0.iter().map(content))
    }
}

#[test]
fn it_names_no_cluster_and_gives_a_team_its_own_back() {
    let unserved = ["ours", "theirs"]
        .map(|namespace| Unserved::new(&Key::new(namespace, "missed"), "kamaji", Cause::NoHostedCluster));
    let time = "2027-01-01T00:00:00Z";
    let annotations = json!({
        UNCONFIRMED: json!({"ours/prod": time, "theirs/secret": time}).to_string(), UNSERVED: json!(unserved).to_string(),
    });
    let lease: Lease = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
    let redacted = RedactedLeases::of([&lease].into_iter(), |key| Some(format!("uid of {}", key.name)));
    let stored = json!(redacted).to_string();
    assert!(
        ["ours", "theirs", "prod", "secret", "missed"].iter().all(|name| !stored.contains(name)),
        "{stored}"
    );

    let restored =
        redacted.restore("ours", [(Key::new("ours", "prod"), "uid of prod".into())].into_iter()).remove(0);
    assert_eq!(Vec::from_iter(listed_on(&restored).unwrap().into_keys()), ["ours/prod"]);
    let own = [Unserved::new(&Key::new("ours", ""), "kamaji", Cause::NoHostedCluster)];
    assert_eq!(restored.annotations()[UNSERVED], json!(own).to_string());
}

#[test]
fn a_team_learns_of_a_namesake_and_of_a_cluster_that_the_writer_has_not_seen() {
    let [prod, new] = ["prod", "new"].map(|name| Key::new("ours", name));
    let namesake = json!([Unserved::new(&prod, "kamaji", Cause::NameTaken)]).to_string();
    let annotations =
        json!({UNCONFIRMED: json!({"ours/new": "2027-01-01T00:00:00Z"}).to_string(), UNSERVED: namesake});
    let lease: Lease = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
    let redacted = RedactedLeases::of([&lease].into_iter(), |key| (*key == prod).then(|| "1".into()));
    let restored = redacted.restore("ours", [(prod, "1".into()), (new, "2".into())].into_iter()).remove(0);
    assert_eq!(restored.annotations(), lease.annotations());
}

#[test]
fn a_copy_that_would_be_too_large_confirms_less() {
    let shard = |clusters: usize| {
        let keys = (0..clusters).map(|n| Key::new("ours", format!("c{n}")));
        let listed = Listed::from_iter(
            keys.clone().map(|key| (key.to_string(), "2027-01-01T00:00:00.123456789Z".parse().unwrap())),
        );
        let missed = Vec::from_iter(keys.map(|key| Unserved::new(&key, "kamaji", Cause::NoHostedCluster)));
        let annotations =
            json!({UNCONFIRMED: json!(listed).to_string(), UNSERVED: unserved::to_annotation(missed)});
        serde_json::from_value::<Lease>(json!({"metadata": {"annotations": annotations}})).unwrap()
    };
    let leases = Vec::from_iter([1].into_iter().chain([4000; 15]).map(shard));
    let redacted = RedactedLeases::of(leases.iter(), |_| None);
    assert!(json!(redacted).to_string().len() < 220 << 10);

    let restored = redacted.restore("theirs", std::iter::empty());
    assert_eq!([&restored[0], &restored[15]].map(listed_on), [Some(Listed::new()), None]);
    assert_eq!(restored[15].annotations()[UNSERVED], json!([unserved::too_many()]).to_string());
}
