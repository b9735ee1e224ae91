//! One large guest: Plimsoll's two decoders, kubectl and any peers, interleaved.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_testbed::ApiServer;
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use serde_json::json;

use crate::bed::{Bed, TABLE, heartbeats, is_true, under_heartbeats};
use crate::subject::Subject;
use crate::{median, millis};

pub struct Size {
    pub nodes: usize,
    pub rounds: usize,
    pub heartbeats: usize,
    pub changes: usize,
}

pub const MEASURES: [&str; 4] =
    ["Start under heartbeats, ms", "Start in silence, ms", "Peak RSS, MiB", "CPU per heartbeat, µs"];

/// For each contender, the median of each of [`MEASURES`].
pub type Figures = Vec<(String, [f64; 4])>;

enum Contender {
    /// A binary, and the namespace of its HostedCluster.
    Plimsoll(PathBuf, String),
    Command(String),
}

pub fn run(bed: &Bed, size: &Size, peers: &[String], baseline: Option<&Path>) -> Result<Figures> {
    measure(bed, &Size { nodes: size.nodes / 10, rounds: size.rounds.min(4), ..*size }, peers, baseline)?;
    measure(bed, size, peers, baseline)
}

fn measure(bed: &Bed, size: &Size, peers: &[String], baseline: Option<&Path>) -> Result<Figures> {
    let namespace = format!("table-{}", size.nodes);
    let guest = bed.guest(&namespace, size.nodes)?;
    let kubectl = bed.etcd.programs().path("kubectl")?;
    let kubeconfig = guest.kubeconfig_file("peer")?;
    let cache = kubeconfig.with_extension("cache");
    let kubectl = format!(
        "{} --cache-dir {} get nodes --watch --output-watch-events --no-headers",
        kubectl.display(),
        cache.display()
    );
    let labels = format!("labels-{}", size.nodes);
    let ours = |namespace: &String| Contender::Plimsoll(bed.plimsoll.clone(), namespace.clone());
    let mut contenders = vec![
        ("Plimsoll".to_owned(), ours(&namespace)),
        ("Plimsoll, reading labels".to_owned(), ours(&labels)),
        ("kubectl".to_owned(), Contender::Command(kubectl)),
    ];
    contenders.extend(baseline.map(|binary| {
        ("Baseline".into(), Contender::Plimsoll(binary.into(), format!("baseline-{}", size.nodes)))
    }));
    // The bare starts get a cluster of their own, because a manager would undo their writes.
    let bare = format!("bare-{}", size.nodes);
    for contender in contenders.iter().map(|(_, contender)| contender).chain([&ours(&bare)]) {
        let Contender::Plimsoll(binary, namespace) = contender else { continue };
        let exclude = json!({"plimsoll.dev/exclude-nodes": "type=virtual-kubelet"});
        bed.cluster(namespace, "guest", &guest, if *namespace == labels { exclude } else { json!({}) })?;
        let manager = bed.start_manager(binary, "127.0.0.1:0", namespace, &[])?;
        bed.follow(namespace, None)?.until(1, |hc| is_true(hc, "MinimumKubeletVersionEnforced"))?;
        manager.stop()?;
    }
    contenders.extend(peers.iter().map(|line| (line.clone(), Contender::Command(line.clone()))));

    // The time until it gives the correct answer.
    let start = |contender: &Contender, version: &str| match contender {
        Contender::Plimsoll(binary, namespace) => {
            let mut seen = bed.follow(namespace, None)?;
            let subject = bed.start_manager(binary, "127.0.0.1:0", namespace, &[])?;
            seen.until(1, |hc| {
                hc["status"]["oldestKubeletVersion"] == version
                    && is_true(hc, "MinimumKubeletVersionSatisfied")
            })?;
            anyhow::Ok((millis(subject.age()), subject))
        }
        Contender::Command(line) => {
            let subject = Subject::shell(line, &kubeconfig)?;
            Ok((millis(subject.prints(version)?), subject))
        }
    };
    let (mut samples, mut bare_starts) = (vec![Vec::new(); contenders.len()], Vec::new());
    for round in 0..size.rounds {
        // Each takes its turn to be first, and follows different ones, so that the order favours none.
        let mut order = Vec::from_iter(contenders.iter().zip(&mut samples));
        order.rotate_left(round / 2 % contenders.len());
        if round % 2 == 1 {
            order.reverse();
        }
        let version = bed.change_oldest(&guest)?;
        let in_silence = order.iter().map(|((_, contender), _)| {
            let (took, subject) = start(contender, &version)?;
            subject.stop().map(|()| took)
        });
        let in_silence = in_silence.collect::<Result<Vec<_>>>()?;
        let start_bare = |query| bare_start(bed, &guest, &bare, query);
        bare_starts.push([start_bare("")?, start_bare("&resourceVersion=0")?]);
        let version = bed.change_oldest(&guest)?;
        let mut running = Vec::new();
        for ((_, contender), _) in &order {
            running.push(under_heartbeats(guest.api(), size.nodes, || start(contender, &version))?);
            // Lets its start-up finish before the next one's begins, the list for the pools included.
            std::thread::sleep(Duration::from_secs(3));
        }
        // All see the very same heartbeats.
        let before = running.iter().map(|(_, subject)| subject.cpu()).collect::<Result<Vec<_>>>()?;
        heartbeats(guest.api(), size.nodes, |sent| sent < size.heartbeats)?;
        for (n, ((took, subject), (_, samples))) in running.iter().zip(order).enumerate() {
            samples.push([
                *took,
                in_silence[n],
                subject.memory("VmHWM")?,
                millis(subject.cpu()? - before[n]) * 1e3 / size.heartbeats as f64,
            ]);
        }
        running.into_iter().try_for_each(|(_, subject)| subject.stop())?;
    }

    let medians = samples
        .iter()
        .map(|samples| [0, 1, 2, 3].map(|measure| median(samples.iter().map(|sample| sample[measure]))));
    let figures: Figures = contenders.into_iter().map(|(name, _)| name).zip(medians).collect();
    println!("\n## One guest, {} nodes: median (lowest–highest)\n", size.nodes);
    println!("| | {} |\n|---|---|---|---|---|", MEASURES.join(" | "));
    for ((name, _), samples) in figures.iter().zip(&samples) {
        let cells = [0, 1, 2, 3].map(|measure| spread(samples.iter().map(|sample| sample[measure])));
        println!("| {name} | {} |", cells.join(" | "));
    }
    for (n, name) in ["a consistent list", "a cached list, which may be stale"].iter().enumerate() {
        println!("| Bare, with {name} | | {} | | |", spread(bare_starts.iter().map(|both| both[n])));
    }
    let (ours, limit) = latencies(bed, &guest, &namespace, size)?;
    println!(
        "\nNode change to HostedCluster under heartbeats, p50: {ours:.1} ms. The limit: {limit:.1} ms. Ratio {:.2}.",
        ours / limit
    );
    Ok(figures)
}

