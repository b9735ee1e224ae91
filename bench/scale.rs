//! Discovered stand-in guests on two replicas, with enforcement, a policy, the guard and a sequence on.

use std::collections::HashSet;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{Api, wait_within};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::bare_writes::{self, Model};
use crate::bed::{Bed, in_parallel, is_true, writes_in};
use crate::calibration::Calibration;
use crate::fleet::BARE_WIDTH;
use crate::guard::{install_definitions, install_policies, tenant};
use crate::stand_in;
use crate::subject::Subject;

const NAMESPACE: &str = "scale";
const REPLICAS: usize = 2;
const FLAGS: [&str; 2] = ["--feature-gates=ClusterDiscovery=true", "--upgrade-guard"];

pub fn print_header() {
    println!("\n## Discovered stand-in guests on {REPLICAS} replicas, with everything on\n");
    println!(
        "| Guests | Phase | Time, s | Writes for clusters | Managers' CPU, s | API server's CPU, s | Stand-ins' and benchmark's CPU, s \
         | Managers' RSS, MiB | Calibration loop, ms |\n|---|---|---|---|---|---|---|---|---|"
    );
}

/// Then the clusters' writes with no controller, which shows how the API server's own cost grows.
pub fn run(start_bed: impl Fn() -> Result<Bed>, guests: usize, rest: Duration) -> Result<()> {
    let model = with_managers(&start_bed()?, guests, rest)?;
    bare(&start_bed()?, guests, &model)
}

/// Returns one cluster's objects as the managers have left them.
fn with_managers(bed: &Bed, guests: usize, rest: Duration) -> Result<Model> {
    let api = bed.management.api();
    create_tenants(bed, guests)?;
    let apply = |kind: &str, spec: Value| {
        api.apply(&json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": kind, "metadata": {"name": "fleet"}, "spec": spec}))
    };
    apply("KubeletPolicy", json!({"minimumKubeletVersion": "1.32"}))?;
    // No cluster is in the first wave, which holds the rest back until it may be empty.
    let set_sequence = |allow_empty: bool| {
        let dev = json!({"name": "dev", "clusterSelector": {"matchLabels": {"env": "dev"}}, "allowEmpty": allow_empty});
        apply("UpgradeSequence", json!({"waves": [dev, {"name": "prod"}]}))
    };
    set_sequence(false)?;

    let mut limits = Limits::follow(api)?;
    let calibration = Calibration::start();
    let before = Usage::now(bed, &[])?;
    let replicas = (0..REPLICAS).map(|_| bed.manager(NAMESPACE, &FLAGS)).collect::<Result<Vec<_>>>()?;
    let print = |phase: &str, before: Usage| {
        let used = Usage::now(bed, &replicas)?.since(&before);
        let rss = replicas.iter().map(|replica| replica.memory("VmRSS")).sum::<Result<f64>>()?;
        println!("| {guests} | {phase} | {used} | {rss:.0} | {:.2} |", calibration.mean_since(before.at));
        anyhow::Ok(())
    };
    install_policies(api)?;
    limits.until(guests, "1.34")?;
    print("First start", before)?;
    bed.wait_for_quiet(&[])?;

    let before = Usage::now(bed, &replicas)?;
    std::thread::sleep(rest);
    print("At rest", before)?;

    let before = Usage::now(bed, &replicas)?;
    set_sequence(true)?;
    // Only the oldest nodes, on 1.33, then limit them.
    limits.until(guests, "1.36")?;
    print("An opened wave", before)?;
    replicas.into_iter().try_for_each(Subject::stop)?;
    Model::read(api, NAMESPACE, "c0")
}

fn bare(bed: &Bed, guests: usize, model: &Model) -> Result<()> {
    let api = bed.management.api();
    create_tenants(bed, guests)?;
    let watches = (0..REPLICAS).map(|_| bare_writes::watch_clusters(api)).collect::<Result<Vec<_>>>()?;
    let phase = |name: &str, steps: &[Step]| {
        let (calibration, before) = (Calibration::start(), Usage::now(bed, &[])?);
        for step in steps {
            in_parallel(guests, BARE_WIDTH, |n| step(model, api, &format!("c{n}")))?;
        }
        let used = Usage::now(bed, &[])?.since(&before);
        // The API server would then have had less to do.
        ensure!(!watches.iter().flatten().any(JoinHandle::is_finished), "the API server has closed a watch");
        println!("| {guests} | {name} | {used} | | {:.2} |", calibration.mean_since(before.at));
        anyhow::Ok(())
    };
    phase("First start, bare", &[Model::discover, Model::start])?;
    phase("An opened wave, bare", &[Model::open_wave])
}

/// What is done for the cluster of this name.
type Step = fn(&Model, &Api, &str) -> Result<()>;

/// Running totals. Everything shares the same cores, so a phase's time alone would not show whose work has grown.
struct Usage {
    at: Instant,
    writes: f64,
    /// In seconds: the managers, the API server, and this process, which serves the stand-ins.
    cpu: [f64; 3],
}

impl Usage {
    fn now(bed: &Bed, replicas: &[Subject]) -> Result<Self> {
        let at = Instant::now();
        let managers = replicas.iter().map(Subject::cpu).sum::<Result<Duration>>()?;
        let own = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?;
        let metrics = bed.management.api().text("/metrics")?;
        let server = metrics.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total "));
        let server = server.context("the API server does not report its CPU time")?.parse()?;
        let writes = writes_in(&metrics, |series| series.contains("resource=\"hosted"))?;
        Ok(Self { at, writes, cpu: [managers.as_secs_f64(), server, own.as_secs_f64()] })
    }

    /// As cells of the table.
    fn since(&self, before: &Self) -> String {
        let (time, writes) = ((self.at - before.at).as_secs_f64(), self.writes - before.writes);
        let [managers, server, stand_ins] = [0, 1, 2].map(|n| self.cpu[n] - before.cpu[n]);
        format!("{time:.0} | {writes} | {managers:.1} | {server:.1} | {stand_ins:.1}")
    }
}

/// Follows the clusters' upgrade limits. A busy server closes watches, and listing again would add to its load.
struct Limits<'a> {
    api: &'a Api,
    resource_version: String,
}

