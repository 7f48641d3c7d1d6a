//! The name of a job's log: `USER_PROGRAM_JOBID.STEP_START_UNIQUE.iolens`.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Identity, NANOS_PER_SECOND, WallTime};

use super::command::base_name;
use crate::settings::Environment;
use crate::sys::{self, dir};

/// The name of a job's log. Without a scheduler, `pid` stands for the job's id.
pub fn log_name(identity: &Identity, arguments: &[Vec<u8>], pid: u32, start: WallTime) -> String {
    let program = safe(arguments.first().map_or(&[][..], |program| base_name(program)));
    let id = match &identity.scheduler {
        Some(scheduler) => {
            let step = scheduler.step.map(|step| format!(".{step}")).unwrap_or_default();
            safe(scheduler.job_id.as_bytes()) + &step
        }
        None => format!("{pid}"),
    };
    let (year, month, day) = date(start);
    let second = start.0 / NANOS_PER_SECOND % 86_400;
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!(
        "{}_{program}_{id}_{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}Z{}",
        safe(identity.user.as_bytes()),
        log_suffix(identity.key),
    )
}

/// How the name of the log of the job with this key ends.
pub fn log_suffix(key: u64) -> String {
    format!("_{key:016x}.iolens")
}

/// The key of the job whose log has this name, which may be one that stands in for a taken one.
pub fn key_of(name: &str) -> Option<u64> {
    let (_, key) = name.strip_suffix(".iolens")?.rsplit_once('_')?;
    u64::from_str_radix(key.split('-').next()?, 16).ok()
}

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
    let (mut year, mut month) = (1970u64, 1);
    loop {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = match month {
            2 => 28 + u64::from(leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if days < length {
            return (year, month, days + 1);
        }
        days -= length;
        (year, month) = (year + month / 12, month % 12 + 1);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logs_name_has_user_program_job_step_start_and_key() {
        let scheduler = logfile::Scheduler { job_id: "42".into(), step: Some(3), ..<_>::default() };
        let identity =
            Identity { key: 0xab, scheduler: Some(scheduler), user: "ada".into(), uid: 1, run: 0 };
        let start = WallTime(1_798_761_599 * NANOS_PER_SECOND);
        assert_eq!(
            log_name(&identity, &[b"/bin/my app;\n".to_vec()], 9, start),
            "ada_my-app--_42.3_20261231T235959Z_00000000000000ab.iolens"
        );
    }
}
