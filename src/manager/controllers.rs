//! The only place where gates are read.

use std::rc::Rc;

use plimsoll_featuregates::Gate;

use super::Common;
use crate::hcco::{GuestController, census, enforcement};
use crate::mode::Mode;

type Controllers = Vec<Rc<dyn GuestController>>;

/// The controllers whose gates are on, and the rest.
pub fn for_gates(common: &Common, _mode: Mode) -> anyhow::Result<(Controllers, Controllers)> {
    let all: Vec<(Gate, Rc<dyn GuestController>)> = vec![
        (Gate::MinimumKubeletVersion, Rc::new(census::Census)),
        (Gate::MinimumKubeletVersion, Rc::new(enforcement::Enforcer { default: common.default_enforcement })),
    ];
    let with = |enabled| {
        let matching = all.iter().filter(move |(gate, _)| common.gates.is_enabled(*gate) == enabled);
        matching.map(|(_, controller)| controller.clone()).collect()
    };
    Ok((with(true), with(false)))
}
