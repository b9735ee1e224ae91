//! UpgradeSequences, with real API servers that change their minor.

use std::sync::Arc;

use plimsoll_testbed::{ApiServer, ServerOptions};

use crate::chart::Release;
use crate::harness::front::Front;
use crate::harness::guide::Guide;
use crate::harness::hypershift::Crds;
use crate::harness::policies::policy;
use crate::harness::prometheus::{Prometheus, rules};
use crate::harness::webhook::HangingWebhook;
use crate::harness::*;
use crate::upgrade_guard::kinds::KAMAJI;

const WAVE: &str = "UpgradeWaveOpen";
const WAVE_GATE: &str = "--feature-gates=UpgradeSequence=true";
const SEQUENCE: &str = "/apis/plimsoll.dev/v1alpha1/upgradesequences/fleet";
/// So that an upgraded API server's old version is forgotten in ten seconds.
const SHORT_GRACE: &str = "guestGracePeriod=5s";

fn own_world() -> World {
    let world = World::on(Arc::new(new_management()), None);
    install_crd(&world);
    world
}

pub fn install_crd(world: &World) {
    let definition = objects::from_yaml(&read(repository("deploy/upgradesequence-crd.yaml"))).unwrap();
    world.api().apply(&definition[0]).unwrap();
}

pub fn sequence(name: &str, waves: &Value) -> Value {
    json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "UpgradeSequence", "metadata": {"name": name}, "spec": {"waves": waves}})
}

fn wave(name: &str, mut rest: Value) -> Value {
    rest["name"] = json!(name);
    rest["clusterSelector"] = json!({"matchLabels": {"env": name}});
    rest
}

fn label(world: &World, cluster: &Cluster, env: &str) {
    world
        .api()
        .patch(&cluster.path(), &json!({"metadata": {"labels": {"env": env, "team": "web"}}}))
        .unwrap();
}

/// A Kamaji cluster with one node, whose `env` is its name.
struct Tenant {
    cluster: Cluster,
    guest: ApiServer,
    path: String,
}

fn emulating(minor: u32) -> Vec<String> {
    vec![format!("--emulated-version=1.{minor}")]
}

impl Tenant {
    fn start(world: &World, name: &str, minor: u32) -> Self {
        let options = ServerOptions { flags: emulating(minor), ..ServerOptions::default() };
        let (guest, cluster) =
            (ApiServer::start(etcd(), &unique(name), &options).unwrap(), world.handle(name));
        guest.api().create(&objects::node("worker", &format!("v1.{minor}.1"))).unwrap();
        cluster.set_kubeconfig(&guest.kubeconfig("plimsoll", "system:masters").unwrap());
        cluster.create(None);
        label(world, &cluster, name);
        let path =
            objects::path(&world.api().create(&KAMAJI.object(&cluster, &format!("v1.{minor}.1"))).unwrap());
        Self { cluster, guest, path }
    }

    /// What the guard says to a raise: nothing, or its refusal.
    fn refusal(&self, world: &World, minor: u32) -> String {
        let raise =
            world.api().patch(&format!("{}?dryRun=All", self.path), &KAMAJI.on(&format!("v1.{minor}.1")));
        raise.err().map(|refusal| format!("{refusal:#}")).unwrap_or_default()
    }

    #[track_caller]
    fn ask_for(&self, world: &World, minor: u32) {
        eventually("the raise", || world.api().patch(&self.path, &KAMAJI.on(&format!("v1.{minor}.1"))));
    }

    fn move_node(&self, minor: u32) {
        self.guest.api().set_kubelet("worker", &format!("v1.{minor}.1")).unwrap();
    }

    #[track_caller]
    fn upgrade(&mut self, world: &World, minor: u32) {
        self.ask_for(world, minor);
        self.guest.restart_with(&emulating(minor)).unwrap();
        self.move_node(minor);
    }
}

#[track_caller]
fn expect_event(world: &World, reason: &str, part: &str) {
    eventually(reason, || {
        let events =
            world.api().list(&format!("/api/v1/namespaces/default/events?fieldSelector=reason={reason}"))?;
        ensure!(events.iter().any(|event| text(&event["message"]).contains(part)), "{events:?}");
        Ok(())
    });
}

