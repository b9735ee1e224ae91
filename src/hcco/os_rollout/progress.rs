//! How far a guest's rollouts have come, and what is to be said about it. No I/O.

use std::collections::BTreeMap;

use plimsoll_api::conditions::ConditionStatus::{False, True};
use plimsoll_api::conditions::reasons;
use plimsoll_api::os_rollout::{FAILURE, OsSpec};

use super::planner::Member;
use crate::hcco::feature::Verdict;
use crate::k8s::events::Notice;
use crate::text::{count, printable, some_of};

#[derive(Clone, Debug, PartialEq)]
enum State {
    Done,
    Pending { has_agent: bool },
    InProgress,
    Failed(String),
}

/// By node name.
#[derive(Default)]
pub struct Progress(BTreeMap<String, State>);

impl Progress {
    /// Counts a member. Returns what has become of it since the `last` pass, if that is news.
    pub fn record(&mut self, spec: &OsSpec, member: Member, last: Option<&Self>) -> Option<Notice> {
        let name = member.node.name();
        let state = match member.mark(FAILURE) {
            Some(cause) => State::Failed(printable(cause, 400)),
            None if member.holds_slot() => State::InProgress,
            None if member.is_outdated(spec) => State::Pending { has_agent: member.instance.is_some() },
            None => State::Done,
        };
        self.0.insert(name.into(), state.clone());
        match (last?.0.get(name), state) {
            (Some(State::Failed(_)), _) => None,
            (_, State::Failed(cause)) => {
                Some(Notice::warning(reasons::NODE_FAILED, format!("Node {name} failed: {cause}.")))
            }
            (Some(State::InProgress), State::Done) => {
                Some(Notice::normal("NodeDone", format!("Node {name} is up to date.")))
            }
            _ => None,
        }
    }

    fn names(&self, is: impl Fn(&State) -> bool) -> Vec<&String> {
        self.0.iter().filter(|(_, state)| is(state)).map(|(name, _)| name).collect()
    }

    /// By the metric's `state` label.
    pub fn counts(&self) -> [(&'static str, usize); 4] {
        [
            ("done", self.names(|state| *state == State::Done).len()),
            ("pending", self.names(|state| matches!(state, State::Pending { .. })).len()),
            ("in_progress", self.names(|state| *state == State::InProgress).len()),
            ("failed", self.names(|state| matches!(state, State::Failed(_))).len()),
        ]
    }

    pub fn verdict(&self, objection: Option<String>) -> Verdict {
        for (name, state) in &self.0 {
            if let State::Failed(cause) = state {
                let advice =
                    format!("Delete the node, or remove the {FAILURE} annotation from its OSInstance.");
                let message = format!("Node {name} failed, which halts its rollout: {cause}. {advice}");
                return Verdict::new(False, reasons::NODE_FAILED, message);
            }
        }
        if let Some(objection) = objection {
            return Verdict::new(False, reasons::INVALID_ROLLOUT, objection);
        }
        let [(_, done), (_, pending), (_, in_progress), _] = self.counts();
        if pending + in_progress == 0 {
            return Verdict::new(True, reasons::AS_EXPECTED, "No node is waiting for a rollout.");
        }
        let mut message =
            format!("{done} of {} done, {in_progress} in progress.", count(self.0.len(), "node"));
        let no_agent = self.names(|state| *state == State::Pending { has_agent: false });
        if !no_agent.is_empty() {
            let names = some_of(no_agent.iter().map(|name| printable(name, 253)), no_agent.len());
            message += &format!(" No agent has run on {names}.");
        }
        if in_progress == 0 && pending > no_agent.len() {
            message += " The next waits for the time window, the interval, or unavailable nodes.";
        }
        Verdict::new(True, reasons::PROGRESSING, message)
    }
}
