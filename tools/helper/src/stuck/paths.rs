//! The file of a call on a path, such as `open`, that has not returned.
//!
//! The library reads a path only after the call, since the pointer may be bad. From outside, the
//! kernel tells the arguments of a sleeping thread's system call, and reads its memory without
//! stopping it. That takes the right to trace the process; without it, no name is found.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use libc::c_long;
use logfile::Operation;

/// A thread counts as stuck if it is in the same call before and after this.
const SETTLING: Duration = Duration::from_millis(20);
/// How long a look waits for the names. Later ones go into a later look.
const PATIENCE: Duration = Duration::from_millis(500);

/// A process's id in its own namespace, and the name of its segment.
pub type Process = (u32, String);
/// The calls on paths that a process's threads are in.
pub type Paths = Vec<(Operation, Vec<u8>)>;

/// Asks on a thread of its own: a process that hangs in a page fault holds up whoever reads its
/// memory or its map.
#[derive(Default)]
pub struct Inquirer(Option<JoinHandle<Vec<(Process, Paths)>>>);

impl Inquirer {
    /// What can be found out soon about these processes.
    pub fn ask(&mut self, processes: Vec<Process>) -> Vec<(Process, Paths)> {
        if processes.is_empty() {
            self.0.take_if(|old| old.is_finished());
            return Vec::new();
        }
        if self.0.is_none() {
            self.0 = thread::Builder::new().spawn(|| inquire(processes)).ok();
        }
        let start = Instant::now();
        while self.0.as_ref().is_some_and(|it| !it.is_finished()) && start.elapsed() < PATIENCE {
            thread::sleep(SETTLING / 2);
        }
        self.0.take_if(|it| it.is_finished()).and_then(|it| it.join().ok()).unwrap_or_default()
    }
}

fn inquire(processes: Vec<Process>) -> Vec<(Process, Paths)> {
    let first_look = |process: Process| {
        let folder = locate(&process)?;
        let threads = fs::read_dir(folder.join("task")).ok()?.flatten().map(|entry| entry.path());
        let calls = threads.filter_map(|thread| Some((call_of(&thread)?, thread)));
        Some((process, calls.collect::<Vec<_>>()))
    };
    let seen: Vec<_> = processes.into_iter().filter_map(first_look).collect();
    thread::sleep(SETTLING);
    let lasting = |(call, thread): (_, PathBuf)| call_of(&thread).filter(|again| *again == call);
    seen.into_iter()
        .map(|(of, calls)| (of, calls.into_iter().filter_map(lasting).collect()))
        .collect()
}

/// The process's folder in `/proc`. In a container its id is not the one that it has here.
fn locate((pid, segment): &Process) -> Option<PathBuf> {
    let has_id = |folder: &PathBuf| {
        let status = fs::read(folder.join("status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()) == Some(*pid)
    };
    let has_segment = |folder: &PathBuf| {
        fs::read(folder.join("maps"))
            .is_ok_and(|map| String::from_utf8_lossy(&map).contains(segment))
    };
    let others = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path()).filter(has_id);
    [PathBuf::from(format!("/proc/{pid}"))].into_iter().chain(others).find(has_segment)
}

/// The call on a path that the thread sleeps in, if any.
fn call_of(thread: &Path) -> Option<(Operation, Vec<u8>)> {
    let line = fs::read_to_string(thread.join("syscall")).ok()?;
    let mut words = line.split_whitespace();
    let (operation, has_folder) = kind_of(words.next()?.parse().ok()?)?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let folder = if has_folder { argument()? as i32 } else { libc::AT_FDCWD };
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(thread.join("mem")).ok()?.read_at(&mut bytes, argument()?).ok()?;
    let end = bytes[..length].iter().position(|&byte| byte == 0)?;
    let path = Path::new(OsStr::from_bytes(&bytes[..end]));
    let start = match folder {
        _ if path.is_absolute() => PathBuf::new(),
        libc::AT_FDCWD => fs::read_link(thread.join("cwd")).ok()?,
        descriptor => fs::read_link(thread.join(format!("fd/{descriptor}"))).ok()?,
    };
    let whole: PathBuf = start.join(path).components().collect();
    Some((operation, whole.into_os_string().into_vec()))
}

/// What a system call on a path does, and whether a folder's descriptor comes before the path.
#[allow(non_upper_case_globals, reason = "the names are libc's")]
fn kind_of(number: c_long) -> Option<(Operation, bool)> {
    use libc::*;
    Some(match number {
        SYS_openat | SYS_openat2 => (Operation::OPEN, true),
        SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat
        | SYS_unlinkat | SYS_renameat2 | SYS_linkat | SYS_readlinkat | SYS_fchmodat
        | SYS_fchownat | SYS_utimensat | SYS_mknodat => (Operation::METADATA, true),
        SYS_truncate | SYS_statfs | SYS_getxattr | SYS_lgetxattr | SYS_setxattr | SYS_lsetxattr
        | SYS_listxattr | SYS_llistxattr => (Operation::METADATA, false),
        #[cfg(target_arch = "x86_64")]
        SYS_open | SYS_creat => (Operation::OPEN, false),
        #[cfg(target_arch = "x86_64")]
        SYS_renameat => (Operation::METADATA, true),
        #[cfg(target_arch = "x86_64")]
        SYS_stat | SYS_lstat | SYS_access | SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_rename
        | SYS_link | SYS_readlink | SYS_chmod | SYS_chown | SYS_lchown => {
            (Operation::METADATA, false)
        }
        _ => return None,
    })
}
