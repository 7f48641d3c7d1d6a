//! The difference between two run times, and whether I/O explains it.

use analysis::Analysis;
use logfile::{NANOS_PER_SECOND, Nanos};
use text::duration;

/// How long a job ran, and for how much of that its slowest rank waited for I/O.
#[derive(Clone, Copy)]
pub struct Times {
    /// The run time.
    pub run: Nanos,
    /// The wait.
    pub waited: Nanos,
}

impl Times {
    /// Those of a job.
    pub fn of(analysis: &Analysis) -> Times {
        Times { run: analysis.run_time, waited: analysis.waited() }
    }

    /// By how much the run time may be off. Darshan's older logs have whole seconds.
    pub fn resolution(self) -> Nanos {
        if self.run.is_multiple_of(NANOS_PER_SECOND) { NANOS_PER_SECOND } else { 0 }
    }
}

/// How much of a change in run time is one in some part of it, such as the wait for I/O.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// Half or more.
    Mostly,
    /// A tenth or more.
    Partly,
    /// Less.
    No,
}

impl Cause {
    /// That of a part with this share of the change.
    pub fn of(share: f64) -> Cause {
        match share {
            0.5.. => Cause::Mostly,
            0.1.. => Cause::Partly,
            _ => Cause::No,
        }
    }

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Cause::Mostly => "mostly",
            Cause::Partly => "partly",
            Cause::No => "no",
        }
    }
}

/// A change from one run to another.
#[derive(Clone, Copy)]
pub struct Gap {
    /// The earlier or usual times.
    pub from: Times,
    /// The others.
    pub to: Times,
}

impl Gap {
    /// The second run time over the first, unless that is zero.
    pub fn factor(self) -> Option<f64> {
        (self.from.run > 0).then(|| self.to.run as f64 / self.from.run as f64)
    }

    /// The share of it that a part of the run accounts for, given that part's two times.
    pub fn share(self, [from, to]: [Nanos; 2]) -> f64 {
        (to as f64 - from as f64) / (self.to.run as f64 - self.from.run as f64)
    }

    /// Whether I/O explains it.
    pub fn cause(self) -> Cause {
        Cause::of(self.share([self.from.waited, self.to.waited]))
    }

    /// The same, as a sentence with its evidence.
    pub fn explanation(self) -> String {
        let verdict = match self.cause() {
            Cause::Mostly => "explains most of that",
            Cause::Partly => "explains part of that",
            Cause::No => "does not explain that",
        };
        let [from, to] = [self.from.waited, self.to.waited].map(duration);
        format!("I/O {verdict}: the wait for it went from {from} to {to}.")
    }
}
