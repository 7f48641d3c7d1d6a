//! Making `mpirun` start an [`agent`] on the other hosts.
//!
//! Open MPI starts its daemons by a command that a variable names, so that works from inside a
//! script too. Hydra has no such thing, so there the agent goes before each program on its line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::agent;
use crate::session::{Session, preload};

/// The variable and its default, in Open MPI 4 and 5.
const DAEMONS: [(&str, &str); 2] =
    [("OMPI_MCA_orte_launch_agent", "orted"), ("PRTE_MCA_prte_launch_agent", "prted")];

/// The options of MPICH's and Intel's Hydra that take no value, and those that take one.
const HYDRA_FLAGS: &str = "genvnone genvall envnone envall profile prepend-rank l enable-x \
    disable-x verbose v debug print-all-exitcodes disable-auto-cleanup dac enable-auto-cleanup \
    disable-hostname-propagation enable-hostname-propagation pmi-port skip-launch-node \
    aps mps silent-abort nolocal print-rank-map prepend-timestamp prot ordered-output ilp64 \
    check_mpi check trace t trace-imbalance trace-pt2pt trace-collectives pmi-noaggregate \
    pmi-aggregate rr v6 norpath";
const HYDRA_VALUED: &str = "genvlist envlist f hostfile machinefile machine machines machinelist \
    host hosts hostlist ppn grr perhost n np wdir prepend-pattern outfile-pattern outfile \
    errfile-pattern errfile output-from launcher launcher-exec bootstrap bootstrap-exec rmk topolib \
    binding bind-to map-by membind demux iface nameserver order-nodes localhost usize \
    gpus-per-proc g gpu-subdevs-per-proc memory-alloc-kinds genvexcl envexcl gtool gtoolfile \
    hosts-group s tune cpu-bind gwdir gpath path gumask umask branch-count bootstrap-exec-args \
    pmi-connect";
/// The options by which either launcher is given hosts.
const HOSTS: &str = "H f host hosts hostlist hostfile machinefile machines rankfile hosts-group";

/// Whether the program is named as an MPI's launcher is.
pub fn is_launcher(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().as_bytes();
    let stem = name.split(|&byte| byte == b'.').next().unwrap_or_default();
    matches!(stem, b"mpirun" | b"mpiexec" | b"orterun" | b"prterun")
}

/// Whether the command has been given hosts, on its line or by a scheduler.
pub fn has_hosts(program: &OsStr, arguments: &[OsString]) -> bool {
    let is_given = |word: &OsString| option(word).is_some_and(|(name, _)| is_among(name, HOSTS));
    let lists = [
        "PBS_NODEFILE",
        "LSB_MCPU_HOSTS",
        "PE_HOSTFILE",
        "HYDRA_HOST_FILE",
        "I_MPI_HYDRA_HOST_FILE",
    ];
    (is_launcher(program) && arguments.iter().any(is_given))
        || lists.iter().any(|name| env::var_os(name).is_some())
}

/// Gives the command its `arguments`, and whatever else brings the session to other hosts.
pub fn reach_other_hosts(
    command: &mut Command,
    arguments: &[OsString],
    session: &Session,
    with_helper: bool,
) {
    let mut arguments = arguments.to_vec();
    if let Ok(own) = env::current_exe() {
        let orders = agent::orders(session, with_helper);
        // Open MPI splits the value at spaces, and hands it to a shell unquoted.
        let is_plain = |c: char| c.is_alphanumeric() || "+,-./@_".contains(c);
        if let Some(own) = own.to_str().filter(|own| own.chars().all(is_plain)) {
            for (name, default) in DAEMONS {
                let theirs = env::var(name).unwrap_or_else(|_| default.into());
                command.env(name, format!("{own} {} {orders} {}", agent::NAME, daemon(&theirs)));
            }
        }
        if is_hydra(command.get_program()) {
            for at in hydra_programs(&arguments).unwrap_or_default().into_iter().rev() {
                arguments
                    .splice(at..at, [own.clone().into(), agent::NAME.into(), (&orders).into()]);
            }
        } else if is_launcher(command.get_program()) {
            keep_library(&mut arguments, &session.library);
        }
    }
    command.args(arguments);
}

