//! Whether a log arrives in the log folder, and whether other users' logs would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use helper::site_settings;
use job::naming;
use job::settings::{Environment, LOG_GROUP, Settings};
use rustix::fs::getxattr_query;
use sys::clock;

use super::probe::{self, Probes};
use super::{
    Fault, Finding, Fine, Note, Workload, file_system, files_in, mode_of, path_of, quoted,
};

/// How the name of a folder starts that only a probe uses.
const ASIDE: &str = ".doctor-";

pub fn check(probes: &Probes, settings: &Settings, timeout: Duration) -> Result<Vec<Finding>> {
    if timeout < Duration::from_secs(5) {
        sys::deadline::expect_stall();
    }
    if let Err(error) = site_settings::check_that_log_folder_answers(settings) {
        let mend = "mend that file system, or set IOLENS_LOG_DIR to a folder on another";
        return Ok(vec![Fault(format!("{error}"), mend.into())]);
    }
    let (probe, user) = (probes.prepare()?, naming::user(&Environment::current()));
    let mut command = probe.command(&[], Workload::Plain);
    let before = clock::wall();
    let aside = Aside::of(path_of(&settings.log_folder(before, &user, "")), settings, &user);
    command.env("IOLENS_LOG_DIR", aside.moved(settings.log_pattern()));
    command.envs(settings.log_group.map(|id| (LOG_GROUP, id.to_string())));
    let ended = probe.finish(command)?;

    // Midnight may have passed.
    let id = ended.pid.to_string();
    let folders =
        [before, clock::wall()].map(|time| aside.moved(&settings.log_folder(time, &user, &id)));
    let mark = format!("_{}_{id}_", probe::NAME);
    let is_ours =
        |log: &PathBuf| log.file_name().is_some_and(|n| n.to_string_lossy().contains(&mark));
    let log = folders.iter().find_map(|folder| files_in(folder).into_iter().find(is_ours));
    let folder = log.as_deref().and_then(Path::parent).unwrap_or(&folders[1]);
    // The top is the last folder that is the same for every job.
    let fields = path_of(&settings.any_log_folder("\0")).to_owned();
    let is_fixed = |part: &&OsStr| !part.as_bytes().contains(&0);
    let top: PathBuf = fields.iter().take_while(is_fixed).collect();
    let shared = settings.shared_components(&user, &id);
    let dated: Vec<PathBuf> =
        (shared.map(|index| folder.iter().take(index as usize + 2).collect())).collect();

    let mut findings = vec![arrival(log.as_deref(), aside.parent(folder), &top, &ended, settings)];
    if env::var_os("IOLENS_LOG_DIR").is_none() {
        findings.extend(for_all_users(folder, &dated, &user));
    }
    match (group_passed_on(&dated, settings), &mut findings[0]) {
        // The probe has met the very thing, so that is what mends it.
        (Some(Note(_, cure) | Fault(_, cure)), Fault(_, mend)) if log.is_some() => *mend = cure,
        (finding, _) => findings.extend(finding),
    }
    if file_system(folder).is_some_and(|kind| kind == "tmpfs") {
        findings.push(Note(
            format!(
                "{} is in this node's memory, where other nodes cannot add",
                text::path(folder)
            ),
            "set IOLENS_LOG_DIR to a folder on a shared file system".into(),
        ));
    }
    if let Some(log) = &log {
        fs::remove_file(log)?;
    }
    // The folders that a `%j` made for the probe go too.
    let other_job = settings.log_folder(before, &user, "another");
    for folder in folder.ancestors().take_while(|up| !path_of(&other_job).starts_with(up)) {
        let _ = fs::remove_dir(folder);
    }
    Ok(findings)
}

/// Where the probe goes in place of a dated folder that is not there yet. One that it left would miss
/// what the administrator does next, and one that it removed might be in use by then.
struct Aside {
    /// The place of that folder among a path's components.
    place: Option<usize>,
    prefix: String,
}

impl Aside {
    fn of(today: &Path, settings: &Settings, user: &str) -> Aside {
        let mut places = settings.shared_components(user, "").map(|index| index as usize + 1);
        let is_missing =
            |&place: &usize| !PathBuf::from_iter(today.iter().take(place + 1)).exists();
        Aside { place: places.find(is_missing), prefix: format!("{ASIDE}{:x}-", sys::random()) }
    }

    fn moved(&self, path: &[u8]) -> PathBuf {
        let part = |(place, part)| {
            let prefix = if Some(place) == self.place { &self.prefix[..] } else { "" };
            [OsStr::new(prefix), part].join(OsStr::new(""))
        };
        path_of(path).iter().enumerate().map(part).collect()
    }

