//! Quiet guests on one real API server, with Plimsoll and any peers running at once.

use std::time::{Duration, Instant};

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
    // Two windows. The first begins once the peers have listed. The second begins in the fifth minute,
    // from which an informer renews its watches and Plimsoll lists again.
    let started = Instant::now();
    let times = [0.25, 1.25, 2.5, 7.5].map(|spans| started + span.mul_f64(spans));
    let (readings, bare) = std::thread::scope(|scope| {
        let bare = scope.spawn(|| bare_watches::cpu(bed, &guest, guests, &times));
        let read_at = |time: &Instant| {
            std::thread::sleep(time.saturating_duration_since(Instant::now()));
            subjects.iter().map(|(_, subject)| subject.cpu()).collect::<Result<Vec<_>>>()
        };
        let readings = times.iter().map(read_at).collect::<Result<Vec<_>>>()?;
        anyhow::Ok((readings, bare.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })?;

    let per_minute = |cpu: &[Duration]| {
        let [first, later] = [0, 2]
            .map(|n| crate::millis(cpu[n + 1] - cpu[n]) * 60.0 / (times[n + 1] - times[n]).as_secs_f64());
        format!("{first:.0} | {later:.0}")
    };
    println!("\n## {guests} quiet guests, not enforcing\n");
    println!("| | CPU in a minute at first, ms | In minutes 5 to 15, ms | RSS, MiB |\n|---|---|---|---|");
    for (n, (name, subject)) in subjects.iter().enumerate() {
        let cpu = Vec::from_iter(readings.iter().map(|reading| reading[n]));
        println!("| {name} | {} | {:.0} |", per_minute(&cpu), subject.memory("VmRSS")?);
    }
    println!("| Bare | {} | |", per_minute(&bare));
    subjects.into_iter().try_for_each(|(_, subject)| subject.stop())
}
