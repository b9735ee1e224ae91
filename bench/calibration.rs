//! Shows how fast the machine was while a long case ran. Shared cores can be slow for minutes.

use std::hint::black_box;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

/// The samples take under 1% of a core.
const INTERVAL: Duration = Duration::from_secs(1);

/// Times the same JSON work once in each interval, until it is dropped.
pub struct Calibration {
    samples: Arc<Mutex<Vec<(Instant, Duration)>>>,
}

impl Calibration {
    pub fn start() -> Self {
        let samples = Arc::new(Mutex::new(Vec::new()));
        let weak = Arc::downgrade(&samples);
        std::thread::spawn(move || {
            let document =
                Value::from_iter((0..3000).map(|n| json!({"name": n.to_string(), "ports": [n, n]})));
            while let Some(samples) = weak.upgrade() {
                let before = thread_cpu_time();
                black_box(serde_json::from_str::<Value>(&document.to_string()).ok());
                let sample = (Instant::now(), thread_cpu_time() - before);
                samples.lock().unwrap_or_else(PoisonError::into_inner).push(sample);
                std::thread::sleep(INTERVAL);
            }
        });
        Self { samples }
    }

    /// The work's mean CPU time since `start`, in milliseconds.
    pub fn mean_since(&self, start: Instant) -> f64 {
        let samples = self.samples.lock().unwrap_or_else(PoisonError::into_inner);
        let times = Vec::from_iter(samples.iter().filter(|(at, _)| *at >= start).map(|(_, time)| *time));
        crate::millis(times.iter().sum()) / times.len() as f64
    }
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
