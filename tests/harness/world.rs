//! One test's namespace on a management server, and its guest.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use plimsoll_api::annotations::{
    FOR_VIEWERS, INHERITED_SETTINGS, INSTALLED, KUBELET_CENSUS, KUBELET_POOLS, NODE_POOLS,
};
use plimsoll_testbed::{Api, ApiServer, Scratch};

use super::front::Front;
use super::servers::{Guest, chart_account, shared_management, unique};
use super::*;

pub struct World {
    pub management: Arc<ApiServer>,
    pub guest: Guest,
    pub namespace: String,
    pub scratch: Scratch,
    /// For the controllers: the chart's ServiceAccount, in the test's namespace.
    pub kubeconfig: PathBuf,
}

impl World {
    pub fn new() -> Self {
        Self::on(shared_management(), None)
    }

    pub fn on(management: Arc<ApiServer>, guest: Option<ApiServer>) -> Self {
        let (namespace, scratch) = (unique("test"), Scratch::new().unwrap());
        management.api().create(&objects::namespace(&namespace)).unwrap();
        let kubeconfig =
            scratch.write("kubeconfig", chart_account(&management, &namespace).to_string()).unwrap();
        Self {
            management,
            guest: guest.map_or_else(Guest::borrow, Guest::own),
            namespace,
            scratch,
            kubeconfig,
        }
    }

    pub fn api(&self) -> &Api {
        self.management.api()
    }

    /// The controllers' user on the management server.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:plimsoll", self.namespace)
    }

    /// The controllers' writes to the management server, Leases and Events aside.
    pub fn writes(&self) -> Vec<String> {
        let mut writes = self.management.writes_by(&self.user()).unwrap();
        writes.retain(|write| !write.contains("/events"));
        writes
    }

    /// The controllers' user in the guest is named after the namespace.
    pub fn guest_kubeconfig(&self) -> Value {
        self.guest.kubeconfig(&self.namespace, "system:masters").unwrap()
    }

    pub fn nodes(&self, nodes: &[(&str, &str)]) {
        for (name, version) in nodes {
            self.guest.api().create(&objects::node(name, version)).unwrap();
        }
    }

    pub fn set_kubelet(&self, node: &str, version: &str) {
        self.guest.api().set_kubelet(node, version).unwrap();
    }

    pub fn delete_node(&self, node: &str) {
        self.guest.api().delete(&format!("/api/v1/nodes/{node}")).unwrap();
    }

    pub fn manager_command(&self) -> Command {
        let mut command = plimsoll();
        command.args(["manager", "--namespaces", &self.namespace, "--kubeconfig"]).arg(&self.kubeconfig);
        command
    }

    /// A manager that only reports, so that a test may add any node.
    pub fn reporting_manager(&self, flags: &[&str]) -> Daemon {
        self.manager(&[flags, &["--default-enforcement=Off"]].concat())
    }

    /// One of the operator's commands, in the test's namespace.
    pub fn cli_command(&self, line: &str) -> Command {
        let mut command = plimsoll();
        command.args(line.split(' ')).args(["-n", &self.namespace]);
        command.env("KUBECONFIG", self.management.kubeconfig_file(&unique("operator")).unwrap());
        command
    }

    pub fn cli(&self, line: &str) -> Ran {
        run(&mut self.cli_command(line))
    }

    /// With the default settings, and so enforcing.
    pub fn manager(&self, flags: &[&str]) -> Daemon {
        Daemon::start(self.manager_command().arg(GATE).args(flags))
    }

    /// As an administrator, with every request to the management cluster passing through `front`.
    pub fn manager_behind(&self, front: &Front, flags: &[&str]) -> Daemon {
        let mut kubeconfig = front.reroute(self.management.kubeconfig("unused", "unused").unwrap());
        kubeconfig["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        let file = self.scratch.write(&unique("behind"), kubeconfig.to_string()).unwrap();
        Daemon::start(
            plimsoll()
                .args(["manager", GATE, "--namespaces", &self.namespace])
                .args(flags)
                .arg("--kubeconfig")
                .arg(file),
        )
    }

    /// With the one permission that the chart adds for `externalHcco`.
    pub fn manager_for_hccos(&self, flags: &[&str]) -> Daemon {
        let rules = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch"]}]);
        grant(self.api(), &self.namespace, &self.user(), rules);
        self.manager(&[&["--external-hcco"], flags].concat())
    }

    /// Under the ServiceAccount of deploy/examples/hcco-rbac.yaml.
    pub fn hcco(&self, cluster: &Cluster, flags: &[&str]) -> Daemon {
        let namespace = cluster.control_plane_namespace();
        for mut object in objects::from_yaml(&read(repository("deploy/examples/hcco-rbac.yaml"))).unwrap() {
            object["metadata"]["namespace"] = json!(namespace);
            eventually("the control plane's namespace", || self.api().apply(&object));
        }
        let account = service_account_kubeconfig(&self.management, &namespace, "plimsoll-hcco");
        let account = self.scratch.write("hcco", account.to_string()).unwrap();
        let guest = self.scratch.write("guest", self.guest_kubeconfig().to_string()).unwrap();
        let mut command = plimsoll();
        command.args([
            "hcco",
            GATE,
            "--namespace",
            &cluster.control_plane_namespace(),
            "--hosted-control-plane",
            &cluster.name,
        ]);
        Daemon::start(
            command
                .args(["--mode=standalone", "--kubeconfig"])
                .arg(account)
                .arg("--target-kubeconfig")
                .arg(guest)
                .args(flags),
        )
    }

    /// A HostedCluster whose Secret leads to the guest.
    pub fn cluster(&self, name: &str, floor: Option<&str>) -> Cluster {
        let cluster = self.handle(name);
        cluster.set_kubeconfig(&self.guest_kubeconfig());
        cluster.create(floor);
        cluster
    }

    /// The same, with a proxy between the manager and the guest.
    pub fn cluster_behind_front(&self, name: &str, floor: Option<&str>) -> (Cluster, Front) {
        let cluster = self.handle(name);
        let front = Front::to(&self.guest);
        cluster.set_kubeconfig(&front.reroute(self.guest_kubeconfig()));
        cluster.create(floor);
        (cluster, front)
    }

    /// For a HostedCluster that need not exist.
    pub fn handle(&self, name: &str) -> Cluster {
        Cluster { api: self.api().clone(), namespace: self.namespace.clone(), name: name.into() }
    }
}