#[test]
fn the_crd_refuses_a_malformed_wave_with_its_cause() {
    let world = World::new();
    install_crd(&world);
    let try_waves = |waves: Value| {
        let path = "/apis/plimsoll.dev/v1alpha1/upgradesequences?dryRun=All";
        world
            .api()
            .post(path, &sequence("tried", &waves))
            .err()
            .map(|error| format!("{error:#}"))
            .unwrap_or_default()
    };
    let expression =
        |key: &str, operator: &str| json!({"matchExpressions": [{"key": key, "operator": operator}]});
    for (field, value, cause) in [
        ("soak", json!("1h30m"), ""),
        ("soak", json!("7d"), ""),
        ("soak", json!("2 days"), "give a duration"),
        ("soak", json!("-1h"), "give a duration"),
        ("soak", json!("48"), "give a duration"),
        ("maxUnfinished", json!(2), ""),
        ("maxUnfinished", json!("100%"), ""),
        ("maxUnfinished", json!("101%"), "a whole share up to 100%"),
        ("maxUnfinished", json!("2"), "a count without quotes"),
        ("maxUnfinished", json!(-1), "give a count"),
        ("approvedUpTo", json!("v1.35"), ""),
        ("approvedUpTo", json!("1.35.2"), "with no patch"),
        ("approvedUpTo", json!(1.35), "must be of type string"),
        ("clusterSelector", json!({"matchLabels": {"example.com/env": ""}}), ""),
        ("clusterSelector", json!({"matchLabels": {"env=dev": ""}}), "each key must be a label's"),
        ("clusterSelector", json!({"matchLabels": {"env": "dev, test"}}), "matchLabels.env"),
        ("clusterSelector", expression("env", "In"), "need values"),
        ("clusterSelector", expression("e nv", "Exists"), "matchExpressions[0].key"),
        ("name", json!("Dev"), "lower-case"),
    ] {
        let mut wave = json!({"name": "dev"});
        wave[field] = value.clone();
        let refusal = try_waves(json!([wave]));
        assert!(
            refusal.contains(cause) && refusal.is_empty() == cause.is_empty(),
            "{field} {value}: {refusal}"
        );
    }
    assert_contains(
        try_waves(json!([{"name": "a"}, {"name": "b"}, {"name": "a"}])),
        "two waves have the same name",
    );
    assert_contains(try_waves(json!([])), "at least 1");
}

#[test]
#[ignore = "needs helm"]
fn two_replicas_take_a_minor_through_its_waves_and_a_kill_keeps_the_soak() {
    let world = own_world();
    KAMAJI.install(&world, Crds::Small);
    let [mut dev, mut prod] = ["dev", "prod"].map(|name| Tenant::start(&world, name, 33));
    let scope = format!("namespaces={{{}}}", world.namespace);
    let release = Release::install(&world, &[&scope, SHORT_GRACE, "upgradeGuard.defaultAction=Deny"]);
    let mut replicas = vec![release.run_pod(), release.run_pod()];
    becomes(|| replicas[1].metric(&["plimsoll_shards_owned"]), Some(8.0));
    let set = |soak: &str, approved: &str| {
        let waves =
            json!([wave("dev", json!({"soak": soak})), wave("prod", json!({"approvedUpTo": approved}))]);
        world.api().apply(&sequence("fleet", &waves)).unwrap();
    };
    set("1h", "1.33");
    let stages = || {
        let report: Value = serde_json::from_str(&world.cli("report --to 1.34 -o json").stdout()).unwrap();
        let entries = report["clusters"].as_array().unwrap().iter();
        Vec::from_iter(entries.map(|entry| format!("{} {}", text(&entry["name"]), text(&entry["stage"]))))
    };

    let waits = format!("Wave dev must finish it first, and waits for {}/dev.", world.namespace);
    prod.cluster.expect_saying(WAVE, "False/WaitingForWave", &waits);
    prod.cluster.expect("KubeletsAllowUpgrade", "True/AsExpected");
    becomes(|| prod.refusal(&world, 34).contains(&waits), true);
    becomes(|| world.cli("check prod --to next").code, 1);
    assert_contains(world.cli("plan --to 1.34 -l env=prod").stdout(), &waits);
    becomes(stages, ["prod waiting", "dev ready"]);
    world.api().patch(&prod.path, &KAMAJI.on("v1.33.9")).unwrap();

    dev.ask_for(&world, 34);
    becomes(stages, ["prod waiting", "dev upgrading"]);
    dev.guest.restart_with(&[]).unwrap();
    becomes(|| world.cli("waves").stdout().contains("Still to follow to 1.34: 1 node."), true);
    dev.move_node(34);
    let soak = || {
        let status = world.api().get(SEQUENCE).unwrap()["status"].take();
        let minors = status["waves"][0]["minors"].as_array().cloned().unwrap_or_default();
        minors.into_iter().find(|entry| entry["minor"] == "1.34").unwrap_or_default()
    };
    becomes(|| soak()["finished"].clone(), 1);
    let first = soak();
    prod.cluster.expect_saying(WAVE, "False/Soaking", &text(&first["soakEndsAt"]));
    becomes(stages, ["prod waiting", "dev done"]);

    let judges =
        |replica: &Daemon| replica.metric(&["plimsoll_wave_finished_clusters", "dev", "1.34"]) == Some(1.0);
    let judge = eventually("a replica to judge", || replicas.iter().position(judges).context("none does"));
    replicas.remove(judge).process.signal(Signal::KILL).unwrap();
    becomes(|| judges(&replicas[0]), true);
    assert_eq!(soak()["soakStartedAt"], first["soakStartedAt"]);
    becomes(|| prod.refusal(&world, 34).contains(&text(&first["soakEndsAt"])), true);

    dev.move_node(33);
    expect_event(&world, "SoakRestarted", "dev has rolled back to 1.33");
    dev.move_node(34);
    becomes(|| text(&soak()["soakStartedAt"]) > text(&first["soakStartedAt"]), true);
    set("5s", "1.33");
    prod.cluster.expect_saying(WAVE, "False/NotApproved", "raise that to approve 1.34");
    set("5s", "1.34");
    world.cli("check prod --to 1.34 --wait --timeout 60s").exits(0);
    expect_event(&world, "WaveOpened", "Wave prod is open up to 1.34");
    prod.upgrade(&world, 34);
    becomes(stages, ["dev done", "prod done"]);
    becomes(|| condition(&world.api().get(SEQUENCE).unwrap(), "UpgradeGuarded")["status"].clone(), "True");
}

