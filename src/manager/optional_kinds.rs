//! The watches on pools, policies and providers' clusters, whose CRDs need not be installed.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::Common;
use crate::hcp::Fleet;
use crate::k8s::optional;
use crate::settings::policy::KUBELET_POLICY;

/// A start waits this long for their lists, so that a restart need not call them unknown.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub fn follow<'a>(
    common: &'a Common,
    fleet: &'a Fleet,
    namespaces: &'a [String],
) -> Vec<LocalBoxFuture<'a, Infallible>> {
    let (client, grace) = (&common.management, common.grace);
    let mut watches: Vec<LocalBoxFuture<Infallible>> = Vec::new();
    if let Some(policies) = &fleet.policies {
        watches.push(Box::pin(optional::follow(client, policies, &KUBELET_POLICY, "", grace)));
    }
    for namespace in namespaces {
        // Discovery calls take turns. Side by side, each would cost a TLS handshake and delay the start.
        let client = client.with_concurrency(1);
        if let Some(pools) = &fleet.pools {
            for kind in fleet.environment.mode.pool_kinds() {
                watches.push(Box::pin(optional::follow(&client, pools, kind, namespace, grace)));
            }
        }
        if let Some(sources) = &fleet.sources {
            for provider in &fleet.watched_providers {
                watches.push(Box::pin(optional::follow(&client, sources, provider.kind(), namespace, grace)));
            }
        }
    }
    watches
}

pub async fn listed(fleet: &Fleet) {
    let all = async {
        if let Some(policies) = &fleet.policies {
            policies.listed().await;
        }
        if let Some(pools) = &fleet.pools {
            pools.listed().await;
        }
        if let Some(sources) = &fleet.sources {
            sources.listed().await;
        }
    };
    _ = tokio::time::timeout(LIST_TIMEOUT, all).await;
}
