//! What a cluster's controllers take from the fleet's other watches: pools, policies and providers' clusters.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::future::select_all;
use kube::ResourceExt;
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::time::Instant;

use crate::k8s::Key;
use crate::k8s::optional::{ClusterIndex, Followed, View};
use crate::kubelet::Pools;
use crate::mode::{pool_groups, set_stored_inherited, set_stored_pools, stored_inherited, stored_pools};
use crate::providers::{self, PoolObject, Source, Template, hypershift};
use crate::settings::{FromPolicies, FromProvider, Inherited, Policy, SourceRecord, excluded_pools};

/// A timer runs on another clock than a schedule, so a long wait is checked now and then.
const MAX_SCHEDULE_WAIT: Duration = Duration::from_secs(600);

/// Each is `None` while its gate is off.
pub struct FleetInputs<'a> {
    pub pools: Option<PoolInputs>,
    pub policies: Option<Followed<Policy>>,
    pub sources: Option<Followed<Source>>,
    /// Those whose clusters are discovered.
    pub providers: &'a [&'static str],
}

/// A cluster's pools, and the templates that they refer to.
pub struct PoolInputs {
    pools: Followed<PoolObject>,
    all_templates: Rc<ClusterIndex<Template>>,
    /// By name.
    templates: BTreeMap<String, Followed<Template>>,
}

impl PoolInputs {
    pub fn new(pools: Followed<PoolObject>, all_templates: &Rc<ClusterIndex<Template>>) -> Self {
        Self { pools, all_templates: all_templates.clone(), templates: BTreeMap::new() }
    }

    fn read(&mut self, hc: &HostedCluster, hcp: Option<&HostedControlPlane>, excluded: Vec<String>) -> Pools {
        let view = self.pools.read();
        let key = |name: &str| Key::new(hc.namespace().unwrap_or_default(), name);
        let names = providers::template_names(&view).into_iter();
        self.templates = names.map(|name| (name.clone(), self.all_templates.track(&key(name)))).collect();
        let inputs = providers::Inputs {
            templates: &|name| self.all_templates.view(&key(name)),
            nodes: &hcp.filter(|_| !view.objects.is_empty()).map(pool_groups).unwrap_or_default(),
            last: &hcp.and_then(stored_pools).unwrap_or_default(),
            excluded,
            is_unchecked: hypershift::skips_image_checks(hc),
        };
        providers::pools(&view, inputs)
    }

    async fn changed(inputs: &mut Option<Self>) {
        let Some(Self { pools, templates, .. }) = inputs else { return std::future::pending().await };
        let templates =
            Vec::from_iter(templates.values_mut().map(|template| Box::pin(template.next_change())));
        let has_templates = !templates.is_empty();
        tokio::select! {
            () = pools.next_change() => {}
            _ = async { select_all(templates).await }, if has_templates => {}
        }
    }
}

/// What they say of one cluster now, and so what its control plane should hold.
#[derive(Debug, Default, PartialEq)]
pub struct Resolved {
    pub pools: Option<Pools>,
    pub inherited: Inherited,
}

impl FleetInputs<'_> {
    pub fn read(
        &mut self,
        hc: &HostedCluster,
        hcp: Option<&HostedControlPlane>,
        now: DateTime<Utc>,
    ) -> Resolved {
        let last = hcp.map(stored_inherited).unwrap_or_default();
        let policies = self.policies.as_mut().map(Followed::read);
        let policies = policies.map(|view| FromPolicies::resolve(&view, &hc.metadata, &last.policies, now));
        let sources = self.sources.as_mut().map(Followed::read);
        let provider = from_provider(hc, sources.as_ref(), self.providers, &last.provider);
        let inherited = Inherited { policies: policies.unwrap_or_default(), provider };
        Resolved {
            pools: self
                .pools
                .as_mut()
                .map(|pools| pools.read(hc, hcp, excluded_pools(&inherited.under(hc.annotations())))),
            inherited,
        }
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = PoolInputs::changed(&mut self.pools) => {}
            () = Followed::changed(&mut self.policies) => {}
            () = Followed::changed(&mut self.sources) => {}
        }
    }
}

impl Resolved {
    pub fn store_in(&self, hcp: &mut HostedControlPlane) {
        set_stored_pools(hcp, self.pools.as_ref());
        set_stored_inherited(hcp, &self.inherited);
    }

