//! The servers and objects that the cases share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use plimsoll_api::annotations::KUBELET_POOLS;
use plimsoll_featuregates::{FeatureGates, Gate};
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{Api, ApiServer, Etcd, ServerOptions};
use serde_json::{Map, Value, json};

use crate::subject::Subject;
use crate::{median, millis};

pub const TABLE: [(&str, &str); 1] = [("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")];
/// The node whose version changes. It is the oldest, and the last that kubectl prints.
pub const MARKER: &str = "zz-marker";
/// Slow enough that Plimsoll has gone back to handling heartbeats in batches.
const CHANGE_INTERVAL_MILLIS: std::ops::Range<u64> = 450..550;

pub struct Bed {
    pub etcd: Arc<Etcd>,
    pub management: ApiServer,
    pub plimsoll: PathBuf,
    /// Written once: a manager that is starting must not find it half rewritten.
    pub kubeconfig: PathBuf,
    patch: AtomicUsize,
}

/// Runs `work` for `0..count`, on `width` threads.
pub fn in_parallel(count: usize, width: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|n| *n < count)
            .try_for_each(&work)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..width).map(|_| scope.spawn(worker)).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// About 10 KB once stored: 25 labels, 8 annotations, 5 conditions and 32 images.
fn realistic_node(name: &str, version: &str) -> Value {
    let entries = |count, stem: &str| {
        (0..count)
            .map(|n| (format!("example.com/{stem}-{n}"), json!(format!("value-of-{stem}-{n}"))))
            .collect::<Map<_, _>>()
    };
    let image = |n: u64| json!({"names": [format!("registry.example.com/team/application-{n}@sha256:{n:064x}"), format!("registry.example.com/team/app-{n}:v1")], "sizeBytes": 100_000_000 + n});
    let mut node = objects::node(name, version);
    node["metadata"]["labels"] = entries(24, "label").into();
    node["metadata"]["labels"]["hypershift.openshift.io/nodePool"] = json!(format!("pool-{}", name.len()));
    node["status"]["nodeInfo"]["containerRuntimeVersion"] = json!("containerd://1.7.27");
    node["metadata"]["annotations"] = entries(8, "annotation").into();
    node["status"]["images"] = (0..32).map(image).collect();
    node["status"]["conditions"] = conditions(0);
    node
}

fn conditions(beat: usize) -> Value {
    let time = chrono::DateTime::from_timestamp(1_800_000_000 + beat as i64, 0);
    let condition = |type_: &str| {
        json!({"type": type_, "status": if type_ == "Ready" { "True" } else { "False" }, "reason": format!("Kubelet{type_}"),
               "message": "the kubelet is posting its status", "lastHeartbeatTime": time, "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"]
        .map(condition)
        .into_iter()
        .collect()
}

/// Status patches that change no version, 50 a second, while `go_on` holds.
pub fn heartbeats(guest: &Api, nodes: usize, go_on: impl Fn(usize) -> bool) -> Result<()> {
    static BEATS: AtomicUsize = AtomicUsize::new(1);
    let started = Instant::now();
    for sent in (0..).take_while(|sent| go_on(*sent)) {
        let beat = BEATS.fetch_add(1, Ordering::Relaxed);
        guest.patch(
            &format!("/api/v1/nodes/node-{}/status", beat % (nodes - 1)),
            &json!({"status": {"conditions": conditions(beat)}}),
        )?;
        std::thread::sleep((Duration::from_millis(20) * (sent as u32 + 1)).saturating_sub(started.elapsed()));
    }
    Ok(())
}

/// Runs `work` while heartbeats are sent.
pub fn under_heartbeats<T>(guest: &Api, nodes: usize, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| heartbeats(guest, nodes, |_| !done.load(Ordering::Relaxed)));
        let output = work();
        done.store(true, Ordering::Relaxed);
        output
    })
}

impl Bed {
    pub fn start(plimsoll: PathBuf) -> Result<Self> {
        let etcd = Etcd::start()?;
        let management = ApiServer::start(&etcd, "management", &ServerOptions::default())?;
        for definition in
            plimsoll_api::crds::management(&FeatureGates::from_iter([Gate::MinimumKubeletVersion]))
        {
            management.api().apply(&definition)?;
        }
        management.api().apply(&plimsoll_api::crds::kubelet_policy())?;
        management.api().apply(&plimsoll_api::crds::upgrade_sequence())?;
        Ok(Self {
            kubeconfig: management.kubeconfig_file("plimsoll")?,
            etcd,
            management,
            plimsoll,
            patch: AtomicUsize::new(0),
        })
    }

