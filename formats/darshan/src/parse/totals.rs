//! What `--total`, `--file` and `--perf` print of a module. The rules are darshan-parser's, so that
//! its figures and ours can be mixed; they are not those of the model's merge.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use logfile::{Layer, Rank};

use super::field::Float;
use super::rows::Column;
use crate::decode::{Entry, FileRecord};
use crate::layout::FileModule;

/// How a counter enters the total.
#[derive(Clone, Copy)]
enum Rule {
    Sum,
    Latest,
    Max,
    /// The first of four commonest values, which their four counts follow.
    Common,
    SumOfTimes,
    FirstTime,
    LastTime,
    /// The longest time, with the place of the size that goes with it.
    Longest(usize),
    /// Another counter's rule sets it, or it stays zero.
    None,
}

impl Rule {
    fn of(field: &str, module: &FileModule) -> Rule {
        let size =
            |time: &str| module.place(&format!("{time}_SIZE")).map_or(Rule::None, Rule::Longest);
        match field {
            "RENAMED_FROM" | "MODE" | "MEM_ALIGNMENT" | "FILE_ALIGNMENT" => Rule::Latest,
            "MAX_BYTE_READ" | "MAX_BYTE_WRITTEN" => Rule::Max,
            "STRIDE1_STRIDE" | "ACCESS1_ACCESS" => Rule::Common,
            "F_READ_TIME" | "F_WRITE_TIME" | "F_META_TIME" => Rule::SumOfTimes,
            "F_MAX_READ_TIME" | "F_MAX_WRITE_TIME" => size(&field[2..]),
            _ if field.ends_with("START_TIMESTAMP") => Rule::FirstTime,
            _ if field.ends_with("END_TIMESTAMP") => Rule::LastTime,
            _ if ["STRIDE", "ACCESS", "_RANK", "_TIME_SIZE"]
                .iter()
                .any(|part| field.contains(part)) =>
            {
                Rule::None
            }
            _ => Rule::Sum,
        }
    }
}

/// The sums over one file's records.
#[derive(Default)]
struct FileUse {
    read: i64,
    written: i64,
    /// −1 if unknown.
    highest: i64,
    /// −1 for all.
    ranks: i64,
}

/// The places of the counters that are used by name.
struct Places {
    bytes: [usize; 2],
    highest: Option<[usize; 2]>,
    /// Of reads, writes and metadata calls.
    times: [usize; 3],
    /// The rank, bytes and time of the fastest, and of the slowest.
    extremes: [[usize; 3]; 2],
}

pub struct Totals {
    layer: Layer,
    rules: Vec<Rule>,
    places: Places,
    values: Vec<u64>,
    /// The id that all records so far have, or 0.
    id: Option<u64>,
    /// In the order of their first records.
    files: Vec<FileUse>,
    file_places: HashMap<u64, usize>,
    /// Each rank's time on records of its own: in all, on metadata, and on data.
    own_times: BTreeMap<Rank, [f64; 3]>,
    /// The slowest ranks' times on records of all.
    shared_time: f64,
}

impl Totals {
    pub fn new(of: &FileModule) -> Totals {
        let place = |field: &str| of.place(field).expect("a module with totals has the counter");
        let highest = of.place("MAX_BYTE_READ").zip(of.place("MAX_BYTE_WRITTEN"));
        let extreme = |end| {
            [format!("{end}_RANK"), format!("{end}_RANK_BYTES"), format!("F_{end}_RANK_TIME")]
                .map(|field| place(&field))
        };
        Totals {
            layer: of.layer,
            rules: of.fields().map(|field| Rule::of(field, of)).collect(),
            places: Places {
                bytes: ["BYTES_READ", "BYTES_WRITTEN"].map(place),
                highest: highest.map(<[usize; 2]>::from),
                times: ["F_READ_TIME", "F_WRITE_TIME", "F_META_TIME"].map(place),
                extremes: ["FASTEST", "SLOWEST"].map(extreme),
            },
            values: vec![0; of.fields().count()],
            id: None,
            files: Vec::new(),
            file_places: HashMap::new(),
            own_times: BTreeMap::new(),
            shared_time: 0.0,
        }
    }

