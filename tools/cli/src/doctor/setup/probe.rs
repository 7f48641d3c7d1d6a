//! One run of the workload. It has a log folder and a spool of its own, but for the one that a
//! check is about, so that each fault shows in one place.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use base::logs::{self, Log};
use clap::ValueEnum;
use helper::site_settings;
use job::settings::LOG_GROUP;
use logfile::{Counter, Layer, Profile, Record};
use tempfile::TempDir;

use super::workload::{BYTES, FILE, WRITES, Workload};
use crate::doctor::child::{self, Ended, private_folder};
use crate::session;

/// The probe's name. A process named `iolens` is never recorded.
pub const NAME: &str = "iolens-probe";

/// How the variables start that would make a probe part of the job that the doctor runs in.
const OF_A_JOB: [&str; 18] = [
    "SLURM_",
    "PBS_",
    "LSB_",
    "FLUX_",
    "PALS_",
    "PMI_",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "PMIX_SERVER",
    "OMPI_COMM_",
    "MPI_LOCAL",
    "HYDI_",
    "HYDRA_BOOTSTRAP",
    "TORCHELASTIC_",
    "IOLENS_JOB",
    "IOLENS_LAUNCH",
    "IOLENS_RUN",
    job::settings::TASKS_ONLY,
];

/// What all probes have in common.
pub struct Probes {
    pub library: PathBuf,
    pub timeout: Duration,
}

/// A probe's folders.
pub struct Probe<'a> {
    probes: &'a Probes,
    folder: TempDir,
}

impl Probes {
    pub fn prepare(&self) -> Result<Probe<'_>> {
        let folder = private_folder()?;
        let command = env::current_exe().context("cannot tell where the iolens command is")?;
        symlink(command, folder.path().join(NAME)).context("cannot make a temporary link")?;
        Ok(Probe { probes: self, folder })
    }
}

impl Probe<'_> {
    fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }

    /// The command that runs the workload under the library, through `launcher` if that has words.
    pub fn command(&self, launcher: &[OsString], workload: Workload) -> Command {
        let folder = self.folder.path();
        let line = [launcher, &[folder.join(NAME).into()]].concat();
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).args(["doctor", "--workload"]).current_dir(folder);
        command.args(workload.to_possible_value().as_ref().map(|name| name.get_name()));
        for (name, _) in env::vars_os() {
            if OF_A_JOB.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        command
            .env("LD_PRELOAD", session::preload(&self.probes.library, env::var_os("LD_PRELOAD")));
        command.envs(site_settings::NEUTRAL).env(LOG_GROUP, "none");
        command.env("IOLENS_INCLUDE", fs::canonicalize(folder).as_deref().unwrap_or(folder));
        command.env("IOLENS_LOG_DIR", self.logs()).env("IOLENS_SPOOL_DIR", folder.join("spool"));
        command
    }

    pub fn finish(&self, command: Command) -> Result<Ended> {
        child::finish(command, self.folder.path(), self.probes.timeout)
    }

    /// The workload's logs in its own log folder. A launcher that is a script may have left
    /// another.
    pub fn profiles(&self) -> Result<Vec<Profile>> {
        let logs: Result<Vec<_>> = logs::list(&self.logs())?.iter().map(|p| Log::read(p)).collect();
        let profiles = logs?.into_iter().map(|log| log.profile);
        Ok(profiles.filter(|profile| profile.records.iter().any(|one| is_ours(&one))).collect())
    }
}

fn is_ours(record: &Record) -> bool {
    let name = super::path_of(&record.name).file_name().unwrap_or_default();
    record.layer == Layer::POSIX && name.as_bytes().starts_with(FILE.as_bytes())
}

/// How the log of so many workloads differs from what they did.
pub fn miscount(profile: &Profile, processes: u64) -> Option<String> {
    let ours = || profile.records.iter().filter(is_ours);
    let sum = |counter: Counter| ours().map(|record| record.counters[counter]).sum::<u64>();
    let [logged, made] = [
        (sum(Counter::Writes), sum(Counter::BytesWritten)),
        (WRITES * processes, BYTES * processes),
    ]
    .map(|(writes, bytes)| format!("{writes} writes of {bytes} bytes"));
    (logged != made).then(|| format!("the log has {logged}, and the probe made {made}"))
}

/// Why a probe has failed, if it has.
pub fn failure(ended: &Ended) -> Option<String> {
    let how = match &ended.status {
        Ok(status) if status.success() => return None,
        Ok(status) => format!("it ended with {status}"),
        Err(late) => late.clone(),
    };
    Some(complaint(ended).map_or(how.clone(), |said| format!("{how}: {said}")))
}

/// The first line that a probe wrote to stderr, but for what the check of the settings tells.
pub fn complaint(ended: &Ended) -> Option<String> {
    let mut lines = ended.stderr.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let line =
        lines.find(|l| l.iter().any(u8::is_ascii_alphabetic) && !l.ends_with(b"; ignored"))?;
    Some(text::escape(line.strip_prefix(b"iolens: ").unwrap_or(line)))
}
