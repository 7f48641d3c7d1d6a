//! Counts, sizes, durations and moments as people read them.

use std::sync::LazyLock;
use std::{env, fs};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use logfile::{NANOS_PER_SECOND, Nanos, WallTime};

const BYTE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// Nanoseconds as seconds.
pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / NANOS_PER_SECOND as f64
}

/// `1,234,567`.
pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// `1 file` or `1,200 files`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// `512 B` or `1.50 MiB`.
pub fn bytes(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let (mut value, mut unit) = (bytes as f64, 0);
    while value >= 1023.5 {
        (value, unit) = (value / 1024.0, unit + 1);
    }
    three_digits(value, BYTE_UNITS[unit])
}

/// `1.50 GiB/s`.
pub fn rate(bytes_per_second: f64) -> String {
    bytes(bytes_per_second as u64) + "/s"
}

/// `4 KiB` but `4,100 B`, for an access size, where being a little off matters.
pub fn exact_bytes(bytes: u64) -> String {
    let unit = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
    format!("{} {}", count(bytes >> (10 * unit)), BYTE_UNITS[unit as usize])
}

/// `12.5 ms`, `576 s` or `3.20 h`.
pub fn duration(nanos: Nanos) -> String {
    match nanos {
        0 => "0 s".into(),
        1..1000 => format!("{nanos} ns"),
        1000..999_500 => three_digits(nanos as f64 / 1e3, "µs"),
        999_500..999_500_000 => three_digits(nanos as f64 / 1e6, "ms"),
        999_500_000..3_600_000_000_000 => three_digits(seconds(nanos), "s"),
        _ => three_digits(seconds(nanos) / 3600.0, "h"),
    }
}

/// A moment in the machine's time zone, to the second.
pub fn local_time(time: WallTime) -> String {
    let time = Timestamp::from_nanosecond(time.0.into()).unwrap_or(Timestamp::MAX);
    time.to_zoned(local_zone()).strftime("%F %T %Z").to_string()
}

/// The machine's time zone. jiff would first list all zones, which takes a millisecond.
fn local_zone() -> TimeZone {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
        let file = env::var_os("TZ").is_none().then(|| fs::read("/etc/localtime").ok()).flatten();
        file.and_then(|file| TimeZone::tzif("local", &file).ok()).unwrap_or_else(TimeZone::system)
    });
    ZONE.clone()
}

fn three_digits(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let sizes = [1023, 1024, 1536, (1 << 20) - 1, u64::MAX].map(bytes);
        assert_eq!(sizes, ["1023 B", "1.00 KiB", "1.50 KiB", "1.00 MiB", "16.0 EiB"]);
        let times = [999, 9_996, 999_999, 576_000_000_000, 5_400_000_000_000].map(duration);
        assert_eq!(times, ["999 ns", "10.0 µs", "1.00 ms", "576 s", "1.50 h"]);
    }

    #[test]
    fn counts_and_access_sizes_are_not_rounded() {
        assert_eq!([999, 1000, 12_003_004].map(count), ["999", "1,000", "12,003,004"]);
        assert_eq!([4096, 4100, 3 << 19].map(exact_bytes), ["4 KiB", "4,100 B", "1,536 KiB"]);
        assert_eq!([1, 2].map(|n| counted(n, "process")), ["1 process", "2 processes"]);
    }
}
