//! Whether the counts of a killed job can be had from the spool.

use std::path::{Path, PathBuf};

use anyhow::Result;
use delivery::spool::{self, Outcome, Scope, Spool};
use job::RUN_VARIABLE;
use job::settings::Settings;

use super::probe::{self, Probes};
use super::{Fault, Finding, Fine, Note, Workload, file_system, files_in, path_of, read_text};

/// What mends a spool that something empties.
pub const LASTING: &str = "as root, make /run/iolens with mode 1777 on each node at boot";

/// Also returns the folder that holds the spool, if it works.
pub fn check(probes: &Probes, settings: &Settings) -> Result<(Vec<Finding>, Option<PathBuf>)> {
    let (probe, tag) = (probes.prepare()?, sys::random());
    let mut command = probe.command(&[], Workload::Killed);
    match &settings.spool_dir {
        Some(named) => command.env("IOLENS_SPOOL_DIR", path_of(named)),
        None => command.env_remove("IOLENS_SPOOL_DIR"),
    };
    command.env(RUN_VARIABLE, format!("{tag:x}"));
    let ended = probe.finish(command)?;

    let scope = Scope { run: Some(tag), ..Scope::default() };
    let found = Spool::candidates(settings).into_iter().find_map(|spool| {
        let outcome = spool::recover(&spool, scope, settings).pop()?;
        Some((path_of(&spool.base).to_owned(), outcome))
    });
    let elsewhere = "set IOLENS_SPOOL_DIR to a folder on the node that you can write in";
    let fault = |what, mend: &str| Ok((vec![Fault(what, mend.into())], None));
    let base = match (found, probe.profiles()?.first().map(|log| probe::miscount(log, 1))) {
        (Some((base, _)), Some(None)) => base,
        (Some((_, Outcome::Failed(failure))), _) => {
            return fault(failure.to_string(), "install the command and the library together");
        }
        (_, wrong) => {
            let why = wrong.flatten().or_else(|| probe::complaint(&ended));
            return fault(why.unwrap_or("a killed probe left nothing there".into()), elsewhere);
        }
    };
    let name = text::path(&base);
    let mut findings = vec![Fine(format!("a killed probe's counts were recovered from {name}"))];
    if let Some(kind) =
        file_system(&base).filter(|_| Spool::is_remote(base.as_os_str().as_encoded_bytes()))
    {
        let what = format!("{name} is on {kind}, so every count crosses the network");
        findings.push(Fault(what, elsewhere.into()));
    }
    if base.starts_with("/dev/shm") && removes_ipc() {
        findings.push(Note(
            "systemd empties /dev/shm of a user's files when their last login here ends".into(),
            format!("{LASTING}, or set RemoveIPC=no in /etc/systemd/logind.conf"),
        ));
    }
    Ok((findings, Some(base)))
}

/// Whether logind's `RemoveIPC` is on. Its default differs between systems, and their stock file
/// shows it as a comment.
fn removes_ipc() -> bool {
    let folders = ["/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd"];
    let in_each =
        |name: &'static str| folders.iter().map(move |folder| Path::new(folder).join(name));
    let main = in_each("logind.conf").find(|file| file.exists()).map(|file| read_text(&file));
    let mut extra: Vec<_> = in_each("logind.conf.d").flat_map(|folder| files_in(&folder)).collect();
    // Of two with one name, that of the earlier folder counts.
    extra.retain(|file| file.extension().is_some_and(|ending| ending == "conf"));
    extra.sort_by_key(|file| file.file_name().map(ToOwned::to_owned));
    extra.dedup_by_key(|file| file.file_name().map(ToOwned::to_owned));
    let texts: Vec<_> = main.into_iter().chain(extra.iter().map(|file| read_text(file))).collect();
    let last = |name: &str| {
        let lines = texts.iter().flat_map(|text| text.lines()).filter_map(|l| l.split_once('='));
        lines
            .rev()
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim().to_lowercase())
    };
    let value = last("RemoveIPC").or_else(|| last("#RemoveIPC"));
    Path::new("/run/systemd/system").is_dir()
        && value.is_none_or(|value| !["0", "no", "n", "false", "f", "off"].contains(&&value[..]))
}
