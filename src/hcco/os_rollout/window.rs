//! When a rollout may assign nodes. No I/O.

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use plimsoll_api::os_rollout::TimeWindow;

/// How long until the window is open: zero inside it, and `None` if it never will be again.
pub fn opens_in(window: Option<&TimeWindow>, now: DateTime<Utc>) -> Result<Option<TimeDelta>, &'static str> {
    let Some(window) = window.filter(|window| **window != TimeWindow::default()) else {
        return Ok(Some(TimeDelta::zero()));
    };
    let ends = [&window.starttime, &window.endtime];
    let daily = ends.map(|text| NaiveTime::parse_from_str(text, "%H:%M:%S"));
    let once =
        ends.map(|text| NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S").map(|time| time.and_utc()));
    let until =
        |from: NaiveTime, to: NaiveTime| TimeDelta::seconds((to - from).num_seconds().rem_euclid(86_400));
    match (daily, once) {
        ([Ok(start), Ok(end)], _) if start != end => {
            Ok(Some(if until(start, now.time()) < until(start, end) {
                TimeDelta::zero()
            } else {
                until(now.time(), start)
            }))
        }
        (_, [Ok(start), Ok(end)]) if start < end => {
            Ok((now < end).then(|| (start - now).max(TimeDelta::zero())))
        }
        _ => Err(
            "its timewindow needs two different times, both HH:MM:SS or both YYYY-MM-DD HH:MM:SS and in order",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(start: &str, end: &str) -> Result<Option<i64>, &'static str> {
        let mut window = TimeWindow::default();
        (window.starttime, window.endtime) = (start.into(), end.into());
        opens_in(Some(&window), "2026-06-01T01:00:00Z".parse().unwrap())
            .map(|wait| wait.map(|wait| wait.num_hours()))
    }

    #[test]
    fn daily_windows_may_span_midnight_and_dated_ones_end() {
        assert_eq!(hours("22:00:00", "02:00:00"), Ok(Some(0)));
        assert_eq!(hours("22:00:00", "01:00:00"), Ok(Some(21)));
        assert_eq!(hours("2026-06-01 03:00:00", "2026-06-02 00:00:00"), Ok(Some(2)));
        assert_eq!(hours("2026-05-01 00:00:00", "2026-05-02 00:00:00"), Ok(None));
        assert!(hours("01:00:00", "01:00:00").is_err() && hours("01:00:00", "2026-06-02 00:00:00").is_err());
    }
}
