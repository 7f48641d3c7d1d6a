//! Reading the stacks of another process's Python, without stopping it and without its variables.

use std::fs::{self, File};
use std::io::ErrorKind::PermissionDenied;
use std::panic::{AssertUnwindSafe, catch_unwind};

use logfile::Unread;
use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, Frame, PythonSpy};

/// Whether a program's name or path is that of a Python.
pub fn is_named_python(path: &[u8]) -> bool {
    let name = text::base_name(path);
    name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python")
}

/// Whether a process has a Python among its mappings; none if those cannot be read.
pub fn has_python(pid: u32) -> Option<bool> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let is_code = |line: &&[u8]| line.windows(5).any(|flags| flags == b" r-xp");
    Some(maps.split(|&byte| byte == b'\n').filter(is_code).any(is_named_python))
}

/// A running Python.
pub struct Interpreter(PythonSpy);

impl Interpreter {
    /// Finds the one in a process, which takes some milliseconds.
    pub fn attach(pid: u32) -> Result<Interpreter, Unread> {
        match File::open(format!("/proc/{pid}/mem")) {
            Err(error) if error.kind() == PermissionDenied => return Err(Unread::FORBIDDEN),
            Err(_) => return Err(Unread::OUT_OF_SIGHT),
            Ok(_) => {}
        }
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            native: false,
            dump_locals: 0,
            collect_thread_names: false,
            // Shortening them would look at the job's file systems.
            full_filenames: true,
            lineno: LineNo::LastInstruction,
            ..Config::default()
        };
        let spy = guarded(|| PythonSpy::new(pid as _, &config)).ok_or(Unread::UNKNOWN_VERSION)?;
        Ok(Interpreter(spy))
    }

    /// Its version, as in `3.12.1`.
    pub fn version(&self) -> String {
        self.0.version.to_string()
    }

    /// The frames of the thread `tid`, the innermost first; none if they changed under the reading.
    pub fn stack(&mut self, tid: u32) -> Option<Vec<Frame>> {
        let mut threads = guarded(|| self.0.get_stack_traces())?;
        // Before 3.11 a thread does not tell its id, but the oldest is last.
        let is_main = tid == self.0.pid as u32;
        let own = threads.iter().position(|thread| thread.os_thread_id == Some(tid.into()));
        let own = own.or(threads.len().checked_sub(1).filter(|_| is_main));
        Some(own.map(|at| threads.swap_remove(at).frames).unwrap_or_default())
    }
}

/// Memory that changes while it is read can make py-spy panic, and the helper has other work to do.
fn guarded<T>(read: impl FnOnce() -> anyhow::Result<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?.ok()
}
