//! Which of the servers' job ids are a log's job. A site makes them by its `jobid_name`: the
//! scheduler's id, often with more after it, or else `PROGRAM.UID`.

use logfile::Job;
use text::{escape, some_of};

/// Lustre cuts an id to this many bytes, and Linux a program's name to that many.
const LONGEST_ID: usize = 31;
const LONGEST_PROGRAM: usize = 15;

pub struct Found {
    /// For each of the dump's ids, whether it is the job's.
    pub is_ours: Vec<bool>,
    /// Why none is; or else what those that are may count besides the log's job.
    pub remark: Option<String>,
}

pub fn find(ids: &[Vec<u8>], job: &Job, chosen: &[Vec<u8>]) -> Found {
    let marked = |is_ours: &dyn Fn(&[u8]) -> bool, remark: Option<String>| {
        let is_ours: Vec<_> = ids.iter().map(|id| is_ours(id)).collect();
        is_ours.contains(&true).then_some(Found { is_ours, remark })
    };
    let scheduler = job.identity.scheduler.as_ref();
    let by_scheduler = || {
        let of = scheduler?;
        let steps = of.step.map(|_| "The servers count all steps of the job together.".into());
        marked(&|id| begins(id, of.job_id.as_bytes()), steps).or_else(|| {
            // PBS's server may be spelled another way, and Lustre has no index of an LSF array.
            let (number, _) = of.job_id.split_once(if of.name == "lsf" { '[' } else { '.' })?;
            let remark = format!("The job was found by its number, {}.", escape(number.as_bytes()));
            marked(&|id| begins(id, number.as_bytes()), Some(remark))
        })
    };
    let by_program = || {
        // Beside schedulers' ids, such an entry is from a process outside any job.
        if scheduler.is_some() && ids.iter().any(|id| is_numbered(id)) {
            return None;
        }
        let name = program_and_user(job)?;
        let remark = format!(
            "The job was taken to be {}, which counts every run of that program by that user, and \
             none of the job's other programs.",
            escape(&name)
        );
        marked(&|id| begins(id, &name), Some(remark))
    };
    let found = match chosen {
        [] => by_scheduler().or_else(by_program),
        _ => marked(&|id| chosen.iter().any(|start| begins(id, start)), None),
    };
    found.unwrap_or_else(|| Found {
        is_ours: vec![false; ids.len()],
        remark: Some(absence(ids, job, chosen)),
    })
}

/// What the ids of one job have in common: the number in `4712.1000.node7`, and else all.
pub fn job_part(id: &[u8]) -> &[u8] {
    let end = id.iter().position(|&byte| is_separator(byte)).unwrap_or(id.len());
    if is_numbered(id) { &id[..end] } else { id }
}

fn is_numbered(id: &[u8]) -> bool {
    let digits = id.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && !id.get(digits).is_some_and(u8::is_ascii_alphabetic)
}

/// Brackets hold the index of an array's element, which is a job of its own.
fn is_separator(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"[]?".contains(&byte)
}

/// Whether `id` is `start`, or that and further fields, or as much of it as Lustre keeps.
fn begins(id: &[u8], start: &[u8]) -> bool {
    // Old releases print a question mark for a byte that they take for unprintable.
    let agree = id.iter().zip(start).all(|(a, b)| a == b || (*a == b'?' && !b.is_ascii()));
    agree
        && match id.get(start.len()) {
            Some(&next) => is_separator(next),
            None => id.len() == start.len() || id.len() == LONGEST_ID,
        }
}

fn program_and_user(job: &Job) -> Option<Vec<u8>> {
    let program = text::base_name(job.command.arguments.first()?);
    let program = &program[..program.len().min(LONGEST_PROGRAM)];
    Some([program, format!(".{}", job.identity.uid).as_bytes()].concat())
}

fn absence(ids: &[Vec<u8>], job: &Job, chosen: &[Vec<u8>]) -> String {
    const EXPIRY: &str = "A server drops an entry after job_cleanup_interval, by default 10 \
                          minutes, without a request";
    let program = program_and_user(job).unwrap_or_default();
    let what = match (chosen, &job.identity.scheduler) {
        ([], Some(of)) => format!("Job {}", escape(of.job_id.as_bytes())),
        ([], None) => format!("The log has no scheduler id, and {}", escape(&program)),
        _ => format!("Job {}", some_of(chosen.iter().map(|id| escape(id)))),
    };
    let (own, user) = (job.id(), format!(".{}", job.identity.uid));
    let number = job_part(own.as_bytes());
    let is_alike = |id: &&Vec<u8>| {
        let mut fields = id.split(|&byte| is_separator(byte) || byte == b'[');
        fields.any(|field| field == number) || id.ends_with(user.as_bytes()) && !is_numbered(id)
    };
    let alike: Vec<_> = ids.iter().filter(is_alike).collect();
    let why = if ids.is_empty() {
        format!("They have no job at all: the clients' jobid_var may be `disable`. {EXPIRY}.")
    } else if !alike.is_empty() {
        format!(
            "{EXPIRY}. If it is one of these ids, name it with --job-stats-id: {}.",
            some_of(alike.iter().map(|id| escape(id)))
        )
    } else {
        format!(
            "{EXPIRY}; or the clients' jobid_var is not the scheduler's variable; or these are \
             another file system's servers. Their ids are {}.",
            some_of(ids.iter().map(|id| escape(id)))
        )
    };
    format!("{what} is not in the servers' job_stats. {why}")
}
