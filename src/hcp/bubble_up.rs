//! Carries what a control plane reports up to its HostedCluster.

use std::convert::Infallible;
use std::time::Duration;

use chrono::Utc;
use plimsoll_api::conditions::{self, Condition, ConditionStatus, reasons};
use plimsoll_api::{HostedCluster, HostedControlPlane};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::hcco::{Environment, Standing};
use crate::hostedcluster::placement::{self, Placement};
use crate::hostedcluster::status::{Findings, StatusWriter};
use crate::hostedcluster::{Evidence, Unknown, verdict};
use crate::k8s::events::Outbox;
use crate::k8s::{Error, Pacer, Tracked};
use crate::mode::Mode;
use crate::shard::Doubts;
use crate::telemetry::series::Series;

/// Most guests answer within this, and so their clusters are spared a write that says "waiting".
const FIRST_ANSWER_PATIENCE: Duration = Duration::from_secs(2);

pub struct BubbleUp<'a> {
    pub environment: &'a Environment,
    pub hc: Tracked<HostedCluster>,
    pub hcp: Tracked<HostedControlPlane>,
    pub standing: watch::Receiver<Standing>,
    pub send_down_failure: watch::Receiver<Option<Error>>,
    pub blind_spots: watch::Receiver<super::BlindSpots>,
    pub doubts: &'a Doubts,
}

