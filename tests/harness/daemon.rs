//! A running `plimsoll` process.

use std::process::Command;

use plimsoll_testbed::{Api, Process, Scratch, free_port};

use super::{Signal, ensure, eventually};

pub struct Daemon {
    pub process: Process,
    pub address: String,
    may_panic: bool,
    _scratch: Scratch,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let (scratch, address) = (Scratch::new().unwrap(), format!("127.0.0.1:{}", free_port().unwrap()));
        let process =
            Process::start(command.args(["--metrics-bind-address", &address]), &scratch.path().join("log"))
                .unwrap();
        Self { process, address, may_panic: false, _scratch: scratch }
    }

    /// Otherwise a panic in its log fails the test.
    pub fn allowing_panics(mut self) -> Self {
        self.may_panic = true;
        self
    }

    pub fn get(&self, path: &str) -> anyhow::Result<String> {
        Api::plain(&format!("http://{}", self.address)).text(path)
    }

    /// The value of the first series whose line holds all of `parts`.
    pub fn metric(&self, parts: &[&str]) -> Option<f64> {
        let page = self.get("/metrics").ok()?;
        let line = page
            .lines()
            .find(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    #[track_caller]
    pub fn logs(&self, part: &str) {
        eventually(&format!("{part:?} in the log"), || {
            ensure!(self.process.log().contains(part));
            Ok(())
        });
    }

    /// SIGTERM must end it cleanly.
    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM).unwrap();
        assert_eq!(self.process.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let log = self.process.log();
        if std::thread::panicking() {
            eprintln!("--- log of the process at {} ---\n{log}", self.address);
        } else {
            assert!(self.may_panic || !log.contains("panicked"), "{log}");
        }
    }
}
