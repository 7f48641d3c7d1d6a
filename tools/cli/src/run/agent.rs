//! `iolens agent`: what `mpirun` starts on each host in place of its daemon or of a rank. It sets
//! the variables, starts the helper, and then becomes that daemon or rank.

use std::ffi::{OsStr, OsString};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use anyhow::{Context, Result};
use job::RUN_VARIABLE;

use super::helper;
use crate::child;
use crate::session::{self, Session, Variables};

/// The subcommand's name.
pub const NAME: &str = "agent";
/// Stands among the variables for the host that has a helper already, if the others need one.
const HOME_HOST: &str = "home host";
/// These are in a job's key, and `ssh` drops them.
const SCHEDULERS: [&str; 9] = [
    "FLUX_JOB_ID",
    "FLUX_ENCLOSING_ID",
    "SLURM_JOB_ID",
    "SLURM_CLUSTER_NAME",
    "SLURM_RESTART_COUNT",
    "PBS_JOBID",
    "LSB_JOBID",
    "LSB_JOBINDEX",
    "LSF_CLUSTER_NAME",
];

/// The arguments of `iolens agent`.
#[derive(clap::Args)]
pub struct Args {
    /// The variables, in hexadecimal
    orders: String,
    /// The daemon or rank
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// The session's variables as one word, which passes any number of shells unchanged.
pub(super) fn orders(session: &Session, with_helper: bool) -> String {
    let mut variables = session.variables();
    variables.push(("LD_PRELOAD".into(), session.library.clone().into()));
    variables.extend(SCHEDULERS.iter().filter_map(|&name| Some((name.into(), env::var_os(name)?))));
    variables.extend(with_helper.then(|| (HOME_HOST.into(), sys::host().into())));
    let fields = variables.iter().flat_map(|(name, value)| [name, value]);
    let bytes = fields.flat_map(|field| field.as_bytes().iter().chain(&[0]));
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

fn decode(orders: &str) -> Option<Variables> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes = orders.as_bytes().chunks(2).map(byte).collect::<Option<Vec<u8>>>()?;
    let mut fields = bytes.split(|&byte| byte == 0).map(|field| OsString::from_vec(field.into()));
    Some(std::iter::from_fn(|| fields.next().zip(fields.next())).collect())
}

/// Returns only if the command cannot be started.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = (&args.command[0], &args.command[1..]);
    let is_daemon = ["orted", "prted"].iter().any(|name| Path::new(program).ends_with(name))
        || env::var_os("MPI_LOCALRANKID").is_none();
    let (mut variables, mut wants_helper) = (Variables::new(), false);
    for (name, value) in decode(&args.orders).context("the agent's orders are damaged")? {
        if name == HOME_HOST {
            wants_helper = value != *sys::host();
        } else if name == "LD_PRELOAD" {
            let list = session::preload(Path::new(&value), env::var_os(&name));
            variables.push((name, list));
        // What a rank has already, the user may have given it on mpirun's line.
        } else if env::var_os(&name).is_none()
            || name == RUN_VARIABLE
            || (is_daemon && session::is_setting(&name))
        {
            variables.push((name, value));
        }
    }
    if wants_helper && (is_daemon || env::var_os("MPI_LOCALRANKID").is_some_and(|id| id == "0")) {
        // The job goes on without one.
        let _ = start_helper(&variables, is_daemon);
    }
    let become_it = |path: &OsStr| {
        Command::new(path).arg0(program).args(arguments).envs(variables.iter().cloned()).exec()
    };
    let mut error = become_it(program);
    // Some launchers also look in the working folder.
    if error.kind() == io::ErrorKind::NotFound {
        error = become_it(Path::new(".").join(program).as_os_str());
    }
    Ok(child::cannot_run(program, &error))
}

/// It lasts as long as the launcher's daemon on this host. That is either what this process
/// becomes, which may fork and so is known by a pipe, or the parent of this rank.
fn start_helper(variables: &Variables, is_daemon: bool) -> Option<()> {
    let (_, tag) = variables.iter().find(|(name, _)| name == RUN_VARIABLE)?;
    let mut command = helper::command(u64::from_str_radix(tag.to_str()?, 16).ok()?);
    command.arg("--remote").envs(variables.iter().cloned()).env_remove("LD_PRELOAD");
    let lifeline = if is_daemon {
        let (input, lifeline) = io::pipe().ok()?;
        command.stdin(input);
        Some(lifeline)
    } else {
        command.stdin(Stdio::null()).args(["--while", &parent_id().to_string()]);
        None
    };
    // SAFETY: these calls are safe after a fork.
    unsafe {
        // By a second fork it is no child of the rank, which may wait for all its children.
        child::detach(&mut command).pre_exec(|| match libc::fork() {
            0 => Ok(()),
            _ => libc::_exit(0),
        });
    }
    command.status().ok()?;
    let lifeline = lifeline?;
    // SAFETY: the descriptor is open. It stays so, and now survives `exec`.
    unsafe { libc::fcntl(lifeline.into_raw_fd(), libc::F_SETFD, 0) };
    Some(())
}
