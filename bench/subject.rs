//! A process under measurement.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_testbed::{Process, Scratch};
use rustix::process::Signal;

pub struct Subject {
    process: Process,
    started: Instant,
    scratch: Scratch,
}

pub struct Ended {
    pub time: Duration,
    /// In MiB.
    pub peak_memory: f64,
    pub output: String,
}

impl Subject {
    pub fn start(command: &mut Command) -> Result<Self> {
        let scratch = Scratch::new()?;
        let started = Instant::now();
        Ok(Self { process: Process::start(command, &scratch.path().join("log"))?, started, scratch })
    }

    /// A command line, run so that the process measured is the program and not a shell.
    pub fn shell(line: &str, kubeconfig: &Path) -> Result<Self> {
        Self::start(Command::new("sh").args(["-c", &format!("exec {line}")]).env("KUBECONFIG", kubeconfig))
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Its age when it first printed `text`.
    pub fn prints(&self, text: &str) -> Result<Duration> {
        let (mut log, mut unread) = (fs::File::open(self.scratch.path().join("log"))?, Vec::new());
        while log
            .read_to_end(&mut unread)
            .map(|_| memchr::memmem::find(&unread, text.as_bytes()).is_none())?
        {
            ensure!(
                self.age() < Duration::from_secs(120),
                "it never printed {text}:\n{}",
                self.process.log()
            );
            unread.drain(..unread.len().saturating_sub(text.len()));
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(self.age())
    }

    /// Time on a CPU so far, over all its threads.
    pub fn cpu(&self) -> Result<Duration> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))?;
        let nanos = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        };
        Ok(Duration::from_nanos(threads.flatten().filter_map(nanos).sum()))
    }

    /// `VmRSS` or `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("the process has exited")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }

    pub fn run_to_end(mut self) -> Result<Ended> {
        let mut peak_memory = 0.0;
        while self.process.exit_status()?.is_none() {
            peak_memory = self.memory("VmHWM").unwrap_or(peak_memory);
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Ended { time: self.age(), peak_memory, output: self.process.log() })
    }

    pub fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        self.process.wait().map(drop)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }
}

/// Of the children that have ended. `cutime` and `cstime` are in hundredths of a second.
pub fn children_cpu_millis() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    after_name.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? * 10.0)).sum()
}
