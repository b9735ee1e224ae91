//! Durations in flags.

use std::time::Duration;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidPeriod {
    #[error(transparent)]
    Syntax(#[from] humantime::DurationError),
    #[error("it must be between 2s and 24h")]
    OutOfRange,
}

/// A flag's value such as `60s`.
pub fn period(text: &str) -> Result<Duration, InvalidPeriod> {
    let period = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(2)..=Duration::from_secs(24 * 3600);
    if allowed.contains(&period) { Ok(period) } else { Err(InvalidPeriod::OutOfRange) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_a_unit_and_is_in_range() {
        for (text, seconds) in [
            ("2s", Some(2)),
            ("1m30s", Some(90)),
            ("24h", Some(86_400)),
            ("1s", None),
            ("25h", None),
            ("60", None),
        ] {
            assert_eq!(period(text).ok(), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
