//! The flags that choose features.

use plimsoll_featuregates::{FeatureGates, FeatureSet, ParseError};

#[derive(clap::Args)]
pub struct GateArgs {
    /// Gates to turn on or off: MinimumKubeletVersion, ReleasePayload, OSRollout, KernelModules,
    /// SharedVolumes, AllAlpha. All are off by default
    #[arg(long, value_name = "NAME=BOOL,...")]
    feature_gates: Vec<String>,
    /// Defaults for the gates. TechPreviewNoUpgrade turns on MinimumKubeletVersion
    #[arg(long, env = "HYPERSHIFT_FEATURESET", default_value = "Default", value_name = "SET")]
    feature_set: FeatureSet,
}

impl GateArgs {
    pub fn resolve(&self) -> Result<FeatureGates, ParseError> {
        FeatureGates::parse(self.feature_set, &self.feature_gates.join(","))
    }
}
