//! Plans for people. No I/O.

use super::steps::{Plan, Pool};
use crate::cli::output;
use crate::message::{count, some_of};

pub fn of_one(plan: &Plan) -> String {
    lines(plan).iter().map(|line| output::safe(line) + "\n").collect()
}

pub fn of_many(plans: &[Plan]) -> String {
    let section = |plan: &Plan| {
        let body: String = of_one(plan).lines().map(|line| format!("  {line}\n")).collect();
        format!("{}\n{body}", output::safe(&plan.title))
    };
    Vec::from_iter(plans.iter().map(section)).join("\n")
}

fn lines(plan: &Plan) -> Vec<String> {
    let Some((from, to)) = plan.from.zip(plan.to) else {
        return Vec::from_iter(plan.why_incomplete.iter().map(|cause| format!("Cannot tell: {cause}")));
    };
    let mut lines = Vec::from_iter(plan.problems.iter().map(|problem| format!("Wrong today: {problem}")));
    let mut number = 0;
    let mut step = |text: String| {
        number += 1;
        format!("{number}. {text}")
    };
    for hop in &plan.hops {
        if !hop.pools.is_empty() {
            lines.push(step(format!(
                "Upgrade nodes to {}, because {} needs kubelets of {} or newer:",
                hop.from, hop.to, hop.oldest_supported_kubelet
            )));
            lines.extend(hop.pools.iter().map(|pool| format!("     {}", describe(pool))));
        }
        lines.push(step(format!("Upgrade the control plane from {} to {}.", hop.from, hop.to)));
    }
    lines.extend((from >= to).then(|| format!("The control plane is at {from} already.")));
    lines.extend(
        plan.excluded.filter(|nodes| *nodes > 0).map(|nodes| format!("{} excluded.", count(nodes, "node"))),
    );
    lines.extend(plan.notes.iter().map(|note| format!("Note: {}", note.message)));
    lines.extend(plan.why_incomplete.iter().map(|doubt| format!("This plan may be incomplete. {doubt}")));
    lines
}

fn describe(pool: &Pool) -> String {
    let mut parts = Vec::new();
    if pool.count > 0 {
        let versions = Vec::from_iter(pool.versions.iter().map(ToString::to_string)).join(", ");
        let names = some_of(pool.nodes.iter().map(ToString::to_string), pool.count as usize);
        let names = if pool.nodes.is_empty() { String::new() } else { format!(" ({names})") };
        parts.push(format!("{} on {versions}{names}", count(pool.count, "node")));
    }
    parts.extend(pool.template.map(|minor| format!("its template on {minor}")));
    format!(
        "{}: {}",
        pool.name.map_or("in no pool".into(), |name| format!("pool {name}")),
        parts.join(", and ")
    )
}
