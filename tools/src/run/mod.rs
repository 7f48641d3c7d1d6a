//! `iolens run`: a command under the preload, and then its logs, however it ended.

pub mod agent;
mod helper;
mod mpirun;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::child;
use crate::session::{Session, preload};
use crate::srun::{self, crew::Crew};
use helper::Helper;

/// The arguments of `iolens run`.
#[derive(clap::Args)]
pub struct Args {
    /// Also keep every read, write and device copy, as IOLENS_TRACE=1 does
    #[arg(long)]
    trace: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command, reports its logs, and ends as it did.
pub fn run(args: &Args) -> Result<ExitCode> {
    if args.trace {
        // SAFETY: this process has no other thread yet.
        unsafe { env::set_var("IOLENS_TRACE", "1") };
    }
    let (program, arguments) = (&args.command[0], &args.command[1..]);
    if Path::new(program).file_name().is_some_and(|name| name == "srun") {
        return srun::launch(program, arguments, false);
    }
    let session = Session::begin()?;
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", preload(&session.library, env::var_os("LD_PRELOAD")));
    command.envs(session.variables());
    let (mut helper, mut crew) = (None, None);
    if session.settings.disable {
        command.args(arguments);
    } else {
        helper = Helper::start(session.tag);
        // Slurm kills a helper in the launcher's own step along with the ranks.
        crew = mpirun::is_launcher(program).then(|| Crew::in_allocation(session.tag)).flatten();
        mpirun::reach_other_hosts(&mut command, arguments, &session, crew.is_none());
    }
    let status = match child::supervise(command) {
        Ok(status) => status,
        Err(error) => return Ok(child::cannot_run(program, &error)),
    };
    // Whatever goes wrong from here on, the command's status stands.
    drop(helper);
    let has_agents = crew.map(Crew::dismiss).is_none() && !session.settings.disable;
    let delivered = session.finish();
    if has_agents && !status.success() && mpirun::has_hosts(program, arguments) {
        session.await_other_hosts(mpirun::is_launcher(program));
    }
    session.report(delivered);
    Ok(child::end_like(status))
}
