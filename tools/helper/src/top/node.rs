//! Looking at the node's spools, and turning two looks into rates.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use delivery::spool::{self, Running, Spool};
use job::settings::Settings;
use logfile::{
    Job, Kind, Layer, Nanos, Operation, Profile, Rank, Record, Row, Table, UnfinishedCall, WallTime,
};
use secrets::Secrets;
use sys::clock::{self, Anchor};

use super::flow::Flow;
use super::stuck::Inquirer;
use super::users;

/// How many of the busiest files a job lists.
const FILES: usize = 20;

/// A running job, as far as it is on this node.
pub struct JobView {
    pub job: Job,
    pub age: Nanos,
    pub processes: usize,
    pub flow: Flow,
    pub ranks: BTreeMap<Rank, Flow>,
    /// The files that were in use since the last look, busiest first.
    pub files: Vec<(Vec<u8>, Layer, Flow)>,
    /// Oldest first.
    pub calls: Vec<Call>,
}

/// A call that has not returned.
pub struct Call {
    pub noted: UnfinishedCall,
    pub age: Nanos,
    /// Its file; or several, where that many threads of its process are in such a call; or none.
    pub files: BTreeSet<Vec<u8>>,
    segment: String,
    secrets: Secrets,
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

    /// The running jobs, busiest first.
    pub fn look(&mut self) -> Vec<JobView> {
        let mut jobs = self.read_spools();
        self.name_files(jobs.iter_mut().flat_map(|job| &mut job.calls));
        jobs.sort_by_key(|view| (Reverse(view.flow.activity()), view.job.start));
        jobs
    }

    fn read_spools(&mut self) -> Vec<JobView> {
        let (start, mut before, mut jobs) =
            (Instant::now(), std::mem::take(&mut self.earlier), vec![]);
        users::each_spool(&self.settings.clone(), |spool| {
            let keys = spool::open_jobs(spool).into_iter();
            jobs.extend(keys.filter_map(|key| self.read_job(spool, key, &mut before)));
        });
        self.last_look = start;
        jobs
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
        let (files, calls) = (busiest(files), self.long_calls(running, now, &jobs.secrets));
        Some(JobView { job, age, processes, flow, ranks, files, calls })
    }

    fn long_calls(&self, processes: Vec<Running>, now: WallTime, secrets: &Secrets) -> Vec<Call> {
        let mut calls = Vec::new();
        for Running { segment, calls: noted, seen } in processes {
            for noted in noted.into_iter().filter(|call| seen.since(call.start) >= self.long) {
                let files = [noted.file.clone()].into_iter().filter(|it| !it.is_empty()).collect();
                calls.push(Call {
                    age: now.since(noted.start),
                    files,
                    segment: segment.clone(),
                    secrets: secrets.clone(),
                    noted,
                });
            }
        }
        calls.sort_by_key(|call| Reverse(call.age));
        calls
    }

    fn name_files<'a>(&mut self, calls: impl Iterator<Item = &'a mut Call>) {
        let is_on_path = |call: &&mut Call| {
            call.files.is_empty()
                && matches!(call.noted.operation, Operation::OPEN | Operation::METADATA)
        };
        let calls: Vec<_> = calls.filter(is_on_path).collect();
        let process = |call: &Call| (call.noted.pid, call.segment.clone());
        let asked: BTreeSet<_> = calls.iter().map(|call| process(call)).collect();
        let found = BTreeMap::from_iter(self.inquirer.ask(asked.into_iter().collect()));
        for call in calls {
            let paths = found.get(&process(call)).into_iter().flatten();
            let fitting = paths.filter(|(operation, _)| *operation == call.noted.operation);
            let masked = |mut path| {
                call.secrets.mask_name(&mut path);
                path
            };
            call.files = fitting.map(|(_, path)| masked(path.clone())).collect();
        }
    }
}

type Files = BTreeMap<(Vec<u8>, Layer), Flow>;

/// Adds the rates of the records that changed. Both tables are in one order.
fn add_files(files: &mut Files, old: &Table<Record>, new: &Table<Record>, seconds: f64) {
    let mut old = old.iter().peekable();
    for mut record in new.iter().filter(|record| record.kind != Kind::EXCLUDED) {
        while old.next_if(|old| old.order(&record).is_lt()).is_some() {}
        let before = old.next_if(|old| old.order(&record).is_eq()).map(|old| old.counters);
        let flow = Flow::of([(record.layer, before.as_ref(), &record.counters)], seconds);
        if flow.activity() != (0, 0) {
            if record.kind.is_pooled() && record.layer != Layer::NETWORK {
                record.name.extend(b"/...");
            }
            files.entry((record.name, record.layer)).or_default().add(&flow);
        }
    }
}

/// Each file in its busiest layer.
fn busiest(files: Files) -> Vec<(Vec<u8>, Layer, Flow)> {
    let mut files: Vec<_> =
        files.into_iter().map(|((name, layer), of)| (name, layer, of)).collect();
    files.sort_by_key(|(.., flow)| Reverse(flow.activity()));
    let mut names = BTreeSet::new();
    files.into_iter().filter(|(name, ..)| names.insert(name.clone())).take(FILES).collect()
}
