//! What the long-running commands share: logs, endpoints and signals.

use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::connection::ConnectionArgs;
use super::gates::{self, GateArgs};
use crate::k8s::Key;
use crate::manager::{Common, FeatureOptions};
use crate::mode::Choice;
use crate::settings::Enforcement;
use crate::settings::period;
use crate::shard::Identity;
use crate::telemetry::{self, Readiness, logs};

#[derive(clap::Args)]
pub struct LogArgs {
    /// The form of the logs on standard error
    #[arg(long, value_enum, default_value = "text")]
    log_format: logs::Format,
    /// error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

impl LogArgs {
    pub fn init(&self) {
        logs::init(self.log_format, self.log_level);
    }
}

#[derive(clap::Args)]
pub struct ControllerArgs {
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    gates: GateArgs,
    /// Whose CRDs the management cluster has
    #[arg(long, value_enum, default_value = "auto")]
    mode: Choice,
    /// How long a guest may be silent before its verdicts turn Unknown
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = period)]
    guest_grace_period: Duration,
    /// For clusters without the plimsoll.dev/enforcement annotation: Deny, Warn or Off
    #[arg(long, default_value = "Deny", value_name = "ACTION", value_parser = Enforcement::parse)]
    default_enforcement: Enforcement,
    /// How long after its last renewal a replica's work passes to another
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = period)]
    lease_duration: Duration,
    /// This replica's name in Leases. It must be unique, and a restart under it resumes at once [default: random]
    #[arg(long, env = "POD_NAME", value_name = "NAME", value_parser = object_name)]
    replica_name: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz. 0 serves nothing
    #[arg(long, default_value = ":8080", value_name = "[HOST]:PORT")]
    metrics_bind_address: String,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    features: FeatureOptions,
}

impl ControllerArgs {
    /// Starts the logs and endpoints. Also returns the process's own namespace.
    pub async fn start(&self, stop: watch::Receiver<bool>) -> anyhow::Result<(Common, String)> {
        let gates = self.gates.resolve()?;
        let connection = self.connection.connect()?;
        self.logs.init();
        let gates = gates::in_effect(&gates);
        telemetry::process::announce(&gates);
        raise_descriptor_limit();

        let readiness = Readiness::default();
        if let Some(listener) = listen(&self.metrics_bind_address).await? {
            tracing::info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
            tokio::spawn(telemetry::serve(listener, readiness.clone()));
        }
        let name =
            self.replica_name.clone().unwrap_or_else(|| format!("plimsoll-{:016x}", fastrand::u64(..)));
        let identity = Identity {
            client: connection.client.clone().periodic(),
            name,
            lease_duration: self.lease_duration,
        };
        let common = Common {
            features: self.features.clone(),
            identity,
            stop,
            management: connection.client,
            gates,
            mode: self.mode,
            grace: self.guest_grace_period,
            default_enforcement: self.default_enforcement,
            readiness,
        };
        Ok((common, connection.namespace))
    }
}

async fn listen(address: &str) -> anyhow::Result<Option<TcpListener>> {
    let listener = match address.strip_prefix(':') {
        _ if address == "0" => return Ok(None),
        // Both families where the host has IPv6, as in Go.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    listener.map(Some).with_context(|| format!("cannot listen on --metrics-bind-address {address}"))
}

/// Each guest needs a socket, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Completes on SIGTERM or SIGINT. Both are caught from this call on.
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

/// Runs `work`, and on a signal tells it to stop. It gets a moment to hand back its Leases, and
/// nothing else needs flushing: all state is in the API.
pub async fn until_stopped(
    work: impl AsyncFnOnce(watch::Receiver<bool>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (stop, stopping) = watch::channel(false);
    let mut work = Box::pin(work(stopping));
    tokio::select! {
        biased;
        () = stop_requested()? => tracing::info!("stopping"),
        outcome = &mut work => return outcome,
    }
    stop.send_replace(true);
    tokio::time::timeout(Duration::from_secs(5), work).await.unwrap_or(Ok(()))
}

pub fn namespace(text: &str) -> Result<String, String> {
    Key::is_namespace(text.trim())
        .then(|| text.trim().to_owned())
        .ok_or("it is not a valid namespace name".into())
}

pub fn object_name(text: &str) -> Result<String, String> {
    Key::is_name(text).then(|| text.to_owned()).ok_or("it is not a valid object name".into())
}
