//! Darshan's job record: numbers, metadata, and the command and mounts in the room that is left.

use logfile::{Mount, NANOS_PER_SECOND, Profile};

use crate::layout::{Format, JOB_SIZE, METADATA_SIZE};
use crate::origin::INCOMPLETE;
use crate::units::run_time;

/// Leaves a third of the room to the mounts.
const COMMAND_LIMIT: usize = 2000;
/// What Darshan itself records by default. They are the hints for its own log and not the job's,
/// but where Slurm's `sacct` works, Drishti fails on an MPI-IO log without `cb_nodes`.
const HINTS: &str = "romio_no_indep_rw=true;cb_nodes=4";
/// Darshan's reader finds the command only if a mount follows it.
const NO_MOUNT: &str = "\nUNKNOWN\t/";

/// The record of a job of `ranks` ranks. `mounts` come in the order of their claim to the room.
pub fn encode(profile: &Profile, format: Format, ranks: u64, mounts: &[&Mount]) -> Vec<u8> {
    let job = &profile.job;
    let (start, end) = (job.start.0, job.start.0.saturating_add(run_time(job)));
    let mut numbers = vec![job.identity.uid.into()];
    if format.is_wide() {
        numbers
            .extend([start, end].map(|at| [at / NANOS_PER_SECOND, at % NANOS_PER_SECOND]).concat());
    } else {
        // Darshan counts the last second whole.
        numbers.extend([start, end - 1].map(|at| at / NANOS_PER_SECOND));
    }
    numbers.extend([ranks, numeric_id(&job.id())]);
    let mut record: Vec<u8> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
    let metadata_end = record.len() + METADATA_SIZE;
    record.extend(metadata(profile, format).bytes());
    record.resize(metadata_end, 0);

    let command = match &job.command.arguments[..] {
        [] => "<unknown>".into(),
        arguments => text::command_line(arguments),
    };
    record.extend(text::shorten(&command, COMMAND_LIMIT, " ... ").bytes());
    let command_end = record.len();
    for mount in mounts {
        let line = format!("\n{}\t{}", word(mount.fs_type.as_bytes()), word(&mount.path));
        if record.len() + line.len() < JOB_SIZE {
            record.extend(line.bytes());
        }
    }
    if record.len() == command_end {
        record.extend(NO_MOUNT.bytes());
    }
    record
}

fn metadata(profile: &Profile, format: Format) -> String {
    let release = if format.is_wide() { "3.5.0" } else { "3.2.1" };
    let version = env!("CARGO_PKG_VERSION");
    let id = text::short_name(profile.job.id().as_bytes(), 256);
    let mut lines = format!("lib_ver={release}+iolens.{version}\nh={HINTS}\niolens_job_id={id}\n");
    if !profile.is_complete() {
        lines += &format!("{}={}\n", INCOMPLETE.0, INCOMPLETE.1);
    }
    lines
}

/// A field of the mount table, which is read as words between white space.
fn word(field: &[u8]) -> String {
    if field.is_empty() { "UNKNOWN".into() } else { text::escape(field).replace(' ', r"\x20") }
}

/// A scheduler's id as a number, or zero if it has none that fits.
fn numeric_id(id: &str) -> u64 {
    const BASE58: &str = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
    let number = match id.strip_prefix(['ƒ', 'f']) {
        Some(flux) => flux.chars().try_fold(0i64, |number, digit| {
            number.checked_mul(58)?.checked_add(BASE58.find(digit)? as i64)
        }),
        None => id.split(|c: char| !c.is_ascii_digit()).next().and_then(|head| head.parse().ok()),
    };
    number.map_or(0, i64::cast_unsigned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_schedulers_id_becomes_a_number() {
        let flux = ((58 + 9) * 58 + 34) * 58 + 2;
        for (id, number) in [
            ("4711", 4711),
            ("17959204.pbs", 17959204),
            ("88[3].server", 88),
            ("ƒ2Ab3", flux),
            ("f2Ab3", flux),
            ("ƒ0", 0),
            ("local", 0),
            ("99999999999999999999", 0),
        ] {
            assert_eq!(numeric_id(id), number, "{id}");
        }
    }

    fn trailer(profile: &Profile, mounts: &[Mount]) -> String {
        let record = encode(profile, Format::V3_41, 1, &Vec::from_iter(mounts));
        assert!(record.len() < JOB_SIZE);
        String::from_utf8(record[56 + METADATA_SIZE..].to_vec()).unwrap()
    }

    #[test]
    fn job_without_command_or_mounts_still_has_both() {
        assert_eq!(trailer(&Profile::default(), &[]), "<unknown>\nUNKNOWN\t/");
    }

    #[test]
    fn long_command_and_many_mounts_fit_as_whole_lines() {
        let mut profile = Profile::default();
        profile.job.command.arguments = vec![b"app".into(), "é\n".repeat(5000).into()];
        let mount = |n| Mount { path: format!("/my disk/{n}").into(), fs_type: "nfs".into() };
        let trailer = trailer(&profile, &Vec::from_iter((100..900).map(mount)));
        let lines: Vec<_> = trailer.lines().collect();
        assert!(lines[0].starts_with(r"app $'é\x0a") && lines.len() > 40);
        for (n, line) in (100..).zip(&lines[1..]) {
            assert_eq!(*line, format!("nfs\t/my\\x20disk/{n}"));
        }
    }
}
