//! Standing between a command and whoever started `iolens`, so that neither notices.

use std::ffi::OsStr;
use std::mem::zeroed;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::{fs, io};

use base::console;
use libc::c_int;

const FORWARDED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
];

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are the empty set, and the calls only set bits in it.
    unsafe {
        let mut set = zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Runs the command to its end, and passes on the signals that processes send meanwhile. Those of
/// the terminal reach it by themselves. The signals stay blocked, so that a second one does not cut
/// the writing of the log short. It returns the command's process id and status.
pub fn supervise(mut command: Command) -> io::Result<(u32, ExitStatus)> {
    let awaited = set_of(FORWARDED.into_iter().chain([libc::SIGCHLD]));
    let mut mask = set_of([]);
    // SAFETY: the sets are valid, this process has one thread, and the child makes only calls that
    // are safe after a fork.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
        // While it is ignored, no child can be waited for.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((child.id(), status));
        }
        // SAFETY: `info` is plain data, and the child has not been waited for, so its id is its
        // own.
        unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let signal = libc::sigwaitinfo(&awaited, &mut info);
            let from_terminal =
                info.si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
            if FORWARDED.contains(&signal) && !from_terminal {
                libc::kill(child.id() as libc::pid_t, signal);
            }
        }
    }
}

/// Dies of the signal that the command died of, or else returns its status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: the calls take only values and valid pointers.
    unsafe {
        // A core of this process would replace the command's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}

/// Says why a program could not be started, and returns the status that a shell would.
pub fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    console::warn(format_args!("cannot run {}: {error}", text::escape(program.as_bytes())));
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Makes the command start in a session of its own, with no signal blocked and none of this
/// process's descriptors: a launcher takes one that stays open for a sign of life.
pub fn detach(command: &mut Command) -> &mut Command {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let inherited: Vec<c_int> = numbers.filter(|&fd| fd > 2).collect();
    let no_signals = set_of([]);
    // SAFETY: the child makes only calls that are safe after a fork, on data that it owns.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::sigprocmask(libc::SIG_SETMASK, &no_signals, std::ptr::null_mut());
            inherited.iter().for_each(|&fd| _ = libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC));
            Ok(())
        })
    }
}
