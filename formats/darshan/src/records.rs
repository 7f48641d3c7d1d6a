//! A record's counters in the order and the units of a Darshan module, and the way back.

use logfile::{
    CommonValues, Counter, Counters, Direction, Job, Kind, Nanos, Owner, Rank, RankCost, Record,
    Rule, Selections, Shape, Spread, WallTime,
};
use text::seconds;

use super::layout::{FileModule, SHARED};
use super::names;
use super::units::{known, moment, nanos};

/// Zero means "never" to Darshan, and `darshan-parser` prints microseconds.
const EARLIEST: Nanos = 1000;
/// How many commonest values a record has.
const COMMON: usize = 4;

/// What one of Darshan's counters is in the model.
#[derive(Clone, Copy)]
enum Field {
    Counter(Counter),
    /// A counter, less the parts of it that Darshan counts apart.
    Rest(Counter, &'static [Counter]),
    /// The offset of the last byte of an extent.
    LastByte(Direction),
    RenamedFrom,
    /// The file of an array.
    File,
    /// One of the commonest sizes or strides, or else its count. Places count from zero.
    Common {
        of_strides: bool,
        place: usize,
        is_count: bool,
    },
    /// A length or a stride of the selection of one of the commonest sizes.
    Shape {
        of_strides: bool,
        place: usize,
        dimension: usize,
    },
    /// These three are of the fastest rank (0) or the slowest (1).
    Rank(usize),
    RankBytes(usize),
    RankTime(usize),
    /// Of the ranks' times (0) or bytes (1).
    Variance(usize),
}

impl Field {
    fn of(name: &str, module: &FileModule) -> Field {
        if let Some(&(_, counter)) = module.renamed.iter().find(|(field, _)| *field == name) {
            return Field::Counter(counter);
        }
        match name {
            "MAX_BYTE_READ" => Field::LastByte(Direction::Read),
            "MAX_BYTE_WRITTEN" => Field::LastByte(Direction::Write),
            "RENAMED_FROM" => Field::RenamedFrom,
            "FILE_REC_ID" => Field::File,
            "FASTEST_RANK" => Field::Rank(0),
            "SLOWEST_RANK" => Field::Rank(1),
            "FASTEST_RANK_BYTES" => Field::RankBytes(0),
            "SLOWEST_RANK_BYTES" => Field::RankBytes(1),
            "F_FASTEST_RANK_TIME" => Field::RankTime(0),
            "F_SLOWEST_RANK_TIME" => Field::RankTime(1),
            "F_VARIANCE_RANK_TIME" => Field::Variance(0),
            "F_VARIANCE_RANK_BYTES" => Field::Variance(1),
            _ => (Field::common(name, module).or_else(|| Field::counter(name, module)))
                .expect("each counter of a module has a place in the model"),
        }
    }

    /// Reads a name such as `ACCESS2_COUNT`.
    fn common(name: &str, module: &FileModule) -> Option<Field> {
        let (head, part) = name.split_once('_')?;
        let (list, place) = head.split_at_checked("ACCESS".len())?;
        let (of_strides, place) = (list == "STRIDE", place.parse::<usize>().ok()? - 1);
        Some(match part == list || part == "COUNT" {
            true => Field::Common { of_strides, place, is_count: part == "COUNT" },
            false => {
                let (what, number) = part.split_once("_D")?;
                let number: usize = number.parse().ok()?;
                let dimension = match module.numbers_dimensions_backwards {
                    true => Shape::DIMENSIONS - number,
                    false => number - 1,
                };
                Field::Shape { of_strides: what == "STRIDE", place, dimension }
            }
        })
    }

    fn counter(name: &str, module: &FileModule) -> Option<Field> {
        // MPI-IO's histogram has POSIX's names with this in the middle.
        let name = name.replace("_AGG_", "_");
        let counter = Counter::ALL.iter().find(|counter| counter.darshan_name() == Some(&name));
        counter.map(|&counter| match module.sums.iter().find(|(all, _)| *all == counter) {
            Some((_, parts)) => Field::Rest(counter, parts),
            None => Field::Counter(counter),
        })
    }

