//! `plimsoll crds`.

use super::gates::GateArgs;
use super::output;

/// Print the CRDs of standalone mode, with the fields of the given gates
///
/// Never apply them over HyperShift's own: the API server would prune that operator's data.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  plimsoll crds --feature-gates MinimumKubeletVersion=true | kubectl create -f -"
)]
pub struct Args {
    /// Print the CRDs that the gates' features use in guests
    #[arg(long)]
    guest: bool,
    #[command(flatten)]
    gates: GateArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let gates = args.gates.resolve()?;
    let definitions =
        if args.guest { plimsoll_api::crds::guest(&gates) } else { plimsoll_api::crds::management(&gates) };
    anyhow::ensure!(
        !definitions.is_empty(),
        "no gate with guest CRDs is on: they are OSRollout, KernelModules and SharedVolumes"
    );
    for definition in definitions {
        output::print(&format!("---\n{}", output::yaml(&definition)?))?;
    }
    Ok(())
}
