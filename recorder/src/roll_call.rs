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
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use logfile::Rank;
use rustix::fs;

use crate::process::{Context, context};
use crate::publish::hidden_folder;
use crate::spool::Member;
use crate::sys::dir::{Dir, Errno, Result};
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
/// How long a node bears with a log folder that gives errors.
const OUTAGE: u64 = 60_000_000;

/// A node's roll.
#[repr(C)]
#[derive(Default)]
pub struct Roll {
    /// Profiled ranks that have entered `MPI_Init`.
    present: AtomicU32,
    /// Those of them that have learnt the verdict.
    informed: AtomicU32,
    /// Set if rank 0 is among them.
    leads: AtomicU32,
    verdict: AtomicU32,
}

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
        let marker = format!("{MARKER}{:016x}-{}", self.member.state.closing_id(), present());
        let mark = || {
            let logs = job.destination.make_folder()?;
            logs.make_private(&hidden_folder(self.member.key))?.create(&marker).map(drop)
        };
        // Without this node's marker, no node can count all ranks.
        if workshop::run(mark) != Some(Ok(())) {
            return false;
        }
        let all = self.await_verdict(ranks.into(), roll.leads.load(SeqCst) != 0);
        workshop::run(|| self.withdraw(&marker, all));
        all
    }

    /// Opened anew each time, which makes NFS look again.
    fn folder(self) -> Result<Dir> {
        Dir::open(&self.context.origin.job.destination.folder)?
            .enter(&hidden_folder(self.member.key))
    }

    /// Only rank 0's node lists the markers, unless it stays silent.
    fn await_verdict(self, ranks: u64, leads: bool) -> bool {
        let (mut waited, mut quiet, mut counted) = (0, 0, 0);
        loop {
            let look = || {
                let folder = self.folder()?;
                if read_verdict(&folder)?.is_none() && (leads || waited > PATIENCE) {
                    let count = count_ranks(&folder)?;
                    if count != counted {
                        (counted, quiet) = (count, 0);
                    }
                    if count >= ranks || quiet > PATIENCE {
                        let _ = fs::symlinkat(
                            if count == ranks { "all" } else { "some" },
                            &folder,
                            VERDICT,
                        );
                        // Where no link can be made, no node has made one.
                        return Ok(Some(read_verdict(&folder)?.unwrap_or(false)));
                    }
                }
                read_verdict(&folder)
            };
            match workshop::run(look).unwrap_or(Err(Errno::NOMEM)) {
                Ok(Some(all)) => return all,
                Err(Errno::NOENT) => return false,
                // Other nodes may be going on a "yes", so a passing fault is not taken for a "no".
                Err(_) if waited > OUTAGE => return false,
                Ok(None) | Err(_) => {}
            }
            let nap = (waited / 4).clamp(1000, 200_000);
            sys::sleep(nap);
            (waited, quiet) = (waited + nap, quiet + nap);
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
        Dir::open(&self.context.origin.job.destination.folder)?
            .prune(&hidden_folder(self.member.key));
        Ok(())
    }

    /// For rank 0, once all ranks are known to have read a "yes".
    pub fn dismiss(self) {
        workshop::run(|| self.clear());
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
