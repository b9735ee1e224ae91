//! Many guests. Each has its own credential and connection, though they share a few API servers.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{Api, ApiServer, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bed::{Bed, TABLE, heartbeats, in_parallel, is_true, writes};
use crate::subject::Subject;

const SATISFIED: &str = "MinimumKubeletVersionSatisfied";
const REPORT_ONLY: [&str; 1] = ["--default-enforcement=Off"];
/// As many as Plimsoll's routine and read lanes together.
pub const BARE_WIDTH: usize = 16;

/// What Plimsoll asks of a new guest, besides its version and a watch.
const CONSISTENT_READS: [&str; 2] = [
    "/api/v1/nodes?includeObject=None&limit=250",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies?fieldSelector=metadata.name%3Dnone",
];
/// The cheapest way to get the nodes. Nothing shows that they are current.
const CACHED_READS: [&str; 2] =
    ["/api/v1/nodes?includeObject=None&limit=1", "/api/v1/nodes?includeObject=None&resourceVersion=0"];

pub struct Size {
    pub guests: usize,
    pub nodes: usize,
    pub rest: Duration,
    pub changes: usize,
}

struct Fleet<'a> {
    bed: &'a Bed,
    /// Shared by all clusters but `probe`, which has the last to itself.
    servers: &'a [ApiServer; 3],
    namespace: String,
    guests: usize,
}

fn start_servers(bed: &Bed, nodes: usize) -> Result<[ApiServer; 3]> {
    Ok([bed.guest("even", nodes)?, bed.guest("odd", nodes)?, bed.guest("probe", nodes)?])
}

pub fn run(bed: &Bed, size: &Size) -> Result<()> {
    let servers = start_servers(bed, size.nodes)?;
    for guests in [size.guests / 10, size.guests] {
        println!("\n## {guests} guests of {} nodes\n", size.nodes);
        let fleet = Fleet::create(bed, &servers, guests)?;
        let (mut seen, manager) =
            (bed.follow(&fleet.namespace, None)?, bed.manager(&fleet.namespace, &REPORT_ONLY)?);
        seen.until(guests, |hc| is_true(hc, SATISFIED))?;
        let (cold, cpu) = (manager.age().as_secs_f64(), manager.cpu()?.as_secs_f64());
        bed.wait_for_pool_names()?;
        let (named, named_cpu) = (manager.age().as_secs_f64(), manager.cpu()?.as_secs_f64());
        // Waits out the Events, which trail the verdicts.
        bed.wait_for_quiet(&servers)?;
        manager.stop()?;
        println!(
            "- Cold start to all correct: {cold:.1} s, of which {cpu:.1} s on Plimsoll's CPU. \
             With all pools' names: {named:.0} s, and {named_cpu:.1} s."
        );
        for (name, reads) in [("consistent", CONSISTENT_READS), ("cached", CACHED_READS)] {
            let bare = fleet.bare_cold_start(name, reads)?.as_secs_f64();
            println!("- Bare, with {name} lists: {bare:.1} s. Ratio {:.2}.", cold / bare);
        }

        if guests == size.guests {
            // Not enforcing: hundreds of policies in one API server measure that server, as no real guest is.
            return fleet.takeover();
        }
        let (mut seen, manager) = (bed.follow(&fleet.namespace, None)?, bed.manager(&fleet.namespace, &[])?);
        seen.until(guests, |hc| is_true(hc, "MinimumKubeletVersionEnforced"))?;
        bed.wait_for_quiet(&servers)?;
        manager.stop()?;
        fleet.rest(size.rest)?;
        fleet.with_dead_neighbours(size.changes)?;
    }
    Ok(())
}

impl<'a> Fleet<'a> {
    fn create(bed: &'a Bed, servers: &'a [ApiServer; 3], guests: usize) -> Result<Self> {
        let namespace = format!("fleet-{guests}");
        bed.cluster(&namespace, "probe", &servers[2], json!({}))?;
        in_parallel(guests - 1, 4, |n| {
            bed.cluster(&namespace, &format!("c{n}"), &servers[n % 2], json!({}))
        })?;
        Ok(Self { bed, servers, namespace, guests })
    }

    fn writes(&self) -> Result<f64> {
        writes(&self.servers.iter().chain([&self.bed.management]).collect::<Vec<_>>())
    }