impl BubbleUp<'_> {
    pub async fn run(self) -> Infallible {
        let environment = self.environment;
        let (outbox, courier) = Outbox::new();
        let is_relayed = |type_: &str| environment.reports(type_);
        let series = Series::new(&self.hc.key().namespace, &self.hc.key().name);
        let writer = StatusWriter::new(environment.mode, &environment.lanes, &is_relayed, outbox, series);
        tokio::join!(self.keep_current(writer), courier).0
    }

    async fn keep_current(mut self, mut writer: StatusWriter<'_>) -> Infallible {
        let mut pacer = Pacer::new("hcp");
        let patient_until = Instant::now() + FIRST_ANSWER_PATIENCE;
        let mut expiry = None;
        loop {
            pacer.begin().await;
            let standing = self.current_standing(&mut expiry);
            let review_at = Box::pin(self.pass(&mut writer, &mut pacer, standing, patient_until)).await;
            let review_at = review_at.into_iter().chain(expiry.filter(|at| *at > Instant::now())).min();
            tokio::select! {
                () = self.hc.changed() => {}
                () = self.hcp.changed() => {}
                Ok(()) = self.standing.changed() => {}
                Ok(()) = self.send_down_failure.changed() => {}
                Ok(()) = self.blind_spots.changed() => {}
                () = pacer.due(review_at) => {}
            }
        }
    }

    /// The observer's word, unless we cannot hear it, or an inherited report has reached its `expiry`.
    fn current_standing(&mut self, expiry: &mut Option<Instant>) -> Standing {
        let standing = self.standing.borrow_and_update().clone();
        // The margin lets an observer that is at work give its own, more exact, reason first.
        let lifetime = self.environment.grace + Duration::from_secs(3);
        *expiry = (standing == Standing::Inherited).then(|| expiry.unwrap_or(Instant::now() + lifetime));
        let covers_us = |namespace: &String| namespace.is_empty() || *namespace == self.hc.key().namespace;
        match self.blind_spots.borrow_and_update().values().find(|(namespace, _)| covers_us(namespace)) {
            Some((_, cause)) => {
                Standing::Lapsed(format!("Plimsoll cannot follow the management cluster: {cause}."))
            }
            None if expiry.is_some_and(|at| at <= Instant::now()) => {
                Standing::Lapsed(Unknown::waiting_for_list().message)
            }
            None => standing,
        }
    }

    /// Returns when the verdicts will change even if nothing else does.
    async fn pass(
        &mut self,
        writer: &mut StatusWriter<'_>,
        pacer: &mut Pacer,
        standing: Standing,
        patient_until: Instant,
    ) -> Option<Instant> {
        let (mode, now) = (self.environment.mode, Utc::now());
        self.hcp.read();
        let failure = self.send_down_failure.borrow_and_update().clone();
        let hc = self.hc.read()?;
        let placement = placement::find(mode, &hc, &self.hcp.index().all(&self.hcp.key().namespace));

        let mut evidence = Evidence::gather(mode, &hc, &placement, now);
        let takes_census = self.environment.takes_census();
        let verdicts = |evidence: &Evidence| match takes_census {
            true => verdict::all(mode, evidence, self.environment.default_enforcement),
            false => Vec::new(),
        };
        let is_waiting = |evidence: &Evidence| {
            evidence.trusted().is_err_and(|unknown| unknown.reason == reasons::WAITING_FOR_CENSUS)
        };
        // After a takeover, the cache may hold an older census than the one that the field came from.
        let disagrees = standing != Standing::Vouched && evidence.oldest != mode.oldest(&hc);
        if disagrees {
            evidence.oldest = mode.oldest(&hc);
        }
        match &standing {
            // Having no control plane says more than that nobody observes it.
            _ if !matches!(placement, Placement::Found(_)) => {}
            Standing::Lapsed(cause) => evidence.census = Err(Unknown::waiting(cause)),
            Standing::Inherited
                if evidence.census.is_ok()
                    && (disagrees || turns_green(&hc.status.conditions, &verdicts(&evidence))) =>
            {
                evidence.census = Err(Unknown::waiting_for_list());
            }
            Standing::Inherited | Standing::Vouched => {}
        }
        if let Some(error) = failure.filter(|_| is_waiting(&evidence)) {
            evidence.census = Err(Unknown::waiting(format!(
                "The HostedControlPlane cannot be created or updated: {error}."
            )));
        }
        if takes_census
            && standing == Standing::Inherited
            && is_waiting(&evidence)
            && Instant::now() < patient_until
        {
            return Some(patient_until);
        }

        let review_at = evidence.pause.and_then(|pause| pause.review_at(now));
        let conditions =
            [verdicts(&evidence), self.relayed(&hc.status.conditions, &placement, &evidence, &standing)]
                .concat();
        let version = match &placement {
            Placement::Found(hcp) if mode == Mode::Standalone => hcp.status.version_status.clone(),
            _ => None,
        };
        let findings = Findings { version, evidence: takes_census.then_some(evidence), conditions };
        let written = writer.write(&self.hc, &hc, findings).await;
        pacer.end(&written);
        match (standing, written) {
            (Standing::Inherited, _) => {}
            // The status cannot say so, and the Lease has to.
            (Standing::Lapsed(_), Err(_)) => self.doubts.raise(self.hc.key()),
            (Standing::Lapsed(_) | Standing::Vouched, _) => self.doubts.settle(self.hc.key()),
        }
        review_at
    }

    /// The conditions of the guest's other controllers, as far as they can be believed.
    fn relayed(
        &self,
        stored: &[Condition],
        placement: &Placement,
        evidence: &Evidence,
        standing: &Standing,
    ) -> Vec<Condition> {
        let (reported, lapse) = match (placement, standing) {
            (_, Standing::Lapsed(cause)) => (&[][..], Unknown::waiting(cause)),
            (Placement::Found(hcp), _) => (&hcp.status.conditions[..], Unknown::waiting_for_list()),
            _ => (&[][..], Unknown::waiting_for_list()),
        };
        let requested =
            evidence.settings.release.as_ref().ok().and_then(Option::as_ref).map(|release| &release.image);
        let is_about_todays_release = matches!(placement, Placement::Found(hcp)
            if hcp.status.version_status.as_ref().is_none_or(|status| Some(&status.requested_image) == requested));
        let wanted =
            self.environment.enabled.iter().filter(|controller| controller.is_wanted(&evidence.settings));
        let relay = |type_: &&str| match (evidence.obstacle(), conditions::find(reported, type_)) {
            (None, Some(_)) if type_.starts_with("ClusterVersion") && !is_about_todays_release => {
                Unknown::new(reasons::RETRIEVING_PAYLOAD, "The release is being fetched.").condition(type_)
            }
            (None, Some(condition))
                if *standing == Standing::Vouched
                    || !turns_green(stored, std::slice::from_ref(condition)) =>
            {
                condition.clone()
            }
            (obstacle, _) => obstacle.as_ref().unwrap_or(&lapse).condition(type_),
        };
        wanted.flat_map(|controller| controller.condition_types()).map(relay).collect()
    }
}

/// A census from an earlier run may keep a verdict standing, but never make a new True one.
fn turns_green(stored: &[Condition], verdicts: &[Condition]) -> bool {
    verdicts.iter().filter(|verdict| verdict.status == ConditionStatus::True).any(|verdict| {
        conditions::find(stored, &verdict.type_)
            .is_none_or(|stored| (stored.status, &stored.message) != (verdict.status, &verdict.message))
    })
}
