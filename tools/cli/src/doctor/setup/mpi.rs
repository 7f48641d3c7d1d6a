//! Whether two ranks under this machine's `mpirun` leave one exact log.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::probe::{self, Probe, Probes};
use super::{Fault, Finding, Fine, Note, Workload, program};
use crate::session;

const RANKS: u32 = 2;

/// What lets Open MPI start two ranks on one core, and as root.
const LENIENT: [(&str, &str); 4] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];

pub fn check(probes: &Probes, named: Option<&OsStr>) -> Result<Vec<Finding>> {
    let found = match named {
        Some(named) => program(named),
        None => program("mpirun").or_else(|| program("mpiexec")),
    };
    Ok(vec![match (found, named) {
        (Some(mpirun), _) => judge(probes, &mpirun)?,
        (None, Some(named)) => Fault(
            format!("there is no program {}", text::path(Path::new(named))),
            "load your MPI's module, or give its launcher's path".into(),
        ),
        (None, None) => Fine("no mpirun on the PATH; load your MPI's module to check it".into()),
    }])
}

fn judge(probes: &Probes, mpirun: &Path) -> Result<Finding> {
    let (probe, name) = (probes.prepare()?, text::path(mpirun));
    let libraries = libraries(&probe, mpirun)?;
    let command = || {
        let launcher = [mpirun.into(), "-n".into(), OsString::from(RANKS.to_string())];
        let mut command = probe.command(&launcher, Workload::Mpi);
        command.envs(LENIENT.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        command.args(libraries.iter().map(|library| format!("--mpi-library={library}")));
        command
    };
    if let Some(how) = probe::failure(&probe.finish(command())?) {
        let mut bare = command();
        let all = session::preload(&probes.library, env::var_os("LD_PRELOAD"));
        let others = all.as_bytes().splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
        bare.env("LD_PRELOAD", OsStr::from_bytes(others));
        return Ok(match probe::failure(&probe.finish(bare)?) {
            Some(why) => Note(
                format!("not checked, since {name} fails without iolens too: {why}"),
                "run this where `mpirun -n 2` works, with libmpi's folder in LD_LIBRARY_PATH"
                    .into(),
            ),
            None => Fault(
                format!("{name} fails only under iolens: {how}"),
                "leave iolens out of this MPI's jobs with IOLENS_DISABLE=1, and report it".into(),
            ),
        });
    }
    let profiles = probe.profiles()?;
    let lost = || {
        Fault(
            format!("{name} does not pass LD_PRELOAD and IOLENS_* on to all its ranks"),
            "have it pass them (-x for Open MPI, -genvall for MPICH), or use `iolens run`".into(),
        )
    };
    Ok(match &profiles[..] {
        [] => lost(),
        [log] if !log.missing_ranks().is_empty() => lost(),
        [log] if !log.job.uses_mpi() => Note(
            format!("the MPI of {name} is not one that iolens knows, so MPI-IO is not counted"),
            "nothing is needed for the other layers, but leave IOLENS_MPI_ONLY off".into(),
        ),
        [log] if log.job.ranks == RANKS => match probe::miscount(log, RANKS.into()) {
            None => Fine(format!("{RANKS} ranks under {name} left one exact log")),
            Some(how) => Fault(format!("under {name}, {how}"), "report it, with this line".into()),
        },
        _ => Note(
            format!("not checked, since the ranks under {name} did not form one job"),
            "put the folder of this MPI's libmpi first in LD_LIBRARY_PATH".into(),
        ),
    })
}

/// Where the launcher's own MPI library may be: in its prefix, or else where the loader looks.
fn libraries(probe: &Probe<'_>, mpirun: &Path) -> Result<Vec<String>> {
    let mut ask = Command::new(mpirun);
    ask.arg("--version");
    let version = String::from_utf8_lossy(&probe.finish(ask)?.stdout).into_owned();
    let is_open_mpi = ["Open MPI", "OpenRTE"].iter().any(|sign| version.contains(sign));
    let names: &[&str] = match is_open_mpi {
        true => &["libmpi.so.40"],
        false => &["libmpi.so.12", "libmpich.so.12", "libmpi.so"],
    };
    let real = fs::canonicalize(mpirun)?;
    let prefixes = [mpirun, &real].into_iter().filter_map(|path| path.ancestors().nth(2));
    let folders = prefixes.flat_map(|prefix| ["lib", "lib64"].map(|folder| prefix.join(folder)));
    let beside = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let beside =
        beside.filter(|path| path.is_file()).filter_map(|path| Some(path.to_str()?.into()));
    Ok(beside.chain(names.iter().map(|&name| name.into())).collect())
}
