//! The time account (`docs/time.md`): each rank's run time, split into parts that sum to the whole.

mod account;
mod grid;
mod lead;
mod library;
mod part;
mod stretch;
#[cfg(test)]
mod tests;

use logfile::{Counter, Layer, Profile, RankProfile, Role, Spent, WallTime};

pub use account::{Account, Loaders};
pub use library::{InLibraries, Split};
pub use part::{Part, Parts};
pub use stretch::Stretch;

/// A rank with its account over time.
pub struct RankTime {
    /// The rank's row.
    pub rank: RankProfile,
    /// The stretches of its life, in order. A Darshan log has none, nor has one of a release that
    /// kept no threads' times.
    pub stretches: Vec<Stretch>,
    /// Its lead threads' time in file calls. Several programs may have had theirs side by side.
    pub in_files: u64,
    /// What its libraries' calls did besides waiting for storage.
    pub split: Split,
}

/// Each rank that was heard from, in order.
pub fn ranks(profile: &Profile) -> impl Iterator<Item = RankTime> {
    let (mut threads, mut phases) =
        (profile.threads.iter().peekable(), profile.phases.iter().peekable());
    let libraries = library::Libraries::of(profile);
    profile.ranks.iter().map(move |mut rank| {
        while threads.next_if(|of| of.rank < rank.rank).is_some() {}
        while phases.next_if(|of| of.rank < rank.rank).is_some() {}
        let Some(times) = threads.next_if(|of| of.rank == rank.rank) else {
            let split = libraries.split(&rank, None);
            return RankTime { rank, stretches: Vec::new(), in_files: 0, split };
        };
        // A killed process's own data ends with its last call, which may be long before its death.
        let sampled = times.series.get(&(Role::LEAD, Spent::SAMPLED));
        if let Some((start, time)) = sampled.and_then(|of| of.bins().last())
            && rank.totals.get(&Layer::PROCESS).is_some_and(|of| of[Counter::KilledProcesses] > 0)
        {
            let seen = WallTime(start.0.max(rank.start.0).saturating_add(time));
            rank.end = rank.end.max(seen.min(profile.job.end));
        }
        let split = libraries.split(&rank, Some(&times));
        let phases = phases.peek().filter(|of| of.rank == rank.rank);
        let stretches = stretch::stretches(&rank, &times, phases, &split);
        let in_files = times.series.get(&(Role::LEAD, Spent::FILES)).map_or(0, |of| of.total());
        RankTime { rank, stretches, in_files, split }
    })
}
