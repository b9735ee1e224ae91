//! The floor, as people type it.

use plimsoll_api::Version;

use super::Minor;
use crate::message::quote;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidFloor {
    #[error("{} is not a Kubernetes version: use the form 1.32.0.", quote(.0))]
    Malformed(String),
    #[error(
        "{} is not a Kubernetes version: OpenShift {openshift} is Kubernetes {minor}, so use {minor}.0.",
        quote(typed)
    )]
    OpenShift { typed: String, openshift: Minor, minor: Minor },
}

/// Reads `1.30.0`, `v1.30.0` or `1.30`.
pub fn parse(typed: &str) -> Result<Version, InvalidFloor> {
    let malformed = || InvalidFloor::Malformed(typed.into());
    let text = typed.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    let version =
        text.parse::<Version>().or_else(|_| format!("{text}.0").parse()).map_err(|_| malformed())?;
    if version.major == 1 {
        return Ok(version);
    }
    let minor = Minor::of_openshift(version).ok_or_else(malformed)?;
    Err(InvalidFloor::OpenShift { typed: typed.into(), openshift: Minor::of(version), minor })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_mean_the_same() {
        for typed in ["1.30.0", "v1.30.0", "1.30", " v1.30\n"] {
            assert_eq!(parse(typed), Ok(Version::new(1, 30, 0)), "{typed}");
        }
        assert_eq!(parse("1.100.10"), Ok(Version::new(1, 100, 10)));
    }

    #[test]
    fn near_misses_are_refused() {
        for typed in
            ["bogus", "..", "1x2y3", "1", "1.30.", "1.30.0.1", "1.30.0-rc.1", "0.0.0", "2.0.0", "1.30.x"]
        {
            assert!(parse(typed).unwrap_err().to_string().starts_with(&format!("\"{typed}\"")), "{typed}");
        }
    }

    #[test]
    fn an_openshift_version_is_translated_in_the_error() {
        assert!(parse("4.17.0").unwrap_err().to_string().contains("OpenShift 4.17 is Kubernetes 1.30"));
        assert!(parse("5.1").unwrap_err().to_string().contains("Kubernetes 1.37"));
    }
}
