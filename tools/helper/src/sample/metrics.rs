//! The metrics of this user's running jobs, for the service.
//!
//! They are read from the spool by a thread of their own, so they also cover a job that another
//! helper serves, and go on while a save waits for a file system that hangs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use analysis::{GpuUse, Mounts};
use delivery::spool::{self, Spool};
use logfile::{CallKind, Calls, Job, NANOS_PER_SECOND, Nanos, Profile, Table};

use super::link::Link;
use crate::messages::{BUCKET_POWERS, Metric, Series, ToService, Value};
use crate::stuck::{self, Call, Inquirer};
use crate::system::worked;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A look waits so many times as long as it worked.
const THRIFT: u32 = 200;
/// A call counts as stuck once it has lasted this long.
const STUCK: Nanos = 10 * NANOS_PER_SECOND;
/// A job's series stay this long after it was last seen, which bridges the gap between two steps.
const LINGER: Duration = Duration::from_secs(5);

type Values = BTreeMap<Series, Value>;

/// The counters of all jobs. They only grow, though a job's steps and processes come and go.
#[derive(Clone, Default)]
pub struct Totals(Arc<Mutex<Jobs>>);

/// By id, each with the time at which it was last seen.
type Jobs = BTreeMap<String, (Instant, Values)>;

impl Totals {
    fn lock(&self) -> MutexGuard<'_, Jobs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the job with this id runs, and what it has added.
    pub fn add(&self, job: String, growth: impl IntoIterator<Item = (Series, Value)>) {
        let mut jobs = self.lock();
        let (seen, values) = jobs.entry(job).or_insert_with(|| (Instant::now(), Values::new()));
        *seen = Instant::now();
        growth.into_iter().for_each(|(series, value)| add(values, series, value));
    }

    fn of_jobs_since(&self, start: Instant) -> Values {
        let mut jobs = self.lock();
        jobs.retain(|_, (seen, _)| *seen + LINGER >= start);
        jobs.values().flat_map(|(_, values)| values.clone()).collect()
    }
}

fn add(values: &mut Values, series: Series, value: Value) {
    let all = values.entry(series).or_default();
    *all = all.with(value, u64::saturating_add);
}

