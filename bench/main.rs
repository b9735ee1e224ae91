//! Measures the real binary from outside, on real API servers, beside its peers and the bare API.
//!
//! `cargo bench --bench plimsoll -- --help`. Linux only: it reads `/proc`.

mod bare_watches;
mod bare_writes;
mod bed;
mod calibration;
mod chart;
mod connect;
mod fleet;
mod guard;
mod node_file;
mod one_guest;
mod payload;
mod policy;
mod preflight;
mod quiet;
mod report;
mod rest;
mod scale;
mod stand_in;
mod subject;
mod text_order;
mod waves;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Case {
    /// One large guest, against kubectl and any peers
    Guest,
    /// Many guests
    Fleet,
    /// Many quiet guests over 15 minutes, against any peers
    Quiet,
    /// 500 manifests, against kubectl
    Payload,
    /// `plimsoll report` on many clusters
    Report,
    /// One edit of a KubeletPolicy, for many clusters
    Policy,
    /// What the upgrade guard adds to an edit
    Guard,
    /// A wave that waits, and then opens
    Waves,
    /// `plimsoll preflight` on one large guest, against kubectl
    Preflight,
    /// `plimsoll preflight` on many guests, some of them dead
    PreflightFleet,
    /// `plimsoll connect -A`, with one dead guest
    Connect,
    /// Many enforcing guests' CPU and memory over two quiet hours
    Rest,
    /// A fleet with everything on, and then one ten times as large
    Scale,
    /// `plimsoll check` on a large file, as JSON and as YAML
    NodeFile,
    /// The memory that other replicas' clusters take
    Replica,
    /// Memory over ten minutes of churn
    Soak,
    /// Measures nothing, but writes text-order.ld for the next build
    TextOrder,
}

#[derive(Parser)]
struct Args {
    #[arg(value_enum, default_values = ["guest", "fleet", "payload", "report", "policy", "guard", "waves"])]
    cases: Vec<Case>,
    /// A shell command to compare with. It reads $KUBECONFIG, prints the oldest kubelet's version, and keeps watching
    #[arg(long)]
    peer: Vec<String>,
    /// The binary to measure, to compare one build with another
    #[arg(long, default_value = env!("CARGO_BIN_EXE_plimsoll"))]
    plimsoll: PathBuf,
    /// Another build, to run in turn with it in the guest case
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// A build with other features, which text-order.ld has to suit too
    #[arg(long)]
    also: Vec<PathBuf>,
    /// Tiny sizes, to show that the benchmark works. The figures mean nothing
    #[arg(long)]
    smoke: bool,
    /// Write the guest case as an SVG chart
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let pick = |full: usize, smoke: usize| if args.smoke { smoke } else { full };
    let seconds = |full, smoke| Duration::from_secs(pick(full, smoke) as u64);
    let bed = || bed::Bed::start(args.plimsoll.canonicalize()?);
    // The stand-in holds a socket for each guest.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    for case in &args.cases {
        match case {
            Case::Payload => payload::run(&bed()?, pick(500, 10), pick(5, 1))?,
            Case::Guest => {
                let size = one_guest::Size {
                    nodes: pick(5000, 50),
                    rounds: pick(12, 1),
                    heartbeats: pick(250, 20),
                    changes: pick(40, 3),
                };
                let figures = one_guest::run(&bed()?, &size, &args.peer, args.baseline.as_deref())?;
                args.chart.iter().try_for_each(|path| std::fs::write(path, chart::draw(&figures)))?;
            }
            Case::Fleet => fleet::run(
                &bed()?,
                &fleet::Size {
                    guests: pick(1000, 10),
                    nodes: pick(100, 5),
                    rest: seconds(40, 1),
                    changes: pick(60, 3),
                },
            )?,
            Case::Quiet => quiet::run(&bed()?, pick(300, 3), pick(100, 5), seconds(120, 1), &args.peer)?,
            Case::Report => report::run(&bed()?, pick(1000, 6), pick(100, 5))?,
            Case::Policy => policy::run(&bed()?, pick(1000, 6), pick(100, 5))?,
            Case::Guard => guard::run(&bed()?, pick(1000, 6), pick(200, 3))?,
            Case::Waves => waves::run(&bed()?, pick(1000, 6), seconds(90, 1))?,
            Case::Preflight => preflight::large_guest(&bed()?, pick(5000, 5), pick(2000, 2))?,
            Case::PreflightFleet => preflight::fleet(&bed()?, pick(1000, 3))?,
            Case::Connect => connect::run(&bed()?, pick(1000, 3))?,
            Case::Rest => rest::serving(&bed()?, pick(1000, 10), pick(100, 5), seconds(7200, 1))?,
            Case::Scale => {
                scale::print_header();
                // The last shows how much two runs of one size differ.
                for guests in [pick(1000, 3), pick(10_000, 6), pick(1000, 3)] {
                    scale::run(bed, guests, seconds(60, 1))?;
                }
            }
            Case::NodeFile => node_file::run(&bed()?, pick(500, 7), pick(100, 3))?,
            Case::TextOrder => text_order::run(&bed()?, &args.also)?,
            Case::Replica => rest::not_serving(&bed()?, pick(2500, 10))?,
            Case::Soak => fleet::soak(&bed()?, pick(40, 4), seconds(600, 2))?,
        }
    }
    Ok(())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}
