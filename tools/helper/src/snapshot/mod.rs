//! `iolens snapshot`: the log of a job that is still running.
//!
//! Each of its nodes makes a save, and the saves are put into the job's own log. What the nodes
//! deliver later takes their place there.

mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use base::logs::{self, Log};
use base::{console, output};
use delivery::log_folder::{self, Occasion, Saves};
use delivery::spool::{self, Spool};
use job::naming;
use job::settings::{Environment, Settings};
use logfile::Job;

use crate::slurm::{self, Nodes};
pub(crate) use request::Listener;
use request::Request;

/// How long a helper gets to save, once it has seen the request.
const PATIENCE: Duration = Duration::from_secs(10);

/// The arguments of `iolens snapshot`.
#[derive(clap::Args)]
pub struct Args {
    /// A job id such as 123 or 123.0 [default: your jobs on this node, or else all that you have in
    /// Slurm]
    job: Option<String>,
    /// Also keep a copy, which the job's final log will not replace
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only save what is on this node, and print where to
    #[arg(long, hide = true)]
    node: bool,
}

/// The log folders of jobs, by their keys.
type Places = BTreeMap<u64, Vec<u8>>;

/// Writes the logs, and prints their paths.
pub fn run(args: &Args) -> Result<ExitCode> {
    sys::clock::start();
    let is_meant = |job: &Job| args.job.as_deref().is_none_or(|id| logs::has_id(job, id));
    let here = save_here(is_meant)?;
    let mut places: Places =
        here.iter().map(|(job, folder)| (job.identity.key, folder.clone())).collect();
    if args.node {
        let hex = |folder: &[u8]| folder.iter().map(|b| format!(" {b:x}")).collect::<String>();
        console::print(|out| {
            places.iter().try_for_each(|(key, it)| writeln!(out, "{key:x}{}", hex(it)))
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    for id in slurm_jobs(args.job.as_deref(), &here) {
        places.extend(save_through_slurm(&id, args.job.as_deref()));
    }
    // A job that has no process left on this node may have been saved on the others.
    if args.job.is_some() {
        places.extend(logs::join(&logs::log_folder(), Saves::All, is_meant)?);
    }
    for (job, folder) in here.iter().filter(|(job, _)| job.ranks > 1 && !request::is_slurms(job)) {
        ask_other_hosts(job, folder)?;
    }

    let paths: Vec<_> =
        places.iter().map(|(&key, folder)| join(folder, key)).collect::<Result<_>>()?;
    if paths.is_empty() {
        let which = args.job.as_ref().map(|id| format!(" with id {}", text::escape(id.as_bytes())));
        bail!(
            "no running job{} has counted anything here; outside Slurm, run this on a node of the job",
            which.unwrap_or_default()
        );
    }
    console::print(|out| paths.iter().try_for_each(|path| writeln!(out, "{}", text::path(path))))?;
    if let Some(copy) = &args.output {
        ensure!(paths.len() == 1, "-o takes one log, and there are {}; name a job", paths.len());
        let bytes = Log::read(&paths[0])?.profile.to_bytes();
        output::replace(copy, &paths, |file| file.write_all(&bytes))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Saves this node's running jobs, and returns them with their log folders.
fn save_here(is_meant: impl Fn(&Job) -> bool) -> Result<Vec<(Job, Vec<u8>)>> {
    let mut saved = Vec::new();
    for spool in Spool::candidates(&Settings::read(&Environment::current())) {
        for key in spool::open_jobs(&spool) {
            let result = spool::save(&spool, key, Occasion::Routine, &is_meant);
            saved.extend(result.map_err(|failure| anyhow::anyhow!("{failure}"))?);
        }
    }
    Ok(saved.into_iter().map(|(job, destination)| (job, destination.folder)).collect())
}

/// The ids of the Slurm jobs whose nodes must be asked.
fn slurm_jobs(named: Option<&str>, here: &[(Job, Vec<u8>)]) -> BTreeSet<String> {
    if !here.is_empty() {
        let jobs = here.iter().map(|(job, _)| job).filter(|job| request::is_slurms(job));
        return jobs.map(Job::id).collect();
    }
    match named.and_then(|id| id.split('.').next()) {
        Some(id) if id.bytes().all(|byte| byte.is_ascii_digit()) => [id.into()].into(),
        Some(_) => BTreeSet::new(),
        None => {
            let listing =
                slurm::ask("squeue", &["--noheader", "--me", "--states=R", "--format=%A"]);
            listing.unwrap_or_default().lines().map(String::from).collect()
        }
    }
}

fn save_through_slurm(job: &str, named: Option<&str>) -> Places {
    let place = |line: &str| {
        let mut words = line.split(' ');
        let key = u64::from_str_radix(words.next()?, 16).ok()?;
        Some((key, words.map(|byte| u8::from_str_radix(byte, 16).ok()).collect::<Option<_>>()?))
    };
    let mut places = Places::new();
    for nodes in Nodes::of_job(job) {
        let mut command = nodes.iolens();
        command.args(["snapshot", "--node", named.unwrap_or(job)]).stderr(Stdio::inherit());
        match command.output() {
            Ok(it) => places.extend(String::from_utf8_lossy(&it.stdout).lines().filter_map(place)),
            Err(error) => console::warn(format_args!("cannot run srun: {error}")),
        }
    }
    places
}

/// Puts a job's saves into its log, and returns the log's path.
fn join(folder: &[u8], key: u64) -> Result<PathBuf> {
    log_folder::join_leftovers(folder, Saves::All, |job| job.identity.key == key)
        .map_err(|failure| anyhow::anyhow!("{failure}"))?;
    let (folder, suffix) = (Path::new(OsStr::from_bytes(folder)), naming::log_suffix(key));
    let mut paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .find(|path| path.as_os_str().as_bytes().ends_with(suffix.as_bytes()))
        .with_context(|| format!("cannot write the log in {}", text::path(folder)))
}

/// Waits until each of the job's ranks is in a new save, or no more come.
fn ask_other_hosts(job: &Job, folder: &[u8]) -> Result<()> {
    let (key, host) = (job.identity.key, sys::host());
    let look = || -> Result<(usize, BTreeSet<u64>)> {
        let Log { profile, .. } = Log::read(&join(folder, key)?)?;
        let pending = profile.pending_hosts();
        let elsewhere =
            profile.parts.iter().filter(|it| it.host != host && pending.contains(&*it.host));
        Ok((profile.missing_rank_count(), elsewhere.map(|part| part.id).collect()))
    };
    let (missing, old) = look()?;
    let _request = Request::make(folder, key).context("cannot ask the other hosts")?;
    let (mut lacking, mut since) = (missing + old.len(), Instant::now());
    while lacking > 0 {
        if since.elapsed() > request::period(job.ranks) + PATIENCE {
            console::warn(
                "some hosts did not answer; `iolens run` or `iolens sample` must be on each",
            );
            break;
        }
        thread::sleep(Duration::from_millis(250));
        let (missing, now) = look()?;
        let left = missing + now.intersection(&old).count();
        if left < lacking {
            since = Instant::now();
        }
        lacking = left;
    }
    Ok(())
}
