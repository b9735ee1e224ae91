//! The policies and `plimsoll check` give one answer, on random fleets.

use super::providers::{KAMAJI, own_world};
use super::*;
use crate::harness::hypershift::Crds;
use crate::harness::pools::pool;

const SEED: u64 = 16;
const CLUSTERS: usize = 40;

#[test]
#[ignore = "needs helm"]
fn a_raise_is_admitted_exactly_where_check_says_safe() {
    let world = own_world();
    KAMAJI.install(&world, Crds::Small);
    Crds::Small.install_pool_kind(world.api(), "MachineDeployment", "v1beta2");
    let mut random = fastrand::Rng::with_seed(SEED);
    let kubelets = ["1.30.2", "1.31.0", "1.32.9-eks-1", "1.33.1+k3s1", "1.33.4", "1.34.0", "1.34.3", "fake"];

    // They share one guest, in which each counts only its own nodes.
    let paths = Vec::from_iter((0..CLUSTERS).map(|number| {
        let cluster = world.cluster(&format!("c{number:02}"), None);
        cluster.annotate("exclude-nodes", format!("cluster!={}", cluster.name));
        cluster.annotate(
            "skew-policy",
            random.choice(["kubernetes", "kubernetes", "openshift", "2", "4"]).unwrap(),
        );
        for number in 0..random.usize(1..3) {
            let mut node =
                objects::node(&format!("{}-{number}", cluster.name), random.choice(kubelets).unwrap());
            node["metadata"]["labels"] = json!({"cluster": cluster.name});
            world.guest.api().create(&node).unwrap();
        }
        if random.bool() {
            let template = random.choice(kubelets).filter(|version| *version != "fake");
            world
                .api()
                .create(&pool(&cluster, "MachineDeployment", "v1beta2", &cluster.name, template))
                .unwrap();
        }
        KAMAJI.create(&world, &cluster)
    }));
    let _manager = install(&world, &["upgradeGuard.defaultAction=Deny"]).run_pod();

    let mut verdicts = std::collections::BTreeSet::new();
    for target in ["1.35", "1.36", "1.37", "1.38", "1.39"] {
        eventually(&format!("both to agree on {target}"), || {
            let output = world.cli(&format!("check --to {target} -o json")).out;
            ensure!(!output.contains("WaitingForCensus"), "{output}");
            let checked: Value = serde_json::from_str(&output)?;
            assert_eq!(checked["clusters"].as_array().unwrap().len(), CLUSTERS);
            for cluster in checked["clusters"].as_array().unwrap() {
                let number: usize = text(&cluster["cluster"]).rsplit("/c").next().unwrap().parse()?;
                let answer = try_patch(&world, &paths[number], &KAMAJI.on(&format!("v{target}.0")));
                let expected = if cluster["verdict"] == "safe" { "admitted" } else { "refused" };
                ensure!(answer.starts_with(expected), "{cluster}: {answer}");
                verdicts.insert(text(&cluster["verdict"]));
            }
            Ok(())
        });
    }
    assert_eq!(Vec::from_iter(verdicts), ["blocked", "safe", "unknown"]);
}
