//! Looking at the node's spools, and turning two looks into rates.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use delivery::spool::{self, Spool};
use job::settings::Settings;
use logfile::{Job, Nanos, Profile, Rank};
use sys::clock::{self, Anchor};

use super::files::{FileView, add_files, busiest};
use super::flow::Flow;
use super::users;
use crate::stuck::{self, Call, Inquirer};

/// A running job, as far as it is on this node.
pub struct JobView {
    pub job: Job,
    pub age: Nanos,
    pub processes: usize,
    pub flow: Flow,
    pub ranks: BTreeMap<Rank, Flow>,
    /// The files that were in use since the last look, busiest first.
    pub files: Vec<FileView>,
    /// Oldest first.
    pub calls: Vec<Call>,
}

/// What one look at the node found.
pub struct Look {
    /// The running jobs, busiest first.
    pub jobs: Vec<JobView>,
    /// How many other users have a spool that this one may not read.
    pub unread: usize,
}

/// What a folder of the spool held, and when.
struct Earlier {
    at: Instant,
    profile: Profile,
}

/// A spool's path, a job's key and a folder of that job.
type Place = (String, u64, String);

pub struct Node {
    settings: Settings,
    /// Calls that have lasted this long are listed.
    long: Nanos,
    last_look: Instant,
    earlier: BTreeMap<Place, Earlier>,
    inquirer: Inquirer,
}

impl Node {
    /// Takes the first look, which the next one's rates count from.
    pub fn new(settings: Settings, long: Nanos) -> Node {
        clock::start();
        let (last_look, earlier) = (Instant::now(), BTreeMap::new());
        let mut node = Node { settings, long, last_look, earlier, inquirer: Inquirer::default() };
        node.read_spools();
        node
    }

    pub fn look(&mut self) -> Look {
        let Look { mut jobs, unread } = self.read_spools();
        stuck::name_files(&mut self.inquirer, jobs.iter_mut().flat_map(|job| &mut job.calls));
        jobs.sort_by_key(|view| (Reverse(view.flow.activity()), view.job.start));
        Look { jobs, unread }
    }

    fn read_spools(&mut self) -> Look {
        let (start, mut before, mut jobs) =
            (Instant::now(), std::mem::take(&mut self.earlier), vec![]);
        let unread = users::each_spool(&self.settings.clone(), |spool| {
            let keys = spool::open_jobs(spool).into_iter();
            jobs.extend(keys.filter_map(|key| self.read_job(spool, key, &mut before)));
        });
        self.last_look = start;
        Look { jobs, unread }
    }

    fn read_job(
        &mut self,
        spool: &Spool,
        key: u64,
        before: &mut BTreeMap<Place, Earlier>,
    ) -> Option<JobView> {
        let mut jobs = Profile::default();
        let (mut ranks, mut files) = (BTreeMap::<_, Flow>::new(), BTreeMap::new());
        let (mut running, mut at) = (Vec::new(), Instant::now());
        for live_view in spool::live_view(spool, key) {
            let place = (spool.path(), key, live_view.folder);
            // All that a new folder holds was done since the last look.
            let blank = || Earlier { at: self.last_look, profile: Profile::default() };
            let old = before.remove(&place).unwrap_or_else(blank);
            let new = live_view.profile.map(|profile| Earlier { at, profile });
            let (now, seconds) = (new.as_ref().unwrap_or(&old), (at - old.at).as_secs_f64());
            if !now.profile.ranks.is_empty() {
                let (job, secrets) = (now.profile.job.clone(), now.profile.secrets.clone());
                let job = Profile { job, secrets, ..Profile::default() };
                if ranks.is_empty() { jobs = job } else { jobs.merge(job) }
            }
            for (rank, flow) in Flow::of_ranks(&old.profile, &now.profile, seconds) {
                ranks.entry(rank).or_default().add(&flow);
            }
            add_files(&mut files, &old.profile.records, &now.profile.records, seconds);
            self.earlier.insert(place, new.unwrap_or(old));
            running.extend(live_view.running);
            at = Instant::now();
        }
        if running.is_empty() || ranks.is_empty() {
            return None;
        }
        let (now, job, mut flow) = (Anchor::now().wall, jobs.job, Flow::default());
        ranks.values().for_each(|of| flow.add(of));
        let (age, processes) = (now.since(job.start), running.len());
        let (files, calls) = (busiest(files), stuck::calls(running, self.long, &jobs.secrets));
        Some(JobView { job, age, processes, flow, ranks, files, calls })
    }
}