    pub fn add(&mut self, entry: &Entry<FileRecord>) {
        let values = &entry.body.values;
        self.add_counters(values);
        self.add_extremes(entry);
        let (integer, float) =
            (|at: usize| values[at].cast_signed(), |at: usize| f64::from_bits(values[at]));
        let [read, write, meta] = self.places.times.map(float);
        if let Some(rank) = entry.rank {
            let times = self.own_times.entry(rank).or_default().iter_mut();
            times
                .zip([meta + read + write, meta, read + write])
                .for_each(|(sum, time)| *sum += time);
        } else {
            self.shared_time += float(self.places.extremes[1][2]);
        }
        let at = *self.file_places.entry(entry.id).or_insert_with(|| {
            self.files.push(FileUse::default());
            self.files.len() - 1
        });
        let file = &mut self.files[at];
        let [read, written] = self.places.bytes.map(integer);
        (file.read, file.written) =
            (file.read.wrapping_add(read), file.written.wrapping_add(written));
        let highest = self.places.highest.map_or(-1, |[a, b]| integer(a).max(integer(b)));
        file.highest = higher(file.highest, highest);
        file.ranks = if entry.rank.is_some() { file.ranks + 1 } else { -1 };
    }

    fn add_counters(&mut self, values: &[u64]) {
        for (at, (&rule, &new)) in self.rules.iter().zip(values).enumerate() {
            let old = self.values[at];
            let (old_time, new_time) = (f64::from_bits(old), f64::from_bits(new));
            self.values[at] = match rule {
                Rule::Sum if self.layer == Layer::POSIX => {
                    old.wrapping_add(new).cast_signed().max(-1).cast_unsigned()
                }
                Rule::Sum => old.wrapping_add(new),
                Rule::Latest => new,
                Rule::Max if new.cast_signed() > old.cast_signed() => new,
                Rule::Common if new != 0 || self.layer == Layer::POSIX => {
                    add_common(&mut self.values[at..at + 8], &values[at..at + 8]);
                    continue;
                }
                Rule::SumOfTimes => (old_time + new_time).to_bits(),
                Rule::FirstTime if new_time > 0.0 && (old_time == 0.0 || new_time < old_time) => {
                    new
                }
                Rule::LastTime if new_time > old_time => new,
                Rule::Longest(size) if new_time > old_time => {
                    self.values[size] = values[size];
                    new
                }
                _ => old,
            };
        }
    }

    /// The fastest and the slowest rank are known only while all records are of one file.
    fn add_extremes(&mut self, entry: &Entry<FileRecord>) {
        let (values, is_first) = (&entry.body.values, self.id.is_none());
        let is_one_file = *self.id.get_or_insert(entry.id) == entry.id;
        self.id = Some(if is_one_file { entry.id } else { 0 });
        let [read, write, meta] = self.places.times.map(|at| f64::from_bits(values[at]));
        let bytes = values[self.places.bytes[0]].wrapping_add(values[self.places.bytes[1]]);
        for (places, is_slowest) in self.places.extremes.into_iter().zip([false, true]) {
            let new = match entry.rank {
                _ if !is_one_file => [u64::MAX, u64::MAX, 0],
                Some(rank) => [rank.0.into(), bytes, (read + write + meta).to_bits()],
                None => places.map(|at| values[at]),
            };
            let (time, old) = (f64::from_bits(new[2]), f64::from_bits(self.values[places[2]]));
            if is_first || !is_one_file || if is_slowest { time > old } else { time < old } {
                places.into_iter().zip(new).for_each(|(at, value)| self.values[at] = value);
            }
        }
    }

    pub fn write_counters(&self, out: &mut impl Write, columns: &[Column]) -> io::Result<()> {
        writeln!(out)?;
        columns.iter().try_for_each(|Column { name, place, is_float, .. }| {
            match self.values[*place] {
                bits if *is_float => writeln!(out, "total_{name}: {}", Float(f64::from_bits(bits))),
                bits => writeln!(out, "total_{name}: {}", bits.cast_signed()),
            }
        })
    }