impl<'a> Limits<'a> {
    fn path() -> String {
        format!("{HYPERSHIFT}/namespaces/{NAMESPACE}/hostedclusters")
    }

    fn follow(api: &'a Api) -> Result<Self> {
        Ok(Self { api, resource_version: resource_version(&api.get(&Self::path())?) })
    }

    /// Waits until `count` clusters enforce their floor and are limited to `minor`, all at one time.
    fn until(&mut self, count: usize, minor: &str) -> Result<()> {
        let mut right = HashSet::new();
        wait_within(Duration::from_secs(3600), "every cluster", || {
            let from = format!("{}?watch=true&resourceVersion={}", Self::path(), self.resource_version);
            for event in self.api.watch(&format!("{from}&timeoutSeconds=900"))? {
                let hc = &event["object"];
                ensure!(event["type"] != "ERROR", "{hc}");
                self.resource_version = resource_version(hc);
                let name = hc["metadata"]["name"].to_string();
                let is_limited = hc["metadata"]["annotations"]["plimsoll.dev/upgrade-limit"] == minor;
                if is_limited && is_true(hc, "MinimumKubeletVersionEnforced") {
                    right.insert(name);
                } else {
                    right.remove(&name);
                }
                if right.len() == count {
                    return Ok(());
                }
            }
            bail!("only {} of {count} clusters became right", right.len())
        })
    }
}

fn resource_version(object: &Value) -> String {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()
}

fn create_tenants(bed: &Bed, guests: usize) -> Result<()> {
    let api = bed.management.api();
    install_definitions(api)?;
    api.create(&objects::namespace(NAMESPACE))?;
    let server = stand_in::start(&bed.etcd, 100)?;
    in_parallel(guests, 4, |n| {
        let name = format!("c{n}");
        let mut kubeconfig = bed.management.kubeconfig(&name, "system:masters")?;
        kubeconfig["clusters"][0]["cluster"]["server"] = server.clone().into();
        let secret = format!("{name}-admin-kubeconfig");
        api.create(&objects::secret(NAMESPACE, &secret, "admin.conf", &kubeconfig.to_string()))?;
        let mut tenant = tenant(NAMESPACE, &name);
        tenant["status"] = json!({"kubernetesResources": {"version": {"status": "Ready"}}});
        api.create(&tenant).map(drop)
    })
}