    /// What a cold start asks of the servers, with no controller and no watch.
    fn bare_cold_start(&self, name: &str, reads: [&str; 2]) -> Result<Duration> {
        let (api, namespace) = (self.bed.management.api(), format!("{name}-{}", self.guests));
        in_parallel(self.guests, 4, |n| {
            self.bed.cluster(&namespace, &format!("c{n}"), &self.servers[n % 2], json!({}))
        })?;
        let model_hc = api.get(&objects::path(&objects::hosted_cluster(&self.namespace, "probe", None)))?;
        let model_hcp =
            api.get(&format!("{HYPERSHIFT}/namespaces/{}-probe/hostedcontrolplanes/probe", self.namespace))?;
        let authority = self.bed.etcd.authority();
        let (user, urls) =
            (authority.user("bare", "system:masters")?, [self.servers[0].url(), self.servers[1].url()]);

        let started = Instant::now();
        api.get(&format!("{HYPERSHIFT}/namespaces/{namespace}/hostedclusters"))?;
        in_parallel(self.guests, BARE_WIDTH, |n| {
            let (name, mut hcp) = (format!("c{n}"), model_hcp.clone());
            hcp["metadata"] = json!({"namespace": format!("{namespace}-{name}"), "name": name, "annotations": hcp["metadata"]["annotations"]});
            api.create(&objects::namespace(&format!("{namespace}-{name}")))?;
            api.create(&hcp)?;
            api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}-admin-kubeconfig"))?;
            let guest = Api::new(&urls[n % 2], authority.certificate(), &user)?;
            for path in reads {
                guest.send("GET", path, &TABLE, &[])?.body_mut().read_to_vec()?;
            }
            guest.text("/version")?;
            api.patch(&format!("{}/status", objects::path(&hcp)), &json!({"status": hcp["status"]}))?;
            let hc = objects::hosted_cluster(&namespace, &name, None);
            api.patch(&format!("{}/status", objects::path(&hc)), &json!({"status": model_hc["status"]}))?;
            let event = json!({"metadata": {"name": name}, "involvedObject": {"namespace": namespace, "name": name}, "reason": "Bare"});
            api.post(&format!("/api/v1/namespaces/{namespace}/events"), &event).map(drop)
        })?;
        let took = started.elapsed();
        // Other clusters' control planes are cached too, and would count against the memory figure.
        in_parallel(self.guests, 4, |n| {
            api.delete(&format!("{HYPERSHIFT}/namespaces/{namespace}-c{n}/hostedcontrolplanes/c{n}"))
                .map(drop)
        })?;
        Ok(took)
    }

    fn restart(&self, flags: &[&str]) -> Result<Subject> {
        self.bed.restart(&self.namespace, self.guests, flags)
    }

    fn rest(&self, span: Duration) -> Result<()> {
        let before = self.writes()?;
        let manager = self.restart(&[])?;
        std::thread::sleep(span / 4);
        let cpu = manager.cpu()?;
        std::thread::sleep(span);
        println!(
            "- At rest, enforcing: {:.1} MiB, {:.2}% of a core, {} writes since before a restart.",
            manager.memory("VmRSS")?,
            (manager.cpu()? - cpu).as_secs_f64() / span.as_secs_f64() * 100.0,
            self.writes()? - before
        );
        manager.stop()
    }

    fn with_dead_neighbours(&self, changes: usize) -> Result<()> {
        let manager = self.restart(&[])?;
        let mut seen = self.bed.follow(&self.namespace, Some("probe"))?;
        let mut latency = || self.bed.latency(&self.servers[2], &mut seen, changes, |_| Ok(()));
        let healthy = latency()?;

        // One accepts connections and never answers. At the other, nothing listens.
        let hanging = TcpListener::bind("127.0.0.1:0")?;
        let ports = [hanging.local_addr()?.port(), free_port()?];
        let dead = self.guests / 2;
        let api = self.bed.management.api();
        let namespace = &self.namespace;
        let redirect = |server: &(dyn Fn(usize) -> Value + Sync)| {
            let path = |n| format!("{HYPERSHIFT}/namespaces/{namespace}/hostedclusters/c{n}");
            in_parallel(dead, 4, |n| {
                api.patch(&path(n), &json!({"metadata": {"annotations": {"plimsoll.dev/server": server(n)}}}))
                    .map(drop)
            })?;
            self.bed.wait_for_quiet(self.servers)
        };
        redirect(&|n| json!(format!("https://127.0.0.1:{}", ports[n % 2])))?;
        let sick = latency()?;
        println!(
            "- Node change to HostedCluster, p50: {healthy:.1} ms. With {dead} guests dead or hanging: {sick:.1} ms. Ratio {:.2}.",
            sick / healthy
        );
        redirect(&|_| Value::Null)?;
        manager.stop()
    }

    /// From the signal to the first new verdict on one of the lost replica's clusters.
    fn takeover(&self) -> Result<()> {
        let mut seen = self.bed.follow(&self.namespace, Some("probe"))?;
        for (name, signal) in [("SIGTERM", Signal::TERM), ("SIGKILL", Signal::KILL)] {
            let (mut replicas, mut owner) = (Vec::new(), 0);
            for address in [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}")) {
                replicas.push((
                    self.bed.manager_on(&address, &self.namespace, &REPORT_ONLY)?,
                    Api::plain(&format!("http://{address}")),
                ));
            }
            plimsoll_testbed::wait_for("the replicas to share the guests", || {
                std::thread::sleep(Duration::from_secs(1));
                let pages = [replicas[0].1.text("/metrics")?, replicas[1].1.text("/metrics")?];
                let up =
                    |page: &String| page.lines().filter(|line| line.starts_with("plimsoll_guest_up")).count();
                let has_half = |page: &String| {
                    page.lines().any(|line| line.starts_with("plimsoll_shards_owned") && line.ends_with(" 8"))
                };
                anyhow::ensure!(
                    pages.iter().all(has_half) && pages.iter().map(up).sum::<usize>() == self.guests
                );
                owner = usize::from(pages[1].contains("name=\"probe\""));
                Ok(())
            })?;
            let sent = Instant::now();
            replicas[owner].0.signal(signal)?;
            let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases?labelSelector=plimsoll.dev/lease=shard";
            plimsoll_testbed::wait_for("one replica to hold every shard", || {
                let mut held = self.bed.management.api().list(leases)?;
                held.retain(|lease| {
                    lease["metadata"]["annotations"]["plimsoll.dev/namespaces"] == *self.namespace
                });
                let holder = |lease: &Value| lease["spec"]["holderIdentity"].clone();
                anyhow::ensure!(
                    held.iter().all(|lease| holder(lease).is_string() && holder(lease) == holder(&held[0]))
                );
                Ok(())
            })?;
            let (held, version) = (sent.elapsed(), self.bed.change_oldest(&self.servers[2])?);
            seen.until(1, |hc| hc["status"]["oldestKubeletVersion"] == version)?;
            println!(
                "- Takeover after {name}: every shard held in {:.2} s, a moved cluster judged anew in {:.2} s.",
                held.as_secs_f64(),
                sent.elapsed().as_secs_f64()
            );
            replicas.swap_remove(1 - owner).0.stop()?;
        }
        Ok(())
    }
}

