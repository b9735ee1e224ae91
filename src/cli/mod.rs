//! The command line: the only code that reads the environment or prints.

mod agent;
mod calendar;
mod check;
mod clusters;
mod connect;
mod connection;
mod crds;
mod daemon;
#[cfg(feature = "demo")]
mod demo;
mod first_contact;
#[cfg(all(test, feature = "demo"))]
mod flag_reference;
mod fleet;
mod gates;
mod hcco;
mod manager;
mod markup;
mod node_list;
mod nodes;
mod output;
mod payload;
mod plan;
mod preflight;
mod progress;
mod report;
mod screen;
mod status;
mod uninstall;
mod version_args;
mod waves;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Every command's exit code for bad usage or input. clap uses it too.
const BAD_INPUT: u8 = 2;
/// A server that was needed gave no usable answer.
const CANNOT_TELL: u8 = 3;

/// Keeps the nodes of hosted Kubernetes clusters on safe versions
#[derive(Parser)]
#[command(
    name = "plimsoll",
    version,
    after_help = "Example:\n  plimsoll manager --feature-gates MinimumKubeletVersion=true"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Args),
    Nodes(nodes::Args),
    Check(check::Args),
    Preflight(preflight::Args),
    Plan(plan::Args),
    Report(report::Args),
    Waves(waves::Args),
    Payload(payload::Args),
    Manager(manager::Args),
    Hcco(hcco::Args),
    Agent(agent::AgentArgs),
    Worker(agent::WorkerArgs),
    Crds(crds::Args),
    Connect(connect::Args),
    Uninstall(uninstall::Args),
    #[cfg(feature = "demo")]
    Demo(demo::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(plimsoll completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    _ = crate::k8s::crypto_provider().install_default();
    let batches_io = matches!(command, Command::Manager(_) | Command::Hcco(_));
    let outcome = crate::k8s::scheduling::block_on(run(command), batches_io);
    outcome.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        ExitCode::from(if unanswered(&error) { CANNOT_TELL } else { BAD_INPUT })
    })
}

/// Whether the fault is a server's, and not the user's. A 400 is a selector that the user mistyped.
fn unanswered(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(crate::guest::Unusable::Unread(..)))
        || error.is::<first_contact::NoHostedClusterApi>()
        || error
            .downcast_ref::<crate::k8s::Error>()
            .is_some_and(|error| error.code() != Some(http::StatusCode::BAD_REQUEST))
}

/// The exit code of a command that has printed all that it could find out.
fn unless_incomplete(is_incomplete: bool) -> ExitCode {
    if is_incomplete { ExitCode::from(CANNOT_TELL) } else { ExitCode::SUCCESS }
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Status(args) => return status::run(args).await,
        Command::Nodes(args) => nodes::run(args).await?,
        Command::Check(args) => return check::run(args).await,
        Command::Preflight(args) => return preflight::run(args).await,
        Command::Plan(args) => return plan::run(args).await,
        Command::Report(args) => return report::run(args).await,
        Command::Waves(args) => return waves::run(args).await,
        Command::Payload(args) => return payload::run(args).await,
        Command::Manager(args) => manager::run(args).await?,
        Command::Hcco(args) => hcco::run(args).await?,
        Command::Agent(args) => agent::run_agent(args).await?,
        Command::Worker(args) => return agent::run_worker(&args),
        Command::Crds(args) => crds::run(&args).await?,
        Command::Connect(args) => return connect::run(args).await,
        Command::Uninstall(args) => return uninstall::run(args).await,
        #[cfg(feature = "demo")]
        Command::Demo(args) => demo::run(args).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
