//! Jobs' ids, as users write them and as the names of logs have them.

use std::path::Path;

use job::naming;
use logfile::Job;

use super::folder::ENDINGS;

/// What follows a job's id to name its batch script alone.
pub const BATCH: &str = ".batch";

/// An argument is a job id if no file has that name and it starts as schedulers' ids do.
pub(super) fn as_job_id(argument: &Path) -> Option<&str> {
    let id = argument.to_str()?;
    let is_file = argument.symlink_metadata().is_ok_and(|status| !status.is_dir());
    let like_file = id.contains('/') || ENDINGS.iter().any(|ending| id.ends_with(ending));
    let like_flux = id.starts_with(['ƒ', 'f']) && id.chars().all(char::is_alphanumeric);
    let like_id = like_flux || id.starts_with(|c: char| c.is_ascii_digit());
    (like_id && !like_file && !is_file).then_some(id)
}

/// A job's id as it names a log on the command line: `123.0` for a step.
pub fn id_with_step(job: &Job) -> String {
    let step = job.identity.scheduler.as_ref().and_then(|scheduler| scheduler.step);
    step.map_or_else(|| job.id(), |step| format!("{}.{step}", job.id()))
}

/// Whether `id` is the job's id, that with its step, or that without PBS's server. As for Slurm, the
/// step `batch` is all that ran outside the numbered ones.
pub fn has_id(job: &Job, id: &str) -> bool {
    let own = job.id();
    own == id
        || own.split_once('.').is_some_and(|(number, _)| number == id)
        || id_with_step(job) == id
        || id.strip_suffix(BATCH) == Some(&id_with_step(job))
}

/// Whether a log with this `name` may be of the job or step `id`. A name that neither iolens nor
/// Darshan gave rules nothing out.
pub(super) fn may_have_id(name: &str, id: &str) -> bool {
    let id = naming::safe(id.strip_suffix(BATCH).unwrap_or(id).as_bytes());
    let fits = |field: &str| {
        field.strip_prefix(&id).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    // Darshan knows no steps, and keeps only the number of an id.
    let is_number = |number: &str| id.split('.').next() == Some(number);
    match naming::Name::of(name) {
        Some(name) => fits(name.id),
        None => darshans_id(name).is_none_or(is_number),
    }
}

/// The id in `USER_PROGRAM_idJOB_…darshan`, or in `USER_PROGRAM_idJOB-PID_…darshan`.
fn darshans_id(name: &str) -> Option<&str> {
    let (_, rest) = name.strip_suffix(".darshan")?.rsplit_once("_id")?;
    let (id, _) = rest.split_once(['_', '-'])?;
    id.parse::<u64>().is_ok().then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_rules_out_the_ids_of_other_jobs() {
        let ours = |id| format!("ada_app_{id}_20270102T030405Z_00000000000000ab.iolens");
        for (name, yes, no) in [
            (ours("123"), &["123", "123.batch"][..], &["12", "1234", "123.0"][..]),
            (ours("123.10"), &["123", "123.10"], &["123.1", "10"]),
            (ours("77.pbs"), &["77", "77.pbs"], &["7"]),
            ("ada_my_id_app_id123-99_1-2-3-4_1.darshan".into(), &["123", "123.pbs"], &["99"]),
            ("ada_app_id123_1-2-3-4_1.darshan".into(), &["123"], &["12"]),
            ("renamed.iolens".into(), &["5"], &[]),
        ] {
            assert!(yes.iter().all(|id| may_have_id(&name, id)), "{name}");
            assert!(!no.iter().any(|id| may_have_id(&name, id)), "{name}");
        }
    }
}