/// The command that starts a daemon, without the agent of an outer `iolens run`.
fn daemon(line: &str) -> &str {
    match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [own, agent::NAME, _, rest] if own.ends_with("/iolens") => rest,
        _ => line,
    }
}

/// Open MPI's `-x LD_PRELOAD=…` would take the library's place.
fn keep_library(arguments: &mut [OsString], library: &Path) {
    for at in 1..arguments.len() {
        if let Some(theirs) = arguments[at].as_bytes().strip_prefix(b"LD_PRELOAD=")
            && arguments[at - 1] == "-x"
        {
            let list = preload(library, Some(OsStr::from_bytes(theirs).into()));
            arguments[at] = [OsStr::new("LD_PRELOAD"), &list].join(OsStr::new("="));
        }
    }
}

fn is_hydra(program: &OsStr) -> bool {
    let search = env::var_os("PATH").unwrap_or_default();
    let places: Vec<PathBuf> = match program.as_bytes().contains(&b'/') {
        true => vec![program.into()],
        false => env::split_paths(&search).map(|folder| folder.join(program)).collect(),
    };
    let real = || places.iter().find_map(|path| fs::canonicalize(path).ok());
    // Intel's `mpirun` is a script, and its `mpiexec` may be a copy.
    let is_it = |path: PathBuf| {
        path.ends_with("mpiexec.hydra") || path.with_file_name("hydra_bstrap_proxy").exists()
    };
    is_launcher(program) && real().is_some_and(is_it)
}

/// An option's name without its dashes, and whether a value is joined to it.
fn option(word: &OsStr) -> Option<(&[u8], bool)> {
    let word = word.as_bytes().strip_prefix(b"-")?;
    let mut parts = word.strip_prefix(b"-").unwrap_or(word).split(|&byte| byte == b'=');
    Some((parts.next()?, parts.next().is_some()))
}

fn is_among(name: &[u8], names: &str) -> bool {
    names.split(' ').any(|known| known.as_bytes() == name)
}

/// Where each program stands on Hydra's line; none if an option is not known.
fn hydra_programs(arguments: &[OsString]) -> Option<Vec<usize>> {
    let (mut programs, mut at) = (Vec::new(), 0);
    while let Some(word) = arguments.get(at) {
        at += match option(word) {
            None if word == ":" => 1,
            None => {
                programs.push(at);
                arguments[at..].iter().take_while(|&word| word != ":").count()
            }
            Some((b"env" | b"genv", false)) => {
                if arguments.get(at + 1)?.as_bytes().contains(&b'=') { 2 } else { 3 }
            }
            Some((name, joined)) if is_among(name, HYDRA_VALUED) => 2 - usize::from(joined),
            Some((name, false)) if is_among(name, HYDRA_FLAGS) => 1,
            Some(_) => return None,
        };
    }
    Some(programs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(line: &str) -> Option<Vec<usize>> {
        hydra_programs(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn each_of_hydras_programs_is_found_or_none_is() {
        assert_eq!(programs("-genv A b -l --np=2 app -n 3"), Some(vec![5]));
        assert_eq!(programs("-hosts a,b -env A=b one x : -n 1 two"), Some(vec![4, 9]));
        assert_eq!(programs("-n 1 one : -novel 2 two"), None);
        assert_eq!(programs("-configfile file"), None);
    }

    #[test]
    fn an_outer_runs_agent_gives_way() {
        assert_eq!(daemon("/bin/iolens agent 00 nice orted"), "nice orted");
        assert_eq!(daemon("env A=b nice orted"), "env A=b nice orted");
    }
}
