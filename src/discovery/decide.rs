//! The HostedCluster that a provider's cluster should have. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use plimsoll_api::HostedCluster;
use plimsoll_api::annotations::{DISCOVERED_FROM, MANAGED_BY, SOURCE};

use crate::k8s::Key;
use crate::k8s::optional::View;
use crate::k8s::write::set_entry;
use crate::providers::{Phase, Provider, Source};
use crate::settings::SourceRecord;

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Nothing,
    Create(&'a Source, Box<HostedCluster>),
    Update(Box<HostedCluster>),
    /// Its source is gone or has opted out, if a live read agrees.
    DeleteIfConfirmed(SourceRecord),
    /// Someone else wrote the HostedCluster of that name.
    LeaveAlone(&'a Source),
}

pub fn decide<'a>(
    key: &Key,
    sources: &'a View<Source>,
    providers: &[Provider],
    hc: Option<&HostedCluster>,
) -> Step<'a> {
    let wanted = || sources.objects.iter().filter(|source| source.is_wanted(providers));
    let first =
        wanted().filter(|source| source.phase != Some(Phase::Deleting)).min_by_key(|source| source.provider);
    let Some(hc) = hc else {
        let mut blank = HostedCluster::default();
        blank.metadata.namespace = Some(key.namespace.clone());
        blank.metadata.name = Some(key.name.clone());
        return first.map_or(Step::Nothing, |source| Step::Create(source, with_source(blank, source, None)));
    };
    let Some(record) = SourceRecord::if_owned(hc) else {
        return first.map_or(Step::Nothing, Step::LeaveAlone);
    };
    if hc.metadata.deletion_timestamp.is_some() || !providers.contains(&record.provider) {
        return Step::Nothing;
    }
    match wanted().find(|source| source.uid == record.uid) {
        Some(source) => Step::Update(with_source(hc.clone(), source, Some(&record))),
        None if sources.is_unreadable(record.provider.kind()) => Step::Nothing,
        None => Step::DeleteIfConfirmed(record),
    }
}

/// A source that should have a HostedCluster, but whose name another provider's cluster has taken.
pub fn shadowed<'a>(
    sources: &'a View<Source>,
    providers: &[Provider],
    hc: &HostedCluster,
) -> Option<&'a Source> {
    let owner = SourceRecord::if_owned(hc)?.provider;
    sources.objects.iter().find(|source| source.is_wanted(providers) && source.provider < owner)
}

fn with_source(mut hc: HostedCluster, source: &Source, last: Option<&SourceRecord>) -> Box<HostedCluster> {
    let copied = Vec::from_iter(source.labels.iter().filter(|(key, _)| is_copied(key)));
    let labels = hc.labels_mut();
    labels.retain(|key, _| last.is_none_or(|last| !last.labels.contains(key)));
    labels.extend(copied.iter().map(|(key, value)| ((*key).clone(), (*value).clone())));
    labels.insert(DISCOVERED_FROM.into(), source.provider.name().into());

    // Some providers also say "not ready" in an outage, which must not pass for provisioning.
    let has_been_up = last.is_some_and(|last| last.phase != Some(Phase::Provisioning));
    let record = SourceRecord {
        provider: source.provider,
        uid: source.uid.clone(),
        kubeconfig_secret: source.secret.clone(),
        skew_limit: source.skew_limit,
        phase: source.phase.filter(|phase| !(has_been_up && *phase == Phase::Provisioning)),
        labels: copied.into_iter().map(|(key, _)| key.clone()).collect(),
    };
    set_entry(hc.annotations_mut(), SOURCE, serde_json::to_string(&record).ok());

    let name = hc.name_any();
    let owners = hc.owner_references_mut();
    match owners.iter_mut().find(|owner| owner.uid == source.uid) {
        // The garbage collector cannot follow a retired API version.
        Some(owner) => owner.api_version.clone_from(&source.api_version),
        None => owners.push(OwnerReference {
            api_version: source.api_version.clone(),
            kind: source.provider.kind().kind.into(),
            name,
            uid: source.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }),
    }
    Box::new(hc)
}