#[test]
fn a_sequence_that_is_stale_unlisted_or_behind_an_empty_wave_opens_nothing() {
    let world = own_world();
    world.nodes(&[("node", "v1.34.0")]);
    let (prod, front) = (world.cluster("prod", None), Front::to(&world.management));
    label(&world, &prod, "prod");
    let set = |dev: Value| {
        world.api().apply(&sequence("fleet", &json!([wave("dev", dev), wave("prod", json!({}))]))).unwrap()
    };
    let of_sequence = |type_: &str| text(&condition(&world.api().get(SEQUENCE).unwrap(), type_)["reason"]);
    let is_safe = || {
        prod.expect(WAVE, "True/AsExpected");
        becomes(|| world.cli("check --to next").code, 0);
    };
    set(json!({}));
    front.forbid("GET", "/upgradesequences");
    let manager = world.manager_behind(&front, &[WAVE_GATE, "--lease-duration=2s"]);
    prod.expect_saying(WAVE, "Unknown/SequenceUnknown", "403 Forbidden");
    world.cli("check --to next").exits(3);

    front.forward_all();
    prod.expect_saying(WAVE, "False/EmptyWave", "set its allowEmpty");
    assert_eq!([of_sequence("Ready"), of_sequence("UpgradeGuarded")], ["EmptyWave", "Unguarded"]);
    assert_contains(world.cli("waves").stdout(), "A closed wave refuses nothing in 1 cluster");
    set(json!({"allowEmpty": true}));
    is_safe();

    front.forbid("PATCH", "/upgradesequences");
    prod.expect_saying(WAVE, "Unknown/SequenceUnknown", "No manager has judged");
    becomes(|| world.cli("check --to next").code, 3);
    becomes(|| world.cli("check --to 1.34").code, 0);
    world.cli("waves").exits(3);
    front.forward_all();
    is_safe();

    manager.stop();
    let _gate_off = world.manager(&[]);
    becomes(
        || (condition(&prod.get(), WAVE).is_null(), prod.get()["status"]["waves"].is_null()),
        (true, true),
    );
}

/// Three times as many clusters as may be written at once, so most of their writes are only queued.
#[test]
fn a_sequence_is_renewed_while_its_clusters_writes_are_queued() {
    let world = own_world();
    world.nodes(&[("node", "v1.34.0")]);
    let clusters = Vec::from_iter((0..24).map(|n| world.cluster(&format!("c{n}"), None)));
    world.api().apply(&sequence("fleet", &json!([{"name": "all"}]))).unwrap();
    let _manager = world.manager(&[WAVE_GATE, "--lease-duration=3s"]);
    for cluster in &clusters {
        cluster.expect(WAVE, "True/AsExpected");
    }

    let _webhook = HangingWebhook::install(&world.management, &["hostedclusters/*"], &clusters[0].path());
    world.set_kubelet("node", "v1.33.0");
    let valid_until = || {
        let stored = text(&world.api().get(SEQUENCE).unwrap()["status"]["validUntil"]);
        let until: chrono::DateTime<chrono::Utc> = stored.parse().unwrap();
        assert!(until > chrono::Utc::now(), "the sequence turned stale");
        until
    };
    let first = valid_until();
    becomes(|| (valid_until() - first).num_seconds() >= 12, true);
}

