//! Discovered stand-in guests on two replicas, with enforcement, a policy, the guard and a sequence on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{Api, wait_within};
use serde_json::{Value, json};

use crate::bed::{Bed, in_parallel, is_true, writes_to};
use crate::guard::{install_definitions, install_policies, tenant};
use crate::stand_in;
use crate::subject::Subject;

const NAMESPACE: &str = "scale";
const REPLICAS: usize = 2;
const FLAGS: [&str; 2] = ["--feature-gates=ClusterDiscovery=true", "--upgrade-guard"];

pub fn print_header() {
    println!("\n## Discovered stand-in guests on {REPLICAS} replicas, with everything on\n");
    println!(
        "| Guests | First start, s | Its CPU, s | RSS, MiB | CPU at rest, % of a core | Writes for clusters at rest \
         | An opened wave, s |\n|---|---|---|---|---|---|---|"
    );
}

pub fn run(bed: &Bed, guests: usize, rest: Duration) -> Result<()> {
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
    let started = Instant::now();
    let replicas = (0..REPLICAS).map(|_| bed.manager(NAMESPACE, &FLAGS)).collect::<Result<Vec<_>>>()?;
    install_policies(api)?;
    let cpu = || replicas.iter().map(Subject::cpu).sum::<Result<Duration>>().map(|cpu| cpu.as_secs_f64());
    limits.until(guests, "1.34")?;
    let (start, start_cpu) = (started.elapsed().as_secs_f64(), cpu()?);
    bed.wait_for_quiet(&[])?;

    let writes = || writes_to(&[&bed.management], |series| series.contains("resource=\"hosted"));
    let (writes_before, cpu_before) = (writes()?, cpu()?);
    std::thread::sleep(rest);
    let (writes, rest_cpu) = (writes()? - writes_before, (cpu()? - cpu_before) / rest.as_secs_f64() * 100.0);
    let rss = replicas.iter().map(|replica| replica.memory("VmRSS")).sum::<Result<f64>>()?;

    let started = Instant::now();
    set_sequence(true)?;
    // Only the oldest nodes, on 1.33, then limit them.
    limits.until(guests, "1.36")?;
    let wave = started.elapsed().as_secs_f64();
    println!("| {guests} | {start:.0} | {start_cpu:.0} | {rss:.0} | {rest_cpu:.1} | {writes} | {wave:.0} |");
    replicas.into_iter().try_for_each(Subject::stop)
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
