//! Admission webhooks that get in the way of writes to the management cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_testbed::{Api, ApiServer};

use super::front::{Answer, Front};
use super::{Value, becomes, etcd, json, objects};

/// Puts `url` in the way of one operation on HyperShift's kinds. The test's own writes pass, but for dry runs.
pub fn webhook(url: &str, operation: &str, resources: &[&str]) -> Value {
    let authority = BASE64_STANDARD.encode(etcd().authority().certificate());
    let rule = json!({"apiGroups": ["hypershift.openshift.io"], "apiVersions": ["*"], "operations": [operation], "resources": resources});
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "obstacle"},
        "webhooks": [{
            "name": "obstacle.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
            "clientConfig": {"url": url, "caBundle": authority}, "rules": [rule],
            "matchConditions": [{"name": "ours", "expression": "request.dryRun || request.userInfo.username != 'admin'"}],
        }],
    })
}

/// Makes updates hang, each until the API server's timeout, for as long as it exists.
pub struct HangingWebhook {
    api: Api,
    path: String,
    hangs: Arc<AtomicBool>,
}

impl HangingWebhook {
    /// `object` is the path of one that the webhook is in the way of.
    pub fn install(server: &ApiServer, resources: &[&str], object: &str) -> Self {
        let front = Front::to(server);
        let hangs = Arc::new(AtomicBool::new(false));
        let flag = hangs.clone();
        front.answer_with(move |_| {
            while flag.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(50));
            }
            Answer::Reply(500, String::new())
        });
        let hook = server.api().create(&webhook(&front.url, "UPDATE", resources)).unwrap();
        let change = json!({"status": {"oldestKubeletVersion": "1.0.0"}});
        becomes(|| server.api().patch(&format!("{object}/status?dryRun=All"), &change).is_err(), true);
        hangs.store(true, Ordering::Relaxed);
        Self { api: server.api().clone(), path: objects::path(&hook), hangs }
    }
}

impl Drop for HangingWebhook {
    fn drop(&mut self) {
        _ = self.api.delete(&self.path);
        self.hangs.store(false, Ordering::Relaxed);
    }
}
