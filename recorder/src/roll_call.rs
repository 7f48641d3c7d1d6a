//! Whether all ranks of an MPI job are profiled. A rank without the library would never join a
//! reduction, and the others would wait for it for ever.
//!
//! The answer is found outside MPI, as `MPI_Init` returns, and is the same on every rank: one word
//! of shared memory holds it on a node, and one link in the log folder, which only one node can
//! make, holds it for the job. On a "no" the data travels as parts, so waiting too little for a
//! rank costs only speed.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use logfile::Rank;

use crate::job::Destination;
pub use crate::job::Roll;
use crate::process::{Context, context};
use crate::publish::hidden_folder;
use crate::spool::Member;
use crate::sys::dir::{Dir, Errno, Result};
use crate::sys::kernel::fs;
use crate::sys::{self, wait_for, workshop};

const UNDECIDED: u32 = 0;
const DECIDING: u32 = 1;
const ALL: u32 = 2;
const NOT_ALL: u32 = 3;

const MARKER: &str = "ranks-";
const VERDICT: &str = "verdict";

/// How long a job on one node waits for ranks that have not come, in milliseconds.
const LOCAL_PATIENCE: u32 = 200;
/// How long a job waits for one more node's marker, in microseconds.
const PATIENCE: u64 = 2_000_000;
/// About how long a shared file system takes to make one more marker in a folder.
const MARKING: u64 = 100;
/// A node that has few of its ranks profiled guesses too many nodes, and must not hold the job up.
const MOST_NODES: u64 = 20_000;
/// How long a node bears with a log folder that gives errors.
const OUTAGE: u64 = 60_000_000;

/// A rank that has answered the roll call.
#[derive(Clone, Copy)]
pub struct Attendance {
    context: &'static Context,
    member: &'static Member,
}

/// To be called before the real `MPI_Init`, which in practice no rank leaves before all have come.
pub fn attend() -> Option<Attendance> {
    // A world that Hydra spawns has its parent's key, and must not be counted with that.
    let context = context().filter(|context| !context.origin.job.spawned)?;
    let member = context.joined()?;
    member.state.roll.leads.fetch_or(u32::from(context.origin.job.rank == Rank(0)), SeqCst);
    member.state.roll.present.fetch_add(1, SeqCst);
    Some(Attendance { context, member })
}

impl Attendance {
    /// Whether all `ranks` are profiled. To be called just after the real `MPI_Init`.
    pub fn all_present(self, ranks: u32) -> bool {
        let roll = &self.member.state.roll;
        if roll.verdict.compare_exchange(UNDECIDED, DECIDING, SeqCst, SeqCst).is_ok() {
            roll.verdict.store(if self.decide(roll, ranks) { ALL } else { NOT_ALL }, SeqCst);
        }
        // If the deciding rank dies, MPI ends the job.
        while roll.verdict.load(SeqCst) == DECIDING {
            sys::sleep(500);
        }
        let all = roll.verdict.load(SeqCst) == ALL;
        // The last to learn it clears the roll, for another MPI program in the same launch.
        if roll.informed.fetch_add(1, SeqCst) + 1 == roll.present.load(SeqCst) {
            for word in [&roll.verdict, &roll.leads, &roll.informed, &roll.present] {
                word.store(0, SeqCst);
            }
        }
        all
    }

    fn decide(self, roll: &Roll, ranks: u32) -> bool {
        let (job, present) = (&self.context.origin.job, || roll.present.load(SeqCst));
        if present() >= ranks || (job.launched && job.one_node) {
            wait_for(LOCAL_PATIENCE, || present() >= ranks);
            return present() == ranks;
        }
        let (id, leads) = (self.member.state.closing_id(), roll.leads.load(SeqCst) != 0);
        self.ballot().cast(id, present(), leads, ranks)
    }

    fn ballot(self) -> Ballot<'static> {
        Ballot { destination: &self.context.origin.job.destination, key: self.member.key }
    }

    /// For rank 0, once all ranks are known to have read a "yes".
    pub fn dismiss(self) {
        // A job on one node has left nothing there.
        let job = &self.context.origin.job;
        if !(job.launched && job.one_node) {
            self.ballot().close();
        }
    }
}

