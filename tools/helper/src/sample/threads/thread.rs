//! One thread's time from sample to sample. The kernel keeps its time on a core and in the queue
//! exactly. The rest it was asleep, and only the cause of that is sampled.

use logfile::{NANOS_PER_SECOND, Nanos, Spent, WallTime};

use super::procfs::{Cause, Stat, Task};

/// A thread that has not run for so many samples is read only when its process's time shows that
/// another than the busy ones has.
const COOLING: u32 = 8;
/// The most of the kernel's time that one major fault is taken to cost, with its readahead.
const FAULT_COST: Nanos = 2_000_000;
/// Sleep that no sample has met for this long goes to the last cause that one did.
const PATIENCE: Nanos = NANOS_PER_SECOND / 2;

/// The counted call that a thread is in: its kind, and a number that tells it from the next.
pub type Call = Option<(Spent, u64)>;

/// What a thread has done since the last sample.
#[derive(Default)]
pub struct Step {
    /// Its time on a core outside page faults, and in the queue for one.
    pub running: Nanos,
    pub queued: Nanos,
    /// The kernel's work on its major faults.
    pub faulting: Nanos,
    /// Time that it was asleep or in one long call, with the moment from which on.
    pub held: Option<(Spent, WallTime, Nanos)>,
    /// All of its time on a core.
    pub cpu: Nanos,
}

pub struct Thread {
    task: Task,
    pub stat: Stat,
    scheduled: [Nanos; 2],
    seen: WallTime,
    /// Sleep whose cause is not known yet, and since when. The kernel adds a wait in the queue only
    /// when that ends, so this may be below zero.
    asleep: (i64, WallTime),
    /// Why it was asleep at the last sample, and at the last that found it so.
    pub cause: Option<Cause>,
    last_cause: Cause,
    pub call: Call,
    /// The kernel's time that its faults may still account for.
    fault_credit: Nanos,
    quiet: u32,
    /// When it was last seen to have run.
    pub last_ran: WallTime,
    /// Whether it has taken a major fault while it was watched.
    pub has_faulted: bool,
    /// The share of its latest time in which it was at work.
    pub load: f64,
}

impl Thread {
    /// Starts to watch a thread. One that is younger than `young` is watched from its birth.
    pub fn open(pid: u32, tid: u32, now: WallTime, young: Nanos) -> Option<Thread> {
        let task = Task::open(pid, tid)?;
        let mut stat = task.stat()?;
        let age = sys::clock::since_boot().saturating_sub(stat.start);
        let (mut scheduled, mut seen) =
            (task.scheduled().unwrap_or([stat.user + stat.system, 0]), now);
        if age < young {
            (scheduled, seen) = ([0; 2], WallTime(now.0 - age));
            (stat.user, stat.system, stat.major_faults) = (0, 0, 0);
        }
        Some(Thread {
            task,
            stat,
            scheduled,
            seen,
            asleep: (0, seen),
            cause: None,
            last_cause: Cause::Event,
            call: None,
            fault_credit: 0,
            quiet: 0,
            last_ran: seen,
            has_faulted: false,
            load: 0.0,
        })
    }

    /// When it was last sampled.
    pub fn seen(&self) -> WallTime {
        self.seen
    }

    /// Whether it has run lately.
    pub fn is_warm(&self) -> bool {
        self.quiet < COOLING || self.cause.is_none()
    }

    pub fn children(&self) -> Vec<u32> {
        self.task.children()
    }

    /// Reads it anew, and returns what it has done; none once it has ended. `call` is asked after the
    /// kernel, and only of a thread that has run.
    pub fn read(&mut self, now: WallTime, call: impl FnOnce() -> Call) -> Option<Step> {
        let scheduled = self.task.scheduled();
        if scheduled == Some(self.scheduled) && self.cause.is_some() {
            return Some(self.rest(now));
        }
        let stat = self.task.stat()?;
        let scheduled = scheduled.unwrap_or([stat.user + stat.system, 0]);
        let [cpu, queued] = [0, 1].map(|at| scheduled[at].saturating_sub(self.scheduled[at]));
        let faults = stat.major_faults.saturating_sub(self.stat.major_faults);
        self.fault_credit = self.fault_credit / 2 + faults.saturating_mul(FAULT_COST);
        self.has_faulted |= faults > 0;
        self.cause = self.task.cause(stat.state, self.fault_credit > 0);
        let before = std::mem::replace(&mut self.call, call());

        let system = stat.system.saturating_sub(self.stat.system).min(cpu);
        let faulting = if self.call.is_none() { system.min(self.fault_credit) } else { 0 };
        self.fault_credit -= faulting;
        (self.stat, self.scheduled) = (stat, scheduled);
        (self.quiet, self.last_ran) =
            if cpu > 0 { (0, now) } else { (self.quiet + 1, self.last_ran) };
        if faults > 0 && self.cause.is_none() {
            self.last_cause = Cause::Fault;
        }
        // All of the time in a call that goes on from the last sample is that call's.
        if self.call.is_some() && self.call == before {
            return Some(Step { cpu, ..self.pass(now, 0, true) });
        }
        let step = self.pass(now, cpu + queued, self.cause.is_some());
        Some(Step { running: cpu - faulting, queued, faulting, cpu, ..step })
    }

    /// The step of a thread that is known not to have run.
    pub fn rest(&mut self, now: WallTime) -> Step {
        self.quiet = self.quiet.saturating_add(1);
        self.pass(now, 0, self.cause.is_some())
    }

    /// Goes on to `now`, given the time for which it was `awake`. If it `is_held` just now, all its
    /// sleep since it was last found so is put down to the same cause.
    fn pass(&mut self, now: WallTime, awake: Nanos, is_held: bool) -> Step {
        let elapsed = now.since(std::mem::replace(&mut self.seen, now));
        self.asleep.0 = (self.asleep.0 + elapsed as i64 - awake as i64).max(-(PATIENCE as i64));
        self.last_cause = self.cause.unwrap_or(self.last_cause);
        let spent = match (self.call.filter(|_| is_held), self.last_cause) {
            (Some((kind, _)), _) => kind.as_sampled(),
            (None, Cause::Fault) => Spent::FAULTING,
            (None, Cause::Storage) => Spent::IN_FILES,
            (None, Cause::Timer) => Spent::SLEEPING,
            (None, Cause::Child | Cause::Event) => Spent::WAITING,
        };
        let is_at_work = is_held && !matches!(spent, Spent::WAITING | Spent::SLEEPING);
        let share = if is_at_work { 1.0 } else { (awake as f64 / elapsed.max(1) as f64).min(1.0) };
        self.load += (share - self.load) * (elapsed as f64 / PATIENCE as f64).min(1.0);
        let (amount, since) = self.asleep;
        if amount <= 0 {
            self.asleep.1 = now;
        } else if is_held || now.since(since) > PATIENCE {
            self.asleep = (0, now);
            return Step { held: Some((spent, since, amount as Nanos)), ..Step::default() };
        }
        Step::default()
    }
}