    /// When to read again, so that a scheduled floor starts, and an exemption ends, with no other event.
    pub fn review_at(&self, now: DateTime<Utc>) -> Option<Instant> {
        let next = self.inherited.policies.next_change()?;
        Some(Instant::now() + (next - now).to_std().unwrap_or_default().min(MAX_SCHEDULE_WAIT))
    }
}

fn from_provider(
    hc: &HostedCluster,
    sources: Option<&View<Source>>,
    providers: &[&str],
    last: &FromProvider,
) -> FromProvider {
    let asked_minor =
        sources.and_then(|view| view.objects.iter().filter_map(|source| source.asked_minor).max());
    let Some(record) = SourceRecord::of(hc) else {
        // Someone else wrote it, so it may describe any source of its name. The strictest limit holds.
        let skew_limit = sources.and_then(|view| {
            let listed = view.objects.iter().filter_map(|source| source.skew_limit).min();
            listed.or(view.why_incomplete().and(last.skew_limit))
        });
        return FromProvider { skew_limit, asked_minor, ..FromProvider::default() };
    };
    // A phase that discovery does not keep current could silence the cluster for ever.
    let sources =
        sources.filter(|_| providers.contains(&&*record.provider) && SourceRecord::if_owned(hc).is_some());
    let clusters = providers::named(&record.provider).and_then(|provider| provider.clusters.as_ref());
    let own = sources.and_then(|view| {
        let kinds = clusters
            .into_iter()
            .flat_map(|clusters| clusters.companions.iter().copied().chain([&clusters.kind]));
        let is_listed = kinds.clone().all(|kind| view.why_unreadable(kind).is_none());
        Some((view, view.objects.iter().find(|source| source.uid == record.uid)?, is_listed))
    });
    FromProvider {
        phase: record.phase.filter(|_| own.is_some_and(|(.., is_listed)| is_listed)),
        kubeconfig_secret: Some(record.kubeconfig_secret),
        skew_limit: record.skew_limit,
        asked_minor,
        // From the source itself, so that a new floor counts even if discovery cannot record it.
        settings: own
            .map_or(record.settings, |(view, source, _)| source.settings_among(&view.objects, providers)),
        has_borrowed_credential: clusters.is_some_and(|clusters| clusters.borrowed_credential.is_some()),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::SOURCE;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_provider_gives_any_cluster_its_limit_and_only_a_discovered_one_its_secret_and_phase() {
        let object = json!({"metadata": {"name": "a", "uid": "u"}});
        let [namesake, source] =
            ["cluster-api", "k0smotron"].map(|provider| providers::source(provider, object.clone()));
        let kind = &providers::named("k0smotron").unwrap().clusters.as_ref().unwrap().kind;
        let record = json!({"provider": "k0smotron", "uid": "u", "kubeconfigSecret": "s", "skewLimit": 1, "phase": "Asleep"});
        let owners = json!([{"apiVersion": "v1", "kind": "Cluster", "name": "a", "uid": "u"}]);
        let discovered = json!({"metadata": {"name": "a", "annotations": {SOURCE: record.to_string()}, "ownerReferences": owners}});
        let listed = Some(View { objects: vec![namesake.clone(), source], unreadable: Vec::new() });
        let empty = Some(View { objects: Vec::new(), unreadable: Vec::new() });
        let unlisted = Some(View::of(vec![namesake]).without(kind));
        for (hc, sources, expected) in [
            (&json!({}), &listed, "None Some(1) None"),
            (&json!({}), &unlisted, "None Some(9) None"),
            (&json!({}), &empty, "None None None"),
            (&discovered, &listed, "Some(\"s\") Some(1) Some(Asleep)"),
            (&discovered, &unlisted, "Some(\"s\") Some(1) None"),
            (&discovered, &empty, "Some(\"s\") Some(1) None"),
            (&discovered, &None, "Some(\"s\") Some(1) None"),
        ] {
            let last = FromProvider { skew_limit: Some(9), ..FromProvider::default() };
            let hc = serde_json::from_value(hc.clone()).unwrap();
            let found = from_provider(&hc, sources.as_ref(), &["k0smotron"], &last);
            assert_eq!(
                format!("{:?} {:?} {:?}", found.kubeconfig_secret, found.skew_limit, found.phase),
                expected
            );
        }
    }
}
