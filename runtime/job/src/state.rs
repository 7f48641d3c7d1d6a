//! What a job's processes on one node share: its memory budget, its counts of MPI ranks, and a few flags.

use alloc::format;
use alloc::string::String;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use secrets::{Digest, Secrets};
use sys::dir::{self, Errno};
use sys::{isolated, kernel};
use zerocopy::FromBytes;

use crate::helper_access::HelperAccess;
use crate::settings::Settings;

/// No memory limit that a job could run under gives it a smaller budget than this.
const LEAST_BUDGET: u64 = 256 << 10;
/// How many secrets a job's processes can tell each other of.
const SHARED_SECRETS: usize = 256;
/// How many processes a job knows to be between two images.
const AWAITED: usize = 32;

/// What a job's processes on one node share. It starts as zeros.
#[repr(C)]
#[derive(Default, FromBytes)]
pub struct JobState {
    /// The tag of the `iolens run` that the job runs under.
    pub run: AtomicU64,
    /// The id of the part that the job's last process here will deliver.
    pub closing_id: AtomicU64,
    /// Processes whose data could not be kept.
    pub lost: AtomicU64,
    pub(crate) used: AtomicU64,
    /// The most bytes that the job may keep in the spool.
    pub budget: AtomicU64,
    /// Bytes that traces have taken.
    traced: AtomicU64,
    /// Bytes that the library itself read and wrote, which the kernel counts as the job's.
    pub own_io: [AtomicU64; 2],
    /// Segments made so far.
    pub segments: AtomicU32,
    /// Set once the user has been told that the log cannot be written.
    pub warned: AtomicU32,
    /// Set once the user has been told of any trouble.
    pub troubled: AtomicU32,
    /// Set once the ranks have reduced, so that the log needs no word of their ends.
    pub reduced: AtomicU32,
    /// One more than `reduced` was when the node's data was last saved, or zero.
    pub saved: AtomicU32,
    /// The MPI ranks that are profiled.
    pub counts: RankCounts,
    /// Set while the budget does not yet heed the job's memory limit. Most jobs never get near it.
    pub is_rough: AtomicU32,
    /// Roots that are running, and will count the kernel's totals when they end.
    pub roots: AtomicI32,
    /// The root of a tree that no scheduler and no `iolens run` would recover, or zero.
    pub unwatched_root: AtomicU32,
    /// Programs that were started without the library, until a root counts them.
    pub unseen_programs: AtomicI32,
    /// Processes that the job has told to end, in any slots, until their parents have seen them do so.
    pub signalled: [AtomicU32; 32],
    /// Processes that are between two images, and so hold no lock, in any slots.
    pub awaited: [AtomicU32; AWAITED],
    /// When the latest of those left, in seconds of the wall clock.
    pub awaited_since: AtomicU32,
    /// The identities of some programs that are known to load the library.
    pub programs: [AtomicU64; 32],
    /// See [`JobState::counting`].
    counting: [[AtomicU32; 8]; 32],
    /// The digests of the secrets that any of its processes had, and then zeros. A script that
    /// exports a token may use it in a name, and only its children see the variable.
    pub secrets: [[AtomicU64; 32]; SHARED_SECRETS / 32],
    /// Who may read its processes.
    pub helper_access: HelperAccess,
    /// What tells of changed links. Every call on a path reads it, so it has cache lines to itself.
    pub links: LinkNews,
}

