//! What a step means for the SharedVolume itself, and for its Events. No I/O.

use kube::ResourceExt;
use plimsoll_api::shared_volumes::{ClaimReference, SharedVolume};

use super::FINALIZER;
use super::decide::Action;
use super::objects::claim_key;
use crate::k8s::events::Event;
use crate::k8s::{Error, Key};

pub const PENDING: &str = "Pending";
const READY: &str = "Ready";
pub const FAILED: &str = "Failed";
const DELETING: &str = "Deleting";
pub const PHASES: [&str; 4] = [PENDING, READY, FAILED, DELETING];

/// The SharedVolume as it is to be stored. `duplicate_of` is an earlier one with the same IDs.
pub fn updated(
    shared: &SharedVolume,
    outcome: &Result<Action, Error>,
    duplicate_of: Option<&str>,
) -> SharedVolume {
    let mut wanted = shared.clone();
    match outcome {
        Ok(Action::Nothing(note)) => {
            wanted.status.claim_ref = Some(ClaimReference {
                api_group: String::new(),
                kind: "PersistentVolumeClaim".into(),
                name: claim_key(&Key::of(&shared.metadata)).name,
            });
            let message = match duplicate_of {
                Some(other) => {
                    format!("SharedVolume {other} has the same IDs, and a pod that mounts both will hang.")
                }
                None => note.to_string(),
            };
            set_phase(&mut wanted, READY, message);
        }
        Ok(
            Action::CreateVolume | Action::CreateClaim | Action::ClearStaleClaimRef | Action::ReplaceClaim,
        ) => {
            set_phase(&mut wanted, PENDING, String::new());
        }
        Ok(Action::RevertSpec(ids)) => wanted.spec = ids.clone(),
        Ok(Action::Remove) => {
            wanted.finalizers_mut().retain(|name| name != FINALIZER);
            set_phase(&mut wanted, DELETING, String::new());
        }
        Ok(Action::Refuse(cause)) => set_phase(&mut wanted, FAILED, cause.to_string()),
        Err(error) => {
            set_phase(&mut wanted, FAILED, format!("A request failed, and will be retried: {error}."))
        }
    }
    wanted
}

fn set_phase(shared: &mut SharedVolume, phase: &str, message: String) {
    shared.status.phase = phase.into();
    shared.status.message = message;
}

/// The Event for a change of status, if it calls for one.
pub fn event(before: &SharedVolume, after: &SharedVolume, is_duplicate: bool) -> Option<Event> {
    if after.status == before.status {
        return None;
    }
    let key = Key::of(&after.metadata);
    let phase = after.status.phase.as_str();
    let message = format!("SharedVolume {key} is {phase}. {}", after.status.message);
    match phase {
        FAILED => Some(Event::warning(FAILED, message)),
        READY if is_duplicate => Some(Event::warning(READY, message)),
        READY if before.status.phase != READY => Some(Event::normal(READY, message)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn shared(phase: &str) -> SharedVolume {
        let metadata = json!({"namespace": "ns", "name": "data", "finalizers": [FINALIZER]});
        from_value(json!({"metadata": metadata, "status": {"phase": phase}})).unwrap()
    }

    #[test]
    fn each_outcome_has_its_phase_and_only_removal_drops_the_finalizer() {
        for (outcome, phase, finalizers) in [
            (Ok(Action::CreateClaim), PENDING, 1),
            (Ok(Action::Nothing("")), READY, 1),
            (Ok(Action::RevertSpec(Default::default())), "Earlier", 1),
            (Ok(Action::Remove), DELETING, 0),
            (Err(Error::Timeout), FAILED, 1),
        ] {
            let wanted = updated(&shared("Earlier"), &outcome, None);
            assert_eq!(wanted.status.phase, phase, "{outcome:?}");
            assert_eq!(wanted.finalizers().len(), finalizers, "{outcome:?}");
        }
    }

    #[test]
    fn only_a_new_failure_or_readiness_causes_an_event() {
        let ready = "SharedVolume ns/data is Ready. ";
        for (before, after, is_duplicate, expected) in [
            (PENDING, READY, false, Some(Event::normal(READY, ready))),
            (PENDING, READY, true, Some(Event::warning(READY, ready))),
            (READY, FAILED, false, Some(Event::warning(FAILED, "SharedVolume ns/data is Failed. "))),
            (FAILED, FAILED, false, None),
            (READY, DELETING, false, None),
        ] {
            assert_eq!(event(&shared(before), &shared(after), is_duplicate), expected, "{before} to {after}");
        }
    }
}
