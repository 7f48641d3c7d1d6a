//! What a log says of the job as a whole: who it is, what it is made of, and what it lost.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem::{swap, take};

use serde::{Deserialize, Serialize};

use crate::{Counter, Counters, Layer, Nanos, Operation, Rank, WallTime, wire};

/// The scheduler's name for a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scheduler {
    /// `slurm`, `pbs`, `lsf` or `flux`.
    pub name: String,
    /// The cluster, where the scheduler names it.
    pub cluster: String,
    /// The id as the scheduler spells it, such as `17959204.pbs`.
    pub job_id: String,
    /// How often the job was requeued.
    pub restart: u32,
    /// The step, where the scheduler has steps and the job is one.
    pub step: Option<u32>,
}

/// What all processes of a job agree on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// The job's key, and the last part of its log's name.
    pub key: u64,
    /// Its scheduler, if it has one.
    pub scheduler: Option<Scheduler>,
    /// The user's name.
    pub user: String,
    /// The user's id.
    pub uid: u32,
    /// The tag of the `iolens run` that the job ran under, or zero.
    pub run: u64,
}

/// A process and its command line. Of a job's many, the log keeps the least in this type's order: an
/// MPI program before its wrapper, then the lowest rank, then the earliest. Its arguments are those of
/// the job's [`Program`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Command {
    /// Whether the process never started MPI.
    pub without_mpi: bool,
    /// Its rank.
    pub rank: Rank,
    /// When it started.
    pub start: WallTime,
    /// Its process id.
    pub pid: u32,
    /// Its arguments, with secrets masked.
    #[serde(deserialize_with = "wire::at_most::<{ 1 << 16 }, _, _>")]
    pub arguments: Vec<Vec<u8>>,
}

/// The process that a job is named after: an MPI program if it has one, and otherwise the one that did
/// the most work in the lowest rank that did any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    work: u64,
    /// Its rank, start and id, if it is not the process of the job's [`Command`].
    process: Option<(Rank, WallTime, u32)>,
}

impl Program {
    /// The least work of a process that has done anything.
    pub const BUSY: u64 = 2;

    /// The process of a job's command, which has done so much work.
    pub fn with_work(work: u64) -> Program {
        Program { work, process: None }
    }
}

/// A mounted file system.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mount {
    /// Where it is mounted.
    pub path: Vec<u8>,
    /// Its type, such as `lustre`.
    pub fs_type: String,
}

/// What the scheduler gave a job. What its variables did not tell is empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// The account or project that is charged.
    pub account: String,
    /// The partition or queue.
    pub partition: String,
    /// The name that its user gave it.
    pub name: String,
    /// Its nodes, as the scheduler lists them, such as `n[01-04]`.
    pub node_list: String,
    /// Their number. The logs of all its steps have the same.
    pub nodes: u32,
    /// The GPUs on all of them.
    pub gpus: u32,
    /// The nodes of the step, if the log is one's.
    pub step_nodes: u32,
    /// The GPUs of the step.
    pub step_gpus: u32,
}

impl Allocation {
    /// Its texts.
    pub fn texts(&mut self) -> [&mut String; 4] {
        [&mut self.account, &mut self.partition, &mut self.name, &mut self.node_list]
    }

    /// Takes the greater of each field, and so what either knows.
    fn merge(&mut self, mut other: Allocation) {
        for (ours, theirs) in self.texts().into_iter().zip(other.texts()) {
            if theirs > ours {
                swap(ours, theirs);
            }
        }
        self.nodes = self.nodes.max(other.nodes);
        self.gpus = self.gpus.max(other.gpus);
        self.step_nodes = self.step_nodes.max(other.step_nodes);
        self.step_gpus = self.step_gpus.max(other.step_gpus);
    }
}

/// The job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Who it is.
    pub identity: Identity,
    /// Its command.
    pub command: Command,
    /// How many ranks it was launched with; 1 for a process tree.
    pub ranks: u32,
    /// When its first process started.
    pub start: WallTime,
    /// When its last process was last seen.
    pub end: WallTime,
    /// The file systems that its nodes had mounted.
    pub mounts: BTreeSet<Mount>,
    /// What its scheduler gave it.
    #[serde(deserialize_with = "wire::if_present")]
    pub allocation: Allocation,
    /// Whose arguments its command has.
    #[serde(deserialize_with = "wire::if_present")]
    pub program: Program,
}

