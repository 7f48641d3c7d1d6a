//! The calls that replace a process's image.

use core::ffi::{c_char, c_int};

use interpose::{hook, jump, real};
use job::program::Program;
use recorder::calls::exec::{self, current_environment};
use sys::signal_stack::with_room;

use super::{Strings, settle};

/// For a call that replaces the image with `program` if it succeeds. `real` is handed the
/// environment to pass on.
pub fn replacing<R>(program: Program, environment: Strings, real: impl FnOnce(Strings) -> R) -> R {
    with_room(|| exec::replace(program, environment, settle, real))
}

real! {
    fn real_execve = execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int;
    fn real_execvpe = execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int;
}

hook! {
    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(Program::path(path), environment, |passed| real(path, arguments, passed))
    }

    fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(Program::Named(name), environment, |passed| real(name, arguments, passed))
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        let own = current_environment();
        replacing(Program::path(path), own, |passed| {
            if passed == own { real(path, arguments) } else { real_execve(path, arguments, passed) }
        })
    }

    fn execvp(name: *const c_char, arguments: Strings) -> c_int {
        let own = current_environment();
        replacing(Program::Named(name), own, |passed| {
            if passed == own { real(name, arguments) } else { real_execvpe(name, arguments, passed) }
        })
    }

    fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
        replacing(Program::Open(fd), environment, |passed| real(fd, arguments, passed))
    }

    fn execveat(folder: c_int, path: *const c_char, arguments: Strings, environment: Strings, flags: c_int) -> c_int {
        let program = Program::relative(folder, path, flags);
        replacing(program, environment, |passed| real(folder, path, arguments, passed, flags))
    }
}

jump! {
    execl => iolens_execl,
    execlp => iolens_execlp,
    execle => iolens_execle,
}