    /// The bits of the value. Integer zero and float zero have the same.
    fn value(
        self,
        record: &Record,
        spread: Option<&Spread>,
        shapes: Option<&Selections>,
        start: WallTime,
    ) -> u64 {
        let integer = |value: u64| value.min(i64::MAX as u64);
        let cost = |spread: &Spread, which: usize| [spread.fastest, spread.slowest][which];
        match (self, spread) {
            (Field::Counter(counter), _) => match (counter.rule(), record.counters[counter]) {
                (rule, time @ 1..) if rule.is_moment() => {
                    seconds(WallTime(time).since(start).max(EARLIEST)).to_bits()
                }
                (rule, nanos) if rule.is_duration() => seconds(nanos).to_bits(),
                (_, count) => integer(count),
            },
            (Field::Rest(all, parts), _) => {
                let parts = parts.iter().map(|&part| record.counters[part]);
                integer(parts.fold(record.counters[all], u64::saturating_sub))
            }
            (Field::LastByte(way), _) => integer(record.counters[extent(way)].saturating_sub(1)),
            (Field::RenamedFrom, _) => id_of(&record.renamed_from),
            (Field::File, _) => id_of(file_of_array(&record.name)),
            (Field::Common { of_strides, place, is_count }, _) => {
                let list = if of_strides { &record.strides } else { &record.sizes };
                let (value, count) = list.ranked().get(place).copied().unwrap_or_default();
                integer(if is_count { count } else { value })
            }
            (Field::Shape { of_strides, place, dimension }, _) => {
                let size = record.sizes.ranked().get(place);
                let shape = size.and_then(|size| shapes?.of_size(size.0)).unwrap_or_default();
                integer(if of_strides { shape.strides } else { shape.lengths }[dimension])
            }
            (_, None) => 0,
            // Darshan's value for a counter that could not be measured.
            (Field::Rank(_), Some(Spread { ranks: 0, .. })) => (-1i64).cast_unsigned(),
            (Field::Rank(which), Some(spread)) => cost(spread, which).rank.0.into(),
            (Field::RankBytes(which), Some(spread)) => integer(cost(spread, which).bytes),
            (Field::RankTime(which), Some(spread)) => seconds(cost(spread, which).time).to_bits(),
            (Field::Variance(0), Some(spread)) => spread.time_variance().to_bits(),
            (Field::Variance(_), Some(spread)) => spread.bytes_variance().to_bits(),
        }
    }
}

fn extent(direction: Direction) -> Counter {
    direction.pick(Counter::ReadExtent, Counter::WriteExtent)
}

fn id_of(name: &[u8]) -> u64 {
    if name.is_empty() { 0 } else { names::record_id(&names::of_file(name)) }
}

/// What precedes the colon before an array's name, or nothing.
fn file_of_array(name: &[u8]) -> &[u8] {
    let before_root = name.windows(2).position(|pair| pair == b":/");
    &name[..before_root.or_else(|| name.iter().rposition(|&byte| byte == b':')).unwrap_or(0)]
}

/// Turns records into those of one module, and back.
pub struct Codec {
    pub module: &'static FileModule,
    /// Each field of the newest version, and whether the version that it writes has it.
    fields: Vec<(Field, bool)>,
    has_offsets: bool,
}

impl Codec {
    pub fn new(module: &'static FileModule, version: u32) -> Codec {
        let fields =
            module.fields().map(|name| (Field::of(name, module), module.has(name, version)));
        let has_offsets = module.place("MAX_BYTE_READ").is_some();
        Codec { module, fields: fields.collect(), has_offsets }
    }

    /// Whether the record is of this module, and counts a call that the module has a counter for.
    pub fn takes(&self, record: &Record) -> bool {
        let counted = |&(field, _): &(Field, bool)| matches!(field, Field::Counter(c) | Field::Rest(c, _) if c.rule() == Rule::Sum && record.counters[c] > 0);
        // A pool may hold both files and arrays, and only the arrays' module has room for its
        // bytes.
        let of_arrays = (record.layer.kind_of_arrays())
            .is_some_and(|kind| record.kind == kind || record.kind.is_pooled());
        record.layer == self.module.layer
            && of_arrays == (self.module.kind != Kind::FILE)
            && ![Kind::EXCLUDED, Kind::MISSING].contains(&record.kind)
            && self.fields.iter().any(counted)
    }

