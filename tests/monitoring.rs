//! The alerts and the dashboard, with a real Prometheus.

use std::process::Command;

use plimsoll_testbed::{Api, Process, free_port};

use crate::chart::Release;
use crate::harness::hypershift::Crds;
use crate::harness::*;

fn rules() -> Value {
    objects::from_yaml(&read(repository("deploy/chart/files/alerts.yaml"))).unwrap().remove(0)
}

#[test]
fn every_alert_has_a_unit_test_and_a_runbook_section() {
    for rule in rules()["groups"][0]["rules"].as_array().unwrap() {
        let name = text(&rule["alert"]);
        assert!(
            read(repository("deploy/alerts.test.yaml")).contains(&format!("alertname: {name}\n")),
            "{name} has no test"
        );
        assert!(
            read(repository("docs/alerts.md")).contains(&format!("## {name}\n")),
            "{name} has no runbook"
        );
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_pass_their_unit_tests() {
    run(Command::new("promtool").args(["test", "rules"]).arg(repository("deploy/alerts.test.yaml"))).exits(0);
}

/// With `target_labels`, Prometheus moves our own labels of those names aside, as OpenShift's does.
fn from_install_to_a_firing_alert(world: &World, target_labels: Value, create: impl Fn() -> Cluster) {
    world.nodes(&[("old", "v1.30.4"), ("new", "v1.33.1")]);
    let manager = Release::install(world, &[&format!("namespaces={{{}}}", world.namespace)]).run_pod();
    create().expect(SATISFIED, "False/KubeletTooOld");
    let page = world.scratch.write("metrics", manager.get("/metrics").unwrap()).unwrap();
    assert_eq!(
        run(Command::new("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(page).unwrap()))
            .exits(0),
        ""
    );

    // The unit tests cover how long each alert waits.
    let mut rules = rules();
    rules["groups"][0]["rules"].as_array_mut().unwrap().iter_mut().for_each(|rule| rule["for"] = json!("0s"));
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [world.scratch.write("rules.yaml", rules.to_string()).unwrap()],
        "scrape_configs": [{"job_name": "plimsoll", "static_configs": [{"targets": [manager.address], "labels": target_labels}]}],
    });
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let mut command = Command::new("prometheus");
    command.arg("--config.file").arg(world.scratch.write("prometheus.yaml", config.to_string()).unwrap());
    command
        .arg("--storage.tsdb.path")
        .arg(world.scratch.path().join("tsdb"))
        .args(["--web.listen-address", &address]);
    let _prometheus = Process::start(&mut command, &world.scratch.path().join("prometheus.log")).unwrap();
    let first_result = |query: &str| {
        let escaped: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(query, || {
            let reply =
                Api::plain(&format!("http://{address}")).get(&format!("/api/v1/query?query={escaped}"))?;
            reply["data"]["result"].get(0).cloned().context("no result")
        })
    };

    let alert = first_result(r#"ALERTS{alertname="PlimsollKubeletBelowMinimum", alertstate="firing"}"#);
    assert_eq!(
        (&alert["metric"]["namespace"], &alert["metric"]["name"]),
        (&json!(world.namespace), &json!("a"))
    );
    let dashboard: Value =
        serde_json::from_str(&read(repository("deploy/chart/files/dashboard.json"))).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        for chosen in [".*", &world.namespace] {
            first_result(
                &text(&target["expr"]).replace("$namespace", chosen).replace("$__rate_interval", "1m"),
            );
        }
    }
    let choices = text(&dashboard["templating"]["list"][1]["query"]);
    assert_eq!(
        first_result(choices.trim_start_matches("query_result"))["metric"]["namespace"],
        world.namespace
    );
}

#[test]
#[ignore = "needs helm and Prometheus"]
fn standalone() {
    let world = World::new();
    from_install_to_a_firing_alert(&world, json!({}), || world.cluster("a", Some("1.32")));
}

#[test]
#[ignore = "needs helm and Prometheus"]
fn as_openshift_labels_them() {
    let world = World::new();
    from_install_to_a_firing_alert(&world, json!({"namespace": "plimsoll"}), || {
        world.cluster("a", Some("1.32"))
    });
}

#[test]
#[ignore = "needs helm, Prometheus and ../shared/data"]
fn upstream_data_beside_hypershift() {
    let world = Crds::Upstream.world();
    from_install_to_a_firing_alert(&world, json!({}), || Crds::Upstream.cluster(&world, "a"));
}
