//! Per-cluster gauges, which vanish with whoever holds them.
//!
//! A registry's gauge costs several hundred bytes, so a fleet's are kept as plain values and only
//! become gauges during a scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};

/// A gauge that carries `namespace` and `name` before its own labels.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

impl Gauge {
    pub fn sample(&'static self, labels: &[&str], value: impl Into<f64>) -> Sample {
        Sample { gauge: self, labels: labels.join(SEPARATOR).into(), value: value.into() }
    }
}

const SEPARATOR: &str = "\0";

pub struct Sample {
    gauge: &'static Gauge,
    labels: Box<str>,
    value: f64,
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{{{}}} {}", self.gauge.name, self.labels.replace(SEPARATOR, ","), self.value)
    }
}

struct Entry {
    cluster: [Box<str>; 2],
    samples: Box<[Sample]>,
}

fn entries() -> MutexGuard<'static, BTreeMap<u64, Entry>> {
    static ENTRIES: Mutex<BTreeMap<u64, Entry>> = Mutex::new(BTreeMap::new());
    ENTRIES.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// One controller's samples for one cluster.
pub struct Series(u64);

impl Series {
    pub fn new(namespace: &str, name: &str) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        entries().insert(id, Entry { cluster: [namespace.into(), name.into()], samples: Box::default() });
        Self(id)
    }

    pub fn replace(&self, samples: impl IntoIterator<Item = Sample>) {
        let samples = samples.into_iter().collect();
        if let Some(entry) = entries().get_mut(&self.0) {
            entry.samples = samples;
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        entries().remove(&self.0);
    }
}

pub(super) fn gather() -> prometheus::Result<Vec<MetricFamily>> {
    let mut gauges: BTreeMap<&str, GaugeVec> = BTreeMap::new();
    for entry in entries().values() {
        for Sample { gauge, labels, value } in &entry.samples {
            if !gauges.contains_key(gauge.name) {
                let names = [&["namespace", "name"], gauge.labels].concat();
                gauges.insert(gauge.name, GaugeVec::new(Opts::new(gauge.name, gauge.help), &names)?);
            }
            let own = labels.split(SEPARATOR).take(gauge.labels.len());
            let values: Vec<&str> = entry.cluster.iter().map(AsRef::as_ref).chain(own).collect();
            gauges[gauge.name].get_metric_with_label_values(&values)?.set(*value);
        }
    }
    Ok(gauges.values().flat_map(Collector::collect).collect())
}
