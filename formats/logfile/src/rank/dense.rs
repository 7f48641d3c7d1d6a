//! Dense rows of ranks. A job's ranks are much alike, so each number is guessed from the ranks
//! before, and only the surprise is stored. Nothing is lost. This is part of the format: any change
//! to a guess or to the odds needs a new version.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::coder::{Coder, Contest, Numbers, Odds};
use super::{MOMENT, RankProfile, bins};
use crate::wire::MALFORMED;
use crate::{Counter, Counters, Error, Layer, Metric, Rank, Series, WallTime};

/// Only ranks below this have dense rows. Such a row takes several times as long to read, which
/// with more ranks would keep rank 0 and every reader waiting.
pub const RANKS: u32 = 4096;
/// The most hosts, letters, layers, counters, series and bins of a dense row. A few bytes can stand
/// for very many, so this and [`RANKS`] are what bounds a reader's work.
const ITEMS: usize = 1 << 14;
/// A model that knows more columns or channels than these forgets them.
const COLUMNS: usize = 4096;
const CHANNELS: usize = 64;

/// Which number of a row a column holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Rank,
    Hosts,
    Letters,
    Letter(usize),
    Start,
    End,
    Layers,
    Layer(usize),
    /// The key that follows this one among a layer's counters.
    KeyAfter(u8, u64),
    Value(u8, u64),
    Channels,
    Channel(usize),
    Repeats(u16),
    Level(u16),
    First(u16),
    Last(u16),
    Unit(u16),
}

/// What is known of a field from the rows before.
#[derive(Default)]
struct Column {
    last: u64,
    /// How far that was from the one before it, and from its anchor.
    step: u64,
    gap: u64,
    is_round: Odds,
    contest: Contest<5>,
    odds: Numbers,
}

/// What the dense rows of a section have shown so far.
#[derive(Default)]
pub struct Model {
    columns: BTreeMap<Field, Box<Column>>,
    channels: BTreeMap<u16, bins::Channel>,
}

impl Model {
    /// The row's code word, if it may have one.
    pub fn encode(&mut self, row: &RankProfile) -> Option<Vec<u8>> {
        let hosts = row.hosts.iter().map(String::len);
        let counters = row.totals.values().map(|totals| totals.nonzero().count());
        let bins = row.timeline.0.values().map(|series| series.parts().2.len());
        let items: usize = hosts.chain(counters).chain(bins).map(|count| 1 + count).sum();
        if row.rank.0 >= RANKS || items > ITEMS {
            return None;
        }
        let mut pass = Pass { model: self, coder: Coder::writing(), room: ITEMS, moment: 0 };
        pass.row(row).expect("a row within the limits has a code");
        Some(pass.coder.finish())
    }

    pub fn decode(&mut self, word: &[u8]) -> Result<RankProfile, Error> {
        let mut pass = Pass { model: self, coder: Coder::reading(word), room: ITEMS, moment: 0 };
        pass.row(&RankProfile::default()).ok_or(MALFORMED)
    }
}

/// The writing or reading of one row. What is `given` counts only in writing.
struct Pass<'a> {
    model: &'a mut Model,
    coder: Coder<'a>,
    /// How many more items the row may have.
    room: usize,
    /// The row's last moment.
    moment: u64,
}

