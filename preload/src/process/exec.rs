//! The calls that replace a process's image.

use core::ffi::{c_char, c_int};

use interpose::{hook, jump};
use recorder::{calls, process};

use super::{Strings, settle};

/// For a call that replaces the image if it succeeds.
pub fn replacing<R>(real: impl FnOnce() -> R) -> R {
    settle();
    calls::leaving();
    let result = real();
    process::resume();
    result
}

/// The same, for one that is given the program's path.
fn replacing_with(path: *const c_char, real: impl FnOnce() -> c_int) -> c_int {
    if process::is_no_program(path) { real() } else { replacing(real) }
}

hook! {
    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing_with(path, || real(path, arguments, environment))
    }

    fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(name, arguments, environment))
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        replacing_with(path, || real(path, arguments))
    }

    fn execvp(name: *const c_char, arguments: Strings) -> c_int {
        replacing(|| real(name, arguments))
    }

    fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(fd, arguments, environment))
    }

    fn execveat(folder: c_int, path: *const c_char, arguments: Strings, environment: Strings, flags: c_int) -> c_int {
        replacing(|| real(folder, path, arguments, environment, flags))
    }
}

jump! {
    execl => iolens_execl,
    execlp => iolens_execlp,
    execle => iolens_execle,
}
