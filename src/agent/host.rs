//! Calls to the host's own updater, which writes the disks and applies configuration.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures::future::{LocalBoxFuture, maybe_done};
use plimsoll_api::os_rollout::{Config, ConfigSet, OsSpec};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, ChildStdin, Command};
use tokio::time::{Instant, timeout_at};

use crate::guest::BootedImage;
use crate::k8s::Backoff;
use crate::message::printable;

const MAX_REPLY_BYTES: u64 = 1 << 20;
const MAX_STDERR_LINE_BYTES: u64 = 4096;
const STATUS_TIMEOUT: Duration = Duration::from_secs(60);
/// Before each further attempt at a call that failed.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(6)];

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

    /// Such a call usually gets no reply, because the host reboots first.
    fn reboots(self) -> bool {
        matches!(self, Self::Upgrade | Self::Rollback)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// The updater did not accept the request, so it can be retried.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    #[error("it did not finish in time")]
    Timeout,
}

pub trait Host {
    fn send<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), HostError>>;

    /// Whether a call that has failed may succeed when it is repeated. One that reboots is never repeated.
    fn may_retry(&self, verb: Verb) -> bool;
}

/// Retries while the updater is starting, or is still busy with a call from before our restart.
pub(super) async fn call(
    host: &dyn Host,
    verb: Verb,
    request: &Value,
    timeout: Duration,
) -> Result<(), HostError> {
    let deadline = Instant::now() + timeout;
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    let mut retries = RETRY_DELAYS.into_iter().filter(|_| host.may_retry(verb));
    loop {
        let mut delay = backoff.delay();
        match timeout_at(deadline, host.send(verb, request)).await {
            Ok(Err(HostError::Unavailable(cause))) if Instant::now() + delay < deadline => {
                tracing::warn!(cause, "the host's updater is not available yet");
            }
            Ok(Err(HostError::Failed(cause))) => match retries.next() {
                Some(wait) if Instant::now() + wait < deadline => {
                    tracing::warn!(cause, verb = verb.name(), "the call failed, and is retried");
                    delay = wait;
                }
                _ => return Err(HostError::Failed(cause)),
            },
            Ok(outcome) => return outcome,
            Err(_) => return Err(HostError::Timeout),
        }
        tokio::time::sleep(delay).await;
    }
}

pub(super) fn image_request(os: &OsSpec) -> Value {
    json!({
        "version": os.osversion,
        "check_sum": os.checksum,
        "image_type": os.imagetype,
        "container_image": os.containerimage,
        "image_url": os.imageurl,
        "flag_safe": os.flag_safe,
        "mtls": os.mtls,
        "certs": {"ca_cert": os.cacert, "client_cert": os.clientcert, "client_key": os.clientkey},
    })
}

pub(super) fn configure_request(set: &ConfigSet) -> Value {
    json!({"configs": set.configs.iter().map(config_json).collect::<Value>()})
}

fn config_json(config: &Config) -> Value {
    let mut contents = Map::new();
    for entry in &config.contents {
        let value = if entry.value.is_null() { json!("") } else { entry.value.clone() };
        contents.insert(entry.key.clone(), json!({"value": value, "operation": entry.operation}));
    }
    json!({"model": config.model, "config_path": config.configpath, "contents": contents})
}

/// KubeOS's os-agent: JSON-RPC on a Unix socket, one connection for each call.
pub struct OsAgentSocket(pub PathBuf);

impl Host for OsAgentSocket {
    fn send<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), HostError>> {
        Box::pin(async move {
            let (method, success) = match verb {
                Verb::Configure => ("configure", "Configured"),
                Verb::Prepare => ("prepare_upgrade", "UpgradeReady"),
                Verb::Upgrade => ("upgrade", "Upgraded"),
                Verb::Rollback => ("rollback", "Rollbacked"),
            };
            let params = if verb.reboots() { json!([]) } else { json!([request]) };
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
            let line = self.exchange(&call).await.map_err(|error| {
                HostError::Unavailable(format!("cannot call {}: {error}", self.0.display()))
            })?;
            if line.is_empty() && verb.reboots() {
                return Ok(());
            }
            check_reply(&line, success)
        })
    }

    /// Its configuration only edits local files, so a refusal of that is final.
    fn may_retry(&self, verb: Verb) -> bool {
        verb == Verb::Prepare
    }
}

