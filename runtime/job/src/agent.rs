//! A launch's *agent*: the process that started its ranks on this node, such as Hydra's proxy or
//! `torchrun`. Where the ranks' variables do not name the launch, what `/proc` shows of it does.

use alloc::format;
use alloc::vec::Vec;

use logfile::{NANOS_PER_SECOND, WallTime};
use sys::dir;

use super::command::{base_name, is_shell};

/// The most wrappers that may stand between a rank and its agent.
const WRAPPERS: usize = 32;

/// An agent.
pub struct Agent {
    pid: u32,
    parent: u32,
    /// When it started, in the kernel's clock ticks since boot.
    started: u64,
}

impl Agent {
    fn with_pid(pid: u32) -> Option<Agent> {
        let stat = dir::read_system_file(&format!("/proc/{pid}/stat"), 1024);
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field = |index| fields.split(' ').nth(index)?.parse::<u64>().ok();
        Some(Agent { pid, parent: field(2)? as u32, started: field(20)? })
    }

    /// The process at the other end of a local socket.
    pub fn behind(fd: u32) -> Option<Agent> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (level, option) = (libc::SOL_SOCKET as usize, libc::SO_PEERCRED as usize);
        let words = [fd as usize, level, option, (&raw mut peer) as usize, (&raw mut len) as usize];
        // SAFETY: the call writes at most `len` bytes to `peer`.
        unsafe { sys::gate::syscall(libc::SYS_getsockopt, words) };
        Agent::with_pid(peer.pid as u32)
    }

    /// The nearest ancestor that was started without `variable`, and so has set it. A rank's
    /// wrapper need not be profiled, so the parent may not be the one.
    pub fn that_set(variable: &str) -> Option<Agent> {
        Agent::ancestors().find(|process| process.value(variable).is_none())
    }

    /// The first process of this rank: the furthest that has this one's value of `variable`.
    pub fn first_with(variable: &str) -> Option<Agent> {
        let own = Agent::with_pid(sys::pid())?;
        let value = own.value(variable);
        let of_rank = |process: &Agent| value.is_some() && process.value(variable) == value;
        Agent::ancestors().take_while(of_rank).last().or(Some(own))
    }

    fn ancestors() -> impl Iterator<Item = Agent> {
        let parent = sys::kernel::process::getppid().and_then(Agent::with_pid);
        core::iter::successors(parent, |child| Agent::with_pid(child.parent)).take(WRAPPERS)
    }

    /// The value of `variable` with which it was started.
    fn value(&self, variable: &str) -> Option<Vec<u8>> {
        let entries = dir::read_system_file(&format!("/proc/{}/environ", self.pid), 1 << 21);
        let value = |entry: &[u8]| {
            Some(entry.strip_prefix(variable.as_bytes())?.strip_prefix(b"=")?.to_vec())
        };
        entries.split(|&byte| byte == 0).find_map(value)
    }

    /// Whether it is a shell.
    pub fn is_shell(&self) -> bool {
        let line = dir::read_system_file(&format!("/proc/{}/cmdline", self.pid), 4096);
        line.split(|&byte| byte == 0).next().map(base_name).is_some_and(is_shell)
    }

    /// What no other process of any node has.
    pub fn identity(&self) -> Vec<u8> {
        let boot = dir::read_system_file("/proc/sys/kernel/random/boot_id", 64);
        [format!("{} {} ", self.pid, self.started).into_bytes(), boot].concat()
    }

    /// When it started.
    pub fn start(&self) -> WallTime {
        // Linux tells programs of 100 ticks a second, whatever its own rate.
        let age = sys::clock::since_boot().saturating_sub(self.started * (NANOS_PER_SECOND / 100));
        WallTime(sys::clock::wall().0.saturating_sub(age))
    }

    /// The value on its command line of `option`, written with a space or with `=`.
    pub fn option(&self, option: &str) -> Option<Vec<u8>> {
        let line = dir::read_system_file(&format!("/proc/{}/cmdline", self.pid), 8192);
        let mut words = line.split(|&byte| byte == 0);
        let rest = words.find_map(|word| {
            word.strip_prefix(option.as_bytes()).filter(|rest| matches!(rest, [] | [b'=', ..]))
        })?;
        rest.strip_prefix(b"=").or_else(|| words.next()).map(<[u8]>::to_vec)
    }
}