impl Pass<'_> {
    fn row(&mut self, given: &RankProfile) -> Option<RankProfile> {
        let rank = self.number(Field::Rank, given.rank.0.into());
        let rank = Rank(rank.try_into().ok().filter(|&rank| rank < RANKS)?);
        let mut row = RankProfile { rank, ..RankProfile::default() };
        let mut hosts = given.hosts.iter();
        for _ in 0..self.count(Field::Hosts, hosts.len())? {
            row.hosts.insert(self.host(hosts.next().map_or(&[], String::as_bytes))?);
        }
        row.start = WallTime(self.moment(Field::Start, given.start.0));
        row.end = WallTime(self.moment(Field::End, given.end.0));

        let (mut totals, none) = (given.totals.iter(), Counters::default());
        for nth in 0..self.count(Field::Layers, totals.len())? {
            let (layer, counters) = totals.next().unwrap_or((&Layer::POSIX, &none));
            let layer = self.number(Field::Layer(nth), layer.0.into()).try_into().ok()?;
            row.totals.insert(Layer(layer), self.counters(layer, counters)?);
        }

        let (mut all, none) = (given.timeline.0.iter(), Series::default());
        let mut before = Series::default();
        for nth in 0..self.count(Field::Channels, all.len())? {
            let (channel, series) = all.next().map_or((0, &none), |((layer, metric), series)| {
                (u16::from_be_bytes([layer.0, metric.0]), series)
            });
            let channel = self.number(Field::Channel(nth), channel.into()).try_into().ok()?;
            if self.number(Field::Repeats(channel), (*series == before).into()) == 0 {
                before = self.series(channel, series)?;
            } else {
                self.room = self.room.checked_sub(before.parts().2.len())?;
            }
            let [layer, metric] = channel.to_be_bytes();
            row.timeline.0.insert((Layer(layer), Metric(metric)), before.clone());
        }
        Some(row)
    }

    fn host(&mut self, given: &[u8]) -> Option<String> {
        let letters = (0..self.count(Field::Letters, given.len())?).map(|at| {
            self.number(Field::Letter(at), given.get(at).map_or(0, |&letter| letter.into())) as u8
        });
        String::from_utf8(letters.collect()).ok()
    }

    /// A key is twice a counter's number plus two, and one more for a moment. Zero ends them.
    /// Counters of later releases are passed over.
    fn counters(&mut self, layer: u8, given: &Counters) -> Option<Counters> {
        let (mut given, mut counters, mut key) = (given.nonzero(), Counters::default(), 0);
        loop {
            let (next, value) = given.next().map_or((0, 0), |(counter, value)| {
                (2 * counter as u64 + 2 + u64::from(counter.rule().is_moment()), value)
            });
            key = self.number(Field::KeyAfter(layer, key), next);
            let Some(number) = (key / 2).checked_sub(1) else { return Some(counters) };
            self.room = self.room.checked_sub(1)?;
            let field = Field::Value(layer, key);
            let value =
                if key & 1 == 1 { self.moment(field, value) } else { self.number(field, value) };
            if let Some(&counter) = Counter::ALL.get(number as usize) {
                counters[counter] = value;
            }
        }
    }

    fn series(&mut self, channel: u16, given: &Series) -> Option<Series> {
        let (level, first, bins) = given.parts();
        let end = first.wrapping_add(bins.len() as u64);
        let level = self.number(Field::Level(channel), level.into()).try_into().ok()?;
        // A series mostly ends with the row's last call.
        let near = (self.moment / crate::bin_width(0)).checked_shr(u32::from(level)).unwrap_or(0);
        let end = self.near(Field::Last(channel), near, 0, end);
        let first = self.near(Field::First(channel), end, 0, first);
        let len = end.wrapping_sub(first).try_into().ok()?;
        self.room = self.room.checked_sub(len)?;
        // Units are mostly powers of two, which their trailing zeros tell in few bits.
        let unit = bins::unit_of(bins);
        let zeros = unit.trailing_zeros();
        let unit = self.number(Field::Unit(channel), (unit >> zeros >> 1 << 6) | u64::from(zeros));
        let unit = (unit >> 6 << 1 | 1) << (unit & 63);
        if self.model.channels.len() > CHANNELS {
            self.model.channels.clear();
        }
        let known = self.model.channels.entry(channel).or_default();
        let bins = known.code(&mut self.coder, (level, first), (len, unit), bins);
        Series::from_parts(level, first, bins)
    }

    fn count(&mut self, field: Field, given: usize) -> Option<usize> {
        let count = self.number(field, given as u64).try_into().ok()?;
        self.room = self.room.checked_sub(count)?;
        Some(count)
    }

    fn number(&mut self, field: Field, given: u64) -> u64 {
        self.near(field, 0, 0, given)
    }

    fn moment(&mut self, field: Field, given: u64) -> u64 {
        self.moment = self.near(field, self.moment, MOMENT.ilog2(), given);
        self.moment
    }

    /// A number that may be close to `anchor`, and whose low `zeros` bits are likely to be zero.
    fn near(&mut self, field: Field, anchor: u64, zeros: u32, given: u64) -> u64 {
        if self.model.columns.len() > COLUMNS {
            self.model.columns.clear();
        }
        let is_new = !self.model.columns.contains_key(&field);
        let (column, coder) = (self.model.columns.entry(field).or_default(), &mut self.coder);
        let is_round =
            zeros > 0 && coder.bit(&mut column.is_round, given.trailing_zeros() >= zeros);
        let shift = if is_round { zeros } else { 0 };
        let Column { last, step, gap, .. } = **column;
        let value = if is_new {
            // The first is unlike the steps that follow, so it teaches nothing.
            coder.number(&mut Numbers::default(), anchor >> shift, given >> shift)
        } else {
            let guesses = [last, anchor, last.wrapping_add(step), anchor.wrapping_add(gap), 0];
            let by = |guess| coder.number(&mut column.odds, guess, given >> shift);
            column.contest.code(guesses.map(|guess| guess >> shift), by)
        } << shift;
        column.step = if is_new { 0 } else { value.wrapping_sub(last) };
        (column.last, column.gap) = (value, value.wrapping_sub(anchor));
        value
    }
}
