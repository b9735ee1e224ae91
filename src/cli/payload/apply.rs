//! `plimsoll payload apply`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::{Selected, Target};
use crate::cli::output;
use crate::k8s::Backoff;
use crate::k8s::apply::{ObjectId, Outcome};
use crate::payload::{Pass, Step};

/// A refusal that outlasts this many passes with no progress will not mend itself.
const ATTEMPTS: usize = 3;

pub async fn run(selected: &Selected, target: &Target, timeout: Duration) -> anyhow::Result<ExitCode> {
    let (total, started) = (selected.documents.len(), Instant::now());
    let (shown, done) = (RefCell::new(BTreeSet::new()), Cell::new(0));
    let progress = |id: &ObjectId, step: Step, _| {
        let is_new = shown.borrow_mut().insert(id.clone());
        done.set(done.get() + usize::from(is_new && step != Step::Pruned));
        let word = match step {
            Step::Applied(Outcome::Unchanged) if !is_new => return,
            Step::Applied(Outcome::Unchanged) => "unchanged",
            Step::Applied(Outcome::Created) => "created",
            Step::Applied(Outcome::Updated | Outcome::Mended) => "configured",
            Step::Deleted => "deleted",
            Step::Pruned => "pruned",
        };
        _ = output::print(&format!("[{} of {total}] {id} {word}\n", done.get()));
    };
    let Selected { documents, has_run_levels } = selected;
    let pass = Pass {
        client: &target.client,
        documents,
        has_run_levels: *has_run_levels,
        phase: target.phase,
        inventory: target.inventory.as_ref(),
        progress: &progress,
    };

    let (mut backoff, mut last, mut repeats) = (Backoff::up_to(Duration::from_secs(5)), None, 0);
    while let Err(obstacle) = pass.run().await {
        repeats = if last.replace((done.get(), obstacle.clone())) == last { repeats + 1 } else { 1 };
        if started.elapsed() >= timeout || !obstacle.may_pass && repeats == ATTEMPTS {
            output::note(&format!("error: {}", obstacle.message));
            return Ok(ExitCode::FAILURE);
        }
        if repeats == 1 && obstacle.may_pass {
            output::note(&format!("Waiting for {}", obstacle.message));
        }
        tokio::time::sleep(backoff.delay()).await;
    }
    Ok(ExitCode::SUCCESS)
}
