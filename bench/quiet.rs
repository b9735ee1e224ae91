//! Quiet guests on one real API server, with Plimsoll and any peers running at once.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::bed::{Bed, in_parallel, is_complete};
use crate::subject::Subject;

/// Each peer gets one kubeconfig for each guest, as its arguments.
pub fn run(
    bed: &Bed,
    (guests, nodes): (usize, usize),
    span: Duration,
    peers: &[String],
    baseline: Option<&Path>,
) -> Result<()> {
    let guest = bed.guest("quiet", nodes)?;
    let mut subjects = Vec::new();
    for (name, binary) in
        [("Plimsoll", &*bed.plimsoll)].into_iter().chain(baseline.map(|old| ("Baseline", old)))
    {
        let namespace = name.to_lowercase();
        in_parallel(guests, 4, |n| bed.cluster(&namespace, &format!("c{n}"), &guest, json!({})))?;
        let mut seen = bed.follow(&namespace, None)?;
        subjects.push((
            name,
            bed.start_manager(binary, "127.0.0.1:0", &namespace, &["--default-enforcement=Off"])?,
        ));
        seen.until(guests, is_complete)?;
    }
    bed.wait_for_quiet(&[])?;

    let files =
        (0..guests).map(|n| guest.kubeconfig_file(&format!("peer-{n}"))).collect::<Result<Vec<_>>>()?;
    let arguments = String::from_iter(files.iter().map(|file| format!(" '{}'", file.display())));
    for line in peers {
        subjects.push((line, Subject::shell(&format!("{line}{arguments}"), &files[0])?));
    }
    // Lets the peers finish their first lists.
    std::thread::sleep(span / 4);
    let before = subjects.iter().map(|(_, subject)| subject.cpu()).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(span);
    println!(
        "\n## {guests} quiet guests, not enforcing\n\n| | CPU in a minute, ms | RSS, MiB |\n|---|---|---|"
    );
    for ((name, subject), before) in subjects.iter().zip(before) {
        let cpu = crate::millis(subject.cpu()? - before) * 60.0 / span.as_secs_f64();
        println!("| {name} | {cpu:.0} | {:.0} |", subject.memory("VmRSS")?);
    }
    subjects.into_iter().try_for_each(|(_, subject)| subject.stop())
}
