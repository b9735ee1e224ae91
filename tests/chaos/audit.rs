//! What must hold at every moment of the fault test: no stale write, and no "safe" past its bound.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use plimsoll_testbed::Api;

use crate::harness::*;

pub const CLUSTERS: &str = "/apis/hypershift.openshift.io/v1beta1/hostedclusters";
pub const CONTROL_PLANES: &str = "/apis/hypershift.openshift.io/v1beta1/hostedcontrolplanes";

pub fn patch_of(version: &Value) -> Option<u32> {
    version.as_str()?.rsplit('.').next()?.parse().ok()
}

/// The oldest kubelet only ever rises here, so any step back is a deposed replica's write.
pub fn audit_history(api: &Api, collection: &str, done: &AtomicBool) -> usize {
    let mut from = None::<String>;
    let mut oldest = HashMap::new();
    let mut seen = 0;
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
                oldest.insert(text(&object["metadata"]["uid"]), field).flatten() <= field,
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

/// How many clusters `check` calls safe for a 1.34 control plane.
pub fn safe_clusters(kubeconfig: &Path) -> usize {
    let ran = run(plimsoll()
        .args(["check", "-A", "--control-plane-version=1.34", "-ojson", "--kubeconfig"])
        .arg(kubeconfig));
    let outcome: Value = serde_json::from_str(&ran.out).with_context(|| ran.err).unwrap();
    outcome["clusters"].as_array().unwrap().iter().filter(|cluster| cluster["verdict"] == "safe").count()
}

/// A time in which a kubelet is too new for 1.34.
#[derive(Clone, Copy, PartialEq)]
pub struct Unsafe {
    pub since: Instant,
    /// For how long `check` may go on saying safe.
    pub bound: Duration,
}

/// Runs `check` over and over. Returns how often, and the longest that a "safe" lasted, for each bound.
pub fn audit_check(
    kubeconfig: &Path,
    state: &Mutex<Option<Unsafe>>,
    done: &AtomicBool,
) -> (usize, HashMap<Duration, Duration>) {
    let mut runs = 0;
    let mut longest = HashMap::new();
    while !done.load(Ordering::Relaxed) {
        let before = *state.lock().unwrap();
        let started = Instant::now();
        let safe = safe_clusters(kubeconfig);
        let throughout = before.filter(|_| *state.lock().unwrap() == before);
        if let Some(Unsafe { since, bound }) = throughout.filter(|_| safe > 0) {
            let age = started - since;
            assert!(
                age <= bound,
                "check called {safe} clusters safe {age:?} after they had stopped being so"
            );
            let record = longest.entry(bound).or_default();
            *record = age.max(*record);
        }
        runs += 1;
        std::thread::sleep(Duration::from_millis(400));
    }
    (runs, longest)
}
