//! The rows of each module, byte for byte as darshan-parser 3.5.0 prints them. That includes its
//! few misreadings of old logs, which stand here and never reach the model.

use std::borrow::Cow;
use std::io::{self, Write};

use super::field::{Field, Float};
use crate::decode::{Archive, Entry, FileRecord, Heatmap, Names, Striping};
use crate::layout::{
    self, FileModule, HEATMAP, LUSTRE, LUSTRE_FIELDS, LUSTRE_PATTERNS, Module, POSIX,
};

#[rustfmt::skip]
const LUSTRE_FLAGS: [&str; 12] = [
    "stale", "prefrd", "prefwr", "offline", "init", "nosync", "extension", "parity", "compress",
    "partial", "nocompr", "neg",
];

/// A counter of a module of files.
pub struct Column {
    /// Its name, with the prefix.
    pub name: String,
    /// Its place in a record.
    pub place: usize,
    pub is_float: bool,
    is_id: bool,
}

/// A module's counters in the order of printing.
pub fn columns(of: &FileModule) -> Vec<Column> {
    let column = |(place, field)| Column {
        name: format!("{}_{field}", of.prefix),
        place,
        is_float: place >= of.integers.len(),
        is_id: layout::is_id(field),
    };
    let mut columns: Vec<_> = of.fields().enumerate().map(column).collect();
    columns.sort_by_key(|column| column.name.ends_with("FILE_REC_ID"));
    columns
}

/// The counters that darshan-parser loses as it brings an old record up to date, and those that it
/// leaves in the other machine's byte order.
pub fn misread(
    module: Module,
    big_endian: bool,
) -> (&'static [&'static str], &'static [&'static str]) {
    let is_old = module.id == POSIX.module.id && module.version < 4;
    let last = |count: usize| &POSIX.floats[POSIX.floats.len() - count..];
    let lost = match module.version {
        2 if is_old => last(4),
        3 if is_old => last(2),
        _ => &[],
    };
    let unswapped = &["F_META_TIME", "F_MAX_READ_TIME", "F_MAX_WRITE_TIME"];
    (lost, if is_old && big_endian { unswapped } else { &[] })
}

/// The records of a log that has been checked.
pub fn as_darshan_reads(
    archive: &Archive,
    of: &FileModule,
) -> impl Iterator<Item = Entry<FileRecord>> {
    let module = archive.section(of.module).map_or(of.module, |section| section.module);
    let (lost, unswapped) = misread(module, archive.header.big_endian);
    let [lost, unswapped] =
        [lost, unswapped].map(|fields| Vec::from_iter(fields.iter().filter_map(|f| of.place(f))));
    let entries = archive.file_records(of).map_while(Result::ok);
    entries.filter(|entry| !entry.body.is_mixed).map(move |mut entry| {
        let values = &mut entry.body.values;
        lost.iter().for_each(|&at| values[at] = 0);
        unswapped.iter().for_each(|&at| values[at] = values[at].swap_bytes());
        entry
    })
}

/// Writes the rows of a log that has been checked.
pub struct Printer<'a> {
    out: &'a mut dyn Write,
    archive: &'a Archive<'a>,
    names: &'a Names,
    /// Whether names are escaped. Scripts get Darshan's bytes, but a terminal would obey them.
    escapes: bool,
    /// What stands between the value of one row of the present record and the counter of the next.
    between: Vec<u8>,
    /// How much of that ends a row.
    ending: usize,
    /// The rows of the present record, and the start of one more.
    rows: Vec<u8>,
}

impl Write for Printer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<'a> Printer<'a> {
    pub fn new(
        out: &'a mut dyn Write,
        archive: &'a Archive,
        names: &'a Names,
        escapes: bool,
    ) -> Self {
        Printer { out, archive, names, escapes, between: Vec::new(), ending: 0, rows: Vec::new() }
    }

