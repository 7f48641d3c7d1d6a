//! `--since` and `--until`, of the commands that read a folder of logs.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};
use logfile::WallTime;

/// A stretch of the calendar, which may be open at either end.
#[derive(clap::Args, Clone, Copy)]
pub struct Period {
    /// Only jobs that started at this time or later: 2026-03, 2026-03-14, "2026-03-14 09:30", or 7d ago
    #[arg(long, value_name = "T", value_parser = moment)]
    pub since: Option<WallTime>,
    /// Only jobs that started before this time
    #[arg(long, value_name = "T", value_parser = moment)]
    pub until: Option<WallTime>,
}

impl Period {
    /// Ends the command if the period ends before it begins.
    pub fn check(self) {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            base::console::wrong_usage("--since must be earlier than --until");
        }
    }

    /// Whether the moment lies in it.
    pub fn has(self, time: WallTime) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

fn moment(text: &str) -> Result<WallTime, &'static str> {
    let nanos = parse(text.trim(), &Zoned::now()).map(Timestamp::as_nanosecond).ok_or(
        "give a month, a date or a time, such as 2026-03, 2026-03-14 or 2026-03-14T09:30, or an \
         age such as 12h or 7d",
    )?;
    Ok(WallTime(nanos.clamp(0, u64::MAX.into()) as u64))
}

/// A time without an offset is in the zone of `now`.
fn parse(text: &str, now: &Zoned) -> Option<Timestamp> {
    let in_zone =
        |zone: &TimeZone, text: &str| zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let local = |text: &str| in_zone(now.time_zone(), text);
    // Fewer digits are more likely an age without its unit, or a year.
    let unix =
        || Timestamp::from_second(text.parse().ok().filter(|&it: &i64| it > 99_999_999)?).ok();
    let age = || Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    (text.parse().ok().or_else(|| local(text)).or_else(|| local(&format!("{text}-01"))))
        .or_else(unix)
        .or_else(age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_local_date_a_time_with_an_offset_or_an_age() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let now = "2026-03-14T12:00Z".parse::<Timestamp>().unwrap().to_zoned(zone);
        for (text, expected) in [
            ("2026-03", "2026-02-28T22:00:00Z"),
            ("2026-03-02", "2026-03-01T22:00:00Z"),
            ("2026-03-02 09:30", "2026-03-02T07:30:00Z"),
            ("2026-03-02T09:30:00Z", "2026-03-02T09:30:00Z"),
            ("1700000000", "2023-11-14T22:13:20Z"),
            ("7d", "2026-03-07T12:00:00Z"),
            ("90m ago", "2026-03-14T10:30:00Z"),
        ] {
            assert_eq!(parse(text, &now).unwrap().to_string(), expected, "{text}");
        }
        assert_eq!(["", "7", "2026-13", "soon"].map(|text| parse(text, &now)), [None; 4]);
    }
}
