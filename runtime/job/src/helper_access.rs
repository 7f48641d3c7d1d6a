//! Letting the job's helper read the job's processes.
//!
//! Under Yama's `ptrace_scope=1` only a process's ancestors may read its memory or its system calls,
//! and one more process that it names. The helper asks to be that one.

use alloc::format;
use alloc::string::String;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sys::dir;
use zerocopy::FromBytes;

/// The kernel's process ids have no more bits than this.
const PID_BITS: u32 = 22;

/// What a job's processes and its helper tell each other.
#[repr(C)]
#[derive(Default, FromBytes)]
pub struct HelperAccess {
    /// The helper's start time above its process id, or zero. Relaxed: this is all that is published.
    helper: AtomicU64,
    /// A bit is set for each process that has named a reader of its own choice, by its id. The choice
    /// outlasts an `exec`, and the kernel cannot be asked for it.
    choosers: [AtomicU64; 8],
}

/// The start time and id of a process, as `/proc/NAME/stat` has them.
fn identity(name: &str) -> Option<u64> {
    let stat = dir::read_system_file(&format!("/proc/{name}/stat"), 1024);
    let stat = String::from_utf8_lossy(&stat);
    let pid: u64 = stat.split(' ').next()?.parse().ok()?;
    let start: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    Some(start << PID_BITS | pid)
}

fn pid_of(identity: u64) -> u32 {
    (identity % (1 << PID_BITS)) as u32
}

impl HelperAccess {
    /// What a helper stores at the start of this, to ask for access.
    pub fn request() -> Option<u64> {
        identity("self")
    }

    /// The latest such request, or zero.
    #[inline]
    pub fn requested(&self) -> u64 {
        self.helper.load(Relaxed)
    }

    /// The id of the helper that made a request, unless that has ended or has another id here.
    pub fn pid_behind(request: u64) -> Option<u32> {
        let is_our_proc = identity("self").map(pid_of) == Some(sys::pid());
        let pid = pid_of(request);
        (is_our_proc && identity(&format!("{pid}")) == Some(request)).then_some(pid)
    }

    fn bit(&self, pid: u32) -> (&AtomicU64, u64) {
        (&self.choosers[pid as usize / 64 % self.choosers.len()], 1 << (pid % 64))
    }

    /// Notes that the process `pid` is about to make its own choice.
    pub fn note_choice(&self, pid: u32) {
        let (word, bit) = self.bit(pid);
        // SeqCst: with the caller's flag, either the chooser waits or the one who would name sees this.
        word.fetch_or(bit, SeqCst);
    }

    /// Whether it may have made one.
    pub fn has_chosen(&self, pid: u32) -> bool {
        let (word, bit) = self.bit(pid);
        word.load(SeqCst) & bit != 0
    }
}
