//! What a rank's threads spent their time on. The time account is made of this (`docs/time.md`).

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::table::Row;
use crate::units::open_set;
use crate::wire::{self, Context};
use crate::{Error, Rank, Resolution, Series};

/// In a job of many ranks, each series has at most so many bins.
const BINS_AMONG_MANY: u32 = 32;
/// Its amounts are then kept to about this fraction of a bin.
const STEPS: u64 = 128;

open_set! {
    /// Whose time a series is.
    Role {
        /// The thread that started a process's GPU or MPI, or else its main thread.
        LEAD = 0 "lead",
        /// All other threads, and all threads of worker processes, added up.
        WORKERS = 1 "workers",
    }
}

open_set! {
    /// What time was spent on. The library measures those below 16, and the helper the others.
    Spent {
        /// Calls on files, those that are excluded among them.
        FILES = 0 "files",
        /// Waiting for peers on the network.
        NETWORK = 1 "network",
        /// Copies to and from a GPU, waits for it, and its start.
        GPU = 2 "gpu",
        /// Waiting for other ranks.
        PEERS = 3 "peers",
        /// Running the program's code, in calls or not.
        USER = 4 "user",
        /// Running the kernel's.
        SYSTEM = 5 "system",
        /// Waiting for a core. Only the total is measured, and it is spread over the process's life.
        QUEUE = 6 "queue",
        /// The life of processes that did more than wait, which tells how many led side by side.
        ALIVE = 7 "alive",
        /// Syncing mapped files, which goes with their page faults.
        MSYNC = 8 "msync",

        /// The time that samples cover. Of workers, the time of those that were loading data.
        SAMPLED = 16 "sampled",
        /// On a core. Of workers, only those that load data, and only outside calls.
        RUNNING = 17 "running",
        /// The same of the other workers, such as a numerical library's pool of threads.
        ASSISTING = 18 "assisting",
        /// Ready to run, and waiting for a core.
        QUEUED = 19 "queued",
        /// In page faults that went to storage.
        FAULTING = 20 "faulting",
        /// Asleep outside any counted call, until another thread or process does something.
        WAITING = 21 "waiting",
        /// Asleep for a set time, or stopped.
        SLEEPING = 22 "sleeping",
        /// The cores that the rank may run on, times the time.
        CORES = 23 "cores",
        /// In a call on a file that went on from one sample to the next, or that passed no hook.
        IN_FILES = 24 "in_files",
        /// The same for the network.
        IN_NETWORK = 25 "in_network",
        /// The same for a GPU.
        IN_GPU = 26 "in_gpu",
        /// The same for other ranks.
        IN_PEERS = 27 "in_peers",
        /// The same for syncing a mapped file.
        IN_MSYNC = 32 "in_msync",
    }
}

impl Spent {
    /// The kinds of call.
    pub const CALLS: [Spent; 5] =
        [Spent::FILES, Spent::NETWORK, Spent::GPU, Spent::PEERS, Spent::MSYNC];

    /// What the helper has seen of one of [`Spent::CALLS`]. The library counts a call only when it
    /// returns, so this is all that is known of one that never did.
    pub fn as_sampled(self) -> Spent {
        Spent(Spent::IN_FILES.0 + self.0)
    }
}

/// The nanoseconds of one rank's threads, over time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadTimes {
    /// The rank.
    pub rank: Rank,
    /// The series that have any time.
    pub series: BTreeMap<(Role, Spent), Series>,
}

impl ThreadTimes {
    /// One series, which is made if need be.
    pub fn of(&mut self, role: Role, spent: Spent) -> &mut Series {
        self.series.entry((role, spent)).or_default()
    }

    /// Whether any of it is the helper's.
    pub fn is_sampled(&self) -> bool {
        self.series.contains_key(&(Role::LEAD, Spent::SAMPLED))
    }

    /// Adds more of the same rank.
    pub fn merge(&mut self, other: &ThreadTimes) {
        for (&(role, spent), series) in &other.series {
            self.of(role, spent).merge(series, Resolution::Rank);
        }
    }

    /// What the log of a job with many ranks keeps, if that ran for `span`.
    pub(crate) fn coarsened(mut self, world: u32, span: u64) -> ThreadTimes {
        let most = (BINS_AMONG_MANY << 12) / world.max(1 << 12);
        for series in self.series.values_mut() {
            series.widen(span, most.max(8).into());
            series.round(1 << (series.width().min(span) / STEPS).max(1).ilog2());
        }
        self.series.retain(|_, series| series.total() > 0);
        self
    }
}

/// A series as it is stored: the amounts are shifted right by the bits that all of them have clear.
type Stored = (Role, Spent, u8, u64, u8, Vec<u64>);

impl Row for ThreadTimes {
    fn order(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }

    fn weight(&self) -> u64 {
        64 * self.series.len() as u64
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        wire::put_value(out, &self.rank);
        wire::put(out, self.series.len() as u64);
        for (&(role, spent), series) in &self.series {
            let (level, first, bins) = series.parts();
            let shift =
                bins.iter().fold(1 << 63, |all, amount| all | amount).trailing_zeros() as u8;
            wire::put_value(out, &(role, spent, level, first, shift));
            wire::put(out, bins.len() as u64);
            bins.iter().for_each(|amount| wire::put(out, amount >> shift));
        }
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        let (rank, stored): (Rank, Vec<Stored>) = wire::take_value(input)?;
        let series = stored.into_iter().map(|(role, spent, level, first, shift, mut bins)| {
            bins.iter_mut().for_each(|amount| *amount = amount.wrapping_shl(shift.into()));
            Some(((role, spent), Series::from_parts(level, first, bins)?))
        });
        Ok(ThreadTimes { rank, series: series.collect::<Option<_>>().ok_or(wire::MALFORMED)? })
    }
}
