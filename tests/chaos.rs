//! Seeded faults against two replicas. `PLIMSOLL_CHAOS_ROUNDS` runs more, and `PLIMSOLL_CHAOS_SEED` others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use plimsoll_testbed::{Api, ApiServer, Scratch, ServerOptions};

use crate::harness::proxy::Proxy;
use crate::harness::*;

const CLUSTERS: &str = "/apis/hypershift.openshift.io/v1beta1/hostedclusters";
const CONTROL_PLANES: &str = "/apis/hypershift.openshift.io/v1beta1/hostedcontrolplanes";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    CutOff,
    RestartManagement,
    RestartGuest,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn patch_of(version: &Value) -> Option<u32> {
    version.as_str()?.rsplit('.').next()?.parse().ok()
}

/// The oldest kubelet only ever rises here, so any step back is a deposed replica's write.
fn audit_history(api: &Api, collection: &str, done: &AtomicBool) -> usize {
    let (mut from, mut oldest, mut seen) = (None::<String>, std::collections::HashMap::new(), 0);
    loop {
        let is_last = done.load(Ordering::Relaxed);
        let resume = from.as_ref().map(|version| format!("&resourceVersion={version}")).unwrap_or_default();
        let Ok(events) = api.watch(&format!("{collection}?watch=true&timeoutSeconds=2{resume}")) else {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        };
        for event in events {
            let object = &event["object"];
            assert_ne!(event["type"], "ERROR", "the history has a gap: {object}");
            from = Some(text(&object["metadata"]["resourceVersion"]));
            let field = patch_of(&object["status"]["oldestKubeletVersion"]);
            assert!(
                oldest.insert(text(&object["metadata"]["name"]), field).flatten() <= field,
                "went backwards: {object}"
            );
            let floor = patch_of(&object["spec"]["configuration"]["node"]["minimumKubeletVersion"]);
            match condition(object, SATISFIED)["status"].as_str() {
                Some("True") => assert!(field >= floor, "{object}"),
                Some("False") => assert!(field.is_some() && field < floor, "{object}"),
                _ => {}
            }
            seen += 1;
        }
        if is_last {
            return seen;
        }
    }
}

struct Bed {
    management: ApiServer,
    guest: ApiServer,
    scratch: Scratch,
    random: fastrand::Rng,
    /// The patch version of the node that is always the oldest.
    oldest: u32,
    floors: Vec<u32>,
}

impl Bed {
    fn new(seed: u64, rounds: u32) -> Self {
        // With no watch cache, a watch can resume across a restart.
        let options = ServerOptions { flags: vec!["--watch-cache=false".into()], ..Default::default() };
        let (management, guest) =
            (ApiServer::start(etcd(), &unique("chaos"), &options).unwrap(), new_server());
        objects::from_yaml(&read(repository("deploy/crds.yaml")))
            .unwrap()
            .iter()
            .for_each(|crd| _ = management.api().apply(crd).unwrap());
        guest.api().create(&objects::node("oldest", "v1.32.0")).unwrap();
        let floors: Vec<u32> = (1..=8).map(|n| n * rounds * 15 / 8).collect();
        for (n, floor) in floors.iter().enumerate() {
            let kubeconfig = guest.kubeconfig(&format!("c{n}"), "system:masters").unwrap().to_string();
            management
                .api()
                .create(&objects::secret(
                    "default",
                    &format!("c{n}-admin-kubeconfig"),
                    "kubeconfig",
                    &kubeconfig,
                ))
                .unwrap();
            management
                .api()
                .create(&objects::hosted_cluster("default", &format!("c{n}"), Some(&format!("1.32.{floor}"))))
                .unwrap();
        }
        Self {
            management,
            guest,
            scratch: Scratch::new().unwrap(),
            random: fastrand::Rng::with_seed(seed),
            oldest: 0,
            floors,
        }
    }

    fn replica(&self, route: &Proxy) -> Daemon {
        let kubeconfig = route.reroute(self.management.kubeconfig("replica", "system:masters").unwrap());
        let kubeconfig = self.scratch.write(&unique("kubeconfig"), kubeconfig.to_string()).unwrap();
        Daemon::start(
            plimsoll()
                .args(["manager", GATE, "--lease-duration=6s", "--guest-grace-period=9s", "--kubeconfig"])
                .arg(kubeconfig),
        )
    }

