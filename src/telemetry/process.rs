//! Metrics of the process as a whole.

use std::sync::LazyLock;
use std::time::Duration;

use plimsoll_featuregates::{FeatureGates, Gate};
use prometheus::{
    HistogramVec, IntCounterVec, register_histogram_vec, register_int_counter_vec, register_int_gauge_vec,
};

const VALID: &str = "metric names are valid, and registered once";

static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("plimsoll_reconcile_total", "Passes of each controller.", &["controller"])
        .expect(VALID)
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("plimsoll_reconcile_errors_total", "Passes that failed.", &["controller"])
        .expect(VALID)
});
static DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!("plimsoll_reconcile_duration_seconds", "How long passes took.", &["controller"])
        .expect(VALID)
});
static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Requests to API servers. The code is \"error\" where no reply came.";
    register_int_counter_vec!("plimsoll_api_requests_total", help, &["server", "verb", "code"]).expect(VALID)
});

pub fn announce(gates: &FeatureGates) {
    let build =
        register_int_gauge_vec!("plimsoll_build_info", "The running version.", &["version"]).expect(VALID);
    build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    let enabled =
        register_int_gauge_vec!("plimsoll_feature_enabled", "Whether a gate is on.", &["gate"]).expect(VALID);
    for gate in Gate::ALL {
        enabled.with_label_values(&[gate.name()]).set(gates.is_enabled(*gate).into());
    }
}

pub fn reconciled(controller: &str, took: Duration, failed: bool) {
    RECONCILES.with_label_values(&[controller]).inc();
    ERRORS.with_label_values(&[controller]).inc_by(failed.into());
    DURATIONS.with_label_values(&[controller]).observe(took.as_secs_f64());
}

pub fn requested(server: &str, verb: &str, code: &str) {
    REQUESTS.with_label_values(&[server, verb, code]).inc();
}
