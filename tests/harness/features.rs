//! A guest that has opted in to gated features.

use std::ops::Deref;

use plimsoll_testbed::{Api, Process};

use super::*;

pub struct FeatureBed {
    world: World,
    pub cluster: Cluster,
    _controllers: Option<Process>,
}

impl Deref for FeatureBed {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl FeatureBed {
    /// `upstream_crds` are files in the shared data. Without them, Plimsoll installs its own.
    pub fn new(features: &str, upstream_crds: &[&str]) -> Self {
        let world = World::on(shared_management(), Some(new_server()));
        for file in upstream_crds {
            world.guest.api().apply(&objects::from_yaml(&read(shared_data(file))).unwrap()[0]).unwrap();
        }
        for namespace in ["default", "kube-system"] {
            world.guest.api().create(&objects::default_account(namespace)).unwrap();
        }
        let cluster = world.cluster("a", Some("1.33"));
        cluster.annotate("guest-features", features);
        Self { world, cluster, _controllers: None }
    }

    /// For disruption budgets and volume binding. The envtest archive has no kube-controller-manager.
    pub fn with_controller_manager(self) -> Self {
        let controllers = "disruption,persistentvolume-binder,pv-protection,pvc-protection";
        Self { _controllers: Some(self.guest.controller_manager(controllers).unwrap()), ..self }
    }

    /// Always under one name, so that it resumes at once after a kill.
    pub fn start(&self, flags: &[&str]) -> Daemon {
        let gates = "--feature-gates=OSRollout=true,KernelModules=true,SharedVolumes=true";
        self.manager(&[&[gates, "--replica-name=only", "--guest-grace-period=20s"], flags].concat())
    }

    pub fn in_guest(&self) -> &Api {
        self.guest.api()
    }

    /// Null if there is none.
    pub fn object(&self, path: &str) -> Value {
        self.in_guest().find(path).unwrap().unwrap_or_default()
    }

    pub fn node(&self, name: &str) -> Value {
        self.object(&format!("/api/v1/nodes/{name}"))
    }

    pub fn patch_node(&self, name: &str, patch: Value) {
        self.in_guest().patch(&format!("/api/v1/nodes/{name}"), &patch).unwrap();
    }

    pub fn set_node_info(&self, name: &str, info: Value) {
        self.in_guest()
            .patch(&format!("/api/v1/nodes/{name}/status"), &json!({"status": {"nodeInfo": info}}))
            .unwrap();
    }

    /// A Ready node, without the taint that every new one gets.
    pub fn add_node(&self, name: &str) {
        self.nodes(&[(name, "v1.32.0")]);
        self.set_node_info(name, json!({"osImage": "OS 1", "kernelVersion": "6.1.0", "bootID": "first"}));
        self.patch_node(name, json!({"spec": {"taints": null}}));
    }

    /// Retries until the object's CRD or ServiceAccount is there.
    pub fn create(&self, object: &Value) -> Value {
        eventually("the object to be accepted", || self.in_guest().create(object))
    }

    #[track_caller]
    pub fn expect_guest_event(&self, reason: &str, part: &str) {
        let path = format!("/api/v1/events?fieldSelector=reason={reason}");
        becomes(
            || {
                self.in_guest()
                    .list(&path)
                    .unwrap()
                    .iter()
                    .any(|event| text(&event["message"]).contains(part))
            },
            true,
        );
    }

    /// Restarts the manager, and checks that the next passes of `controller` write nothing to the guest.
    pub fn assert_restart_is_quiet(&self, manager: Daemon, controller: &str) -> Daemon {
        manager.stop();
        let writes = || self.guest.writes_by(&self.namespace).unwrap();
        let (before, manager) = (writes(), self.start(&[]));
        let passes = || manager.metric(&["plimsoll_reconcile_total", controller]).unwrap_or(0.0);
        becomes(|| manager.metric(&["plimsoll_guest_up"]), Some(1.0));
        let enough = passes() + 5.0;
        let nudge = || {
            self.in_guest()
                .patch("/api/v1/nodes/nudge", &json!({"metadata": {"labels": {"nudge": unique("n")}}}))
        };
        self.in_guest().create(&objects::node("nudge", "v1.32.0")).unwrap();
        becomes(
            || {
                nudge().and(self.in_guest().set_kubelet("nudge", &unique("v1.32."))).is_ok()
                    && passes() >= enough
            },
            true,
        );
        self.delete_node("nudge");
        assert_eq!(writes()[before.len()..].iter().find(|write| !write.contains("/nodes/nudge")), None);
        manager
    }
}
