//! Whether the settings say what their author meant.

use helper::site_settings;
use job::settings::{self, Environment, LOG_GROUP, Settings};

use super::{Fault, Finding, Fine, Note, library, mode_of, path_of, quoted};

pub fn check(settings: &Settings) -> Vec<Finding> {
    let path = settings::file_path();
    let (file, mut findings) = (path_of(&path), Vec::new());
    // A line that this user overrides is still wrong for all others.
    let site = Environment::current().without_overrides();
    let mut warnings = settings.warnings.clone();
    let of_site = Settings::read(&site).warnings;
    warnings.extend(of_site.into_iter().filter(|line| !settings.warnings.contains(line)));
    for warning in warnings {
        let ids = [&Environment::current(), &site].map(site_settings::unlisted_group);
        let mend = match ids[0].or(ids[1]).filter(|_| warning.contains(LOG_GROUP)) {
            Some(id) => format!("write {LOG_GROUP}={id}: a job does not ask the directory service"),
            None => "correct it or take it out".into(),
        };
        findings.push(Fault(warning, mend));
    }
    let mode = mode_of(file);
    if mode.is_some_and(|mode| mode & 0o002 != 0) {
        findings.push(Fault(
            format!("anyone can change {}, and so where all logs go", text::path(file)),
            format!("chmod o-w {}", quoted(file)),
        ));
    }
    if findings.is_empty() {
        findings.push(Fine(match mode {
            Some(_) => format!("{} and the environment are in order", text::path(file)),
            None => format!("the environment is in order, and there is no {}", text::path(file)),
        }));
    }
    findings.extend(library::out_of_reach(file).filter(|_| mode.is_some_and(|m| m & 0o004 == 0)));
    let switches = [
        (settings.disable, "IOLENS_DISABLE", "nothing is recorded"),
        (settings.mpi_only, "IOLENS_MPI_ONLY", "a job that does not start MPI leaves no log"),
        (settings.min_time > 0, "IOLENS_MIN_SECONDS", "a short command leaves no log"),
    ];
    findings.extend(switches.iter().filter(|(on, ..)| *on).map(|(_, name, effect)| {
        Note(format!("{name} is set, so {effect}"), format!("for your own jobs, export {name}=0"))
    }));
    findings
}
