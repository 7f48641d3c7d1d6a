//! A record's counters in the order and the units of a Darshan module.

use logfile::{Counter, Job, Kind, Nanos, Owner, Record, Rule, Spread, WallTime};

use super::layout::{FileModule, SHARED};
use super::names;
use crate::text::seconds;

/// Zero means "never" to Darshan, and `darshan-parser` prints microseconds.
const EARLIEST: Nanos = 1000;

/// Where one of Darshan's counters gets its value.
#[derive(Clone, Copy)]
enum Source {
    Counter(Counter),
    /// The offset of the last byte of an extent.
    LastByte(Counter),
    RenamedFrom,
    /// A place among the commonest sizes or strides, which counts from zero.
    Common(fn(&Record) -> &[(u64, u64)], usize, fn((u64, u64)) -> u64),
    /// A fastest or slowest rank.
    Rank(fn(&Spread) -> u32),
    SpreadBytes(fn(&Spread) -> u64),
    SpreadFloat(fn(&Spread) -> f64),
}

impl Source {
    fn of(name: &str) -> Option<Source> {
        Some(match name {
            "MAX_BYTE_READ" => Source::LastByte(Counter::ReadExtent),
            "MAX_BYTE_WRITTEN" => Source::LastByte(Counter::WriteExtent),
            "RENAMED_FROM" => Source::RenamedFrom,
            "FASTEST_RANK" => Source::Rank(|spread| spread.fastest.rank.0),
            "SLOWEST_RANK" => Source::Rank(|spread| spread.slowest.rank.0),
            "FASTEST_RANK_BYTES" => Source::SpreadBytes(|spread| spread.fastest.bytes),
            "SLOWEST_RANK_BYTES" => Source::SpreadBytes(|spread| spread.slowest.bytes),
            "F_FASTEST_RANK_TIME" => Source::SpreadFloat(|spread| seconds(spread.fastest.time)),
            "F_SLOWEST_RANK_TIME" => Source::SpreadFloat(|spread| seconds(spread.slowest.time)),
            "F_VARIANCE_RANK_TIME" => Source::SpreadFloat(Spread::time_variance),
            "F_VARIANCE_RANK_BYTES" => Source::SpreadFloat(Spread::bytes_variance),
            _ => return Source::common(name).or_else(|| Source::counter(name)),
        })
    }

    /// Reads a name such as `ACCESS2_COUNT`.
    fn common(name: &str) -> Option<Source> {
        let (list, field) = name.split_once('_')?;
        let (list, place) = list.split_at_checked("ACCESS".len())?;
        let list: fn(&Record) -> &[(u64, u64)] = match list {
            "ACCESS" => |record| record.sizes.ranked(),
            "STRIDE" => |record| record.strides.ranked(),
            _ => return None,
        };
        let place = place.parse::<usize>().ok()? - 1;
        Some(Source::Common(list, place, if field == "COUNT" { |p| p.1 } else { |p| p.0 }))
    }

    fn counter(name: &str) -> Option<Source> {
        // MPI-IO's histogram has POSIX's names with this in the middle.
        let name = name.replace("_AGG_", "_");
        let counter = Counter::ALL.iter().find(|counter| counter.darshan_name() == Some(&name));
        counter.copied().map(Source::Counter)
    }

    /// The eight bytes of the value. Integer zero and float zero are the same bytes.
    fn value(self, record: &Record, spread: Option<&Spread>, start: WallTime) -> [u8; 8] {
        let integer = |value: u64| i64::try_from(value).unwrap_or(i64::MAX).to_le_bytes();
        match (self, spread) {
            (Source::Counter(counter), _) => match (counter.rule(), record.counters[counter]) {
                (rule, time @ 1..) if rule.is_moment() => {
                    seconds(WallTime(time).since(start).max(EARLIEST)).to_le_bytes()
                }
                (rule, nanos) if rule.is_duration() => seconds(nanos).to_le_bytes(),
                (_, count) => integer(count),
            },
            (Source::LastByte(extent), _) => integer(record.counters[extent].saturating_sub(1)),
            (Source::RenamedFrom, _) if record.renamed_from.is_empty() => integer(0),
            (Source::RenamedFrom, _) => {
                names::record_id(&names::of_file(&record.renamed_from)).to_le_bytes()
            }
            (Source::Common(list, place, field), _) => {
                integer(list(record).get(place).copied().map_or(0, field))
            }
            (_, None) => integer(0),
            // Darshan's value for a counter that could not be measured.
            (Source::Rank(_), Some(Spread { ranks: 0, .. })) => (-1i64).to_le_bytes(),
            (Source::Rank(rank), Some(spread)) => integer(rank(spread).into()),
            (Source::SpreadBytes(bytes), Some(spread)) => integer(bytes(spread)),
            (Source::SpreadFloat(value), Some(spread)) => value(spread).to_le_bytes(),
        }
    }
}

/// Turns records into those of one module.
pub struct Encoder {
    pub module: &'static FileModule,
    sources: Vec<Source>,
}

impl Encoder {
    pub fn new(module: &'static FileModule) -> Encoder {
        let source = |name: &&str| Source::of(name).expect("each counter of a module has a source");
        Encoder {
            module,
            sources: module.integers.iter().chain(module.floats).map(source).collect(),
        }
    }

    /// Whether the record is of this module, and counts a call that the module has a counter for.
    pub fn takes(&self, record: &Record) -> bool {
        let counted = |source: &Source| matches!(*source, Source::Counter(c) if c.rule() == Rule::Sum && record.counters[c] > 0);
        record.layer == self.module.layer
            && ![Kind::EXCLUDED, Kind::MISSING].contains(&record.kind)
            && self.sources.iter().any(counted)
    }

    /// Appends the record's bytes to `out`.
    pub fn encode(&self, record: &Record, job: &Job, out: &mut Vec<u8>) {
        let (rank, spread) = match record.owner {
            // The only rank of an MPI job is all of its ranks.
            Owner::Rank(rank) if !(job.uses_mpi() && job.ranks == 1) => (rank.0.into(), None),
            _ => (SHARED, Some(record.spread())),
        };
        out.extend(names::record_id(&names::of_record(record)).to_le_bytes());
        out.extend(rank.to_le_bytes());
        for source in &self.sources {
            out.extend(source.value(record, spread.as_ref(), job.start));
        }
    }
}
