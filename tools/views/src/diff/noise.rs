//! What counts as a change. No two runs take quite the same time, or write quite the same log.

use analysis::{Analysis, Cost};
use logfile::Nanos;

use super::Gap;

// Nothing changes by less.
const LEAST_TIME: Nanos = 10_000_000;
const LEAST_COUNT: u64 = 3;
const LEAST_BYTES: u64 = 1024;

/// What a figure measures, which decides how far it must move.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A fact of the set-up, of which any change counts.
    Exact,
    Count,
    Bytes,
    /// The bytes of one call.
    Size,
    /// Time on the wall clock.
    Wall,
    /// Time summed over ranks and threads.
    Time,
}

pub struct Noise {
    wall: Nanos,
    time: Nanos,
    bytes: u64,
    calls: u64,
}

impl Noise {
    pub fn of(runs: [&Analysis; 2]) -> Noise {
        let most = |of: fn(&Analysis) -> u64| of(runs[0]).max(of(runs[1]));
        let wall = (most(|run| run.run_time) / 50).max(LEAST_TIME);
        Noise {
            wall,
            time: wall.max(most(|run| run.cost().time()) / 20),
            bytes: most(|run| run.cost().bytes()) / 100,
            calls: most(|run| run.cost().calls) / 100,
        }
    }

    /// Whether a figure moved by a tenth, and a time also by a fair part of the job's.
    pub fn is_change(&self, unit: Unit, [a, b]: [u64; 2]) -> bool {
        let floor = match unit {
            Unit::Exact => return a != b,
            Unit::Size => 1,
            Unit::Count => LEAST_COUNT,
            Unit::Bytes => LEAST_BYTES,
            Unit::Wall => self.wall,
            Unit::Time => self.time,
        };
        a.abs_diff(b) >= floor.max(a.max(b).div_ceil(10))
    }

    /// Whether the run time moved by a twentieth.
    pub fn is_gap(&self, Gap { from, to }: Gap) -> bool {
        let floor = from.resolution().max(to.resolution()).max(LEAST_TIME);
        from.run.abs_diff(to.run) > floor.max(from.run.max(to.run) / 20)
    }

    /// How much the change of a file or folder weighs, if it matters to the job: first its time,
    /// where that is more than noise, then its bytes, then its calls.
    pub fn weight(&self, costs: [Cost; 2]) -> Option<[u64; 3]> {
        let moved = |unit, floor: u64, [a, b]: [u64; 2]| {
            if self.is_change(unit, [a, b]) && a.abs_diff(b) >= floor { a.abs_diff(b) } else { 0 }
        };
        let weight = [
            moved(Unit::Time, 0, costs.map(Cost::time)),
            moved(Unit::Bytes, self.bytes, costs.map(Cost::bytes)),
            moved(Unit::Count, self.calls, costs.map(|cost| cost.calls)),
        ];
        (weight != [0; 3]).then_some(weight)
    }
}
