//! Inside a container, whether logs outlive it; outside, whether enroot's containers get the
//! library.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use helper::site_settings;
use job::settings::Settings;

use super::{
    Fault, Finding, Fine, Note, file_system, files_in, mode_of, program, quoted, read_text,
};
use crate::enroot;

pub fn check(settings: &Settings, spool: Option<&Path>) -> Vec<Finding> {
    let mut findings = if is_inside() { inside(settings, spool) } else { Vec::new() };
    findings.extend(program("enroot").map(|command| hook(&command)));
    if findings.is_empty() {
        findings.push(Fine("not in one, and there is no enroot".into()));
    }
    findings
}

/// The signs of Docker, Podman and Apptainer, and the file that enroot leaves in each image.
fn is_inside() -> bool {
    let files = ["/.dockerenv", "/run/.containerenv", "/.singularity.d", "/.lock"];
    files.iter().any(|file| Path::new(file).exists()) || env::var_os("container").is_some()
}

fn inside(settings: &Settings, spool: Option<&Path>) -> Vec<Finding> {
    let device = |path: &Path| path.ancestors().find_map(|up| Some(fs::metadata(up).ok()?.dev()));
    // A folder of the host is a mount, although maybe of the disk that the image is on.
    let is_mounted = |path: &Path| {
        let mut mounts = job::mounts().into_iter().filter(|mount| mount.path != b"/");
        device(path) != device(Path::new("/"))
            || mounts.any(|mount| path.starts_with(super::path_of(&mount.path)))
    };
    let logs = site_settings::fixed_log_folder(settings);
    let mut findings = Vec::new();
    if site_settings::check_that_log_folder_answers(settings).is_err() {
        return findings;
    }
    if !is_mounted(&logs) || file_system(&logs).is_some_and(|kind| kind == "tmpfs") {
        findings.push(Note(
            format!("{} is the container's own, so the logs go when it does", text::path(&logs)),
            "mount a folder of the host, and name it in IOLENS_LOG_DIR".into(),
        ));
    }
    findings.extend(spool.filter(|spool| !is_mounted(spool)).map(|spool| {
        Note(
            format!("{} is the container's own, so a kill loses the counts", text::path(spool)),
            "mount the host's /dev/shm at /run/iolens".into(),
        )
    }));
    if findings.is_empty() {
        findings.push(Fine("in one, with the log folder mounted from outside".into()));
    }
    findings
}

/// The folders from which enroot runs hooks, the site's first.
fn hook_folders(command: &Path) -> [PathBuf; 2] {
    let named = |name| env::var_os(name).map(PathBuf::from);
    // The command is a script, which has the default that it was built with.
    let script = read_text(command);
    let built_in = script.lines().find_map(|line| {
        Some(
            line.strip_prefix("config::export ENROOT_SYSCONF_PATH")?
                .trim()
                .trim_matches('"')
                .into(),
        )
    });
    let site = named("ENROOT_SYSCONF_PATH").or(built_in).unwrap_or("/etc/enroot".into());
    let config = named("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
    let own = named("ENROOT_CONFIG_PATH").unwrap_or(config.unwrap_or_default().join("enroot"));
    [site, own].map(|folder| folder.join("hooks.d"))
}

fn hook(command: &Path) -> Finding {
    let folders = hook_folders(command);
    let usual = quoted(&folders[0].join(enroot::FILE_NAME));
    let install = |file: &str| format!("iolens enroot-hook > {file} && chmod 755 {file}");
    let files = folders.iter().flat_map(|folder| files_in(folder));
    let ours: Vec<_> = files.filter(|file| read_text(file).contains(enroot::SIGN)).collect();
    let is_run = |file: &&PathBuf| {
        file.extension().is_some_and(|ending| ending == "sh")
            && mode_of(file).is_some_and(|mode| mode & 0o111 != 0)
    };
    match (ours.iter().find(is_run), ours.first()) {
        (Some(file), _) if enroot::script().is_ok_and(|script| script == read_text(file)) => {
            Fine(format!("{} puts iolens into enroot's containers", text::path(file)))
        }
        (Some(file), _) => Note(
            format!("{} is not the hook that this iolens prints", text::path(file)),
            install(&quoted(file)),
        ),
        (None, Some(file)) => Fault(
            format!("enroot passes over {}: a hook is an executable *.sh", text::path(file)),
            install(&usual),
        ),
        (None, None) => Note(
            "enroot has no hook for iolens, so only `iolens srun` profiles its containers".into(),
            format!("for all containers, as root, {}", install(&usual)),
        ),
    }
}
