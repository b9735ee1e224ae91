//! As many writes as managers make for a discovered cluster, to objects with a real cluster's content.
//!
//! It leaves out the Leases, and the guard's policies and heartbeats. Their cost to the API server counts as ours.

use std::thread::JoinHandle;

use anyhow::{Context, Result};
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{Api, wait_for};
use serde_json::{Value, json};

/// A cluster's two objects, as JSON, as the managers have left them.
pub struct Model {
    namespace: String,
    name: String,
    hc: String,
    hcp: String,
}

impl Model {
    pub fn read(api: &Api, namespace: &str, name: &str) -> Result<Self> {
        let read = |plural: &str| {
            let mut object = api.get(&format!("{HYPERSHIFT}/namespaces/{namespace}/{plural}/{name}"))?;
            let metadata = object["metadata"].as_object_mut().context("an object with no metadata")?;
            metadata.retain(|key, _| !["uid", "resourceVersion", "managedFields"].contains(&key.as_str()));
            anyhow::Ok(object.to_string())
        };
        let (hc, hcp) = (read("hostedclusters")?, read("hostedcontrolplanes")?);
        Ok(Self { namespace: namespace.into(), name: name.into(), hc, hcp })
    }

    /// Every cluster is discovered before the first is started.
    pub fn discover(&self, api: &Api, name: &str) -> Result<()> {
        api.create(&self.renamed(&self.hc, name)?).map(drop)
    }

    pub fn start(&self, api: &Api, name: &str) -> Result<()> {
        let (hc, hcp) = (self.renamed(&self.hc, name)?, self.renamed(&self.hcp, name)?);
        let in_namespace = format!("/api/v1/namespaces/{}", self.namespace);
        api.create(&hcp)?;
        api.get(&format!("{in_namespace}/secrets/{name}-admin-kubeconfig"))?;
        // The census, and then the enforcement.
        for step in [1, 2] {
            annotate(api, &hcp, step)?;
            write_status(api, &hcp, step)?;
            write_status(api, &hc, step)?;
        }
        annotate(api, &hc, 3)?;
        let about = json!({"namespace": self.namespace, "name": name});
        let event = json!({"metadata": {"name": name}, "involvedObject": about, "reason": "Bare"});
        api.post(&format!("{in_namespace}/events"), &event).map(drop)
    }

    pub fn open_wave(&self, api: &Api, name: &str) -> Result<()> {
        let hc = self.renamed(&self.hc, name)?;
        write_status(api, &hc, 4)?;
        annotate(api, &hc, 4)
    }

    fn renamed(&self, object: &str, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&object.replace(&json!(self.name).to_string(), &json!(name).to_string()))?)
    }
}

/// `step` makes each write a change, because the API server does not store one that changes nothing.
fn annotate(api: &Api, object: &Value, step: u8) -> Result<()> {
    api.patch(&objects::path(object), &json!({"metadata": {"annotations": {"step": step.to_string()}}}))
        .map(drop)
}

fn write_status(api: &Api, object: &Value, step: u8) -> Result<()> {
    let mut status = object["status"].clone();
    status["oldestKubeletVersion"] = format!("1.32.{step}").into();
    api.patch(&format!("{}/status", objects::path(object)), &json!({"status": status})).map(drop)
}

/// Watches both kinds, as one replica does. Each thread ends with its watch.
pub fn watch_clusters(api: &Api) -> Result<Vec<JoinHandle<()>>> {
    let watch = |plural| {
        let path = format!("{HYPERSHIFT}/{plural}?watch=true&resourceVersion=0&timeoutSeconds=3600");
        let reply = wait_for("the API server's cache of a new kind", || api.send("GET", &path, &[], &[]))?;
        let mut events = reply.into_body().into_reader();
        Ok(std::thread::spawn(move || _ = std::io::copy(&mut events, &mut std::io::sink())))
    };
    ["hostedclusters", "hostedcontrolplanes"].into_iter().map(watch).collect()
}