/// Reports the jobs in `spools` now and then, for as long as the service listens.
pub fn start(spools: Vec<Spool>, totals: Totals, link: Arc<Link>) -> io::Result<()> {
    let mut reader =
        Reader { spools, totals, earlier: BTreeMap::new(), inquirer: Inquirer::default() };
    let report = move || {
        let mut before = worked();
        while link.send(&ToService::Metrics(reader.look().into_iter().collect())) {
            let cost = worked() - mem::replace(&mut before, worked());
            thread::sleep((cost * THRIFT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            before = worked();
        }
    };
    thread::Builder::new().spawn(report).map(drop)
}

/// What was seen of one key in one spool.
struct Earlier {
    /// Its id. A process tree's is that of its command, which could change.
    id: String,
    /// The counters of each of its folders, and of its GPUs under the empty name.
    counters: BTreeMap<String, Values>,
}

struct Reader {
    spools: Vec<Spool>,
    totals: Totals,
    earlier: BTreeMap<(usize, u64), Earlier>,
    inquirer: Inquirer,
}

impl Reader {
    fn look(&mut self) -> Values {
        let (start, mut before) = (Instant::now(), mem::take(&mut self.earlier));
        let (mut gauges, mut stuck) = (Values::new(), Vec::new());
        for (at, spool) in self.spools.iter().enumerate() {
            for key in spool::open_jobs(spool) {
                let mut earlier = before.remove(&(at, key));
                if let Some((id, processes, calls)) = read(spool, key, &mut earlier, &self.totals) {
                    add(&mut gauges, plain(Metric::Processes, &id), Value::of(processes));
                    stuck.extend(calls.into_iter().map(|call| (id.clone(), call)));
                }
                self.earlier.extend(earlier.map(|earlier| ((at, key), earlier)));
            }
        }
        stuck::name_files(&mut self.inquirer, stuck.iter_mut().map(|(_, call)| call));
        let node = Job {
            mounts: if stuck.is_empty() { [].into() } else { job::mounts() },
            ..Job::default()
        };
        let mounts = Mounts::of(&node);
        for (id, call) in stuck {
            let mut paths = call.files.iter().map(|name| mounts.holding(name).map(|it| &it.path));
            let mount = paths.next().filter(|first| paths.all(|other| other == *first)).flatten();
            let series = |metric| Series {
                mount: Some(mount.cloned().unwrap_or_default()),
                ..plain(metric, &id)
            };
            add(&mut gauges, series(Metric::StuckCalls), Value::of(1));
            let oldest = gauges.entry(series(Metric::StuckTime)).or_default();
            oldest.amount = oldest.amount.max(call.age);
        }
        gauges.extend(self.totals.of_jobs_since(start));
        gauges
    }
}

fn plain(metric: Metric, job: &str) -> Series {
    Series { metric, job: job.into(), mount: None, operation: None }
}

/// The series of a job for one kind of call on one mount.
pub fn on_mount(metric: Metric, job: &str, mount: &[u8], kind: CallKind) -> Series {
    Series { mount: Some(mount.into()), operation: Some(kind.0), ..plain(metric, job) }
}

/// Adds what a job has done since it was seen `earlier` to the `totals`. If it runs, this returns
/// its id, the number of its processes and its stuck calls.
fn read(
    spool: &Spool,
    key: u64,
    earlier: &mut Option<Earlier>,
    totals: &Totals,
) -> Option<(String, u64, Vec<Call>)> {
    let (mut loads, mut profiles, mut running) = (Vec::new(), Vec::new(), Vec::new());
    for view in spool::live_view(spool, key) {
        running.extend(view.running);
        if let Some(mut profile) = view.profile {
            loads.push((view.folder, mem::take(&mut profile.loads)));
            profiles.push(Profile { records: Table::default(), ..profile });
        }
    }
    let profile = Profile::merge_all(profiles).filter(|_| !running.is_empty())?;
    let Earlier { id, counters } =
        earlier.get_or_insert_with(|| Earlier { id: profile.job.id(), counters: BTreeMap::new() });
    let mut growth = Values::new();
    // A count falls when ended processes are taken out of the spool, and then starts anew.
    let mut advance = |folder, now: Values| {
        let before: &mut Values = counters.entry(folder).or_default();
        for (series, value) in &now {
            let was = before.get(series).copied().unwrap_or_default();
            add(&mut growth, series.clone(), value.with(was, u64::saturating_sub));
        }
        *before = now;
    };
    for (folder, loads) in loads {
        let mut now = Values::new();
        for (mount, load) in &loads.0 {
            for (&kind, calls) in &load.0 {
                let (calls, series) =
                    (calls.total(), |metric| on_mount(metric, id, &mount.path, kind));
                add(&mut now, series(Metric::CallDuration), histogram(&calls));
                if [CallKind::READ, CallKind::WRITE].contains(&kind) {
                    add(&mut now, series(Metric::Bytes), Value::of(calls.bytes));
                }
            }
        }
        advance(folder, now);
    }
    if let Some(gpus) = GpuUse::of(&profile).and_then(|of| of.total()) {
        let series = [Metric::GpuSampled, Metric::GpuIdle, Metric::GpuLost].map(|it| plain(it, id));
        let times = [gpus.sampled, gpus.idle, gpus.owed].map(Value::of);
        advance(String::new(), series.clone().into_iter().zip(times).collect());
        // The estimate of what is owed moves when bins widen, which must not pass for a loss.
        let idle = growth[&series[1]];
        growth.entry(series[2].clone()).and_modify(|lost| *lost = lost.with(idle, u64::min));
    }
    totals.add(id.clone(), growth);
    let processes = running.len() as u64;
    let mut calls = stuck::calls(running, STUCK, &profile.secrets);
    calls.retain(|call| call.noted.layer.reaches_kernel());
    Some((id.clone(), processes, calls))
}

fn histogram(calls: &Calls) -> Value {
    let mut value = Value::of(calls.time);
    for (power, &count) in calls.latencies.counts().iter().enumerate() {
        let bucket = &mut value.buckets[BUCKET_POWERS.partition_point(|&end| end <= power)];
        *bucket = bucket.saturating_add(count);
    }
    value
}
