//! Whether the library is there, loads and counts.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;

use super::probe::{self, Probes};
use super::{Fault, Finding, Fine, Note, Workload, mode_of, path_of, quoted};
use crate::libpath;

/// Also returns the means of further probes, if there is any point in them.
pub fn check(timeout: Duration) -> Result<(Vec<Finding>, Option<Probes>)> {
    let again = "install iolens again, on a file system that is not mounted noexec";
    let probes = match libpath::find_library() {
        Ok(library) => Probes { library, timeout },
        Err(error) => return Ok((vec![Fault(format!("{error:#}"), again.into())], None)),
    };
    let name = text::path(&probes.library);
    let mut findings = other_preloads(&probes.library);
    if let Some(why) = trouble(&probes)? {
        findings.insert(0, Fault(format!("{name} does not work: {why}"), again.into()));
        return Ok((findings, None));
    }
    findings.insert(0, Fine(format!("{name} loads, and counts a probe exactly")));
    // Only root installs for everyone.
    if sys::uid() == 0 {
        findings.extend(out_of_reach(&probes.library));
    }
    Ok((findings, Some(probes)))
}

fn trouble(probes: &Probes) -> Result<Option<String>> {
    let probe = probes.prepare()?;
    let ended = probe.finish(probe.command(&[], Workload::Plain))?;
    Ok(probe::failure(&ended).or(match probe.profiles() {
        Ok(profiles) if profiles.is_empty() => {
            Some(probe::complaint(&ended).unwrap_or("a probe left no log".into()))
        }
        Ok(profiles) => probe::miscount(&profiles[0], 1),
        Err(error) => Some(format!("{error:#}")),
    }))
}

/// A note if other users cannot read `file`.
pub fn out_of_reach(file: &Path) -> Option<Finding> {
    let needed = |path: &Path| if path == file { 0o004 } else { 0o001 };
    let closed =
        file.ancestors().find(|path| mode_of(path).is_some_and(|m| m & needed(path) == 0))?;
    let right = if closed == file { "r" } else { "x" };
    Some(Note(
        format!("other users cannot read {}", text::path(file)),
        format!("if it is for them too, chmod o+{right} {}", quoted(closed)),
    ))
}

fn other_preloads(library: &Path) -> Vec<Finding> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_stale = |entry: &&Path| {
        entry.file_name() == library.file_name()
            && fs::canonicalize(entry).ok() != fs::canonicalize(library).ok()
    };
    let entries = list.as_bytes().split(|byte| b": ".contains(byte)).map(path_of);
    let note = |entry: &Path| {
        Note(
            format!("LD_PRELOAD names {}, which is not this command's library", text::path(entry)),
            "export LD_PRELOAD=$(iolens libpath)".into(),
        )
    };
    entries.filter(is_stale).map(note).collect()
}
