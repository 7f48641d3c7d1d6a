//! The time account, on the screen and as JSON.

use analysis::Analysis;
use analysis::time::{Account, Part, Parts, Stretch};
use logfile::{Nanos, Profile, Rank};
use serde_json::{Map, Value};
use text::{duration, percent, seconds, wrap};

/// A part with less than one in so many of the time is left off the screen.
pub const LEAST: u64 = 200;

/// The parts into which the waiting for workers is split, with words that follow "they were".
pub const OF_WORKERS: [(Part, &str); 6] = [
    (Part::Compute, "computing"),
    (Part::Files, "in file calls"),
    (Part::PageFaults, "in page faults"),
    (Part::Network, "waiting for the network"),
    (Part::CpuQueue, "waiting for a core"),
    (Part::Other, "asleep"),
];

/// Words as they begin a sentence or a label.
pub fn capitalised(words: &str) -> String {
    let mut words = words.to_owned();
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    words
}

/// One rank's account over time.
pub fn stretches_of(profile: &Profile, rank: Rank) -> Vec<Stretch> {
    let found = analysis::time::ranks(profile).find(|of| of.rank.rank == rank);
    found.map(|of| of.stretches).unwrap_or_default()
}

/// The parts that are worth showing, the largest first.
fn largest(parts: Parts<Nanos>) -> Vec<(Part, Nanos)> {
    let least = parts.sum(&Part::ALL) / LEAST;
    let mut shown: Vec<_> = parts.iter().filter(|&(_, time)| time > least).collect();
    shown.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
    shown
}

/// Such as `computing 80%, file calls 20%`.
pub fn shares(parts: Parts<Nanos>) -> String {
    let total = parts.sum(&Part::ALL) as f64;
    let share =
        |(part, time): (Part, Nanos)| format!("{} {}", part.title(), percent(time as f64, total));
    largest(parts).into_iter().map(share).collect::<Vec<_>>().join(", ")
}

/// The account of the rank that lost most, and what the log cannot explain.
pub fn render(analysis: &Analysis) -> Option<String> {
    let account =
        analysis.time().filter(|(_, account)| account.total > 0).map(|(rank, account)| {
            let mut out = match analysis.ranks.len() {
                1 => "Where the time went\n".into(),
                _ => format!("Where the time went on rank {rank}, which lost most\n"),
            };
            for (part, time) in largest(account.parts) {
                let what = match part {
                    Part::Workers => format!("{}: {}", part.title(), shares(account.workers)),
                    Part::Other if account.asleep > time / 2 => "other, mostly asleep".into(),
                    _ => part.title().into(),
                };
                let share = percent(time as f64, account.total as f64);
                out += &wrap(&format!("{share:>6}  {:>8}  ", duration(time)), &what);
            }
            out
        });
    let blind = analysis.blind_spot().map(|sentence| wrap("", &sentence));
    account.into_iter().chain(blind).reduce(|all, more| all + &more)
}

/// Each part's seconds, by its name.
pub fn fields(parts: impl Iterator<Item = (Part, Nanos)>) -> Map<String, Value> {
    parts.map(|(part, time)| (format!("{}_s", part.key()), seconds(time).into())).collect()
}

/// An account's parts, with those of its workers.
pub fn json(account: &Account) -> Map<String, Value> {
    let mut object = fields(account.parts.iter());
    let of_workers = OF_WORKERS.into_iter().map(|(part, _)| (part, account.workers[part]));
    object.insert("workers".into(), fields(of_workers).into());
    object.insert("unexplained_s".into(), seconds(account.unexplained()).into());
    object.insert("sampled_s".into(), seconds(account.sampled).into());
    object
}