impl JobState {
    /// The state of a process that has no spool.
    pub fn private(settings: &Settings) -> &'static JobState {
        let budget = settings.memory.unwrap_or_else(memory_budget);
        alloc::boxed::Box::leak(JobState { budget: budget.into(), ..<_>::default() }.into())
    }

    /// The bytes that the job takes on this node, and its budget.
    #[inline]
    pub fn usage(&self) -> (u64, u64) {
        (self.used.load(Relaxed), self.budget.load(Relaxed))
    }

    /// Accounts for bytes that a process of the job has taken for its segment.
    pub fn charge(&self, bytes: u64) {
        self.charge_stored(bytes);
        if self.used.load(Relaxed) > LEAST_BUDGET
            && self.is_rough.load(Relaxed) != 0
            && let Some(budget) = isolated::run(group_budget).flatten()
        {
            self.budget.fetch_min(budget.max(1), Relaxed);
            self.is_rough.store(0, Relaxed);
        }
    }

    /// Accounts for bytes that anyone has stored, who may be under another memory limit.
    pub fn charge_stored(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// Whether traces may take `bytes` more. They get a third of the budget, since reading them at
    /// the end takes twice as much again, and half of what a log keeps.
    pub fn grant_trace(&self, bytes: u64) -> bool {
        let limit = (self.budget.load(Relaxed) / 3).min(logfile::TRACE_BUDGET / 2);
        let grant = |traced: u64| traced.checked_add(bytes).filter(|&sum| sum <= limit);
        self.traced.fetch_update(Relaxed, Relaxed, grant).is_ok()
    }

    /// Tells the job's other processes of secrets. Once there is no room, each displaces another.
    pub fn share_secrets(&self, digests: &[Digest]) {
        let slots = self.secrets.as_flattened();
        for &digest in digests {
            // Relaxed: a digest is all that is published.
            let takes = |slot: &AtomicU64| {
                slot.compare_exchange(0, digest, Relaxed, Relaxed)
                    .err()
                    .is_none_or(|it| it == digest)
            };
            if !slots.iter().any(takes) {
                slots[digest as usize % slots.len()].store(digest, Relaxed);
            }
        }
    }

    /// The secrets that its processes have told of.
    pub fn secrets(&self) -> Secrets {
        let digests = self.secrets.as_flattened().iter().map(|slot| slot.load(Relaxed));
        digests.take_while(|&digest| digest != 0).collect()
    }

    /// Accounts for bytes given back.
    pub fn refund(&self, bytes: u64) {
        let _ = self.used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }

    /// The slot that holds `pid` while that process has a segment which it has not ended, or else
    /// one for it to take. That is another's only if eight processes with like ids hold one.
    pub fn counting(&self, pid: u32) -> &AtomicU32 {
        let slots = &self.counting[pid as usize % self.counting.len()];
        let holding = |wanted| slots.iter().find(|slot| slot.load(Relaxed) == wanted);
        let any = &slots[pid as usize / self.counting.len() % slots.len()];
        holding(pid).or_else(|| holding(0)).unwrap_or(any)
    }

    /// The id of the part that the job's last process here will deliver.
    pub fn closing_id(&self) -> u64 {
        self.closing_id.load(Relaxed)
    }
}

/// What tells a job's processes on one node of changed links.
#[repr(C, align(128))]
#[derive(Default, FromBytes)]
pub struct LinkNews {
    /// How often a process has made, removed or renamed what may be a link.
    pub changes: AtomicU32,
    /// Per length of a name, a Bloom filter of the last names of the links that were followed. The
    /// process that removes one may not know it for a link.
    pub followed: [AtomicU64; 15],
}

/// A node's MPI ranks, for the membership check.
#[repr(C)]
#[derive(Default, FromBytes)]
pub struct RankCounts {
    /// Profiled ranks that have entered `MPI_Init`.
    pub present: AtomicU32,
    /// Those of them that have returned from it.
    pub started: AtomicU32,
    /// Those that have learnt the verdict.
    pub informed: AtomicU32,
    /// The complement of the lowest rank that has started, and the highest.
    pub bounds: [AtomicU32; 2],
    /// Whether rank 0 will make an offer, if this is its node.
    pub verdict: AtomicU32,
    /// The number of earlier MPI programs of the launch.
    pub programs: AtomicU32,
    /// When the first rank started, in nanoseconds since boot.
    pub opened: AtomicU64,
}

/// A twentieth of the memory that this process may use.
fn memory_budget() -> u64 {
    machine_budget().min(group_budget().unwrap_or(u64::MAX))
}

/// A twentieth of the machine's memory.
pub fn machine_budget() -> u64 {
    let memory = |info: libc::sysinfo| info.totalram.saturating_mul(info.mem_unit.into());
    // A filter may forbid the question, and no node has less than a GiB.
    kernel::process::sysinfo().map_or(1 << 30, memory) / 20
}

/// A twentieth of the limit of this process's control group; none if it has no descriptor to ask with.
pub fn group_budget() -> Option<u64> {
    let mut limit = u64::MAX;
    let groups = match dir::read_file(b"/proc/self/cgroup", 8192) {
        Err(Errno::MFILE | Errno::NFILE) => return None,
        other => other.unwrap_or_default(),
    };
    for line in String::from_utf8_lossy(&groups).lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (mount, file) = match fields.next() {
            Some("") => ("/sys/fs/cgroup", "memory.max"),
            Some("memory") => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        let group = fields.next().unwrap_or_default().trim_end_matches('/');
        for end in group.match_indices('/').map(|(at, _)| at).chain([group.len()]) {
            let value = dir::read_system_file(&format!("{mount}{}/{file}", &group[..end]), 32);
            limit = limit.min(String::from_utf8_lossy(&value).trim().parse().unwrap_or(u64::MAX));
        }
    }
    Some(limit / 20)
}