/// The part of a roll call that nodes hold in the log folder. One rank of each takes part.
#[derive(Clone, Copy)]
pub struct Ballot<'a> {
    /// The job's log.
    pub destination: &'a Destination,
    /// The job's key.
    pub key: u64,
}

/// What a node last saw of the markers. Times are microseconds of its waiting.
#[derive(Clone, Copy, Default)]
struct Count {
    found: u64,
    listed: u64,
    changed: u64,
}

impl Ballot<'_> {
    /// Speaks for the node `id`, which has `present` profiled ranks, and rank 0 among them if it
    /// `leads`. Tells whether all `ranks` are profiled.
    pub fn cast(self, id: u64, present: u32, leads: bool, ranks: u32) -> bool {
        let marker = || format!("{MARKER}{id:016x}-{present}");
        let mark = || {
            let logs = self.destination.make_folder()?;
            logs.make_private(&hidden_folder(self.key))?.create(&marker()).map(drop)
        };
        // Without this node's marker, no node can count all ranks.
        if workshop::run(mark) != Some(Ok(())) {
            return false;
        }
        let all = self.await_verdict(ranks.into(), (ranks / present.max(1)).into(), leads);
        workshop::run(|| self.withdraw(&marker(), all));
        all
    }

    /// Removes the verdict, which all must have read.
    pub fn close(self) {
        workshop::run(|| self.clear());
    }

    /// Opened anew each time, which makes NFS look again.
    fn folder(self) -> Result<Dir> {
        Dir::open(&self.destination.folder)?.enter(&hidden_folder(self.key))
    }

    /// A listing costs as much as there are nodes, so only rank 0's node lists the markers, and the
    /// others now and then if it stays silent. All wait the longer, the more `nodes` there seem to be.
    fn await_verdict(self, ranks: u64, nodes: u64, leads: bool) -> bool {
        let least_nap = 1000 + MARKING * nodes.min(MOST_NODES);
        let patience = PATIENCE + 10 * least_nap;
        let (mut waited, mut count) = (0, Count::default());
        loop {
            let nap = (waited / 2).clamp(least_nap, least_nap.max(200_000));
            sys::sleep(nap);
            waited += nap;
            let look = move || {
                let folder = self.folder()?;
                let verdict = read_verdict(&folder)?;
                if verdict.is_some() || !(leads || waited - count.listed > patience) {
                    return Ok((verdict, count));
                }
                let found = count_ranks(&folder)?;
                let changed = if found == count.found { count.changed } else { waited };
                let count = Count { found, listed: waited, changed };
                if found < ranks && waited - changed <= patience {
                    return Ok((None, count));
                }
                let _ =
                    fs::symlinkat(if found == ranks { "all" } else { "some" }, &folder, VERDICT);
                // Where no link can be made, no node has made one.
                Ok((Some(read_verdict(&folder)?.unwrap_or(false)), count))
            };
            match workshop::run(look).unwrap_or(Err(Errno::NOMEM)) {
                Ok((Some(all), _)) => return all,
                Ok((None, newer)) => count = newer,
                Err(Errno::NOENT) => return false,
                // Other nodes may be going on a "yes", so a passing fault is not taken for a "no".
                Err(_) if waited > OUTAGE => return false,
                Err(_) => {}
            }
        }
    }

    /// A "no" goes when every node that has a marker has read it. A node that comes later still
    /// finds too few markers.
    fn withdraw(self, marker: &str, all: bool) -> Result<()> {
        let folder = self.folder()?;
        folder.remove(marker)?;
        if !all && count_ranks(&folder)? == 0 { self.clear() } else { Ok(()) }
    }

    fn clear(self) -> Result<()> {
        let _ = self.folder()?.remove(VERDICT);
        Dir::open(&self.destination.folder)?.prune(&hidden_folder(self.key));
        Ok(())
    }
}

fn read_verdict(folder: &Dir) -> Result<Option<bool>> {
    match fs::readlinkat(folder, VERDICT, Vec::new()) {
        Err(Errno::NOENT) => Ok(None),
        verdict => Ok(Some(verdict?.as_bytes() == b"all")),
    }
}

fn count_ranks(folder: &Dir) -> Result<u64> {
    let count = |name: &String| name.rsplit('-').next()?.parse::<u64>().ok();
    Ok(folder.list(|name| name.starts_with(MARKER))?.iter().filter_map(count).sum())
}
