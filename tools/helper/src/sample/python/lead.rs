//! One lead thread, which may be a Python's: finding that out, and sampling it.

use std::time::{Duration, Instant};

use logfile::{
    Doing, Nanos, Operation, Phase, PhaseSource, RankPhases, Sample, SampledTime, Spent, Unread,
    WallTime,
};

use super::frames::Place;
use super::interpreter::{self, Interpreter};
use crate::sample::threads::{Cause, Lead, Task};

/// The pause before a process is looked at again. It doubles each time.
const FIRST_RETRY: Duration = Duration::from_millis(40);
const LAST_RETRY: Duration = Duration::from_secs(120);
/// An interpreter that is starting cannot be read yet, and may not have named the helper.
const ATTEMPTS: u32 = 4;
/// A stack may change while it is read, but not so many times in a row.
const FAILURES: u32 = 16;

/// What one sample has shown.
#[derive(Clone)]
struct Seen {
    sample: Sample,
    is_asleep: bool,
    file: Vec<u8>,
}

/// A Python that is being read.
struct Reading {
    interpreter: Interpreter,
    task: Task,
    /// The last sample, with its moment and the thread's scheduled times at that.
    last: Option<(Seen, WallTime, Option<[Nanos; 2]>)>,
    failures: u32,
}

pub struct Follower {
    pub lead: Lead,
    reading: Option<Reading>,
    /// The phase of the last sample that was not of an import.
    visiting: Vec<u8>,
    attempts: u32,
    next_attempt: Instant,
    /// Why it cannot be read, if it is a Python.
    pub unread: Option<Unread>,
    /// The samples since they were last taken.
    pub samples: RankPhases,
}

impl Follower {
    pub fn new(lead: Lead) -> Follower {
        let (reading, visiting, attempts, unread, samples) = Default::default();
        Follower {
            lead,
            reading,
            visiting,
            attempts,
            next_attempt: Instant::now(),
            unread,
            samples,
        }
    }

    /// When its interpreter is next to be looked for, unless that has been found.
    pub fn next_attempt(&self) -> Option<Instant> {
        self.reading.is_none().then_some(self.next_attempt)
    }

    /// Looks for its interpreter. A program that is no Python may load one later.
    pub fn attach(&mut self) {
        let Lead { pid, tid, .. } = self.lead;
        let is_python = interpreter::has_python(pid) == Some(true);
        self.attempts += 1;
        let doublings = if is_python { self.attempts - 1 } else { 2 * self.attempts };
        self.next_attempt =
            Instant::now() + (FIRST_RETRY * (1 << doublings.min(12))).min(LAST_RETRY);
        match is_python.then(|| Interpreter::attach(pid)).zip(Task::open(pid, tid)) {
            Some((Ok(interpreter), task)) => {
                self.reading = Some(Reading { interpreter, task, last: None, failures: 0 });
            }
            Some((Err(why), _)) if self.attempts >= ATTEMPTS => self.unread = Some(why),
            _ => {}
        }
    }

    /// Takes a sample. The time since the last goes half to each.
    pub fn sample(&mut self) {
        let Some(reading) = &mut self.reading else { return };
        let (now, scheduled) = (sys::clock::Anchor::now().wall, reading.task.scheduled());
        let seen = match &reading.last {
            // A thread that has not run is where it was.
            Some((seen, _, then)) if scheduled.is_some() && scheduled == *then => {
                Some(seen.clone())
            }
            _ => reading.look(&self.lead).or_else(|| reading.look(&self.lead)),
        };
        let Some(seen) = seen else {
            reading.failures += 1;
            if reading.failures >= FAILURES {
                self.reading = None;
                self.unread =
                    self.unread.or((self.attempts >= ATTEMPTS).then_some(Unread::UNKNOWN_VERSION));
            }
            return;
        };
        (reading.failures, self.unread) = (0, None);
        let last = reading.last.replace((seen.clone(), now, scheduled));
        let middle = WallTime(last.as_ref().map_or(now.0, |(_, then, _)| then.0.midpoint(now.0)));
        if let Some((last, then, _)) = &last {
            self.credit(last, (*then, middle), 0, 0);
        }
        // An import within a phase does not end the visit.
        let phase = &seen.sample.phase;
        let is_new = match phase == Phase::IMPORTS {
            true => last.is_none_or(|(last, ..)| last.sample.phase != *phase),
            false => std::mem::replace(&mut self.visiting, phase.clone()) != *phase,
        };
        self.credit(&seen, (middle, now), 1, is_new.into());
    }

    fn credit(
        &mut self,
        seen: &Seen,
        (from, until): (WallTime, WallTime),
        samples: u64,
        visits: u64,
    ) {
        let time = until.since(from);
        let (asleep, file) = (if seen.is_asleep { time } else { 0 }, seen.file.clone());
        let line = self.samples.lines.entry(seen.sample.clone()).or_default();
        line.merge(&SampledTime { samples, time, asleep, file });
        if !seen.sample.phase.is_empty() {
            let key = (PhaseSource::SAMPLED, seen.sample.phase.clone());
            let phase = self.samples.phases.entry(key).or_default();
            phase.count += visits;
            phase.extend(from, until);
        }
    }
}

impl Reading {
    fn look(&mut self, lead: &Lead) -> Option<Seen> {
        let state = self.task.stat()?.state;
        let cause = self.task.cause(state, false);
        let call = lead.live.as_ref().and_then(|live| live.noted_call_of(lead.tid));
        let place = Place::of(&self.interpreter.stack(lead.tid)?);
        let doing = match (call.as_ref().map(|call| (call.0.spends(), call.1)), cause) {
            (Some((Spent::FILES, Operation::READ)), _) => Doing::READING,
            (Some((Spent::FILES, Operation::WRITE)), _) => Doing::WRITING,
            (Some((Spent::FILES, Operation::SYNC)), _) => Doing::SYNCING,
            (Some((Spent::FILES, _)), _) | (None, Some(Cause::Storage)) => Doing::METADATA,
            (Some((Spent::NETWORK, _)), _) => Doing::NETWORK,
            (Some((_, Operation::COPY)), _) => Doing::COPYING,
            (_, Some(Cause::Fault)) => Doing::PAGE_FAULT,
            (_, Some(_)) => Doing::WAITING,
            (_, None) => Doing::COMPUTING,
        };
        // No frame tells of a read from a pipe.
        let is_piped = || doing == Doing::WAITING && place.is_in_own_code && self.task.reads_pipe();
        let phase = place.phase.or_else(|| is_piped().then_some(Phase::INPUT));
        Some(Seen {
            sample: Sample { phase: phase.unwrap_or_default().into(), doing, line: place.line },
            is_asleep: cause.is_some(),
            file: call.map(|call| call.2).unwrap_or_default(),
        })
    }
}
