//! Whether all ranks of an MPI job are profiled. A rank without the library would never join a
//! reduction, and the others would wait for it for ever.
//!
//! It takes two steps, as `MPI_Init` returns. Outside MPI, rank 0 looks for *evidence* that all
//! ranks are listening: a count in the node's shared memory, and each other node's [`Markers`].
//! Only with that does it send anything, since a rank without the library might take the message
//! for one of its own. The *verdict* is then reached by a [`handshake`] among the ranks themselves.
//! So a folder that is stale, hung or shared with another launch cannot make them disagree.
//!
//! On a "no" the data travels as parts, so waiting too little for a rank costs only speed.

mod handshake;
mod markers;

use alloc::format;
use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;

use job::{JobRank, RankCounts};
use logfile::{NANOS_PER_SECOND, Nanos};
use sys::clock::since_boot;
use sys::dir::{Errno, shown};
use sys::{deadline, isolated};

pub use handshake::{Line, Word};
pub use markers::LOCAL_FILE_SYSTEMS;
pub use markers::{Markers, Node};

const UNDECIDED: u32 = 0;
const OFFERING: u32 = 1;
const REFUSED: u32 = 2;

/// How long a job on one node waits for ranks that have not come.
const LOCAL_PATIENCE: Nanos = NANOS_PER_SECOND / 5;
/// How long a node of several listens for rank 0's offer. A hung folder takes as long to show.
const PATIENCE: Nanos = 5 * NANOS_PER_SECOND;
/// It listens so much longer for each node, whose marker must be made and read.
const PER_NODE: Nanos = 1_000_000;
/// A node that has few of its ranks profiled guesses too many nodes, and must not hold the job up.
const MOST_NODES: u32 = 20_000;

/// A rank that has entered the membership check.
#[derive(Clone, Copy)]
pub struct Check {
    job: &'static JobRank,
    /// Tells the user of a trouble.
    say: fn(&str),
    counts: &'static RankCounts,
}

impl Check {
    /// Counts this rank in on its node. To be called before the real `MPI_Init`, which in practice
    /// no rank leaves before all have come.
    pub fn begin(job: &'static JobRank, counts: &'static RankCounts, say: fn(&str)) -> Check {
        counts.present.fetch_add(1, SeqCst);
        Check { job, say, counts }
    }

    /// Whether all `ranks` are profiled. All that are get the same answer, and at about the same
    /// time. To be called just after the real `MPI_Init`.
    pub fn all_present(self, line: &impl Line, rank: u32, ranks: u32) -> bool {
        let all = self.ask(line, rank, ranks);
        self.leave();
        all
    }

    /// For a rank that will not ask.
    pub fn leave(self) {
        let RankCounts { present, started, informed, bounds, verdict, programs, opened } =
            self.counts;
        // The last one clears the counts, for another MPI program in the same launch.
        if informed.fetch_add(1, SeqCst) + 1 == present.load(SeqCst) {
            opened.store(0, SeqCst);
            programs.fetch_add(1, SeqCst);
            for word in [&bounds[0], &bounds[1], verdict, started, informed, present] {
                word.store(0, SeqCst);
            }
        }
    }

    fn ask(self, line: &impl Line, rank: u32, ranks: u32) -> bool {
        let (job, counts) = (self.job, self.counts);
        let now = since_boot();
        let opened = counts.opened.compare_exchange(0, now, SeqCst, SeqCst).err().unwrap_or(now);
        counts.bounds[0].fetch_max(!rank, SeqCst);
        counts.bounds[1].fetch_max(rank, SeqCst);
        let present = || counts.present.load(SeqCst);
        let is_last = counts.started.fetch_add(1, SeqCst) + 1 == present();
        let is_local = present() >= ranks || job.launched && job.one_node;
        let nodes = (ranks / present().max(1)).min(MOST_NODES);
        // Where all ranks are here, only a crowded node can delay the offer.
        let patience =
            if is_local { 6 * PATIENCE } else { PATIENCE + PER_NODE * Nanos::from(nodes) };
        let until = opened + patience;
        let program = counts.programs.load(SeqCst);
        let markers = Markers { destination: &job.destination, key: job.identity.key, program };

        let decide = |verdict| {
            counts
                .verdict
                .compare_exchange(UNDECIDED, verdict, SeqCst, SeqCst)
                .err()
                .unwrap_or(verdict)
        };
        // No offer can come without the marker, and rank 0 leaves one only to learn of that. A job
        // goes on at once if the server refuses all nodes alike. Otherwise all wait, or those that
        // went ahead would seem to lose that time in their first collective I/O.
        let mark = || {
            let (node, lasts) = (self.node(), until.saturating_sub(since_boot()));
            let left = deadline::run(|| markers.leave(node, lasts));
            if let Err(Errno::NOSPC | Errno::DQUOT | Errno::NOTSUP | Errno::NOSYS | Errno::PERM) =
                left
            {
                decide(REFUSED);
            }
            left.is_ok().then_some(node.lowest)
        };
        let marked = Cell::new((is_last && !is_local).then(mark).flatten());
        let withdraw = || marked.take().map(|lowest| deadline::run(|| markers.withdraw(lowest)));
        let is_short = || present() != ranks && since_boot() > opened + LOCAL_PATIENCE;
        let is_offering = || {
            while is_local && present() < ranks && !is_short() {
                sys::sleep(1000);
            }
            let has_evidence =
                if is_local { present() == ranks } else { self.finds(markers, ranks, until) };
            has_evidence && decide(OFFERING) == OFFERING
        };
        // Beside rank 0, the shared word says whether an offer is on its way after all.
        let gives_up = || {
            let now = since_boot();
            // Rank 0 has stopped looking, so a slow folder can use the time that is left.
            (now + markers::MARGIN > until).then(withdraw);
            (now > until || is_local && is_short() || self.has_given_up())
                && (decide(REFUSED) == REFUSED || now > until + 4 * PATIENCE)
        };
        let is_offered = rank == 0 && is_offering();
        let may_be_offered = || !is_local || !self.has_given_up();
        let all = handshake::hold(line, rank, ranks, is_offered, gives_up, may_be_offered);
        withdraw();
        all
    }

    fn has_given_up(self) -> bool {
        self.counts.verdict.load(SeqCst) == REFUSED
    }

    fn node(self) -> Node {
        let [lowest, highest] = self.counts.bounds.each_ref().map(|bound| bound.load(SeqCst));
        Node { lowest: !lowest, highest, count: self.counts.present.load(SeqCst) }
    }

    /// Whether rank 0 finds that all other nodes are listening.
    fn finds(self, markers: Markers<'_>, ranks: u32, until: Nanos) -> bool {
        let lasts = until.saturating_sub(since_boot());
        let own = || (!self.has_given_up()).then(|| self.node());
        let count = || deadline::run(|| markers.count(own, ranks, lasts)).ok();
        let found = (lasts > 0).then(count).flatten();
        if found.is_some_and(|found| found <= self.node().count) {
            self.warn_if_folder_is_local(markers);
        }
        found == Some(ranks)
    }

    fn warn_if_folder_is_local(self, markers: Markers<'_>) {
        if deadline::run(|| markers.are_on_local_disk()) == Ok(true) {
            isolated::run(|| {
                (self.say)(&format!(
                    "no other node was heard from: either none has the library, or it is because \
                     the log folder {} is local to this node, and each will write a log of its own",
                    shown(&markers.destination.folder)
                ))
            });
        }
    }
}
