//! The host's own updater, which writes the disks and applies configuration. We only ask.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use plimsoll_api::os_rollout::{ConfigEntry, ConfigSet, OsSpec};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout_at};

use crate::k8s::Backoff;

const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Configure,
    Prepare,
    Upgrade,
    Rollback,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Prepare => "prepare",
            Self::Upgrade => "upgrade",
            Self::Rollback => "rollback",
        }
    }

    /// The reboot usually comes before the answer.
    fn reboots(self) -> bool {
        matches!(self, Self::Upgrade | Self::Rollback)
    }
}

pub enum Fault {
    /// The request was not taken up, so it can be made again.
    Unavailable(String),
    Failed(String),
}

pub trait Host {
    fn ask<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), Fault>>;
}

/// Waits for an updater that is starting, or still busy with a call from before our restart.
pub(super) async fn call(
    host: &dyn Host,
    verb: Verb,
    request: &Value,
    timeout: Duration,
) -> Result<(), String> {
    let (deadline, mut backoff) = (Instant::now() + timeout, Backoff::up_to(Duration::from_secs(10)));
    loop {
        let delay = backoff.delay();
        match timeout_at(deadline, host.ask(verb, request)).await.map_err(|_| "it did not finish in time")? {
            Ok(()) => return Ok(()),
            Err(Fault::Unavailable(cause)) if Instant::now() + delay < deadline => {
                tracing::warn!(cause, "the host's updater is not available yet")
            }
            Err(Fault::Unavailable(cause) | Fault::Failed(cause)) => return Err(cause),
        }
        tokio::time::sleep(delay).await;
    }
}

pub(super) fn image_request(os: &OsSpec) -> Value {
    json!({
        "version": os.osversion, "check_sum": os.checksum, "image_type": os.imagetype, "container_image": os.containerimage,
        "image_url": os.imageurl, "flag_safe": os.flag_safe, "mtls": os.mtls,
        "certs": {"ca_cert": os.cacert, "client_cert": os.clientcert, "client_key": os.clientkey},
    })
}

pub(super) fn configure_request(set: &ConfigSet) -> Value {
    let entry = |entry: &ConfigEntry| {
        (
            entry.key.clone(),
            json!({"value": if entry.value.is_null() { json!("") } else { entry.value.clone() }, "operation": entry.operation}),
        )
    };
    let configs = set.configs.iter().map(|config| {
        json!({"model": config.model, "config_path": config.configpath, "contents": config.contents.iter().map(entry).collect::<Map<_, _>>()})
    });
    json!({"configs": configs.collect::<Value>()})
}

/// KubeOS's os-agent: JSON-RPC on a Unix socket, one connection for each call.
pub struct OsAgentSocket(pub PathBuf);

impl Host for OsAgentSocket {
    fn ask<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let (method, success) = match verb {
                Verb::Configure => ("configure", "Configured"),
                Verb::Prepare => ("prepare_upgrade", "UpgradeReady"),
                Verb::Upgrade => ("upgrade", "Upgraded"),
                Verb::Rollback => ("rollback", "Rollbacked"),
            };
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": if verb.reboots() { json!([]) } else { json!([request]) }});
            let unavailable =
                |error| Fault::Unavailable(format!("cannot call {}: {error}", self.0.display()));
            let mut socket = tokio::net::UnixStream::connect(&self.0).await.map_err(unavailable)?;
            socket.write_all(call.to_string().as_bytes()).await.map_err(unavailable)?;

            let mut line = Vec::new();
            _ = BufReader::new(socket.take(MAX_REPLY_BYTES)).read_until(b'\n', &mut line).await;
            let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
            match reply["error"]["message"].as_str() {
                Some(message) if message.contains("processing another request") => {
                    Err(Fault::Unavailable(message.into()))
                }
                Some(message) => Err(Fault::Failed(message.into())),
                None if reply["result"]["status"] == success || line.is_empty() && verb.reboots() => Ok(()),
                None => Err(Fault::Failed(format!("os-agent did not answer {success}"))),
            }
        })
    }
}

/// A program that takes the verb as its argument, and the request on standard input. No shell is involved.
pub struct HostCommand(pub PathBuf);

/// A call that is given up takes along what the program has started, such as a pull that would queue an image.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Host for HostCommand {
    fn ask<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let failed = |error| Fault::Failed(format!("cannot run {}: {error}", self.0.display()));
            let mut command = tokio::process::Command::new(&self.0);
            let mut child = command
                .arg(verb.name())
                .stdin(Stdio::piped())
                .stderr(Stdio::piped())
                .process_group(0)
                .spawn()
                .map_err(failed)?;
            let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
            let (input, errors) = (child.stdin.take(), child.stderr.take());
            let feed = async {
                let Some(mut input) = input else { return Ok(()) };
                input
                    .write_all(format!("{request}\n").as_bytes())
                    .await
                    .or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
            };
            let last_words = async {
                let (mut last, mut line) = (String::new(), Vec::new());
                let Some(mut errors) = errors.map(BufReader::new) else { return Ok(last) };
                while (&mut errors).take(4096).read_until(b'\n', &mut line).await? > 0 {
                    if !line.trim_ascii().is_empty() {
                        last = String::from_utf8_lossy(line.trim_ascii()).into();
                    }
                    line.clear();
                }
                Ok(last)
            };
            // A child that it leaves behind may hold the pipe for good, so the exit is what counts.
            let (mut last_words, exit) = (std::pin::pin!(futures::future::maybe_done(last_words)), async {
                feed.await.and(child.wait().await)
            });
            let status = tokio::select! {
                status = exit => status.map_err(failed)?,
                never = async { last_words.as_mut().await; std::future::pending().await } => return never,
            };
            group.0 = None;
            _ = tokio::time::timeout(Duration::from_secs(1), last_words.as_mut()).await;
            let last_words = last_words.take_output().and_then(std::io::Result::ok).unwrap_or_default();
            let was_cut_off_by_reboot = verb.reboots() && status.code().is_none();
            if status.success() || was_cut_off_by_reboot {
                Ok(())
            } else {
                Err(Fault::Failed(format!("{last_words} ({status})")))
            }
        })
    }
}
