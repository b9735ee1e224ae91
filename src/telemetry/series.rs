//! Per-cluster gauges, which vanish with whoever holds them.
//!
//! A registry's gauge costs over a kilobyte, which at each scrape would add a quarter to a manager's
//! memory. So a fleet's are kept as plain values, and written as text a little at a time.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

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
/// A whole page would take 10 MiB for 1,000 clusters, which the allocator would then keep.
const CHUNK_BYTES: usize = 16 << 10;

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

/// Its namespace and name. `None` for the fleet.
type Cluster = Option<Arc<[Box<str>; 2]>>;
/// Ordered so that one cluster's entries are together.
type Id = (Cluster, u64);

fn entries() -> MutexGuard<'static, BTreeMap<Id, Box<[Sample]>>> {
    static ENTRIES: Mutex<BTreeMap<Id, Box<[Sample]>>> = Mutex::new(BTreeMap::new());
    ENTRIES.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// One controller's samples for one cluster.
pub struct Series(Id);

impl Series {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self::of(Some(Arc::new([namespace.into(), name.into()])))
    }

    /// For samples that have only their own labels.
    pub fn for_fleet() -> Self {
        Self::of(None)
    }

    fn of(cluster: Cluster) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self((cluster, NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn replace(&self, samples: impl IntoIterator<Item = Sample>) {
        let samples = samples.into_iter().collect();
        entries().insert(self.0.clone(), samples);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        entries().remove(&self.0);
    }
}

/// In Prometheus's text format. Each chunk is made when it is asked for.
pub(super) fn render() -> impl Iterator<Item = String> {
    let mut gauges = BTreeMap::new();
    for sample in entries().values().flatten() {
        gauges.insert(sample.gauge.name, sample.gauge.help);
    }
    gauges.into_iter().flat_map(|(name, help)| {
        let mut from = Bound::Unbounded;
        let header = format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
        std::iter::once(header).chain(std::iter::from_fn(move || next_chunk(name, &mut from)))
    })
}

/// One gauge's lines for the next few clusters, past which it moves `from`. `None` if there are no more.
fn next_chunk(gauge: &str, from: &mut Bound<Id>) -> Option<String> {
    let entries = entries();
    let mut rest = entries.range((from.clone(), Bound::Unbounded)).peekable();
    let mut text = String::new();
    while text.len() < CHUNK_BYTES
        && let Some(&((cluster, _), _)) = rest.peek()
    {
        let own = std::iter::from_fn(|| rest.next_if(|((other, _), _)| other == cluster));
        let samples = own.flat_map(|(_, samples)| samples).filter(|sample| sample.gauge.name == gauge);
        // While one task hands over to another, both may hold a series.
        let series =
            BTreeMap::from_iter(samples.map(|sample| (label_text(cluster.as_deref(), sample), sample.value)));
        series.into_iter().for_each(|(labels, value)| _ = writeln!(text, "{gauge}{{{labels}}} {value}"));
        *from = Bound::Excluded((cluster.clone(), u64::MAX));
    }
    Some(text).filter(|text| !text.is_empty())
}

fn label_text(cluster: Option<&[Box<str>; 2]>, sample: &Sample) -> String {
    let of_cluster = ["namespace", "name"].iter().zip(cluster.into_iter().flatten().map(AsRef::as_ref));
    let own = sample.gauge.labels.iter().zip(sample.labels.split(SEPARATOR));
    let sorted: BTreeMap<&&str, &str> = of_cluster.chain(own).collect();
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    Vec::from_iter(sorted.into_iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value)))).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_and_a_series_appears_once_while_it_is_held() {
        static GAUGE: Gauge = Gauge { name: "example", help: "An example.", labels: &["kind"] };
        let holders = [1, 2].map(|value| {
            let series = Series::new("ns", "a");
            series.replace([GAUGE.sample(&["\\\"} 1\nforged"], value)]);
            series
        });
        let lines = || {
            Vec::from_iter(
                String::from_iter(render()).lines().filter(|line| line.contains("example")).map(String::from),
            )
        };
        let series = r#"example{kind="\\\"} 1\nforged",name="a",namespace="ns"} 2"#;
        assert_eq!(lines(), ["# HELP example An example.", "# TYPE example gauge", series]);
        drop(holders);
        assert!(lines().is_empty());
    }

    #[test]
    fn a_page_of_many_chunks_has_each_series_once() {
        static MANY: Gauge = Gauge { name: "plimsoll_many", help: "Many.", labels: &[] };
        let series = Vec::from_iter((0..4000).map(|n| Series::new("ns", &(n / 2).to_string())));
        series.iter().for_each(|series| series.replace([MANY.sample(&[], 1)]));
        assert!(render().all(|chunk| chunk.len() < CHUNK_BYTES * 2));
        let page = String::from_iter(render());
        let lines = Vec::from_iter(page.lines().filter(|line| line.starts_with("plimsoll_many{")));
        assert_eq!((lines.len(), std::collections::BTreeSet::from_iter(&lines).len()), (2000, 2000));
        assert_eq!(page.matches("# TYPE plimsoll_many ").count(), 1);
    }
}