    pub fn guest(&self, name: &str, nodes: usize) -> Result<ApiServer> {
        self.guest_with(name, nodes, &[])
    }

    pub fn guest_with(&self, name: &str, nodes: usize, flags: &[&str]) -> Result<ApiServer> {
        let options =
            ServerOptions { flags: flags.iter().map(ToString::to_string).collect(), ..Default::default() };
        let guest = ApiServer::start(&self.etcd, name, &options)?;
        let api = guest.api();
        api.create(&realistic_node(MARKER, "v1.32.0"))?;
        in_parallel(nodes - 1, 4, |n| {
            api.create(&realistic_node(&format!("node-{n}"), &format!("v1.{}.{}", 33 + n % 2, n % 3)))
                .map(drop)
        })?;
        Ok(guest)
    }

    /// A HostedCluster with a credential of its own.
    pub fn cluster(&self, namespace: &str, name: &str, guest: &ApiServer, annotations: Value) -> Result<()> {
        let (api, mut hc) = (self.management.api(), objects::hosted_cluster(namespace, name, Some("1.32")));
        hc["metadata"]["annotations"] = annotations;
        api.create(&objects::namespace(namespace)).ok();
        let kubeconfig = guest.kubeconfig(name, "system:masters")?.to_string();
        api.create(&objects::secret(
            namespace,
            &format!("{name}-admin-kubeconfig"),
            "kubeconfig",
            &kubeconfig,
        ))?;
        api.create(&hc).map(drop)
    }

    pub fn manager(&self, namespace: &str, flags: &[&str]) -> Result<Subject> {
        self.manager_on("127.0.0.1:0", namespace, flags)
    }

    pub fn manager_on(&self, address: &str, namespace: &str, flags: &[&str]) -> Result<Subject> {
        self.start_manager(&self.plimsoll, address, namespace, flags)
    }

    /// Starts a manager, and waits until `is_up` passes on its metrics port.
    pub fn start_until(
        &self,
        namespace: &str,
        flags: &[&str],
        is_up: impl Fn(&Api) -> Result<()>,
    ) -> Result<Subject> {
        let address = format!("127.0.0.1:{}", plimsoll_testbed::free_port()?);
        let manager = self.manager_on(&address, namespace, flags)?;
        plimsoll_testbed::wait_within(Duration::from_secs(300), "the manager to start", || {
            std::thread::sleep(Duration::from_secs(1));
            is_up(&Api::plain(&format!("http://{address}")))
        })?;
        Ok(manager)
    }

    /// Starts a manager, and waits until it has read every guest.
    pub fn restart(&self, namespace: &str, guests: usize, flags: &[&str]) -> Result<Subject> {
        self.start_until(namespace, flags, |api| {
            let is_up = |line: &&str| line.starts_with("plimsoll_guest_up") && line.ends_with(" 1");
            anyhow::ensure!(api.text("/metrics")?.lines().filter(is_up).count() == guests);
            Ok(())
        })
    }

    pub fn start_manager(
        &self,
        binary: &Path,
        address: &str,
        namespace: &str,
        flags: &[&str],
    ) -> Result<Subject> {
        let mut command = Command::new(binary);
        // A baseline may be from before that gate.
        self.add_manager_arguments(&mut command, address, namespace, binary == self.plimsoll);
        Subject::start(command.args(flags))
    }

    /// With the chart's gates.
    pub fn add_manager_arguments(
        &self,
        command: &mut Command,
        address: &str,
        namespace: &str,
        has_sequences: bool,
    ) {
        command.args(["manager", "--metrics-bind-address", address, "--namespaces", namespace]);
        command.arg("--feature-gates=MinimumKubeletVersion=true,NodePools=true,KubeletPolicy=true");
        command.args(has_sequences.then_some("--feature-gates=UpgradeSequence=true"));
        command.env_remove("POD_NAME").arg("--kubeconfig").arg(&self.kubeconfig);
    }