    fn churn(&mut self) {
        for _ in 0..5 {
            self.oldest += 1;
            self.guest.api().set_kubelet("oldest", &format!("v1.32.{}", self.oldest)).unwrap();
            let (name, version) =
                (format!("n{}", self.random.u8(..6)), format!("v1.33.{}", self.random.u8(..4)));
            if self.guest.api().create(&objects::node(&name, &version)).is_err() {
                self.guest.api().delete(&format!("/api/v1/nodes/{name}")).unwrap();
            }
        }
    }

    #[track_caller]
    fn expect_the_truth(&self) {
        let truth = |(n, floor): (usize, &u32)| {
            (format!("c{n}"), Some(self.oldest), json!(if self.oldest >= *floor { "True" } else { "False" }))
        };
        let said = |hc: &Value| {
            (
                text(&hc["metadata"]["name"]),
                patch_of(&hc["status"]["oldestKubeletVersion"]),
                condition(hc, SATISFIED)["status"].clone(),
            )
        };
        let list = |path| self.management.api().list(path).unwrap_or_default();
        becomes(
            || list(CLUSTERS).iter().map(said).collect::<Vec<_>>(),
            self.floors.iter().enumerate().map(truth).collect::<Vec<_>>(),
        );
        let counted = |hcp: &Value| {
            hcp["status"]["kubelets"]["versions"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|group| group["count"].as_u64())
                .sum()
        };
        let nodes = self.guest.api().list("/api/v1/nodes").unwrap().len() as u64;
        becomes(
            || list(CONTROL_PLANES).iter().map(counted).collect::<Vec<u64>>(),
            vec![nodes; self.floors.len()],
        );
    }
}

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_round_ends_with_the_truth_and_no_write_is_ever_stale() {
    let (seed, rounds) = (setting("PLIMSOLL_CHAOS_SEED", 4980), setting("PLIMSOLL_CHAOS_ROUNDS", 5) as u32);
    let mut bed = Bed::new(seed, rounds);
    let routes = [(); 2].map(|()| Proxy::to(&[bed.management.port()]));
    let mut replicas = routes.each_ref().map(|route| bed.replica(route));
    let (api, done) = (bed.management.api().clone(), AtomicBool::new(false));
    let auditors = std::thread::scope(|scope| {
        let (api, done) = (&api, &done);
        let auditors = [CLUSTERS, CONTROL_PLANES]
            .map(|collection| scope.spawn(move || audit_history(api, collection, done)));
        let finish = Raise(done);
        let mut faults = Vec::new();
        for round in 0..rounds {
            becomes(
                || replicas.each_ref().map(|replica| replica.metric(&["plimsoll_shards_owned"])),
                [Some(8.0); 2],
            );
            if faults.is_empty() {
                faults = vec![
                    Fault::Kill,
                    Fault::Freeze,
                    Fault::CutOff,
                    Fault::RestartManagement,
                    Fault::RestartGuest,
                ];
            }
            let (fault, victim) =
                (faults.swap_remove(bed.random.usize(..faults.len())), bed.random.usize(..2));
            println!("seed {seed}, round {round}: {fault:?} on replica {victim}");
            bed.churn();
            match fault {
                Fault::Kill => replicas[victim].process.signal(Signal::KILL).unwrap(),
                Fault::Freeze => replicas[victim].process.signal(Signal::STOP).unwrap(),
                Fault::CutOff => routes[victim].go_silent(),
                Fault::RestartManagement => bed.management.stop(),
                Fault::RestartGuest => bed.guest.resume().unwrap(),
            }
            bed.churn();
            if let Fault::RestartManagement = fault {
                bed.management.resume().unwrap();
            }
            // The victim comes back only once its successor has written, with stale events in its sockets.
            bed.expect_the_truth();
            match fault {
                Fault::Kill => replicas[victim] = bed.replica(&routes[victim]),
                Fault::Freeze => replicas[victim].process.signal(Signal::CONT).unwrap(),
                Fault::CutOff => routes[victim].heal(),
                Fault::RestartManagement | Fault::RestartGuest => {}
            }
            bed.churn();
            bed.expect_the_truth();
        }
        drop(finish);
        auditors.map(|auditor| auditor.join().unwrap())
    });
    assert!(auditors.iter().all(|seen| *seen > 8 * rounds as usize), "{auditors:?}");
}