impl OsAgentSocket {
    /// Returns the reply's first line. Fails only if the call was not sent, so that a retry is safe.
    async fn exchange(&self, call: &Value) -> io::Result<Vec<u8>> {
        let mut socket = UnixStream::connect(&self.0).await?;
        socket.write_all(call.to_string().as_bytes()).await?;
        let mut line = Vec::new();
        _ = BufReader::new(socket.take(MAX_REPLY_BYTES)).read_until(b'\n', &mut line).await;
        Ok(line)
    }
}

fn check_reply(line: &[u8], success: &str) -> Result<(), HostError> {
    let reply: Value = serde_json::from_slice(line).unwrap_or_default();
    match reply["error"]["message"].as_str() {
        Some(message) if message.contains("processing another request") => {
            Err(HostError::Unavailable(message.into()))
        }
        Some(message) => Err(HostError::Failed(message.into())),
        None if reply["result"]["status"] == success => Ok(()),
        None => Err(HostError::Failed(format!("os-agent did not answer {success}"))),
    }
}

/// A program that takes the verb as its argument, and the request on standard input. No shell is involved.
pub struct HostCommand(pub PathBuf);

impl Host for HostCommand {
    fn send<'a>(&'a self, verb: Verb, request: &'a Value) -> LocalBoxFuture<'a, Result<(), HostError>> {
        Box::pin(async move {
            let (status, last_line) = self
                .run(verb, request)
                .await
                .map_err(|error| HostError::Failed(format!("cannot run {}: {error}", self.0.display())))?;
            let was_killed_by_reboot = verb.reboots() && status.code().is_none();
            if status.success() || was_killed_by_reboot {
                return Ok(());
            }
            Err(HostError::Failed(format!("{last_line} ({status})")))
        })
    }

    fn may_retry(&self, verb: Verb) -> bool {
        !verb.reboots()
    }
}

impl HostCommand {
    /// Runs the verb `status`, which only some programs have.
    pub async fn booted_image(&self) -> Result<BootedImage, HostError> {
        let output = Command::new(&self.0).arg("status").stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(STATUS_TIMEOUT, output).await.map_err(|_| HostError::Timeout)?;
        let output = output.map_err(|error| HostError::Failed(error.to_string()))?;
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let [image, digest] =
            ["image", "digest"].map(|field| printable(reply[field].as_str().unwrap_or_default(), 1024));
        if !output.status.success() || digest.is_empty() {
            let stderr = printable(String::from_utf8_lossy(&output.stderr).trim(), 400);
            return Err(HostError::Failed(format!("it gave no digest ({}): {stderr}", output.status)));
        }
        Ok(BootedImage { image, digest, ..BootedImage::default() })
    }

    /// Returns how the program exited, and the last line of its standard error.
    async fn run(&self, verb: Verb, request: &Value) -> io::Result<(ExitStatus, String)> {
        let mut child = Command::new(&self.0)
            .arg(verb.name())
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let stdin = child.stdin.take();
        let stderr = child.stderr.take();
        let mut last_line = pin!(maybe_done(read_last_line(stderr)));

        let exit = async {
            let written = write_request(stdin, request).await;
            let status = child.wait().await;
            written.and(status)
        };
        // A process that the program leaves behind may keep stderr open, so only the exit ends the wait.
        let read_stderr = async {
            last_line.as_mut().await;
            std::future::pending::<Infallible>().await
        };
        let status = tokio::select! {
            status = exit => status?,
            never = read_stderr => match never {},
        };
        group.disarm();
        _ = tokio::time::timeout(Duration::from_secs(1), last_line.as_mut()).await;
        Ok((status, last_line.take_output().and_then(Result::ok).unwrap_or_default()))
    }
}

/// The program need not read its input.
async fn write_request(stdin: Option<ChildStdin>, request: &Value) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    let line = format!("{request}\n");
    match stdin.write_all(line.as_bytes()).await {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// The last that is not blank.
async fn read_last_line(stderr: Option<ChildStderr>) -> io::Result<String> {
    let Some(mut stderr) = stderr.map(BufReader::new) else { return Ok(String::new()) };
    let mut last = String::new();
    let mut line = Vec::new();
    while (&mut stderr).take(MAX_STDERR_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        if !line.trim_ascii().is_empty() {
            last = String::from_utf8_lossy(line.trim_ascii()).into();
        }
        line.clear();
    }
    Ok(last)
}

/// Kills the process group of a cancelled call, so that no child of it goes on to stage an image.
struct KillOnDrop(Option<Pid>);

impl KillOnDrop {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}
