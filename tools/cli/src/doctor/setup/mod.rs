//! `iolens doctor` without `--gpu`: whether a job that starts here will leave a log, and if not,
//! how to mend that.

mod container;
mod faults;
mod folder;
mod library;
mod mpi;
mod probe;
mod python;
mod scheduler;
mod settings;
mod spool;
mod threads;
mod workload;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Result, ensure};
use base::console;
use job::settings::{Environment, Settings};
use text::quoted;

use super::Args;
pub use workload::Workload;

/// What a check has to say, and what to do about it.
enum Finding {
    Fine(String),
    /// It works, but maybe not as the user hopes.
    Note(String, String),
    /// Logs will be missing or wrong.
    Fault(String, String),
}

use Finding::{Fault, Fine, Note};

/// Prints each check's findings as they come.
pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = Settings::read(&Environment::current());
    let mut faults = 0;
    let mut tell = |check: &str, findings: Vec<Finding>| {
        faults += findings.iter().filter(|finding| matches!(finding, Fault(..))).count() as u64;
        findings.iter().try_for_each(|finding| print(check, finding))
    };
    let (findings, probes) = library::check(args.timeout())?;
    tell("library", findings)?;
    tell("settings", settings::check(&settings))?;
    let mut spool = None;
    if let Some(probes) = &probes {
        tell("log folder", folder::check(probes, &settings, args.timeout())?)?;
        let findings;
        (findings, spool) = spool::check(probes, &settings)?;
        tell("spool", findings)?;
        tell("MPI", mpi::check(probes, args.mpirun.as_deref())?)?;
    }
    tell("threads", threads::check())?;
    tell("Python", python::check(args.timeout()))?;
    tell("page faults", faults::check())?;
    tell("scheduler", scheduler::check(spool.as_deref()))?;
    tell("container", container::check(&settings, spool.as_deref()))?;
    ensure!(faults == 0, "found {}", text::counted(faults, "fault"));
    Ok(ExitCode::SUCCESS)
}

fn print(check: &str, finding: &Finding) -> Result<()> {
    let (word, what, mend) = match finding {
        Fine(what) => ("ok", what, None),
        Note(what, mend) => ("note", what, Some(mend)),
        Fault(what, mend) => ("FAULT", what, Some(mend)),
    };
    console::print(|out| {
        writeln!(out, "{check:<12}{word:<7}{what}")?;
        mend.map_or(Ok(()), |mend| writeln!(out, "{:<19}To mend: {mend}", ""))
    })
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The permission bits of `path`, if it exists.
fn mode_of(path: &Path) -> Option<u32> {
    Some(fs::metadata(path).ok()?.permissions().mode() & 0o7777)
}

/// The program that a shell would run for `name`.
fn program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && mode_of(path).is_some_and(|m| m & 0o111 != 0);
    if name.as_ref().as_os_str().as_bytes().contains(&b'/') {
        return std::path::absolute(name).ok().filter(runs);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(&name)).find(runs)
}

/// The type of the file system that holds `path`.
fn file_system(path: &Path) -> Option<String> {
    let path = path.ancestors().find_map(|path| fs::canonicalize(path).ok())?;
    let holding = job::mounts().into_iter().filter(|m| path.starts_with(path_of(&m.path)));
    holding.max_by_key(|mount| mount.path.len()).map(|mount| mount.fs_type)
}

/// The files in `folder`, by name.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// A text file, or nothing.
fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}
