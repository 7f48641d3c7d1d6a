//! The name of a job's log: `USER_PROGRAM_JOBID.STEP_START_UNIQUE.iolens`.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Identity, NANOS_PER_SECOND, WallTime};

use super::command::base_name;
pub use crate::settings::words::{date, passwd_field, safe, user};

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
    let user = safe(identity.user.as_bytes());
    format!("{user}_{program}_{id}_{}{}", stamp(start), log_suffix(identity.key))
}

/// A time as a log's name has it. Earlier ones sort first.
pub fn stamp(time: WallTime) -> String {
    let (year, month, day) = date(time);
    let second = time.0 / NANOS_PER_SECOND % 86_400;
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!("{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}Z")
}

/// What a log's name says of its job. Each word is [`safe`].
pub struct Name<'a> {
    /// Its user and its program, either of which may have underscores.
    head: &'a str,
    /// The job's id, with its step.
    pub id: &'a str,
    /// The [`stamp`] of its start.
    pub start: &'a str,
}

impl Name<'_> {
    /// The words of a name that [`log_name`] has made.
    pub fn of(name: &str) -> Option<Name<'_>> {
        key_of(name)?;
        let mut words = name.rsplitn(4, '_').skip(1);
        let (start, id, head) = (words.next()?, words.next()?, words.next()?);
        head.contains('_').then_some(Name { head, id, start })
    }

    /// Whether it may be that of a log of `user`, whose name is made [`safe`].
    pub fn may_be_of(&self, user: &str) -> bool {
        self.head.strip_prefix(user).is_some_and(|rest| rest.starts_with('_'))
    }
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

    #[test]
    fn a_user_and_a_program_may_have_underscores() {
        let name = Name::of("a_b_lmp_mpi_42.3_20261231T235959Z_00000000000000ab.iolens").unwrap();
        assert_eq!((name.id, name.start), ("42.3", "20261231T235959Z"));
        assert_eq!(["a_b", "a_", "b"].map(|user| name.may_be_of(user)), [true, false, false]);
    }
}
