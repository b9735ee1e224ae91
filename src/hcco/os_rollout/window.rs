//! When a rollout may assign nodes. No I/O.

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use plimsoll_api::os_rollout::TimeWindow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its timewindow needs two different times, both HH:MM:SS or both YYYY-MM-DD HH:MM:SS and in order")]
pub struct InvalidWindow;

/// How long until the window is open: zero inside it, and `None` if it never will be again.
pub fn opens_in(window: Option<&TimeWindow>, now: DateTime<Utc>) -> Result<Option<TimeDelta>, InvalidWindow> {
    let Some(window) = window.filter(|window| **window != TimeWindow::default()) else {
        return Ok(Some(TimeDelta::zero()));
    };
    if let Some(start) = time_of_day(&window.starttime)
        && let Some(end) = time_of_day(&window.endtime)
        && start != end
    {
        let is_open = time_until(start, now.time()) < time_until(start, end);
        return Ok(Some(if is_open { TimeDelta::zero() } else { time_until(now.time(), start) }));
    }
    if let Some(start) = date_and_time(&window.starttime)
        && let Some(end) = date_and_time(&window.endtime)
        && start < end
    {
        return Ok((now < end).then(|| (start - now).max(TimeDelta::zero())));
    }
    Err(InvalidWindow)
}

fn time_of_day(text: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(text, "%H:%M:%S").ok()
}

fn date_and_time(text: &str) -> Option<DateTime<Utc>> {
    Some(NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S").ok()?.and_utc())
}

/// From `from` until the clock next shows `to`, which may be after midnight.
fn time_until(from: NaiveTime, to: NaiveTime) -> TimeDelta {
    TimeDelta::seconds((to - from).num_seconds().rem_euclid(86_400))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn daily_windows_may_span_midnight_and_dated_ones_end() {
        let now = "2026-06-01T01:00:00Z".parse().unwrap();
        for (start, end, hours) in [
            ("22:00:00", "02:00:00", Ok(Some(0))),
            ("22:00:00", "01:00:00", Ok(Some(21))),
            ("2026-06-01 03:00:00", "2026-06-02 00:00:00", Ok(Some(2))),
            ("2026-05-01 00:00:00", "2026-05-02 00:00:00", Ok(None)),
            ("01:00:00", "01:00:00", Err(InvalidWindow)),
            ("01:00:00", "2026-06-02 00:00:00", Err(InvalidWindow)),
        ] {
            let mut window = TimeWindow::default();
            window.starttime = start.into();
            window.endtime = end.into();
            let wait = opens_in(Some(&window), now);
            assert_eq!(wait.map(|wait| wait.map(|wait| wait.num_hours())), hours, "{start} to {end}");
        }
    }
}
