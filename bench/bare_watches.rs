//! The calls that keep quiet guests' verdicts fresh, with no controller. No reply is decoded.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::select_all;
use h2::client::SendRequest;
use http::Request;
use plimsoll_testbed::ApiServer;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{interval, sleep, sleep_until};
use tokio_rustls::TlsConnector;

use crate::bed::Bed;
use crate::calibration::thread_cpu_time;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-public/leases";
/// Those of the shards, the member's, and the liveness Lease.
const LEASE_COUNT: usize = 18;
/// For each connection. More would add handshakes to the figure.
const RETRIES: usize = 3;

// Plimsoll's timers, with its default settings.
const BATCH_WINDOW: Duration = Duration::from_millis(45);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
const API_GROUPS_INTERVAL: Duration = Duration::from_secs(4);
const WATCH_SECONDS: u64 = 30;
/// `/version` is asked once in this many watches.
const WATCHES_PER_VERSION: usize = 5;

/// The calling thread's CPU time so far, at each of these times.
pub fn cpu(bed: &Bed, guest: &ApiServer, guests: usize, times: &[Instant]) -> Result<Vec<Duration>> {
    for n in 0..LEASE_COUNT {
        bed.management.api().post(LEASES, &json!({"metadata": {"name": format!("bare-{n}")}}))?;
    }
    let from = guest.api().get("/api/v1/nodes?limit=1")?["metadata"]["resourceVersion"].take();
    let from = from.as_str().unwrap_or_default();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.on_thread_park(|| std::thread::sleep(BATCH_WINDOW));
    LocalSet::new().block_on(&builder.enable_all().build()?, async {
        let management = || Server::new(bed, &bed.management);
        let mut tasks = vec![
            spawn_local(management()?.with_retries(Server::renew_leases)),
            spawn_local(management()?.with_retries(Server::poll_api_groups)),
        ];
        for n in 0..guests {
            let from = from.to_owned();
            let watch = async move |server: &Server| server.watch_nodes(n, &from).await;
            tasks.push(spawn_local(Server::new(bed, guest)?.with_retries(watch)));
        }
        let measure = async {
            let mut readings = Vec::new();
            for time in times {
                sleep_until((*time).into()).await;
                readings.push(thread_cpu_time());
            }
            Ok(readings)
        };
        tokio::select! {
            (ended, ..) = select_all(tasks) => match ended?? {},
            cpu = measure => cpu,
        }
    })
}

struct Server {
    address: String,
    /// Each has its own, and so its own sessions to resume.
    tls: TlsConnector,
}

impl Server {
    fn new(bed: &Bed, server: &ApiServer) -> Result<Self> {
        let user = bed.etcd.authority().user("bare", "system:masters")?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(bed.etcd.authority().certificate().as_bytes())?)?;
        let mut config = ClientConfig::builder_with_provider(plimsoll_testbed::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(user.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(user.key.as_bytes())?,
            )?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { address: server.url().replace("https://", ""), tls: Arc::new(config).into() })
    }

    /// One lost connection must not cost the whole run its figures.
    async fn with_retries(self, calls: impl AsyncFn(&Self) -> Result<Infallible>) -> Result<Infallible> {
        let started = Instant::now();
        for _ in 0..RETRIES {
            let Err(error) = calls(&self).await;
            eprintln!("Bare calls to {} reconnect after {:.0?}: {error:#}", self.address, started.elapsed());
        }
        calls(&self).await
    }

    async fn watch_nodes(&self, offset: usize, from: &str) -> Result<Infallible> {
        let watch = format!(
            "/api/v1/nodes?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={from}"
        );
        let (connection, mut round) = (self.connect().await?, offset);
        let storage_check = "/api/v1/nodes?fieldSelector=metadata.name%3Dnone&limit=1";
        loop {
            tokio::try_join!(
                self.call(&connection, storage_check, None),
                self.call(&connection, &watch, None)
            )?;
            round += 1;
            if round % WATCHES_PER_VERSION == 0 {
                self.call(&self.connect().await?, "/version", None).await?;
            }
        }
    }

    async fn renew_leases(&self) -> Result<Infallible> {
        let (connection, mut renewals) = (self.connect().await?, interval(RENEWAL_INTERVAL));
        let renew = async |n| {
            let patch = json!({"spec": {"renewTime": chrono::Utc::now().format("%FT%T%.6fZ").to_string()}});
            self.call(&connection, &format!("{LEASES}/bare-{n}"), Some(patch.to_string().into())).await
        };
        let mut keep_renewing = async || -> Result<Infallible> {
            loop {
                renewals.tick().await;
                futures::future::try_join_all((0..LEASE_COUNT).map(renew)).await?;
            }
        };
        let watch = format!("{LEASES}?watch=true");
        tokio::try_join!(keep_renewing(), self.call(&connection, &watch, None)).map(|(never, ())| never)
    }

    /// As Plimsoll does while any provider's CRD is not installed.
    async fn poll_api_groups(&self) -> Result<Infallible> {
        let connection = self.connect().await?;
        loop {
            self.call(&connection, "/apis", None).await?;
            sleep(API_GROUPS_INTERVAL).await;
        }
    }

    async fn connect(&self) -> Result<SendRequest<Bytes>> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect("localhost".try_into()?, socket).await?;
        let (sender, connection) = h2::client::handshake(stream).await?;
        spawn_local(connection);
        Ok(sender)
    }

    /// A GET, or with a body a PATCH. It reads the reply to its end.
    async fn call(&self, connection: &SendRequest<Bytes>, path: &str, patch: Option<Bytes>) -> Result<()> {
        let request = Request::builder().uri(format!("https://{}{path}", self.address));
        let request = match patch {
            Some(_) => request.method("PATCH").header("Content-Type", "application/merge-patch+json"),
            None => request,
        };
        let mut sender = connection.clone().ready().await?;
        let (reply, mut upload) = sender.send_request(request.body(())?, patch.is_none())?;
        patch.into_iter().try_for_each(|patch| upload.send_data(patch, true))?;
        let (head, mut body) = reply.await?.into_parts();
        ensure!(head.status.is_success(), "{path}: {}", head.status);
        while let Some(chunk) = body.data().await {
            body.flow_control().release_capacity(chunk?.len())?;
        }
        Ok(())
    }
}
