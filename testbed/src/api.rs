//! A plain blocking client that shares no code with the one under test.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::{Identity, crypto_provider, objects, wait_for};

/// A reply with an error status.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub body: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HTTP {}: {}", self.code, self.body)
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    url: String,
}

impl Api {
    pub fn new(url: &str, authority: &str, user: &Identity) -> Result<Self> {
        let certificate = Certificate::from_pem(user.certificate.as_bytes())?;
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(authority.as_bytes())?]))
            .client_cert(Some(ClientCert::new_with_certs(
                &[certificate],
                PrivateKey::from_pem(user.key.as_bytes())?,
            )));
        Ok(Self::with_tls(url, tls.unversioned_rustls_crypto_provider(crypto_provider()).build()))
    }

    /// For servers without TLS, such as the metrics endpoint.
    pub fn plain(url: &str) -> Self {
        Self::with_tls(url, TlsConfig::default())
    }

    fn with_tls(url: &str, tls: TlsConfig) -> Self {
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .user_agent("testbed")
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_recv_response(Some(Duration::from_secs(60)));
        Self { agent: config.build().new_agent(), url: url.to_owned() }
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<ureq::http::Response<ureq::Body>> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let context = || format!("{method} {path}");
        let mut reply = self.agent.run(request.body(body)?).with_context(context)?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let body = reply.body_mut().read_to_string().unwrap_or_default();
        Err(Refusal { code: reply.status().as_u16(), body }).with_context(context)
    }

    fn json(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let reply = self.send(method, path, &[("Content-Type", content_type)], body.as_bytes())?;
        Ok(serde_json::from_reader(BufReader::new(reply.into_body().into_reader()))?)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        Ok(std::io::read_to_string(self.send("GET", path, &[], &[])?.into_body().into_reader())?)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json("GET", path, "application/json", None)
    }

    /// `None` if the object does not exist.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.get(path) {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 404) => {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?["items"].take())?)
    }

    pub fn post(&self, path: &str, object: &Value) -> Result<Value> {
        self.json("POST", path, "application/json", Some(object))
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        self.post(&objects::collection_path(object), object)
    }

    pub fn put(&self, path: &str, object: &Value) -> Result<Value> {
        self.json("PUT", path, "application/json", Some(object))
    }

    /// A JSON merge patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.json("PATCH", path, "application/merge-patch+json", Some(patch))
    }

    /// A forced server-side apply. For a CRD, it also waits until the kind is served.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path = objects::path(object);
        let query = "fieldManager=testbed&force=true";
        let applied =
            self.json("PATCH", &format!("{path}?{query}"), "application/apply-patch+yaml", Some(object))?;
        if object["kind"] == "CustomResourceDefinition" {
            wait_for("the CRD to be established", || {
                ensure!(objects::condition(&self.get(&path)?, "Established")["status"] == "True");
                Ok(())
            })?;
        }
        Ok(applied)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.json("DELETE", path, "application/json", None)
    }

    /// The events of a watch. `path` carries the whole query.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Value> + Send + use<>> {
        let lines = BufReader::new(self.send("GET", path, &[], &[])?.into_body().into_reader()).lines();
        Ok(lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    /// Makes a node report another kubelet version.
    pub fn set_kubelet(&self, node: &str, version: &str) -> Result<Value> {
        let status = json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        self.patch(&format!("/api/v1/nodes/{node}/status"), &status)
    }
}
