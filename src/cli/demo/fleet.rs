//! The demo's second part: clusters that nobody has written a HostedCluster for.

use anyhow::{Result, ensure};
use plimsoll_api::conditions::MINIMUM_KUBELET_VERSION_ENFORCED;
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{ApiServer, ServerOptions};
use serde_json::{Value, json};

use super::{Demo, FLOOR, pooled_node, say};

/// A node's version and pool.
type PooledNode = (&'static str, &'static str);

/// Each with its team and its nodes.
const CLUSTERS: [(&str, &str, [PooledNode; 2]); 2] = [
    ("shop", "web", [("v1.34.3", "general"), ("v1.33.5", "cache")]),
    ("reports", "data", [("v1.34.3", "general"), ("v1.31.2", "spark")]),
];

impl Demo {
    pub(super) fn show_fleet(&mut self) -> Result<()> {
        say(&format!(
            "\n==> One KubeletPolicy asks for {FLOOR} everywhere, and two teams' clusters are discovered"
        ))?;
        self.management.api().create(&json!({
            "apiVersion": "plimsoll.dev/v1alpha1", "kind": "KubeletPolicy",
            "metadata": {"name": "fleet"}, "spec": {"minimumKubeletVersion": FLOOR, "upgradeGuard": "Deny"},
        }))?;
        let guests = self.start_guests(CLUSTERS.map(|(name, ..)| name), &ServerOptions::default());
        for ((name, team, nodes), guest) in CLUSTERS.into_iter().zip(guests) {
            let guest = guest?;
            for (version, pool) in nodes {
                guest.api().create(&pooled_node(&format!("{pool}-1"), version, pool))?;
            }
            self.add_kubeconfig(name, &guest, json!({"team": team}))?;
            self.other_guests.push(guest);
        }
        for (name, ..) in CLUSTERS {
            self.await_pools_and_enforcement(name)?;
        }
        self.run_command(&["status", "-A"])?;
        self.run_command(&["report", "-A", "-l", "team", "--group-by", "team"])
    }

    /// All at once, because each takes seconds.
    pub(super) fn start_guests<const N: usize>(
        &self,
        names: [&str; N],
        options: &ServerOptions,
    ) -> [Result<ApiServer>; N] {
        std::thread::scope(|scope| {
            let threads = names.map(|name| scope.spawn(|| ApiServer::start(&self.etcd, name, options)));
            threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// Discovery makes a HostedCluster of it, with these labels.
    pub(super) fn add_kubeconfig(&self, name: &str, guest: &ApiServer, mut labels: Value) -> Result<()> {
        let kubeconfig = guest.kubeconfig("plimsoll", "system:masters")?.to_string();
        let mut secret = objects::secret("clusters", name, "kubeconfig", &kubeconfig);
        labels["plimsoll.dev/kubeconfig"] = "true".into();
        secret["metadata"]["labels"] = labels;
        self.management.api().create(&secret).map(drop)
    }

    fn await_pools_and_enforcement(&mut self, name: &str) -> Result<()> {
        let get =
            |plural| self.management.api().get(&format!("{HYPERSHIFT}/namespaces/clusters/{plural}/{name}"));
        self.manager.wait_until("the discovered clusters' verdicts", || {
            let pools = &get("hostedcontrolplanes")?["metadata"]["annotations"]["plimsoll.dev/kubelet-pools"];
            let enforced =
                objects::condition(&get("hostedclusters")?, MINIMUM_KUBELET_VERSION_ENFORCED)["status"]
                    .clone();
            ensure!(pools.is_string() && (enforced == "True" || enforced == "False"));
            Ok(())
        })
    }
}
