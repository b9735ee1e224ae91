//! Quiet guests on one real API server, with Plimsoll and any peers running at once.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::bare_watches;
use crate::bed::{Bed, in_parallel, is_true};
use crate::subject::Subject;

const NAMESPACE: &str = "quiet";

/// Each peer gets one kubeconfig for each guest, as its arguments.
pub fn run(bed: &Bed, guests: usize, nodes: usize, span: Duration, peers: &[String]) -> Result<()> {
    let guest = bed.guest(NAMESPACE, nodes)?;
    in_parallel(guests, 4, |n| bed.cluster(NAMESPACE, &format!("c{n}"), &guest, json!({})))?;
    let (mut seen, manager) =
        (bed.follow(NAMESPACE, None)?, bed.manager(NAMESPACE, &["--default-enforcement=Off"])?);
    seen.until(guests, |hc| is_true(hc, "MinimumKubeletVersionSatisfied"))?;
    bed.wait_for_quiet(&[])?;

    let files =
        (0..guests).map(|n| guest.kubeconfig_file(&format!("peer-{n}"))).collect::<Result<Vec<_>>>()?;
    let arguments = String::from_iter(files.iter().map(|file| format!(" '{}'", file.display())));
    let mut subjects = vec![("Plimsoll", manager)];
    for line in peers {
        subjects.push((line, Subject::shell(&format!("{line}{arguments}"), &files[0])?));
    }
    // Lets the peers finish their first lists.
    let warm_up = span / 4;
    let cpu = || subjects.iter().map(|(_, subject)| subject.cpu()).collect::<Result<Vec<_>>>();
    let (before, after, bare) = std::thread::scope(|scope| {
        let bare = scope.spawn(|| bare_watches::cpu(bed, &guest, guests, [warm_up, span]));
        std::thread::sleep(warm_up);
        let before = cpu()?;
        std::thread::sleep(span);
        anyhow::Ok((before, cpu()?, bare.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })?;
    // An informer renews its watches, and Plimsoll lists again, only from the fifth minute on.
    std::thread::sleep((span * 5 / 2).saturating_sub(warm_up + span));
    let (later_before, later_span) = (cpu()?, span * 5);
    std::thread::sleep(later_span);
    let later_after = cpu()?;

    let per_minute = |cpu, span: Duration| crate::millis(cpu) * 60.0 / span.as_secs_f64();
    println!("\n## {guests} quiet guests, not enforcing\n");
    println!("| | CPU in a minute at first, ms | In minutes 5 to 15, ms | RSS, MiB |\n|---|---|---|---|");
    for (n, (name, subject)) in subjects.iter().enumerate() {
        let first = per_minute(after[n] - before[n], span);
        let later = per_minute(later_after[n] - later_before[n], later_span);
        println!("| {name} | {first:.0} | {later:.0} | {:.0} |", subject.memory("VmRSS")?);
    }
    println!("| Bare | {:.0} | | |", per_minute(bare, span));
    subjects.into_iter().try_for_each(|(_, subject)| subject.stop())
}
