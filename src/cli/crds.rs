//! `plimsoll crds`.

use plimsoll_api::crds;

use super::gates::GateArgs;
use super::output;
use crate::mode::Choice;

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
    /// With hypershift, print only KubeletPolicy, which is safe to apply beside it
    #[arg(long, value_enum, default_value = "standalone", conflicts_with = "guest")]
    mode: Choice,
    #[command(flatten)]
    gates: GateArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let gates = args.gates.resolve()?;
    let definitions = match (args.guest, args.mode) {
        (true, _) => crds::guest(&gates),
        (false, Choice::Hypershift) => vec![crds::kubelet_policy()],
        (false, Choice::Standalone) => crds::management(&gates),
        (false, Choice::Auto) => {
            anyhow::bail!("this command reads no cluster: give --mode standalone or hypershift")
        }
    };
    anyhow::ensure!(
        !definitions.is_empty(),
        "no gate with guest CRDs is on: they are OSRollout, KernelModules and SharedVolumes"
    );
    for definition in definitions {
        output::print(&format!("---\n{}", output::yaml(&definition)?))?;
    }
    Ok(())
}