/// With the others, Argo CD, Flux or Helm would take the HostedCluster for theirs, and prune it.
fn is_copied(label: &str) -> bool {
    let prefix = label.split_once('/').map_or("", |(prefix, _)| prefix);
    let is_under = |domain: &&str| {
        prefix.strip_suffix(*domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    ![MANAGED_BY, "app.kubernetes.io/instance", DISCOVERED_FROM].contains(&label)
        && !["argocd.argoproj.io", "helm.sh", "toolkit.fluxcd.io"].iter().any(is_under)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ALL: [Provider; 2] = [Provider::ClusterApi, Provider::K0smotron];

    fn source(provider: Provider, uid: &str, labels: Value, is_up: bool) -> Source {
        let object =
            json!({"metadata": {"name": "a", "uid": uid, "labels": labels}, "status": {"ready": is_up}});
        (provider.kind().decode)(object.to_string().as_bytes()).unwrap().facts
    }

    fn view(objects: Vec<Source>) -> View<Source> {
        View { objects, unreadable: Vec::new() }
    }

    fn apply(source: Source, hc: Option<&HostedCluster>) -> HostedCluster {
        match decide(&Key::new("ns", "a"), &view(vec![source]), &ALL, hc) {
            Step::Create(_, hc) | Step::Update(hc) => *hc,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_our_own_cluster_is_deleted_and_only_on_a_complete_list() {
        let k0s = |uid, labels| source(Provider::K0smotron, uid, labels, true);
        let ours = apply(k0s("u", json!({})), None);
        let mut hand_written = ours.clone();
        hand_written.annotations_mut().clear();
        let unlisted = View { objects: Vec::new(), unreadable: vec![("k0smotron.io", String::new())] };
        let both = vec![k0s("u", json!({})), source(Provider::ClusterApi, "c", json!({}), true)];
        for (sources, providers, hc, expected) in [
            (view(both.clone()), &ALL[..], None, "Create(Source { provider: ClusterApi"),
            (view(both), &ALL, Some(&ours), "Update"),
            (view(Vec::new()), &ALL, Some(&ours), "DeleteIfConfirmed"),
            (view(vec![k0s("recreated", json!({}))]), &ALL, Some(&ours), "DeleteIfConfirmed"),
            (
                view(vec![k0s("u", json!({"plimsoll.dev/discovery": "false"}))]),
                &ALL,
                Some(&ours),
                "DeleteIfConfirmed",
            ),
            (unlisted, &ALL, Some(&ours), "Nothing"),
            (view(Vec::new()), &ALL[..1], Some(&ours), "Nothing"),
            (view(Vec::new()), &ALL, Some(&hand_written), "Nothing"),
            (view(vec![k0s("u", json!({}))]), &ALL, Some(&hand_written), "LeaveAlone"),
        ] {
            let step = format!("{:?}", decide(&Key::new("ns", "a"), &sources, providers, hc));
            assert!(step.starts_with(expected), "{expected}: {step}");
        }
    }

    #[test]
    fn labels_follow_the_source_and_the_users_own_stay() {
        let claims = json!({
            "env": "prod", "old": "x", "app.kubernetes.io/instance": "x", "helm.sh/chart": "x",
            "kustomize.toolkit.fluxcd.io/name": "x", "nothelm.sh/a": "x",
        });
        let mut hc = apply(source(Provider::K0smotron, "u", claims, true), None);
        assert_eq!(Vec::from_iter(hc.labels().keys()), ["env", "nothelm.sh/a", "old", DISCOVERED_FROM]);
        hc.labels_mut().insert("mine".into(), "x".into());
        let hc = apply(source(Provider::K0smotron, "u", json!({"env": "dev"}), true), Some(&hc));
        assert_eq!(json!(hc.labels()), json!({"env": "dev", "mine": "x", DISCOVERED_FROM: "k0smotron"}));
    }

    #[test]
    fn an_outage_is_not_taken_for_provisioning() {
        let mut hc = None;
        for (is_up, phase) in [(false, Some(Phase::Provisioning)), (true, None), (false, None)] {
            let next = apply(source(Provider::K0smotron, "u", json!({}), is_up), hc.as_ref());
            assert_eq!(SourceRecord::of(&next).unwrap().phase, phase);
            hc = Some(next);
        }
    }
}