    /// Until each census has its pools' names, which a new cluster may read long after its verdict.
    pub fn wait_for_pool_names(&self) -> Result<()> {
        let lacks_names = |hcp: &Value| {
            hcp["status"]["oldestKubeletVersion"].is_string()
                && hcp["metadata"]["annotations"][KUBELET_POOLS].is_null()
        };
        while self
            .management
            .api()
            .list(&format!("{HYPERSHIFT}/hostedcontrolplanes"))?
            .iter()
            .any(lacks_names)
        {
            std::thread::sleep(Duration::from_secs(2));
        }
        Ok(())
    }

    /// Until nothing is written to the management cluster or to these guests.
    pub fn wait_for_quiet(&self, guests: &[ApiServer]) -> Result<()> {
        self.wait_for_pool_names()?;
        let servers = Vec::from_iter(guests.iter().chain([&self.management]));
        let mut last = -1.0;
        while std::mem::replace(&mut last, writes(&servers)?) != last {
            std::thread::sleep(Duration::from_secs(2));
        }
        Ok(())
    }

    /// Gives the guest a new oldest version, and returns it.
    pub fn change_oldest(&self, guest: &ApiServer) -> Result<String> {
        let version = format!("1.32.{}", self.patch.fetch_add(1, Ordering::Relaxed) + 1);
        guest.api().set_kubelet(MARKER, &format!("v{version}")).map(|_| version)
    }

    /// The HostedClusters of a namespace, or the one named, as they are and as they change.
    pub fn follow(&self, namespace: &str, name: Option<&str>) -> Result<Clusters> {
        let only = name.map(|name| format!("&fieldSelector=metadata.name={name}")).unwrap_or_default();
        let path = format!(
            "{HYPERSHIFT}/namespaces/{namespace}/hostedclusters?watch=true&resourceVersion=0&timeoutSeconds=900{only}"
        );
        Ok(Clusters(Box::new(self.management.api().watch(&path)?)))
    }

    /// The median time from sending a node's change to seeing it on the HostedCluster, in ms.
    /// `relay` runs in between, for a measurement in which the benchmark plays the controller.
    pub fn latency(
        &self,
        guest: &ApiServer,
        seen: &mut Clusters,
        changes: usize,
        mut relay: impl FnMut(&str) -> Result<()>,
    ) -> Result<f64> {
        let one = |_| {
            std::thread::sleep(Duration::from_millis(fastrand::u64(CHANGE_INTERVAL_MILLIS)));
            let sent = Instant::now();
            let version = self.change_oldest(guest)?;
            relay(&version)?;
            seen.until(1, |hc| hc["status"]["oldestKubeletVersion"] == version)?;
            Ok(millis(sent.elapsed()))
        };
        Ok(median((0..changes).map(one).collect::<Result<Vec<_>>>()?))
    }
}

pub struct Clusters(Box<dyn Iterator<Item = Value>>);

impl Clusters {
    /// Waits until `count` different clusters have been seen to be `right`.
    pub fn until(&mut self, count: usize, right: impl Fn(&Value) -> bool) -> Result<()> {
        let mut done = HashSet::new();
        for event in self.0.by_ref().filter(|event| right(&event["object"])) {
            done.insert(event["object"]["metadata"]["name"].to_string());
            if done.len() == count {
                return Ok(());
            }
        }
        bail!("only {} of {count} clusters became right", done.len())
    }
}

pub fn is_true(hc: &Value, type_: &str) -> bool {
    objects::condition(hc, type_)["status"] == "True"
}

/// Writes that the servers have counted, Leases and dry runs aside.
pub fn writes(servers: &[&ApiServer]) -> Result<f64> {
    writes_to(servers, |series| !series.contains("\"leases\"") && series.contains("dry_run=\"\""))
}

pub fn writes_to(servers: &[&ApiServer], is_chosen: impl Fn(&str) -> bool) -> Result<f64> {
    servers.iter().map(|server| writes_in(&server.api().text("/metrics")?, &is_chosen)).sum()
}

/// The sum of the chosen series of writes in an API server's metrics.
pub fn writes_in(metrics: &str, is_chosen: impl Fn(&str) -> bool) -> Result<f64> {
    let is_write = |line: &str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
            .iter()
            .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total") && is_chosen(line) && is_write(line))
        .map(|line| Ok(line.rsplit(' ').next().context("a series with no value")?.parse::<f64>()?))
        .sum()
}