/// Heartbeats, version changes, and clusters that come and go.
pub fn soak(bed: &Bed, guests: usize, span: Duration) -> Result<()> {
    let servers = start_servers(bed, 100)?;
    let fleet = Fleet::create(bed, &servers, guests)?;
    let (manager, started, mut samples) = (fleet.restart(&[])?, Instant::now(), Vec::new());
    for round in (0..).take_while(|_| started.elapsed() < span) {
        heartbeats(servers[round % 2].api(), 100, |sent| sent < 10)?;
        bed.change_oldest(&servers[if round % 10 == 0 { 0 } else { 2 }])?;
        bed.cluster(&fleet.namespace, &format!("passing-{round}"), &servers[2], json!({}))?;
        if let Some(old) = round.checked_sub(5) {
            bed.management.api().delete(&objects::path(&objects::hosted_cluster(
                &fleet.namespace,
                &format!("passing-{old}"),
                None,
            )))?;
        }
        std::thread::sleep(Duration::from_secs(1));
        if started.elapsed() >= span / 10 * (samples.len() as u32 + 1) {
            samples.push(format!("{:.1}", manager.memory("VmRSS")?));
        }
    }
    println!(
        "\n## Soak, {guests} guests\n\nRSS in MiB after each tenth of {} s: {}",
        span.as_secs(),
        samples.join(", ")
    );
    manager.stop()
}
