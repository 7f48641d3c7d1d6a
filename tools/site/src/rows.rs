//! Jobs, hours and load, added up by user, account, program, mount or finding.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::hours::Hours;
use crate::logs::{Load, Log, Logs};
use crate::names::Name;

/// The key of the hours that were lost to I/O in which no rule finds a fault.
pub const NO_FINDING: &str = "(no finding)";
/// How many jobs are worth a call, and how many users are named for each file system.
pub const MOST: usize = 10;

/// What a row stands for.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    User,
    Account,
    Partition,
    Program,
    Mount,
    Finding,
}

impl By {
    /// Its name in JSON, and as a heading.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            By::User => ("user", "User"),
            By::Account => ("account", "Account"),
            By::Partition => ("partition", "Partition"),
            By::Program => ("program", "Program"),
            By::Mount => ("mount", "File system"),
            By::Finding => ("finding", "Finding"),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub jobs: u64,
    pub hours: Hours,
    pub load: Load,
    /// A job's logs come one after the other, so this is enough to count each job once.
    last_job: Option<Name>,
}

impl Sum {
    fn add(&mut self, part: Part<'_>) {
        self.jobs += u64::from(self.last_job.replace(part.log.job) != Some(part.log.job));
        self.hours.add(part.hours, part.lost_share);
        self.load.add(part.load);
    }
}

/// What one log adds to one row.
#[derive(Clone, Copy)]
struct Part<'a> {
    log: &'a Log,
    hours: Hours,
    lost_share: f64,
    load: Load,
}

pub type Row = (String, Sum);

/// One of the jobs that lost most.
pub struct Call {
    /// Its log that lost most.
    pub log: u32,
    pub sum: Sum,
    pub finding: Option<Name>,
}

/// A file system's totals, and its heaviest users.
pub struct FileSystem {
    pub mount: Name,
    pub sum: Sum,
    pub by_bytes: Vec<Row>,
    pub by_calls: Vec<Row>,
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

fn sums<'a, K: Hash + Eq>(parts: impl Iterator<Item = (K, Part<'a>)>) -> FxHashMap<K, Sum> {
    let mut sums = FxHashMap::<K, Sum>::default();
    parts
        .filter(|(_, part)| part.log.counts)
        .for_each(|(key, part)| sums.entry(key).or_default().add(part));
    sums
}

/// The logs, with the hours of each.
#[derive(Clone, Copy)]
pub struct Costs<'a>(pub &'a Logs, pub &'a [Hours]);

