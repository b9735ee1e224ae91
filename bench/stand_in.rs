//! Quiet guests that answer what an enforcing manager or `preflight` asks, over TLS and HTTP/2 as an API server does.
//!
//! A real API server that held a thousand guests' admission policies would be what is measured.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use plimsoll_testbed::{Etcd, objects};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

struct Guests {
    nodes: usize,
    /// An API server's.
    metrics: Bytes,
    /// Policies and bindings by their paths. Each cluster's have a name of their own.
    objects: Mutex<HashMap<String, Value>>,
}

/// Returns its URL. It runs until the benchmark ends.
pub fn start(etcd: &Etcd, nodes: usize) -> Result<String> {
    start_with_metrics(etcd, nodes, String::new())
}

pub fn start_with_metrics(etcd: &Etcd, nodes: usize, metrics: String) -> Result<String> {
    let acceptor = acceptor(etcd)?;
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("https://{}", socket.local_addr()?);
    let guests = Arc::new(Guests { nodes, metrics: metrics.into(), objects: Mutex::default() });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // With the usual backlog, this one port would drop connections that a thousand real guests would not.
    let listener = runtime.block_on(async { socket.listen(4096) })?;
    std::thread::spawn(move || runtime.block_on(serve(listener, acceptor, guests)));
    Ok(url)
}

/// It asks for a client certificate, so that a handshake costs the manager what a real one does.
fn acceptor(etcd: &Etcd) -> Result<TlsAcceptor> {
    // An API server takes the X25519 that the manager offers. rustls would insist on the far slower P-384.
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    let provider = Arc::new(CryptoProvider { kx_groups, ..(*plimsoll_testbed::crypto_provider()).clone() });
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(etcd.authority().certificate().as_bytes())?)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let identity = etcd.authority().server(&["127.0.0.1"])?;
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.ticketer = rustls::crypto::ring::Ticketer::new()?;
    config.send_tls13_tickets = 1;
    Ok(Arc::new(config).into())
}

async fn serve(listener: tokio::net::TcpListener, acceptor: TlsAcceptor, guests: Arc<Guests>) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (handshake, guests) = (acceptor.accept(socket), guests.clone());
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| guests.clone().answer(request));
            let http2 = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            anyhow::Ok(http2.serve_connection(TokioIo::new(handshake.await?), service).await?)
        });
    }
}

fn reply(status: u16, body: &Value) -> Result<Reply> {
    Ok(Response::builder().status(status).body(Full::from(body.to_string()).boxed_unsync())?)
}

fn list(kind: &str, items: Value) -> Value {
    json!({"kind": kind, "metadata": {"resourceVersion": "1"}, "items": items})
}

impl Guests {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply> {
        let (head, body) = request.into_parts();
        let query: HashMap<String, String> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let path = head.uri.path();
        if let Some(seconds) = query.get("timeoutSeconds") {
            let end = tokio::time::sleep(Duration::from_secs(seconds.parse()?));
            let frames = end.map(|()| Ok(Frame::data(Bytes::new()))).into_stream();
            return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
        }
        let mut sent: Value = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        let mut objects = self.objects.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let named = query.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
        match (head.method, path, named) {
            (Method::GET, "/version", _) => reply(200, &json!({"gitVersion": "v1.34.3"})),
            (Method::GET, "/api/v1/nodes", _) if query.contains_key("includeObject") => {
                reply(200, &self.table(&query))
            }
            (Method::GET, "/api/v1/nodes", None) => {
                let nodes = (0..self.nodes).map(|n| objects::node(&format!("node-{n}"), "v1.34.0"));
                reply(200, &list("NodeList", nodes.collect()))
            }
            (Method::GET, "/metrics", _) => {
                Ok(Response::new(Full::from(self.metrics.clone()).boxed_unsync()))
            }
            (Method::GET, ..) if path.ends_with("/proxy/metrics") => {
                let page = "# TYPE kubelet_cgroup_version gauge\nkubelet_cgroup_version 2\n";
                Ok(Response::new(Full::from(page).boxed_unsync()))
            }
            (Method::GET, _, None) if query.contains_key("limit") => reply(200, &list("List", json!([]))),
            (Method::POST, ..) => {
                let policy = &sent["metadata"]["name"];
                reply(
                    403,
                    &json!({"message": format!("{policy}: it is below this cluster's minimum of 1.32.0.")}),
                )
            }
            (Method::PATCH, ..) => {
                sent["metadata"]["resourceVersion"] = json!("1");
                reply(200, objects.entry(path.into()).insert_entry(sent).get())
            }
            (_, _, Some(name)) => {
                let found = objects
                    .get(&format!("{path}/{name}"))
                    .map(|object| json!({"metadata": object["metadata"]}));
                reply(200, &json!({"metadata": {"resourceVersion": "1"}, "items": found.as_slice()}))
            }
            _ => objects.get(path).map_or_else(|| reply(404, &json!({})), |object| reply(200, object)),
        }
    }

    fn table(&self, query: &HashMap<String, String>) -> Value {
        let has_metadata = query.get("includeObject").is_some_and(|what| what == "Metadata");
        let limit = query.get("limit").and_then(|limit| limit.parse().ok()).unwrap_or(usize::MAX);
        let row = |n: usize| {
            let labels = json!({"hypershift.openshift.io/nodePool": format!("pool-{}", n % 3)});
            let version = format!("v1.{}.{}", 33 + n % 2, n % 3);
            let cells = [&format!("node-{n}"), "Ready", &version, "containerd://1.7.27"];
            json!({"cells": cells, "object": has_metadata.then(|| json!({"metadata": {"labels": labels}}))})
        };
        let columns = ["Name", "Status", "Version", "Container-Runtime"].map(|name| json!({"name": name}));
        let rows: Value = (0..self.nodes.min(limit)).map(row).collect();
        json!({"kind": "Table", "metadata": {"resourceVersion": "1"}, "columnDefinitions": columns, "rows": rows})
    }
}
