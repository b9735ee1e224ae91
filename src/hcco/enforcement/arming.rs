//! Which floor the guest's policy should hold. No I/O.

use plimsoll_api::Version;
use plimsoll_api::census::{EnforcementReport, KubeletCensus};

use crate::kubelet::{Minor, Rule};
use crate::message::Reason;
use crate::settings::Enforcement;

#[derive(Debug, PartialEq)]
pub struct Arming {
    pub armed: Option<Version>,
    /// Why that is not the floor that was asked for: a reason and a message.
    pub held_back: Option<(Reason, String)>,
}

/// How much of the last armed floor stays armed under a new request, whatever the nodes run.
pub fn carried_floor(
    floor: Version,
    action: Enforcement,
    last: Option<&EnforcementReport>,
) -> Option<Version> {
    // Old nodes may have joined under a mere warning, so Deny must earn its floor anew.
    let last = last.filter(|last| action == Enforcement::Warn || last.action == action.name())?;
    Some(last.armed?.min(floor))
}

pub fn decide(
    floor: Version,
    action: Enforcement,
    census: &KubeletCensus,
    pool_obstacle: impl Fn() -> Option<String>,
    last: Option<&EnforcementReport>,
) -> Arming {
    // After a rollback of the control plane, a floor above it would refuse every supported kubelet.
    let api_server = census.oldest_api_server.or(census.api_server);
    let last_armed = carried_floor(floor, action, last)
        .filter(|armed| api_server.is_none_or(|server| Minor::of(*armed) <= Minor::of(server)));
    let (reason, obstacle) = match (api_server, Rule::Minimum(floor).ask(census).reason) {
        _ if last_armed == Some(floor) => return Arming { armed: Some(floor), held_back: None },
        (None, _) => (Reason::WaitingForCensus, "The API server's version is not known yet.".to_owned()),
        (Some(api_server), _) if floor > api_server => (
            Reason::AboveApiServer,
            format!(
                "The minimum {floor} is above the API server's {api_server}. Upgrade the control plane or lower it."
            ),
        ),
        (_, Reason::AsExpected | Reason::NoNodes) if let Some(cause) = pool_obstacle() => {
            (Reason::WaitingForPools, format!("The minimum {floor} arms once the pools allow it. {cause}"))
        }
        (_, Reason::AsExpected) => return Arming { armed: Some(floor), held_back: None },
        _ => (
            Reason::WaitingForNodes,
            format!("The minimum {floor} arms once there are counted nodes and all are known to meet it."),
        ),
    };
    let meanwhile = last_armed.map_or("no floor is armed".into(), |armed| format!("{armed} stays armed"));
    Arming { armed: last_armed, held_back: Some((reason, format!("{obstacle} Until then, {meanwhile}."))) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::{Bucket, NodeCounts};

    fn arm(floor: u32, kubelets: &[&str], last: Option<(u32, &str)>) -> (Option<u32>, Option<&'static str>) {
        let mut census =
            kubelets.iter().map(|text| (*text, Bucket::of(text))).collect::<NodeCounts>().census();
        census.api_server = Some(Version::new(1, 34, 3));
        let last = last.map(|(minor, action)| {
            let mut report = EnforcementReport::default();
            report.armed = Some(Version::new(1, minor, 0));
            report.action = action.into();
            report
        });
        let arming = decide(Version::new(1, floor, 0), Enforcement::Deny, &census, || None, last.as_ref());
        (arming.armed.map(|armed| armed.minor), arming.held_back.map(|(reason, _)| reason.as_str()))
    }

    #[test]
    fn a_floor_arms_only_when_every_node_is_known_to_meet_it() {
        assert_eq!(arm(32, &["v1.32.0"], None), (Some(32), None));
        for kubelets in [&[][..], &["v1.31.0", "v1.33.0"], &["fake", "v1.33.0"], &[""]] {
            assert_eq!(
                arm(32, kubelets, Some((30, "Deny"))),
                (Some(30), Some("WaitingForNodes")),
                "{kubelets:?}"
            );
        }
        assert_eq!(arm(35, &["v1.35.0"], None), (None, Some("AboveAPIServer")));
        assert_eq!(arm(35, &["v1.35.0"], Some((35, "Deny"))), (None, Some("AboveAPIServer")));
        assert_eq!(arm(32, &["v1.31.0"], Some((32, "Warn"))), (None, Some("WaitingForNodes")));
    }

    #[test]
    fn an_armed_floor_survives_an_api_server_that_emulates_its_minor() {
        let floor = Version::new(1, 33, 2);
        let mut census = KubeletCensus::default();
        let mut last = EnforcementReport::default();
        census.api_server = Some(Version::new(1, 33, 0));
        last.armed = Some(floor);
        last.action = "Deny".into();
        assert_eq!(decide(floor, Enforcement::Deny, &census, || None, Some(&last)).armed, Some(floor));
    }

    #[test]
    fn a_pool_holds_back_a_new_floor_and_never_an_armed_one() {
        let mut census = [("node", Bucket::of("v1.33.0"))].into_iter().collect::<NodeCounts>().census();
        census.api_server = Some(Version::new(1, 34, 0));
        let mut last = EnforcementReport::default();
        last.armed = Some(Version::new(1, 32, 0));
        last.action = "Deny".into();
        for (minor, armed, reason) in
            [(33, 32, Some(Reason::WaitingForPools)), (32, 32, None), (31, 31, None)]
        {
            let arming = decide(
                Version::new(1, minor, 0),
                Enforcement::Deny,
                &census,
                || Some("Old.".into()),
                Some(&last),
            );
            assert_eq!(
                (arming.armed.unwrap().minor, arming.held_back.map(|(reason, _)| reason)),
                (armed, reason)
            );
        }
    }

    #[test]
    fn an_armed_floor_survives_a_rollback_and_lowers_at_once() {
        assert_eq!(arm(32, &["v1.20.0"], Some((32, "Deny"))), (Some(32), None));
        assert_eq!(arm(30, &["v1.20.0"], Some((32, "Deny"))), (Some(30), None));
    }
}
