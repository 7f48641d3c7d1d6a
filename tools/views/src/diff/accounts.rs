//! The time accounts of two runs side by side, and the part that explains a change of run time.

use analysis::Analysis;
use analysis::time::{Account, Part};
use logfile::{Nanos, Rank};
use text::duration;

use super::gap::{Cause, Gap};
use super::noise::{Noise, Unit};
use crate::time::{OF_WORKERS, capitalised};

/// One part of both accounts.
#[derive(Clone, Copy)]
pub struct Row {
    /// The part.
    pub part: Part,
    /// Its name in prose.
    pub label: &'static str,
    /// Its time in each run.
    pub times: [Nanos; 2],
    /// Whether those differ by more than noise.
    pub changed: bool,
}

/// The accounts of each run's rank that lost most.
pub struct Accounts {
    pub ranks: [Rank; 2],
    pub parts: [Row; Part::ALL.len()],
    /// The waiting for workers, by what those did meanwhile.
    pub workers: [Row; OF_WORKERS.len()],
}

/// The part that moved furthest in the direction in which the run time did.
pub struct Reason {
    /// That part.
    pub row: Row,
    /// How much of the change it is.
    pub extent: Cause,
    /// If that is the waiting for workers, the same among their parts.
    pub of_workers: Option<Row>,
}

impl Accounts {
    /// Nothing unless both runs have an account.
    pub fn of(runs: [&Analysis; 2], noise: &Noise) -> Option<Accounts> {
        let both = [runs[0].time()?, runs[1].time()?];
        Some(Accounts::judged(both, |times| noise.is_change(Unit::Wall, times)))
    }

    fn judged(both: [(Rank, Account); 2], is_change: impl Fn([Nanos; 2]) -> bool) -> Accounts {
        let row = |part, label, of: &dyn Fn(&Account) -> Nanos| {
            let times = both.each_ref().map(|(_, account)| of(account));
            Row { part, label, times, changed: is_change(times) }
        };
        Accounts {
            ranks: both.map(|(rank, _)| rank),
            parts: Part::ALL.map(|part| row(part, part.title(), &|of| of.parts[part])),
            workers: OF_WORKERS.map(|(part, label)| row(part, label, &|of| of.workers[part])),
        }
    }

    /// Nothing if no part explains much, as when the change lies before the rank's start.
    pub fn reason(&self, gap: Gap) -> Option<Reason> {
        let furthest = |rows: &[Row]| {
            let share = |row: &Row| gap.share(row.times);
            rows.iter().copied().max_by(|a, b| share(a).total_cmp(&share(b)))
        };
        let row = furthest(&self.parts)?;
        let extent = Cause::of(gap.share(row.times));
        let of_workers = furthest(&self.workers).filter(|_| row.part == Part::Workers);
        (extent != Cause::No).then_some(Reason { row, extent, of_workers })
    }
}

impl Reason {
    /// That of a `gap` between two runs with these accounts.
    pub fn of(gap: Gap, accounts: [Account; 2]) -> Option<Reason> {
        Accounts::judged(accounts.map(|of| (Rank(0), of)), |[a, b]| a != b).reason(gap)
    }

    /// As sentences with their evidence, which name the wait for I/O too if that is behind it.
    pub fn explanation(&self, gap: Gap) -> String {
        let [from, to] = self.row.times.map(duration);
        let amount = if self.extent == Cause::Mostly { "most" } else { "part" };
        let title = capitalised(self.row.label);
        let is_io = gap.cause() != Cause::No;
        let sentence = match self.row.part {
            Part::Files if is_io => return gap.explanation(),
            Part::Other => format!(
                "{} of that is time asleep or unexplained: it went from {from} to {to}",
                capitalised(amount)
            ),
            Part::Files | Part::PageFaults => {
                format!("{title} explain {amount} of that: their time went from {from} to {to}")
            }
            _ => format!("{title} explains {amount} of that: it went from {from} to {to}"),
        };
        let detail =
            self.of_workers.map(|row| format!(", above all while they were {}", row.label));
        let io = is_io.then(|| format!(" {}", gap.explanation()));
        format!("{sentence}{}.{}", detail.unwrap_or_default(), io.unwrap_or_default())
    }
}
