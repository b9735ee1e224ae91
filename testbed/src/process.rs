//! Child processes and folders that do not outlive us.

use std::ffi::OsStr;
use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// Runs a shell line once our end of a pipe closes. The kernel closes it however we die, which
/// covers Ctrl-C, `kill -9` and values in statics, where no destructor runs.
struct Reaper(Child);

impl Reaper {
    fn start(line: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("read -r _; {line}")).arg("sh").arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self(shell.spawn().context("cannot start /bin/sh")?))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A running program whose output goes to a file.
pub struct Process {
    /// Dismissed once the child is reaped, because its id may then be reused.
    reaper: Option<Reaper>,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut process = Self { reaper: None, child, log: log.to_owned() };
        process.reaper = Some(Reaper::start("kill -9 \"$1\"", process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        anyhow::ensure!(self.reaper.is_some(), "the process has exited");
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            self.reaper = None;
        }
        Ok(status)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        crate::wait_for("the process to exit", || self.exit_status()?.context("it still runs"))
    }

    /// Waits until `ready` succeeds, and fails at once, with the log's end, if the process exits.
    pub fn wait_until<T>(&mut self, what: &str, mut ready: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = crate::wait_for(what, || match self.exit_status()? {
            Some(status) => Ok(Err(status)),
            None => ready().map(Ok),
        });
        let failure = match outcome {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(status)) => format!("while waiting for {what}: {status}"),
            Err(error) => format!("{error:#}"),
        };
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        bail!("{failure}\n{}", lines[lines.len().saturating_sub(20)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        self.reaper = None;
        _ = self.child.wait();
    }
}

/// A private temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _reaper: Reaper,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("plimsoll-").permissions(private).tempdir()?;
        // The pause lets the other reapers stop the programs that write here.
        Ok(Self { _reaper: Reaper::start("sleep 1; rm -rf -- \"$1\"", folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(self.path()))?;
        std::fs::write(&path, content)?;
        Ok(path)
    }
}

/// A loopback port that this process hands out once.
///
/// It lies below the ephemeral range, so no outgoing connection takes it while its server starts or
/// restarts.
pub fn free_port() -> Result<u16> {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let port = std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .take(1000)
        .find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .context("no free port on loopback")?;
    taken.push(port);
    Ok(port)
}
