//! Whether the helper will be able to read a Python job's stacks, for its phases and lines.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use helper::sample::{Interpreter, ptrace_scope};
use logfile::Unread;

use super::{Finding, Fine, Note, program};

const MISSING: &str = "so logs will lack Python's phases and lines";
const MARK: &str = "mark the phases with `iolens.phase`, which needs no such access";

pub fn check(timeout: Duration) -> Vec<Finding> {
    let Some(python) = program("python3").or_else(|| program("python")) else {
        return vec![Fine("none on PATH".into())];
    };
    let (name, scope) = (text::path(&python), ptrace_scope(&helper::sample::system_root()));
    // This command is its ancestor, and so may read it under Yama as the helper that it names may.
    let is_root = sys::uid() == 0 && env::var_os("IOLENS_SYSTEM_ROOT").is_none();
    vec![match try_reading(&python, timeout) {
        _ if scope > 2 || scope == 2 && !is_root => Note(
            format!("Yama's ptrace_scope is {scope}, which forbids reading a process, {MISSING}"),
            format!("ask for kernel.yama.ptrace_scope=1, or {MARK}"),
        ),
        Some(Ok(version)) => Fine(format!("{name} is {version}, and its stacks can be read")),
        Some(Err(why)) => Note(
            format!("{name}: {}, {MISSING}", text::unread(why)),
            match why {
                Unread::UNKNOWN_VERSION => format!("use a released CPython up to 3.15, or {MARK}"),
                _ => format!("let a user's processes read each other (ptrace), or {MARK}"),
            },
        ),
        None => Note(format!("{name} did not start"), "put the job's Python on PATH".into()),
    }]
}

/// Starts a Python and reads its stack, which gives its version. None if it does not start.
fn try_reading(python: &Path, timeout: Duration) -> Option<Result<String, Unread>> {
    // It may be behind a script, so it says which process it is.
    const WAIT: &str = "import os, sys; print(os.getpid()); sys.stdout.flush(); sys.stdin.read()";
    let mut command = Command::new(python);
    command.args(["-c", WAIT]).env_remove("LD_PRELOAD");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let (sender, answer) = mpsc::channel();
    let output = child.stdout.take()?;
    thread::spawn(move || {
        let pid = BufReader::new(output).lines().next()?.ok()?.trim().parse().ok()?;
        let read = Interpreter::attach(pid).and_then(|mut python| {
            let stack = (0..10).find_map(|_| python.stack(pid).filter(|it| !it.is_empty()));
            stack.map(|_| python.version()).ok_or(Unread::UNKNOWN_VERSION)
        });
        sender.send(read).ok()
    });
    let read = answer.recv_timeout(timeout).ok();
    let _ = child.kill().and_then(|()| child.wait());
    read
}
