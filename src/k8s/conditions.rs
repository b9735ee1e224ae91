//! The one merge of our conditions into a list that others write to as well.

use chrono::{DateTime, SecondsFormat, Utc};
use plimsoll_api::conditions::{self, Condition};

use crate::message::printable;

const MAX_MESSAGE_BYTES: usize = 1023;

/// Whole seconds: other writers' PUTs would round anything finer, and we would write it back.
pub fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Makes `wanted` the conditions of the types that are `ours`. The rest, and the order, stay.
pub fn merge(
    stored: &[Condition],
    ours: impl Fn(&str) -> bool,
    wanted: &[Condition],
    generation: Option<i64>,
    now: DateTime<Utc>,
) -> Vec<Condition> {
    let stamp = |wanted: &Condition| {
        let unchanged =
            conditions::find(stored, &wanted.type_).filter(|stored| stored.status == wanted.status);
        let since = unchanged.and_then(|stored| stored.last_transition_time.clone());
        let mut condition = wanted.clone();
        condition.message = printable(&wanted.message, MAX_MESSAGE_BYTES);
        condition.observed_generation = generation;
        condition.last_transition_time = Some(since.unwrap_or_else(|| timestamp(now)));
        condition
    };
    let kept = stored.iter().filter_map(|stored| match conditions::find(wanted, &stored.type_) {
        Some(wanted) => Some(stamp(wanted)),
        None => (!ours(&stored.type_)).then(|| stored.clone()),
    });
    let added = wanted.iter().filter(|wanted| conditions::find(stored, &wanted.type_).is_none()).map(stamp);
    kept.chain(added).collect()
}

#[cfg(test)]
mod tests {
    use plimsoll_api::conditions::ConditionStatus::{False, True};

    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status_and_other_writers_survive() {
        let at = |seconds| DateTime::from_timestamp(seconds, 500).unwrap();
        let ours = |type_: &str| type_ == "Ours";
        let theirs = Condition::new("Theirs", True, "R", "line\nbreak");
        let first = merge(
            std::slice::from_ref(&theirs),
            ours,
            &[Condition::new("Ours", True, "A", "a")],
            Some(1),
            at(0),
        );
        let reworded = merge(&first, ours, &[Condition::new("Ours", True, "B", "b")], Some(2), at(60));
        let flipped = merge(&first, ours, &[Condition::new("Ours", False, "B", "b")], Some(2), at(60));

        assert_eq!(reworded[1].last_transition_time.as_deref(), Some("1970-01-01T00:00:00Z"));
        assert_eq!(flipped[1].last_transition_time.as_deref(), Some("1970-01-01T00:01:00Z"));
        assert_eq!(merge(&flipped, ours, &[], Some(2), at(90)), [theirs]);
    }
}