    /// Appends the record's bytes to `out`.
    pub fn encode(
        &self,
        record: &Record,
        shapes: Option<&Selections>,
        job: &Job,
        out: &mut Vec<u8>,
    ) {
        let rank = rank_of(record, job);
        let spread = (rank == SHARED).then(|| record.spread());
        out.extend(names::record_id(&names::of_record(record)).to_le_bytes());
        out.extend(rank.to_le_bytes());
        for (field, _) in self.fields.iter().filter(|(_, is_there)| *is_there) {
            out.extend(field.value(record, spread.as_ref(), shapes, job.start).to_le_bytes());
        }
    }

    /// The record of `rank`, or of all, whose values other than zero are these, each with its place
    /// among the module's fields. It has no names yet; the id of its former name comes with it.
    pub fn decode(
        &self,
        rank: Option<Rank>,
        values: impl Iterator<Item = (usize, u64)>,
        job: &Job,
    ) -> (Record, u64) {
        let (module, mut renamed_from) = (self.module, 0);
        let mut record = Record::new([], module.kind, module.layer, rank.unwrap_or_default());
        let counters = &mut record.counters;
        let mut common = [[(0, 0); COMMON]; 2];
        let mut costs = [RankCost { rank: Rank(0), time: 0, bytes: 0 }; 2];
        let mut variances = [0.0; 2];
        for (at, bits) in values {
            let float = f64::from_bits(bits);
            match self.fields[at].0 {
                Field::Counter(counter) => {
                    counters[counter] = match counter.rule() {
                        rule if rule.is_moment() && float > 0.0 => moment(float, job).0,
                        rule if rule.is_moment() => 0,
                        rule if rule.is_duration() => nanos(float),
                        _ => known(bits),
                    }
                }
                Field::Rest(all, _) => counters[all] = known(bits),
                Field::LastByte(way) => counters[extent(way)] = known(bits),
                Field::RenamedFrom => renamed_from = bits,
                Field::File | Field::Shape { .. } => {}
                Field::Common { of_strides, place, is_count } => {
                    let (value, count) = &mut common[usize::from(of_strides)][place];
                    *if is_count { count } else { value } = known(bits);
                }
                Field::Rank(which) => costs[which].rank = Rank(bits.try_into().unwrap_or(u32::MAX)),
                Field::RankBytes(which) => costs[which].bytes = known(bits),
                Field::RankTime(which) => costs[which].time = nanos(float),
                Field::Variance(which) => variances[which] = float.max(0.0),
            }
        }
        self.derive(counters);
        [record.sizes, record.strides] = common
            .map(|list| CommonValues::new(list.into_iter().filter(|&(value, _)| value > 0), false));
        if rank.is_none() && job.ranks > 1 {
            let is_timed = costs[1].time > 0 || record.counters.io_time() == 0;
            let is_known = is_timed && costs.iter().all(|cost| cost.rank.0 < job.ranks);
            record.owner = Owner::Many(match is_known {
                true => Spread::with_variances(job.ranks, costs, &record.counters, variances),
                false => Spread::unknown(),
            });
        }
        (record, renamed_from)
    }

    /// Fills in the counters that follow from Darshan's.
    fn derive(&self, counters: &mut Counters) {
        for way in Direction::BOTH.into_iter().filter(|_| self.has_offsets) {
            let (bytes, last) = (way.pick(Counter::BytesRead, Counter::BytesWritten), extent(way));
            counters[last] = if counters[bytes] > 0 { counters[last] + 1 } else { 0 };
        }
        for &(all, parts) in self.module.sums {
            parts.iter().for_each(|&part| counters.add(all, counters[part]));
        }
        (self.module.derive)(counters);
    }
}

/// The rank that Darshan gives the record. The only rank of an MPI job is all of its ranks.
pub fn rank_of(record: &Record, job: &Job) -> i64 {
    match record.owner {
        Owner::Rank(rank) if !(job.uses_mpi() && job.ranks == 1) => rank.0.into(),
        _ => SHARED,
    }
}