#[test]
fn beside_hypershift_a_wave_with_too_few_ready_nodes_has_not_finished_and_a_soak_writes_nothing() {
    let world = Crds::Small.world();
    install_crd(&world);
    world.nodes(&[("node", "v1.34.0")]);
    let set_ready = |status: &str| {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        world.guest.api().patch("/api/v1/nodes/node/status", &patch).unwrap();
    };
    set_ready("False");
    let [dev, prod] = ["dev", "prod"].map(|name| Crds::Small.cluster(&world, name));
    label(&world, &dev, "dev");
    label(&world, &prod, "prod");
    let waves = json!([wave("dev", json!({"soak": "1h"})), wave("prod", json!({}))]);
    let path = objects::path(&world.api().apply(&sequence("fleet", &waves)).unwrap());
    let status = || world.api().get(&path).unwrap()["status"].take();
    let _manager = world.reporting_manager(&[WAVE_GATE, "--lease-duration=3s"]);

    dev.expect(WAVE, "True/AsExpected");
    prod.expect(WAVE, "False/WaitingForWave");
    becomes(|| world.cli("waves --to 1.34").stdout().contains("Fewer than nine tenths"), true);
    becomes(|| status()["waves"][0]["minors"][0]["finished"].clone(), 0);
    set_ready("True");
    becomes(|| status()["waves"][0]["minors"][0]["soakEndsAt"].is_string(), true);
    becomes(|| world.cli("check prod --to next").code, 1);

    let for_clusters =
        || Vec::from_iter(world.writes().into_iter().filter(|write| write.contains("/hosted")));
    let renewal = || {
        let before = status()["validUntil"].clone();
        becomes(|| status()["validUntil"] != before, true);
    };
    renewal();
    let writes = for_clusters();
    renewal();
    assert_eq!(for_clusters(), writes);
    assert_eq!(world.cli("status").exits(0).matches("Warning").count(), 0);
    world.api().delete(&path).unwrap();
    becomes(|| world.cli("check prod --to next").code, 0);
}

#[test]
#[ignore = "needs helm, kubectl and Prometheus"]
fn the_guide_ends_with_workers_moved_and_no_alert_and_works_again() {
    let world = own_world();
    KAMAJI.install(&world, Crds::Small);
    let mut tenants = ["dev", "staging", "prod"].map(|name| Tenant::start(&world, name, 32));
    let manager = Release::install(&world, &[SHORT_GRACE]).run_pod();
    world.api().apply(&policy("fleet", json!({"minimumKubeletVersion": "1.29"}))).unwrap();
    let example = read(repository("deploy/examples/upgrade-sequence.yaml"));
    let example = example.replace("168h", "3s").replace("48h", "3s").replace("1.34", "1.32");
    let example = world.scratch.write("sequence.yaml", example).unwrap();

    for minor in [33, 34] {
        let mut guide = Guide::open(&world, "docs/guides/upgrade-a-fleet.md")
            .replacing("deploy/examples/upgrade-sequence.yaml", example.to_str().unwrap())
            .replacing("CURRENT=1.34 TARGET=1.35", &format!("CURRENT=1.{} TARGET=1.{minor}", minor - 1))
            .replacing("--wait", "--wait --timeout 90s")
            .replacing(" --timeout 2h", "");
        let mut once = guide.next("kubectl apply");
        if minor == 33 {
            run(&mut once).exits(0);
        }
        assert_contains(guide.run("plimsoll report"), &format!("Upgrade to Kubernetes 1.{minor}"));
        becomes(|| tenants[2].refusal(&world, minor).contains("must wait"), true);
        for (tenant, step) in tenants.iter_mut().zip(["env=dev", "env=staging", "approvedUpTo"]) {
            guide.run(step);
            tenant.upgrade(&world, minor);
        }
        guide.run("minimumKubeletVersion");
        becomes(
            || world.cli(&format!("report --to 1.{minor}")).stdout().contains("3 clusters: 3 done."),
            true,
        );
        let prometheus = Prometheus::start(&world, rules(), &[&manager], &json!({}));
        becomes(|| prometheus.alerts(), [""; 0]);
    }
}
