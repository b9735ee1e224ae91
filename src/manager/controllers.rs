//! The only place where gates are read.

use std::rc::Rc;

use plimsoll_featuregates::Gate;

use super::Common;
use crate::hcco::{GuestController, census, enforcement, release};
use crate::mode::Mode;
use crate::payload::{Cache, Registries};

/// The flags of the gated features.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Gated features")]
pub struct FeatureOptions {
    #[command(flatten)]
    registries: Registries,
    /// How often a completed release is checked for drift
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = crate::text::period)]
    payload_resync_period: std::time::Duration,
}

type Controllers = Vec<Rc<dyn GuestController>>;

/// The controllers whose gates are on, and the rest.
pub fn for_gates(common: &Common, mode: Mode) -> anyhow::Result<(Controllers, Controllers)> {
    let mut all: Vec<(Gate, Rc<dyn GuestController>)> = vec![
        (Gate::MinimumKubeletVersion, Rc::new(census::Census)),
        (Gate::MinimumKubeletVersion, Rc::new(enforcement::Enforcer { default: common.default_enforcement })),
    ];
    // Not even as a disabled controller: it would withdraw HyperShift's own ClusterVersion conditions.
    if mode == Mode::Standalone {
        let cache = Cache::new(common.features.registries.clone());
        let sync = release::ReleaseSync {
            management: common.management.lane(4),
            cache,
            resync: common.features.payload_resync_period,
        };
        all.push((Gate::ReleasePayload, Rc::new(sync)));
    } else if common.gates.is_enabled(Gate::ReleasePayload) {
        anyhow::bail!(
            "the ReleasePayload gate works only in standalone mode: beside HyperShift, its own operator syncs releases"
        );
    }
    let with = |enabled| {
        let matching = all.iter().filter(move |(gate, _)| common.gates.is_enabled(*gate) == enabled);
        matching.map(|(_, controller)| controller.clone()).collect()
    };
    Ok((with(true), with(false)))
}
