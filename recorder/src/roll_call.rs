//! Whether all ranks of an MPI job are profiled. A rank without the library would never join a
//! reduction, and the others would wait for it for ever.
//!
//! The answer is found outside MPI, and is the same on every rank: one word of shared memory holds
//! it on a node, and one link in the log folder, which only one node can make, holds it for the job.
//! Any doubt gives "no", and the data then travels as parts.

use alloc::format;
use alloc::string::String;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use rustix::fs;

use crate::process::{Context, context};
use crate::publish::hidden_folder;
use crate::spool::Member;
use crate::sys::dir::{Dir, Result};
use crate::sys::{self, workshop};

const UNDECIDED: u32 = 0;
const DECIDING: u32 = 1;
const ALL: u32 = 2;
const NOT_ALL: u32 = 3;

const MARKER: &str = "ranks-";
const VERDICT: &str = "verdict";

/// A node's roll.
#[repr(C)]
#[derive(Default)]
pub struct Roll {
    /// Profiled ranks that have entered `MPI_Init`.
    present: AtomicU32,
    /// Those of them that have learnt the verdict.
    informed: AtomicU32,
    /// The number in the node's marker; zero if the job is on this node alone.
    marked: AtomicU32,
    /// `ALL` once the marker is written, `NOT_ALL` if that failed.
    marker: AtomicU32,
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
    let context = context()?;
    let member = context.joined()?;
    member.state.roll.present.fetch_add(1, SeqCst);
    Some(Attendance { context, member })
}

impl Attendance {
    fn roll(self) -> &'static Roll {
        &self.member.state.roll
    }

    fn marker(self, count: u32) -> String {
        format!("{MARKER}{:016x}-{count}", self.member.state.closing_id())
    }

    fn logs(self) -> Result<Dir> {
        Dir::make(&self.context.origin.job.destination.folder)
    }

    /// To be called after the real `MPI_Init`. A node's first rank to get here tells the other nodes
    /// how many it has.
    pub fn report(self, ranks: u32) {
        let (roll, job) = (self.roll(), &self.context.origin.job);
        let present = roll.present.load(SeqCst);
        let is_local = present >= ranks || (job.launched && job.one_node);
        if !is_local && roll.marked.compare_exchange(0, present, SeqCst, SeqCst).is_ok() {
            let folder = || self.logs()?.make_private(&hidden_folder(self.member.key));
            let written = workshop::run(|| folder()?.create(&self.marker(present)).map(drop));
            roll.marker.store(if written == Some(Ok(())) { ALL } else { NOT_ALL }, SeqCst);
        }
    }

    /// Whether all `ranks` are profiled. `leads` is for rank 0, whose node decides if it can.
    pub fn all_present(self, ranks: u32, leads: bool) -> bool {
        let roll = self.roll();
        // The other nodes give rank 0 a moment, so that mostly one of them lists the markers.
        if !leads && roll.marked.load(SeqCst) != 0 {
            (0..50)
                .take_while(|_| roll.verdict.load(SeqCst) == UNDECIDED)
                .for_each(|_| sys::sleep(1000));
        }
        if roll.verdict.compare_exchange(UNDECIDED, DECIDING, SeqCst, SeqCst).is_ok() {
            let all = match roll.marked.load(SeqCst) {
                0 => roll.present.load(SeqCst) == ranks,
                marked => {
                    while roll.marker.load(SeqCst) == UNDECIDED {
                        sys::sleep(500);
                    }
                    // Without this node's marker no node can count all ranks. With it another may
                    // have, so a passing fault must not be taken for a "no".
                    let agree = |_| {
                        let verdict = workshop::run(|| self.agree(ranks, marked).ok()).flatten();
                        verdict.is_none().then(|| sys::sleep(100_000));
                        verdict
                    };
                    roll.marker.load(SeqCst) == ALL && (0..100).find_map(agree) == Some(true)
                }
            };
            roll.verdict.store(if all { ALL } else { NOT_ALL }, SeqCst);
        }
        // If the deciding rank dies, MPI ends the job.
        while roll.verdict.load(SeqCst) == DECIDING {
            sys::sleep(500);
        }
        let all = roll.verdict.load(SeqCst) == ALL;
        // The last to learn it clears the roll, for another MPI program in the same launch.
        if roll.informed.fetch_add(1, SeqCst) + 1 == roll.present.load(SeqCst) {
            [&roll.verdict, &roll.marker, &roll.marked, &roll.informed, &roll.present]
                .iter()
                .for_each(|word| word.store(0, SeqCst));
        }
        all
    }

    /// The job's verdict: the one that stands, or else this node's, which then does.
    fn agree(self, ranks: u32, marked: u32) -> Result<bool> {
        let logs = self.logs()?;
        let hidden = logs.enter(&hidden_folder(self.member.key))?;
        let markers = || hidden.list(|name| name.starts_with(MARKER));
        let read = || fs::readlinkat(&hidden, VERDICT, alloc::vec::Vec::new());
        if read().is_err() {
            let count =
                |name: &String| name.rsplit('-').next().and_then(|count| count.parse::<u64>().ok());
            let all = markers()?.iter().filter_map(count).sum::<u64>() == u64::from(ranks);
            let _ = fs::symlinkat(if all { "all" } else { "some" }, &hidden, VERDICT);
        }
        let all = read()?.as_bytes() == b"all";
        // The verdict goes when every node that has a marker has read it. A node that comes later
        // still finds too few markers.
        let _ = hidden.remove(&self.marker(marked));
        if !all && markers().is_ok_and(|markers| markers.is_empty()) {
            let _ = hidden.remove(VERDICT);
            logs.prune(&hidden_folder(self.member.key));
        }
        Ok(all)
    }

    /// For rank 0, once all ranks have joined the reduction and so have read the verdict.
    pub fn dismiss(self) {
        workshop::run(|| {
            let logs = Dir::open(&self.context.origin.job.destination.folder)?;
            logs.enter(&hidden_folder(self.member.key))?.remove(VERDICT)
        });
    }
}
