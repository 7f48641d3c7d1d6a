//! When calls stalled, and on which ranks. The job's series tells when, to within seconds, and the
//! ranks' much coarser ones tell who.

use logfile::{Layer, Metric, Nanos, Profile, Rank, Resolution, Series, Timeline, WallTime};

/// A stretch of time in which some call was stalled throughout.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// When it began.
    pub start: WallTime,
    /// How long it lasted.
    pub length: Nanos,
    /// How many ranks had such calls at once.
    pub ranks: u64,
    /// The rank with the most time in them; of equals, the lowest.
    pub worst: Rank,
}

/// The time in stalled calls, summed over threads. A long collective call may only be waiting for
/// other ranks, so those are left out.
fn in_stalled_calls(timeline: &Timeline) -> Series {
    let layers = Layer::OF_FILES.iter().filter(|layer| !layer.may_be_collective());
    let layers = layers.filter_map(|&layer| timeline.get(layer, Metric::STALLED));
    let mut all = Series::default();
    layers.for_each(|series| all.merge(series, Resolution::Job));
    all
}

/// The time in which any call of the job was stalled.
pub fn stalled_time(profile: &Profile) -> Series {
    let all = in_stalled_calls(&profile.timeline);
    all.capped(all.width())
}

/// A run of bins that are not empty.
struct Episode {
    bins: Vec<(WallTime, u64)>,
    ranks: u64,
    worst: (u64, Rank),
}

/// The job's stalls, in order.
pub fn stalls(profile: &Profile) -> Vec<Stall> {
    let all = in_stalled_calls(&profile.timeline);
    let (bins, width) = (Vec::from_iter(all.bins()), all.width());
    let runs = bins.split(|bin| bin.1 == 0).filter(|run| !run.is_empty());
    let mut episodes: Vec<_> =
        runs.map(|run| Episode { bins: run.into(), ranks: 0, worst: (0, Rank(0)) }).collect();
    if episodes.is_empty() {
        return Vec::new();
    }
    for rank in profile.ranks.iter() {
        let own = in_stalled_calls(&rank.timeline);
        let own_bins: Vec<_> = own.bins().filter(|bin| bin.1 > 0).collect();
        for episode in episodes.iter_mut().filter(|_| !own_bins.is_empty()) {
            let (first, last) = (episode.bins[0].0, episode.bins[episode.bins.len() - 1].0);
            let from = own_bins.partition_point(|bin| first.since(bin.0) >= own.width());
            let within = own_bins[from..].iter().take_while(|bin| bin.0.since(last) < width);
            let time = within.fold(0u64, |sum, bin| sum.saturating_add(bin.1));
            episode.ranks += u64::from(time > 0);
            if time > episode.worst.0 {
                episode.worst = (time, rank.rank);
            }
        }
    }
    let stall = |Episode { bins, ranks, worst }: Episode| {
        let calls = |amount: u64| (amount as f64 / width as f64).round().max(1.0);
        // The first and the last bin are filled in part, by as many calls as the one beside them.
        let filled = |bin: usize, beside: usize| {
            let amount = bins[bin].1;
            let beside = bins.get(beside).map_or(0, |bin| bin.1);
            ((amount as f64 / calls(amount.max(beside))) as Nanos).min(width)
        };
        let (last, head) = (bins.len() - 1, filled(0, 1));
        let rest = last.checked_sub(1).map_or(0, |full| full as u64 * width + filled(last, full));
        let at_once = calls(bins.iter().map(|bin| bin.1).max().unwrap_or(0)) as u64;
        Stall {
            start: WallTime(bins[0].0.0 + width - head),
            length: head + rest,
            // A rank's bin may hold another stall as well.
            ranks: ranks.min(at_once).max(1),
            worst: worst.1,
        }
    };
    episodes.into_iter().map(stall).collect()
}
