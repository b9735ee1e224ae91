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
    #[command(flatten)]
    gates: GateArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    for definition in plimsoll_api::crds::management(&args.gates.resolve()?) {
        output::print(&format!("---\n{}", output::yaml(&definition)?))?;
    }
    Ok(())
}