/// The median, and then the lowest and the highest.
fn spread(values: impl Iterator<Item = f64> + Clone) -> String {
    let [lowest, highest] = [f64::min, f64::max].map(|pick| values.clone().fold(f64::NAN, pick));
    format!("{:.1} ({lowest:.1}–{highest:.1})", median(values))
}

/// One Table list and two status writes, with no process to start and no connection to open.
fn bare_start(bed: &Bed, guest: &ApiServer, namespace: &str, query: &str) -> Result<f64> {
    let version = bed.change_oldest(guest)?;
    let started = Instant::now();
    let reply = guest.api().send("GET", &format!("/api/v1/nodes?includeObject=None{query}"), &TABLE, &[])?;
    std::io::copy(&mut reply.into_body().into_reader(), &mut std::io::sink())?;
    bare_writes(bed, namespace, &version)?;
    Ok(millis(started.elapsed()))
}

/// To Plimsoll's own objects, so that the writes are the same size.
fn bare_writes(bed: &Bed, namespace: &str, version: &str) -> Result<()> {
    let hcp = format!("{HYPERSHIFT}/namespaces/{namespace}-guest/hostedcontrolplanes/guest");
    let hc = objects::path(&objects::hosted_cluster(namespace, "guest", None));
    let patch = json!({"status": {"oldestKubeletVersion": version}});
    [hcp, hc]
        .iter()
        .try_for_each(|path| bed.management.api().patch(&format!("{path}/status"), &patch).map(drop))
}

/// Plimsoll's, and that of one watch event and two status writes with no controller at all.
fn latencies(bed: &Bed, guest: &ApiServer, namespace: &str, size: &Size) -> Result<(f64, f64)> {
    let guest_api = guest.api();
    let both = || {
        let (mut seen, manager) = (bed.follow(namespace, None)?, bed.manager(namespace, &[])?);
        bed.latency(guest, &mut seen, 3, |_| Ok(()))?;
        let ours = bed.latency(guest, &mut seen, size.changes, |_| Ok(()))?;
        manager.stop()?;

        let from = guest_api.get("/api/v1/nodes?limit=1")?["metadata"]["resourceVersion"].take();
        let watch = format!(
            "/api/v1/nodes?watch=true&includeObject=None&resourceVersion={}",
            from.as_str().unwrap_or_default()
        );
        let mut events =
            BufReader::new(guest_api.send("GET", &watch, &TABLE, &[])?.into_body().into_reader()).lines();
        let limit = bed.latency(guest, &mut seen, size.changes, |version| {
            events
                .find(|line| line.as_ref().map_or(true, |line| line.contains(&format!("\"v{version}\""))))
                .transpose()?;
            bare_writes(bed, namespace, version)
        })?;
        Ok((ours, limit))
    };
    under_heartbeats(guest_api, size.nodes, both)
}