    /// The last folder on the way to the probe's that stays.
    fn parent<'a>(&self, folder: &'a Path) -> &'a Path {
        let stays = |up: &&Path| self.place.is_none_or(|place| up.iter().count() <= place);
        folder.ancestors().find(stays).unwrap_or(folder)
    }
}

fn arrival(
    log: Option<&Path>,
    folder: &Path,
    top: &Path,
    ended: &crate::doctor::child::Ended,
    settings: &Settings,
) -> Finding {
    let name = text::path(folder);
    match (log.and_then(mode_of), settings.log_group) {
        (Some(_), None) => Fine(format!("a probe's log arrived in {name}")),
        (Some(mode), Some(id)) if mode & 0o040 != 0 => {
            Fine(format!("a probe's log arrived in {name}, and group {id} may read it"))
        }
        (Some(_), Some(id)) => Fault(
            format!(
                "group {id} cannot read your logs: you are not in it, and {name} does not pass it on"
            ),
            format!("as root, chgrp {id} and chmod g+s {} and the folders in it", quoted(top)),
        ),
        (None, _) => match probe::failure(ended).or_else(|| probe::complaint(ended)) {
            Some(why) => Fault(
                why.split("; the data stays").next().unwrap_or_default().into(),
                format!(
                    "set IOLENS_LOG_DIR to a folder that you can write in, or as root, \
                     install -d -m 1777 {}",
                    quoted(folder.ancestors().find(|up| up.exists() || *up == top).unwrap_or(top))
                ),
            ),
            None => Fault(
                format!("{name} cannot be listed, so `iolens` cannot find a job's log there"),
                format!("as its owner, chmod a+r {}", quoted(folder)),
            ),
        },
    }
}

/// Root can write anywhere, so its probe proves nothing for the others.
fn for_all_users(folder: &Path, dated: &[PathBuf], user: &str) -> Option<Finding> {
    let top = dated.first().and_then(|first| first.parent()).unwrap_or(folder);
    let in_home = env::home_dir().is_some_and(|home| top.starts_with(home));
    if in_home || top.iter().any(|part| part == user) {
        return None;
    }
    let is_closed = |path: &Path| mode_of(path).is_some_and(|mode| mode & 0o022 == 0);
    let mend = |path: &Path| format!("chmod 1777 {}", quoted(path));
    if is_closed(top) {
        let what = format!("only its owner can write in {}", text::path(top));
        return Some(Note(what, format!("if it is for all users, {}", mend(top))));
    }
    if let Some(closed) = dated.iter().find(|path| is_closed(path)) {
        let what = format!("only its owner can write in {}", text::path(closed));
        return Some(Fault(what, mend(closed)));
    }
    (mode_of(top)? & 0o1002 == 0o002)
        .then(|| Note(format!("anyone can delete the logs in {}", text::path(top)), mend(top)))
}

/// A user outside the group who makes a dated folder has to undo the umask, and the kernel then
/// clears the setgid bit. A default ACL takes the umask's place.
fn group_passed_on(dated: &[PathBuf], settings: &Settings) -> Option<Finding> {
    let (top, group) = (dated.first()?.parent()?, settings.log_group?);
    let passes_on = |status: fs::Metadata| status.gid() == group && status.mode() & 0o2000 != 0;
    let status = fs::metadata(top).ok().filter(|status| passes_on(status.clone()))?;
    let is_probes =
        |path: &&PathBuf| path.iter().any(|it| it.as_bytes().starts_with(ASIDE.as_bytes()));
    let mut lasting = dated.iter().take_while(|path| !is_probes(path));
    if let Some(older) = lasting.find(|path| fs::metadata(path).is_ok_and(|it| !passes_on(it))) {
        let (name, older) = (text::path(older), quoted(older));
        return Some(Fault(
            format!("{name} does not pass group {group} on, so staff cannot read the logs in it"),
            format!(
                "as root, chgrp -R {group} {older} and find {older} -type d -exec chmod g+s {{}} +"
            ),
        ));
    }
    let has_acl = getxattr_query(top, "system.posix_acl_default").is_ok_and(|size| size > 0);
    (status.mode() & 0o002 != 0 && !has_acl).then(|| {
        Note(
            "a dated folder that a user outside the log group makes will not pass the group on"
                .into(),
            format!(
                "setfacl -d -m u::rwx,g::rwx,o::rwx {}, or make them ahead as root",
                quoted(top)
            ),
        )
    })
}
