//! Deals the records of all ranks out to the ranks' totals.
//!
//! Such a record tells the time and bytes of its fastest and slowest rank, who get those. The other
//! ranks get even shares of the rest, so that every sum over the ranks is exact. The work grows
//! with the records plus the ranks, and not with their product.

use std::collections::BTreeMap;

use logfile::{Counter, Counters, Layer, Owner, Rank, RankCost, Record, Rule};

use crate::bins::portions;

pub struct Shares {
    ranks: u32,
    /// How each rank's sums differ from those of the rank before.
    steps: BTreeMap<(u32, Layer, Counter), i128>,
    /// The moments and maxima, which all ranks get.
    common: BTreeMap<Layer, Counters>,
    /// The slowest calls, which are laid to the slowest rank.
    slowest: BTreeMap<(Rank, Layer), Counters>,
    is_estimate: bool,
}

impl Shares {
    pub fn new(ranks: u32) -> Self {
        let (steps, common, slowest) = Default::default();
        Shares { ranks, steps, common, slowest, is_estimate: false }
    }

    /// Whether any bytes or time were dealt out.
    pub fn is_estimate(&self) -> bool {
        self.is_estimate
    }

    /// Takes in a record, if it is of all ranks.
    pub fn add(&mut self, record: &Record) {
        let Owner::Many(spread) = &record.owner else { return };
        let (layer, counters) = (record.layer, &record.counters);
        self.is_estimate |= counters.bytes() > 0 || counters.io_time() > 0;
        let mut named =
            if spread.ranks > 0 { vec![spread.slowest, spread.fastest] } else { vec![] };
        named.dedup_by_key(|cost| cost.rank);
        let parts = parts(counters, &named);
        let (mut common, mut longest) = (Counters::default(), Counters::default());
        for (counter, value) in counters.nonzero() {
            match counter.rule() {
                Rule::Sum if !follows_bytes(counter) || counters.bytes() == 0 => {
                    self.deal(layer, counter, value, &[]);
                }
                Rule::Sum | Rule::Duration => self.deal(layer, counter, value, &parts),
                Rule::Longest | Rule::OfLongest => longest[counter] = value,
                Rule::Max | Rule::First | Rule::Last => common[counter] = value,
            }
        }
        self.common.entry(layer).or_default().merge(&common);
        self.slowest.entry((spread.slowest.rank, layer)).or_default().merge(&longest);
    }

    /// Gives the named ranks their parts of `value`, and the others the rest.
    fn deal(&mut self, layer: Layer, counter: Counter, value: u64, named: &[(Rank, Counters)]) {
        let mut own: Vec<_> = named.iter().map(|(rank, part)| (rank.0, part[counter])).collect();
        let mut rest = value - own.iter().map(|&(_, part)| part).sum::<u64>();
        let others = u64::from(self.ranks) - own.len() as u64;
        if others == 0 {
            own[0].1 += std::mem::take(&mut rest);
        }
        own.sort_unstable();
        let (even, left_over) = (rest / others.max(1), (rest % others.max(1)) as u32);
        // The first of the other ranks get one more each.
        let end = own.iter().fold(left_over, |end, &(rank, _)| end + u32::from(rank < end));
        let mut raise = |from: u32, to: u32, by: i128| {
            if by != 0 && from < to {
                *self.steps.entry((from, layer, counter)).or_default() += by;
                *self.steps.entry((to, layer, counter)).or_default() -= by;
            }
        };
        raise(0, self.ranks, even.into());
        raise(0, end, 1);
        for (rank, part) in own {
            raise(rank, rank + 1, i128::from(part) - i128::from(even) - i128::from(rank < end));
        }
    }

    /// Every rank of the job, with its shares.
    pub fn by_rank(self) -> impl Iterator<Item = (Rank, BTreeMap<Layer, Counters>)> {
        let Shares { ranks, steps, mut common, slowest, .. } = self;
        let (mut steps, mut sums) = (steps.into_iter().peekable(), BTreeMap::new());
        (0..ranks).map(Rank).map(move |rank| {
            while let Some(((_, layer, counter), by)) = steps.next_if(|(key, _)| key.0 == rank.0) {
                let sum: &mut i128 = sums.entry((layer, counter)).or_default();
                *sum += by;
                common.entry(layer).or_default()[counter] = (*sum).try_into().unwrap_or(u64::MAX);
            }
            let mut totals = common.clone();
            for (&layer, counters) in &mut totals {
                slowest.get(&(rank, layer)).inspect(|longest| counters.merge(longest));
            }
            (rank, totals)
        })
    }
}

/// Whether a rank that moves more bytes is likely to have more of the counter.
fn follows_bytes(counter: Counter) -> bool {
    use Counter::*;
    !matches!(
        counter,
        Opens
            | IndependentOpens
            | CollectiveOpens
            | Dups
            | Filenos
            | Fdopens
            | Stats
            | Mmaps
            | Fsyncs
            | Fdatasyncs
            | Syncs
            | Hints
            | Views
            | RenameSources
            | RenameTargets
            | CollectiveReads
            | CollectiveWrites
            | SplitReads
            | SplitWrites
    )
}

/// The named ranks' parts of the sums. Their bytes and their time are what the record says.
fn parts(counters: &Counters, named: &[RankCost]) -> Vec<(Rank, Counters)> {
    use Counter::*;
    let mut left = counters.clone();
    let part = |cost: &RankCost| {
        let mut part = Counters::default();
        let (bytes, time) = (left.bytes(), left.io_time());
        let (own_bytes, own_time) = (cost.bytes.min(bytes), cost.time.min(time));
        let (mut of_bytes, mut of_time) = (portions(own_bytes, bytes), portions(own_time, time));
        for (counter, value) in left.nonzero() {
            part[counter] = match counter {
                BytesRead | BytesWritten => of_bytes(value),
                ReadTime | WriteTime | MetaTime => of_time(value),
                _ if counter.rule() == Rule::Sum => portions(value, bytes)(own_bytes),
                _ => 0,
            }
            .min(value);
        }
        part.nonzero().for_each(|(counter, value)| left[counter] -= value);
        (cost.rank, part)
    };
    named.iter().map(part).collect()
}