/// Creates or replaces a ClusterRole, and binds it to `user`.
pub fn grant(api: &Api, name: &str, user: &str, rules: Value) {
    let rbac = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    let (mut role, mut binding) = (rbac("ClusterRole"), rbac("ClusterRoleBinding"));
    role["rules"] = rules;
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": name});
    binding["subjects"] = json!([{"kind": "User", "name": user}]);
    [role, binding].iter().for_each(|object| _ = api.apply(object).unwrap());
}

#[derive(Clone)]
pub struct Cluster {
    api: Api,
    pub namespace: String,
    pub name: String,
}

impl Cluster {
    pub fn path(&self) -> String {
        format!("{HYPERSHIFT}/namespaces/{}/hostedclusters/{}", self.namespace, self.name)
    }

    pub fn control_plane_namespace(&self) -> String {
        format!("{}-{}", self.namespace, self.name.replace('.', "-"))
    }

    pub fn control_plane_path(&self) -> String {
        format!(
            "{HYPERSHIFT}/namespaces/{}/hostedcontrolplanes/{}",
            self.control_plane_namespace(),
            self.name
        )
    }

    pub fn secret_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets/{}-admin-kubeconfig", self.namespace, self.name)
    }

    pub fn create(&self, floor: Option<&str>) {
        self.api.create(&objects::hosted_cluster(&self.namespace, &self.name, floor)).unwrap();
    }

    pub fn delete(&self) {
        self.api.delete(&self.path()).unwrap();
    }

    pub fn get(&self) -> Value {
        self.api.get(&self.path()).unwrap()
    }

    /// Null while there is none.
    pub fn control_plane(&self) -> Value {
        self.api.find(&self.control_plane_path()).unwrap().unwrap_or_default()
    }

    pub fn oldest(&self) -> Value {
        self.get()["status"]["oldestKubeletVersion"].clone()
    }

    pub fn set_kubeconfig(&self, kubeconfig: &Value) {
        self.set_secret(&format!("{}-admin-kubeconfig", self.name), "kubeconfig", &kubeconfig.to_string());
    }

    pub fn set_secret(&self, name: &str, key: &str, content: &str) {
        self.api.apply(&objects::secret(&self.namespace, name, key, content)).unwrap();
    }

    pub fn patch_spec(&self, spec: Value) {
        self.api.patch(&self.path(), &json!({"spec": spec})).unwrap();
    }

    pub fn set_floor(&self, floor: impl Into<Value>) {
        self.patch_spec(json!({"configuration": {"node": {"minimumKubeletVersion": floor.into()}}}));
    }

    /// Sets `plimsoll.dev/<setting>`. Null removes it.
    pub fn annotate(&self, setting: &str, value: impl Into<Value>) {
        let annotations = json!({format!("plimsoll.dev/{setting}"): value.into()});
        self.api.patch(&self.path(), &json!({"metadata": {"annotations": annotations}})).unwrap();
    }

    /// Waits for a condition of the current generation to be `Status/Reason`, and returns its message.
    #[track_caller]
    pub fn expect(&self, type_: &str, verdict: &str) -> String {
        self.expect_saying(type_, verdict, "")
    }

    #[track_caller]
    pub fn expect_saying(&self, type_: &str, verdict: &str, part: &str) -> String {
        eventually(&format!("{type_} of {} to be {verdict} and say {part:?}", self.name), || {
            let hc = self.api.get(&self.path())?;
            let found = condition(&hc, type_);
            let (said, message) =
                (format!("{}/{}", text(&found["status"]), text(&found["reason"])), text(&found["message"]));
            ensure!(
                said == verdict
                    && message.contains(part)
                    && found["observedGeneration"] == hc["metadata"]["generation"],
                "{found}"
            );
            Ok(message)
        })
    }

    /// Waits until the HostedCluster's copy of its control plane is current. Beside HyperShift, the copy is
    /// written after the conditions, so a test that counts writes cannot go by those alone.
    #[track_caller]
    pub fn await_copy_for_viewers(&self) {
        let copied = |hcp: &Value| {
            [INHERITED_SETTINGS, INSTALLED, KUBELET_CENSUS, KUBELET_POOLS, NODE_POOLS]
                .map(|key| hcp["metadata"]["annotations"][key].clone())
        };
        eventually("the copy for viewers to be current", || {
            let hc = self.get();
            let for_viewers: Value = match hc["metadata"]["annotations"][FOR_VIEWERS].as_str() {
                Some(annotation) => serde_json::from_str(annotation)?,
                None => hc["status"]["forViewers"].clone(),
            };
            let copy = serde_json::from_str(&text(&for_viewers["controlPlane"]))?;
            ensure!(copied(&copy) == copied(&self.control_plane()), "the copy is {copy}");
            Ok(())
        });
    }

    /// Every state of the HostedCluster from now on. It panics rather than end.
    pub fn history(&self) -> impl Iterator<Item = Value> + use<> {
        let query = format!("watch=true&timeoutSeconds=120&fieldSelector=metadata.name={}", self.name);
        let collection = format!("{HYPERSHIFT}/namespaces/{}/hostedclusters", self.namespace);
        let from = text(&self.get()["metadata"]["resourceVersion"]);
        let events = self.api.watch(&format!("{collection}?{query}&resourceVersion={from}")).unwrap();
        events
            .map(|mut event| event["object"].take())
            .chain(std::iter::from_fn(|| panic!("the history ran out")))
    }

    #[track_caller]
    pub fn expect_event(&self, reason: &str) -> Value {
        let query = format!("fieldSelector=involvedObject.name={},reason={reason}", self.name);
        eventually(&format!("an Event {reason}"), || {
            self.api
                .list(&format!("/api/v1/namespaces/{}/events?{query}", self.namespace))?
                .pop()
                .context("there is none")
        })
    }
}
