//! The words that go into the names of folders and logs: a user's text, the date and the user.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{NANOS_PER_SECOND, WallTime};
use sys::dir;

use super::Environment;

/// A user's text as a short part of a file name that needs no quoting, and is not hidden.
pub fn safe(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let plain = |c: char| if c.is_alphanumeric() || "._+".contains(c) { c } else { '-' };
    let mut name = String::new();
    for c in text.trim_start_matches(['.', '-']).chars().map(plain) {
        if name.len() < 48 {
            name.push(c);
        }
    }
    if name.is_empty() { "unknown".into() } else { name }
}

/// The year, month and day in UTC.
pub fn date(time: WallTime) -> (u64, u64, u64) {
    let mut days = time.0 / NANOS_PER_SECOND / 86_400;
    let is_leap = |year: u64| year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    let (mut year, mut month) = (1970, 1);
    while let Some(rest) = days.checked_sub(365 + u64::from(is_leap(year))) {
        (year, days) = (year + 1, rest);
    }
    loop {
        let length = match month {
            2 => 28 + u64::from(is_leap(year)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if days < length {
            return (year, month, days + 1);
        }
        (days, month) = (days - length, month + 1);
    }
}

/// The user's name. `getpwuid` would load the site's directory service into the job.
pub fn user(env: &Environment) -> String {
    let listed = || Some(String::from_utf8_lossy(&passwd_field(0)?).into());
    // enroot calls a user whom it has mapped to root `root`.
    let mapped = env.text("SLURM_JOB_USER").filter(|_| sys::uid() == 0);
    let name = mapped.or_else(|| env.text("USER")).or_else(|| env.text("LOGNAME")).or_else(listed);
    name.unwrap_or_else(|| format!("{}", sys::uid()))
}

/// A field of this user's line in `/etc/passwd`.
pub fn passwd_field(index: usize) -> Option<Vec<u8>> {
    let uid = format!("{}", sys::uid());
    let table = dir::read_system_file("/etc/passwd", 1 << 20);
    table.split(|&byte| byte == b'\n').find_map(|line| {
        let field = |index| line.split(|&byte| byte == b':').nth(index);
        if field(2)? == uid.as_bytes() { field(index).map(<[u8]>::to_vec) } else { None }
    })
}
