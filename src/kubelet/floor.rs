//! The floor, as people type it.

use plimsoll_api::Version;

use crate::text::quote;

/// Reads `1.30.0`, `v1.30.0` or `1.30`. The error is a sentence that starts with the quoted value.
pub fn parse(typed: &str) -> Result<Version, String> {
    let text = typed.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    let version = text.parse::<Version>().or_else(|_| format!("{text}.0").parse());
    let advice = match version {
        Ok(version) if version.major == 1 => return Ok(version),
        Ok(Version { major, minor, .. }) => match kubernetes_minor_of_openshift(major, minor) {
            Some(kubernetes) => {
                format!("OpenShift {major}.{minor} is Kubernetes 1.{kubernetes}, so use 1.{kubernetes}.0")
            }
            None => "use the form 1.32.0".into(),
        },
        Err(_) => "use the form 1.32.0".into(),
    };
    Err(format!("{} is not a Kubernetes version: {advice}.", quote(typed)))
}

fn kubernetes_minor_of_openshift(major: u32, minor: u32) -> Option<u32> {
    match major {
        4 => Some(minor + 13),
        5 => Some(minor + 36),
        _ => None,
    }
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
            assert!(parse(typed).unwrap_err().starts_with(&format!("\"{typed}\"")), "{typed}");
        }
    }

    #[test]
    fn an_openshift_version_is_translated_in_the_error() {
        assert!(parse("4.17.0").unwrap_err().contains("OpenShift 4.17 is Kubernetes 1.30"));
        assert!(parse("5.1").unwrap_err().contains("Kubernetes 1.37"));
    }
}
