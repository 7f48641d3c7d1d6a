//! `iolens run`: a command under the preload, and then its logs, however it ended.

pub mod agent;
mod helper;
mod mpirun;
pub mod unprofiled;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use delivery::spool::{self, Spool};
use sys::kernel_totals::KernelTotals;

use crate::session::{Session, preload};
use crate::srun::helper_step::HelperStep;
use crate::{child, srun};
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
    let is_plain = session.settings.disable || mpirun::is_launcher(program);
    let mut command = if is_plain { Command::new(program) } else { unprofiled::command(program) };
    command.env("LD_PRELOAD", preload(&session.library, env::var_os("LD_PRELOAD")));
    command.envs(session.variables());
    let (mut helper, mut helper_step) = (None, None);
    if session.settings.disable {
        command.args(arguments);
    } else {
        helper = Helper::start(session.run.tag);
        // Slurm kills a helper in the launcher's own step along with the ranks.
        helper_step = mpirun::is_launcher(program)
            .then(|| HelperStep::in_allocation(session.run.tag))
            .flatten();
        mpirun::reach_other_hosts(&mut command, arguments, &session, helper_step.is_none());
    }
    let kernel = KernelTotals::start(true);
    let (pid, status) = match child::supervise(command) {
        Ok(ended) => ended,
        Err(error) => return Ok(child::cannot_run(program, &error)),
    };
    // Whatever goes wrong from here on, the command's status stands.
    let ending = unprofiled::Ending::new(pid, status, &kernel, &args.command);
    // It may have left by an inline system call, and the helper would take it for killed.
    for spool in Spool::candidates(&session.settings).iter().filter(|_| status.code().is_some()) {
        spool::note_exit(spool, session.run.tag, pid);
    }
    drop(helper);
    let has_agents = helper_step.map(HelperStep::dismiss).is_none() && !session.settings.disable;
    let delivered = session.finish();
    if has_agents && !status.success() && mpirun::has_hosts(program, arguments) {
        session.await_other_hosts(mpirun::is_launcher(program));
    }
    session.report(delivered, |path, profile| ending.amend(path, profile, &session.settings));
    Ok(child::end_like(status))
}