    /// Text from the log, as it is printed.
    pub fn shown<'t>(&self, text: &'t [u8]) -> Cow<'t, [u8]> {
        if self.escapes { text::escape(text).into_bytes().into() } else { text.into() }
    }

    pub fn line(&mut self, pieces: &[&[u8]]) -> io::Result<()> {
        self.out.write_all(&pieces.concat())?;
        self.out.write_all(b"\n")
    }

    fn begin<T>(&mut self, module: &str, entry: &Entry<T>) {
        let name = self.names.get(&entry.id);
        let mounts = &self.archive.job.mounts;
        let mount = name.and_then(|name| mounts.iter().find(|(path, _)| name.starts_with(path)));
        let unknown = &b"UNKNOWN"[..];
        let (path, fs_type) = mount.map_or((unknown, unknown), |(path, kind)| (path, kind));
        self.between.clear();
        for field in [name.map_or(&b"(null)"[..], |name| name), path, fs_type] {
            let field = self.shown(field);
            ("\t", &field[..]).put(&mut self.between);
        }
        self.between.push(b'\n');
        self.ending = self.between.len();
        ((module, "\t"), (entry.rank_number(), "\t"), (entry.id, "\t")).put(&mut self.between);
        self.rows.clear();
        self.rows.extend_from_slice(&self.between[self.ending..]);
    }

    #[inline]
    fn row(&mut self, counter: impl Field, value: impl Field) {
        (counter, "\t", value).put(&mut self.rows);
        self.rows.extend_from_slice(&self.between);
    }

    /// Writes the rows so far.
    fn end(&mut self) -> io::Result<()> {
        let whole = self.rows.len() - (self.between.len() - self.ending);
        self.out.write_all(self.rows.drain(..whole).as_slice())
    }

    /// The same if they are many: a record may have thousands, each with a long name.
    fn spill(&mut self) -> io::Result<()> {
        if self.rows.len() < 64 << 10 { Ok(()) } else { self.end() }
    }

    pub fn file_record(
        &mut self,
        module: &str,
        columns: &[Column],
        entry: &Entry<FileRecord>,
    ) -> io::Result<()> {
        self.begin(module, entry);
        for column in columns {
            let name = &column.name[..];
            match entry.body.values[column.place] {
                bits if column.is_float => self.row(name, Float(f64::from_bits(bits))),
                bits if column.is_id => self.row(name, bits),
                bits => self.row(name, bits.cast_signed()),
            }
        }
        self.end()
    }

    pub fn heatmaps(&mut self) -> io::Result<()> {
        let (module, mut bins, mut width) = (HEATMAP.name(), 0, 0.0);
        let mut counters = [Vec::new(), Vec::new()];
        for mut entry in self.archive.heatmaps().map_while(Result::ok) {
            self.begin(&module, &entry);
            let map = &mut entry.body;
            bins = if bins == 0 { map.read.len() } else { bins };
            width = if width == 0.0 { map.width } else { width };
            if map.width == width {
                fit(map, bins);
            }
            self.row("HEATMAP_F_BIN_WIDTH_SECONDS", Float(map.width));
            let ways = [("READ", &map.read), ("WRITE", &map.written)];
            for ((way, amounts), counters) in ways.into_iter().zip(&mut counters) {
                let unnamed = counters.len()..amounts.len();
                counters.extend(unnamed.map(|bin| format!("HEATMAP_{way}_BIN_{bin}")));
                for (counter, &amount) in counters.iter().zip(amounts) {
                    self.row(&counter[..], amount);
                    self.spill()?;
                }
            }
            self.end()?;
        }
        Ok(())
    }

    pub fn stripings(&mut self) -> io::Result<()> {
        let module = LUSTRE.name();
        for mut entry in self.archive.stripings().map_while(Result::ok) {
            self.begin(&module, &entry);
            let striping = &mut entry.body;
            let stripes = striping.targets_by_component().map(<[i64]>::len).sum();
            close_up(striping, stripes);
            self.row("LUSTRE_NUM_COMPONENTS", striping.components.len());
            self.row("LUSTRE_NUM_STRIPES", stripes);
            let components = striping.components.iter().zip(striping.targets_by_component());
            for (number, ((fields, pool), targets)) in (1usize..).zip(components) {
                let component = ("LUSTRE_COMP", number, "_");
                for (&field, &value) in LUSTRE_FIELDS.iter().zip(fields) {
                    match lustre_word(field, value) {
                        Some(word) => self.row((component, field), &word[..]),
                        None => self.row((component, field), value),
                    }
                }
                let pool =
                    if pool.is_empty() { Cow::from("N/A") } else { text::escape(pool).into() };
                self.row((component, "POOL_NAME"), &pool[..]);
                for (stripe, &target) in targets.iter().enumerate() {
                    self.row((component, "OST_ID_", stripe), target);
                    self.spill()?;
                }
                self.spill()?;
            }
            self.end()?;
        }
        Ok(())
    }
}

/// darshan-parser gives a heat map that is one bin off the first one's length. Where it adds a bin,
/// it also moves the reads on by one and drops the last.
fn fit(map: &mut Heatmap, bins: usize) {
    if map.read.len() == bins + 1 {
        map.read.pop();
        map.written.pop();
    } else if map.read.len() + 1 == bins {
        map.written.push(0);
        map.read.insert(0, 0);
        map.read[bins - 1] = 0;
    }
}

/// darshan-parser moves the targets into the room of unused components, and then prints from
/// where they were.
fn close_up(striping: &mut Striping, stripes: usize) {
    let room = striping.unused * (LUSTRE_FIELDS.len() + layout::POOL_SIZE / 8);
    if room < stripes {
        striping.targets.copy_within(room..stripes, 0);
    }
}

/// The value of a field that is printed as words.
fn lustre_word(field: &str, value: i64) -> Option<Cow<'static, str>> {
    Some(match (field, value) {
        ("STRIPE_PATTERN", _) => {
            let listed = LUSTRE_PATTERNS.iter().find(|(number, ..)| *number == value);
            listed.map_or("N/A", |(.., name)| name).into()
        }
        ("FLAGS", -1) => "N/A".into(),
        ("FLAGS", _) => {
            let set = LUSTRE_FLAGS.iter().enumerate().filter(|(bit, _)| value >> bit & 1 == 1);
            let set: Vec<_> = set.map(|(_, name)| *name).collect();
            if set.is_empty() { "0".into() } else { set.join(",").into() }
        }
        _ => return None,
    })
}