impl<'a> Costs<'a> {
    fn whole(self, place: usize) -> Part<'a> {
        let log = &self.0.all[place];
        Part { log, hours: self.1[place], lost_share: 1.0, load: log.load }
    }

    fn wholes(self, places: Range<usize>) -> impl Iterator<Item = Part<'a>> {
        places.map(move |place| self.whole(place))
    }

    /// A log's wait for files is shared among its mounts by its time on each.
    fn by_mount(self) -> impl Iterator<Item = (Name, Part<'a>)> {
        self.0.uses.chunk_by(|a, b| a.log == b.log).flat_map(move |uses| {
            let whole = self.whole(uses[0].log as usize);
            let time: f64 = uses.iter().map(|it| it.time).sum();
            let for_files = share(whole.log.io_wait, whole.log.lost);
            uses.iter().map(move |it| {
                (
                    it.mount,
                    Part { lost_share: for_files * share(it.time, time), load: it.load, ..whole },
                )
            })
        })
    }

    fn by_finding(self, places: Range<usize>) -> impl Iterator<Item = (Name, Part<'a>)> {
        let (faults, none) = (&self.0.faults, self.0.names.add(NO_FINDING.as_bytes()));
        let mut rest = &faults[faults.partition_point(|it| (it.log as usize) < places.start)..];
        places.flat_map(move |place| {
            let own;
            (own, rest) =
                rest.split_at(rest.iter().take_while(|it| it.log as usize == place).count());
            let whole = self.whole(place);
            let unexplained = whole.log.lost - own.iter().map(|it| it.lost).sum::<f64>();
            // Less than a microsecond is what rounding leaves.
            let unexplained = (unexplained > 1e-6).then_some((none, unexplained));
            (own.iter().map(|it| (it.code, it.lost)).chain(unexplained)).map(move |(code, lost)| {
                (code, Part { lost_share: share(lost, whole.log.lost), ..whole })
            })
        })
    }

    pub fn total(self) -> Sum {
        sums(self.wholes(0..self.1.len()).map(|part| ((), part))).remove(&()).unwrap_or_default()
    }

    /// The rows that lost most come first.
    pub fn rows(self, by: By) -> Vec<Row> {
        let all = 0..self.1.len();
        let of_log =
            |key: fn(&Log) -> Name| sums(self.wholes(all.clone()).map(|it| (key(it.log), it)));
        let sums = match by {
            By::User => of_log(|log| log.user),
            By::Account => of_log(|log| log.account),
            By::Partition => of_log(|log| log.partition),
            By::Program => of_log(|log| log.program),
            By::Mount => sums(self.by_mount()),
            By::Finding => sums(self.by_finding(all.clone())),
        };
        let mut rows: Vec<_> =
            sums.into_iter().map(|(key, sum)| (self.0.names.text(key), sum)).collect();
        rows.sort_by(|a, b| {
            b.1.hours.lost().total_cmp(&a.1.hours.lost()).then_with(|| a.0.cmp(&b.0))
        });
        rows
    }

    /// The one that moved most comes first.
    pub fn file_systems(self) -> Vec<FileSystem> {
        let mut users = FxHashMap::<Name, Vec<Row>>::default();
        for ((mount, user), sum) in
            sums(self.by_mount().map(|(mount, it)| ((mount, it.log.user), it)))
        {
            users.entry(mount).or_default().push((self.0.names.text(user), sum));
        }
        let file_system = |(mount, sum)| {
            let mut rows = users.remove(&mount).unwrap_or_default();
            let mut top = |of: fn(Load) -> u64| {
                rows.sort_by(|a, b| of(b.1.load).cmp(&of(a.1.load)).then_with(|| a.0.cmp(&b.0)));
                rows.iter().take(MOST).filter(|row| of(row.1.load) > 0).cloned().collect()
            };
            FileSystem {
                mount,
                sum,
                by_bytes: top(Load::bytes),
                by_calls: top(|it| it.metadata_calls),
            }
        };
        let mut all: Vec<_> = sums(self.by_mount()).into_iter().map(file_system).collect();
        all.sort_by_key(|it| {
            std::cmp::Reverse((it.sum.load.bytes(), it.sum.load.metadata_calls, it.mount))
        });
        all
    }

    /// The jobs that lost most.
    pub fn calls(self) -> Vec<Call> {
        let lost =
            |job: Range<usize>| (self.1[job.clone()].iter().map(|it| it.lost()).sum::<f64>(), job);
        let jobs = self.0.jobs().filter(|job| self.0.all[job.start].counts);
        let mut jobs: Vec<_> = jobs.map(lost).filter(|it| it.0 > 0.0).collect();
        jobs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let none = self.0.names.add(NO_FINDING.as_bytes());
        let call = |(_, job): (f64, Range<usize>)| {
            let mut sum = Sum::default();
            self.wholes(job.clone()).for_each(|part| sum.add(part));
            let findings = sums(self.by_finding(job.clone())).into_iter();
            let findings = findings.filter(|(code, sum)| *code != none && sum.hours.lost() > 0.0);
            let finding = findings.max_by(|a, b| a.1.hours.lost().total_cmp(&b.1.hours.lost()));
            let log = job.clone().max_by(|&a, &b| self.1[a].lost().total_cmp(&self.1[b].lost()));
            Call { log: log.unwrap_or(job.start) as u32, sum, finding: finding.map(|it| it.0) }
        };
        jobs.into_iter().take(MOST).map(call).collect()
    }
}