    /// The number, the bytes and the highest offset of some files.
    fn category(&self, is_in: impl Fn(&FileUse) -> bool) -> [i64; 3] {
        self.files.iter().filter(|file| is_in(file)).fold(
            [0; 3],
            |[count, bytes, highest], file| {
                let bytes = bytes.wrapping_add(file.read).wrapping_add(file.written);
                [count + 1, bytes, higher(highest, file.highest)]
            },
        )
    }

    pub fn write_files(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\n# Total file counts\n# -----")?;
        writeln!(
            out,
            "# Files by what was done to them, and by whether one rank or several used them."
        )?;
        writeln!(out, "\n# <file_type> <file_count> <total_bytes> <max_byte_offset>")?;
        let of_all = self.category(|file| file.ranks == -1);
        let of_some = self.category(|file| file.ranks.abs() != 1);
        for (name, [count, bytes, highest]) in [
            ("total", self.category(|_| true)),
            ("read_only", self.category(|file| file.read > 0 && file.written == 0)),
            ("write_only", self.category(|file| file.written > 0 && file.read == 0)),
            ("read_write", self.category(|file| file.read > 0 && file.written > 0)),
            ("unique", self.category(|file| file.ranks == 1)),
            ("shared", [0, 1, 2].map(|at| of_all[at].wrapping_add(of_some[at]))),
        ] {
            writeln!(out, "# {name}: {count} {bytes} {highest}")?;
        }
        Ok(())
    }

    pub fn write_performance(&self, out: &mut impl Write) -> io::Result<()> {
        let bytes = self.category(|_| true)[1];
        let slower = |slowest: (Rank, [f64; 3]), (&rank, &times): (&Rank, &[f64; 3])| {
            if times[0] > slowest.1[0] { (rank, times) } else { slowest }
        };
        let (rank, times) = self.own_times.iter().fold(Default::default(), slower);
        let time = times[0] + self.shared_time;
        let rate = if time == 0.0 { 0.0 } else { bytes as f64 / 1_048_576.0 / time };
        let ([own, meta, data], [shared, time, rate]) =
            (times.map(Float), [self.shared_time, time, rate].map(Float));
        writeln!(
            out,
            "\n# performance\n# -----------\n# total_bytes: {bytes}\n#\n\
             # Seconds of the slowest rank on records of single ranks:\n\
             # unique files: slowest_rank_io_time: {own}\n\
             # unique files: slowest_rank_meta_only_time: {meta}\n\
             # unique files: slowest_rank_rw_only_time: {data}\n\
             # unique files: slowest_rank: {rank}\n#\n\
             # Seconds of each shared record's slowest rank, added up:\n\
             # shared files: time_by_slowest: {shared}\n#\n\
             # Both together, and the bytes over that:\n\
             # agg_time_by_slowest: {time} # seconds\n\
             # agg_perf_by_slowest: {rate} # MiB/s"
        )
    }
}

/// The higher offset, unless the new one is unknown.
fn higher(old: i64, new: i64) -> i64 {
    if new == -1 { -1 } else { old.max(new) }
}

/// Adds four values and their four counts to the total's. Values that are there gain counts but
/// keep their places; a new one goes in before the first that it outranks.
fn add_common(total: &mut [u64], new: &[u64]) {
    let pairs = |words: &[u64]| {
        [0, 1, 2, 3].map(|at| (words[at + 4].cast_signed(), words[at].cast_signed()))
    };
    let (mut kept, mut fresh) = (pairs(total), Vec::new());
    for (count, value) in pairs(new) {
        let same = kept.iter_mut().filter(|(_, own)| *own == value);
        if same.map(|(own, _)| *own = own.wrapping_add(count)).count() == 0 {
            fresh.push((count, value));
        }
    }
    for (count, value) in fresh.into_iter().take_while(|&(_, value)| value != 0) {
        // darshan-parser compares the count as an `int`.
        let place = kept.iter().take_while(|&&own| own > (i64::from(count as i32), value)).count();
        if place == kept.len() {
            break;
        }
        kept[place..].rotate_right(1);
        kept[place] = (count, value);
    }
    for (at, (count, value)) in kept.into_iter().enumerate() {
        (total[at], total[at + 4]) = (value.cast_unsigned(), count.cast_unsigned());
    }
}
