//! Calls that start a program. They foresee whether it will load the library, so that the log can
//! say if it does not. A `vfork` child or a signal handler may make them.

mod environment;

use core::ffi::c_int;

use job::program::{Caller, Program, Prospect};
use sys::seccomp_env;

use super::ending;
use crate::process::{self, Context, confined, successor, unseen};
pub use environment::Strings;
use environment::{Variables, passing_filters};

fn context() -> Option<&'static Context> {
    process::context().filter(|context| context.takes_part)
}

/// What will come of running `program` with these `variables`; none if there is no such program.
fn foresee(context: &Context, program: Program, variables: &Variables) -> Option<Prospect> {
    if variables.drop_library(context) {
        return Some(Prospect { is_unprofiled: true, ..program.find()? });
    }
    program.inspect(Caller {
        job: context.joined().map(|member| member.state),
        root: context.origin.job.root,
        is_vforked: || process::vfork_parent().is_some(),
    })
}

/// Follows `real`, which replaces the image with `program` and returns only if it fails. It is
/// handed the environment to pass on. `settle` counts what the hooks still hold back.
pub fn replace<R>(
    program: Program,
    environment: Strings,
    settle: impl FnOnce(),
    real: impl FnOnce(Strings) -> R,
) -> R {
    let real = |entries| passing_filters(entries, real);
    let foreseen = context().and_then(|context| {
        let variables = Variables::at(environment)?;
        Some((context, foresee(context, program, &variables)?, variables))
    });
    // Programs search `PATH` by trying each folder, and that must cost nothing.
    let Some((context, prospect, variables)) = foreseen else { return real(environment) };
    // A `vfork` child has no counts of its own, and each step below would ask the kernel about
    // that.
    let is_guest = process::is_guest();
    if !is_guest {
        settle();
    }
    let notice = prospect.is_unprofiled.then(|| unseen::announce_successor(context));
    confined::starting_program(context, true);
    let is_retry = process::is_futile_retry(prospect.identity, prospect.is_unprofiled);
    // Any other program tells of them itself, before the job's log is written.
    if !is_retry && (prospect.is_unprofiled || (!is_guest && context.origin.job.root == sys::pid()))
    {
        variables.note_secrets();
    }
    let result = variables.passing(context, |passed| {
        if is_guest {
            process::share_all();
            return real(passed);
        }
        if !prospect.is_unprofiled {
            successor::announce(context, move || Variables::copy_of(passed));
        }
        let result = ending::leaving(is_retry, || real(passed));
        process::note_failed_exec(prospect.identity);
        result
    });
    if let Some(notice) = notice {
        notice.withdraw(context);
    }
    result
}

/// Follows `real`, which starts `program` in a new process and returns zero if it did.
pub fn spawn(program: Program, environment: Strings, real: impl FnOnce(Strings) -> c_int) -> c_int {
    let real = |entries| passing_filters(entries, real);
    let known = context().and_then(|context| Some((context, Variables::at(environment)?)));
    let Some((context, variables)) = known else { return real(environment) };
    let error = variables.passing(context, real);
    if error == 0 {
        confined::starting_program(context, false);
    }
    if error == 0 && foresee(context, program, &variables).is_some_and(|it| it.is_unprofiled) {
        variables.note_secrets();
        unseen::announce(context);
    }
    error
}

/// Follows `real`, in which libc starts a shell with this process's environment.
pub fn spawn_shell<R>(real: impl FnOnce() -> R) -> R {
    let shell = seccomp_env::Shell::begin();
    if let Some(context) = context() {
        shell.as_ref().inspect(|it| confined::starting_shell(context, it));
        if Variables::at(current_environment()).is_some_and(|it| it.drop_library(context)) {
            unseen::announce(context);
        }
    }
    let result = real();
    if let Some(shell) = shell {
        shell.end();
    }
    result
}

/// This process's environment.
pub fn current_environment() -> Strings {
    // SAFETY: it only copies the pointer, as libc's own `execv` does.
    unsafe { sys::environ }.cast_const().cast()
}