impl Job {
    /// The scheduler's id, or else the process id of the command, as Darshan has it.
    pub fn id(&self) -> String {
        match &self.identity.scheduler {
            Some(scheduler) => scheduler.job_id.clone(),
            None => alloc::format!("{}", self.command.pid),
        }
    }

    /// The time from its start to its end.
    pub fn run_time(&self) -> Nanos {
        self.end.since(self.start)
    }

    /// Whether it started MPI.
    pub fn uses_mpi(&self) -> bool {
        !self.command.without_mpi
    }

    fn process(&self) -> (Rank, WallTime, u32) {
        (self.command.rank, self.command.start, self.command.pid)
    }

    /// The job is named after the program whose claim is the least.
    fn claim(&self) -> impl Ord {
        let (Command { without_mpi, arguments, .. }, work) = (&self.command, self.program.work);
        let process = self.program.process.unwrap_or(self.process());
        (*without_mpi, work < Program::BUSY, process.0, Reverse(work), process, arguments)
    }

    pub(crate) fn merge(&mut self, mut other: Job) {
        let named = if other.claim() < self.claim() { &mut other } else { &mut *self };
        let (work, process) =
            (named.program.work, named.program.process.unwrap_or(named.process()));
        let arguments = take(&mut named.command.arguments);
        let first = |job: &Job| (job.command.without_mpi, job.process());
        if (first(&other), &other.identity) < (first(self), &self.identity) {
            (self.command, self.identity) = (other.command, other.identity);
        }
        self.command.arguments = arguments;
        self.program = Program { work, process: Some(process).filter(|&it| it != self.process()) };
        self.ranks = self.ranks.max(other.ranks);
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.mounts.append(&mut other.mounts);
        self.allocation.merge(other.allocation);
    }
}

/// One delivery of data into a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    /// A random number that tells it from the job's other parts.
    pub id: u64,
    /// The node that it came from; empty for a reduction, which speaks for all nodes.
    pub host: String,
    /// Set where processes of the job were still running on the node: the `id` of the part that
    /// will bring their data.
    pub followed_by: Option<u64>,
}

impl Part {
    /// Whether a log that has this part has the data of `other`.
    pub fn covers(&self, other: &Part) -> bool {
        self.id == other.id && (self.host.is_empty() || self.host == other.host)
    }
}

/// A process that died without exiting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KilledProcess {
    /// Its rank.
    pub rank: Rank,
    /// Its node.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// Its first argument.
    pub program: Vec<u8>,
}

/// A call that had not returned when its process died.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnfinishedCall {
    /// When it began.
    pub start: WallTime,
    /// The caller's rank.
    pub rank: Rank,
    /// The caller's process id.
    pub pid: u32,
    /// Its layer.
    pub layer: Layer,
    /// Its kind.
    pub operation: Operation,
    /// Its file, or nothing where that is not known.
    pub file: Vec<u8>,
}

/// What kills left behind. The lists keep their first [`Losses::LIMIT`] entries, and the ranks'
/// totals count them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// Processes that died without exiting, by rank.
    #[serde(deserialize_with = "wire::at_most::<{ Losses::LIMIT }, _, _>")]
    pub killed: Vec<KilledProcess>,
    /// Their calls that had not returned, oldest first.
    #[serde(deserialize_with = "wire::at_most::<{ Losses::LIMIT }, _, _>")]
    pub unfinished: Vec<UnfinishedCall>,
}

impl Losses {
    /// The most entries of each list.
    pub const LIMIT: usize = 1000;

    /// Whether the totals of the `process` layer tell of a kill that may have cost calls, or the
    /// job its end. A process that was only stopped, as `sort` is by `head`, is no such one.
    pub fn cut_short(process: &Counters) -> bool {
        process[Counter::KilledProcesses] > process[Counter::StoppedProcesses]
            || process[Counter::FailedProcesses] > 0
    }

    /// Adds the entries of `other`.
    pub fn merge(&mut self, other: Losses) {
        fn join<T: Ord>(ours: &mut Vec<T>, theirs: Vec<T>) {
            ours.extend(theirs);
            ours.sort_unstable();
            ours.truncate(Losses::LIMIT);
        }
        join(&mut self.killed, other.killed);
        join(&mut self.unfinished, other.unfinished);
    }
}
