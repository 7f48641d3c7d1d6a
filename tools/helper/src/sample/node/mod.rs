//! The node as a source: its disks, network, file servers, memory and cores, and each job's cgroup.
//!
//! The kernel's counters only grow, so reading them seldom loses nothing but detail. Each reading
//! therefore waits until it is a small enough share of a core.

mod account;
mod cgroup;
mod kernel;
mod lustre;
pub(super) mod mounts;
mod reading;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use delivery::spool::LiveProcess;
use logfile::Profile;

use super::link::Link;
use super::source::{Source, Turn};
use crate::system::{System, worked};
use account::Account;
use cgroup::Cgroup;
use mounts::Mounts;
use reading::Reading;

/// The shortest time between two readings. Cores are counted in hundredths of a second.
const SHORTEST: Duration = Duration::from_millis(190);
/// How many times as long as it took a reading waits for the next.
const THRIFT: u32 = 1000;
/// How long the mounts are taken to stay as they are.
const MOUNTS_LAST: Duration = Duration::from_secs(60);
/// The shortest time that is worth adding to a log, which has to be rewritten for it.
const WORTH_KEEPING: Duration = Duration::from_secs(1);

struct Job {
    cgroup: Cgroup,
    account: Account,
    /// Whether it has run since its samples were last taken away.
    has_run: bool,
}

struct NodeSource {
    system: System,
    service: Option<Arc<Link>>,
    mounts: Option<(Instant, Mounts)>,
    jobs: BTreeMap<u64, Job>,
    next: Instant,
}

/// The node whose `/proc` and `/sys` lie in `root`.
pub fn open(root: &Path, service: Option<Arc<Link>>) -> Box<dyn Source> {
    let (system, next) = (System(root.into()), Instant::now());
    Box::new(NodeSource { system, service, mounts: None, jobs: BTreeMap::new(), next })
}

impl NodeSource {
    fn mounts(&mut self) -> (&System, &Mounts) {
        self.mounts.take_if(|(read, _)| read.elapsed() > MOUNTS_LAST);
        let read = || (Instant::now(), Mounts::read(&self.system));
        (&self.system, &self.mounts.get_or_insert_with(read).1)
    }

    fn read(&mut self) -> Reading {
        let service = self.service.clone();
        let ((system, mounts), mut reading) = (self.mounts(), Reading::default());
        kernel::read(system, mounts, &mut reading);
        lustre::read(system, mounts, service.as_deref(), &mut reading);
        reading
    }

    fn begin(&mut self, key: u64, process: &LiveProcess) {
        let node = self.read();
        let (system, mounts) = self.mounts();
        let cgroup = Cgroup::of(system, mounts, process.job.command.pid);
        let account = Account::open(process.host.clone(), cgroup.read(system, node));
        if self.jobs.is_empty() {
            self.next = Instant::now() + SHORTEST;
        }
        self.jobs.insert(key, Job { cgroup, account, has_run: false });
    }

    fn advance(&mut self, keys: &[u64]) {
        let node = self.read();
        for (_, job) in self.jobs.iter_mut().filter(|(key, _)| keys.contains(key)) {
            job.account.advance(job.cgroup.read(&self.system, node.clone()));
        }
    }
}

impl Source for NodeSource {
    fn wants_processes(&self) -> bool {
        false
    }

    fn sample(&mut self, turns: &[Turn]) {
        for turn in turns {
            if let Some(job) = self.jobs.get_mut(&turn.key) {
                job.has_run |= turn.from < turn.until;
            } else if let Some(process) = turn.processes.first() {
                self.begin(turn.key, process);
            }
        }
        if !turns.is_empty() && Instant::now() >= self.next {
            let before = worked();
            self.advance(&turns.iter().map(|turn| turn.key).collect::<Vec<_>>());
            self.next = Instant::now() + SHORTEST.max((worked() - before) * THRIFT);
        }
    }

    fn take(&mut self, key: u64, profile: &mut Profile) -> bool {
        let is_worth = |job: &Job| job.has_run && job.account.age() >= WORTH_KEEPING;
        if !self.jobs.get(&key).is_some_and(is_worth) {
            return false;
        }
        self.advance(&[key]);
        let Some(job) = self.jobs.get_mut(&key) else { return false };
        job.has_run = false;
        job.account.take(profile)
    }

    fn forget(&mut self, key: u64) {
        self.jobs.remove(&key);
    }
}
