//! The rows of each module, byte for byte as darshan-parser 3.5.0 prints them. That includes its
//! few misreadings of old logs, which stand here and never reach the model.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, Write};

use crate::decode::{Archive, Entry, FileRecord, Heatmap, Names, Striping};
use crate::layout::{
    self, FileModule, HEATMAP, LUSTRE, LUSTRE_FIELDS, LUSTRE_PATTERNS, Module, POSIX,
};

#[rustfmt::skip]
const LUSTRE_FLAGS: [&str; 12] = [
    "stale", "prefrd", "prefwr", "offline", "init", "nosync", "extension", "parity", "compress",
    "partial", "nocompr", "neg",
];

/// A number as C's `%f` prints it.
pub struct Float(pub f64);

impl Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            value if value.to_bits() == 0 => f.write_str("0.000000"),
            value if !value.is_nan() => write!(f, "{value:.6}"),
            nan => f.write_str(if nan.is_sign_negative() { "-nan" } else { "nan" }),
        }
    }
}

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
    /// What stands before and after the counter in each row of the present record.
    around: [Vec<u8>; 2],
    /// Room for the rows of a file.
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
        Printer { out, archive, names, escapes, around: Default::default(), rows: Vec::new() }
    }

    /// Text from the log, as it is printed.
    pub fn shown<'t>(&self, text: &'t [u8]) -> Cow<'t, [u8]> {
        if self.escapes { text::escape(text).into_bytes().into() } else { text.into() }
    }

    pub fn line(&mut self, pieces: &[&[u8]]) -> io::Result<()> {
        self.out.write_all(&pieces.concat())?;
        self.out.write_all(b"\n")
    }

    fn begin<T>(&mut self, module: Module, entry: &Entry<T>) {
        let name = self.names.get(&entry.id);
        let mounts = &self.archive.job.mounts;
        let mount = name.and_then(|name| mounts.iter().find(|(path, _)| name.starts_with(path)));
        let unknown = &b"UNKNOWN"[..];
        let (path, fs_type) = mount.map_or((unknown, unknown), |(path, kind)| (path, kind));
        let mut after = Vec::new();
        for field in [name.map_or(&b"(null)"[..], |name| name), path, fs_type] {
            after.push(b'\t');
            after.extend_from_slice(&self.shown(field));
        }
        after.push(b'\n');
        let before = format!("{}\t{}\t{}\t", module.name(), entry.rank_number(), entry.id);
        self.around = [before.into_bytes(), after];
    }

    fn row(&mut self, counter: impl Display, value: impl Display) -> io::Result<()> {
        self.out.write_all(&self.around[0])?;
        write!(self.out, "{counter}\t{value}")?;
        self.out.write_all(&self.around[1])
    }

    pub fn file_record(
        &mut self,
        of: &FileModule,
        columns: &[Column],
        entry: &Entry<FileRecord>,
    ) -> io::Result<()> {
        self.begin(of.module, entry);
        // A million files have 86 million rows, most of them zeros, which need no formatting.
        let ([before, after], rows) = (&self.around, &mut self.rows);
        rows.clear();
        for column in columns {
            rows.extend_from_slice(before);
            rows.extend_from_slice(column.name.as_bytes());
            match entry.body.values[column.place] {
                0 if column.is_float => rows.extend_from_slice(b"\t0.000000"),
                bits if column.is_float => write!(rows, "\t{}", Float(f64::from_bits(bits)))?,
                digit @ 0..=9 => rows.extend([b'\t', b'0' + digit as u8]),
                bits if column.is_id => write!(rows, "\t{bits}")?,
                bits => write!(rows, "\t{}", bits.cast_signed())?,
            }
            rows.extend_from_slice(after);
        }
        self.out.write_all(rows)
    }

    pub fn heatmaps(&mut self) -> io::Result<()> {
        let (mut bins, mut width) = (0, 0.0);
        for mut entry in self.archive.heatmaps().map_while(Result::ok) {
            self.begin(HEATMAP, &entry);
            let map = &mut entry.body;
            bins = if bins == 0 { map.read.len() } else { bins };
            width = if width == 0.0 { map.width } else { width };
            if map.width == width {
                fit(map, bins);
            }
            self.row("HEATMAP_F_BIN_WIDTH_SECONDS", Float(map.width))?;
            for (way, amounts) in [("READ", &map.read), ("WRITE", &map.written)] {
                for (bin, amount) in amounts.iter().enumerate() {
                    self.row(format_args!("HEATMAP_{way}_BIN_{bin}"), amount)?;
                }
            }
        }
        Ok(())
    }

    pub fn stripings(&mut self) -> io::Result<()> {
        for mut entry in self.archive.stripings().map_while(Result::ok) {
            self.begin(LUSTRE, &entry);
            let striping = &mut entry.body;
            let stripes = striping.targets_by_component().map(<[i64]>::len).sum();
            close_up(striping, stripes);
            self.row("LUSTRE_NUM_COMPONENTS", striping.components.len())?;
            self.row("LUSTRE_NUM_STRIPES", stripes)?;
            let components = striping.components.iter().zip(striping.targets_by_component());
            for (number, ((fields, pool), targets)) in (1..).zip(components) {
                for (field, &value) in LUSTRE_FIELDS.iter().zip(fields) {
                    self.row(
                        format_args!("LUSTRE_COMP{number}_{field}"),
                        lustre_value(field, value),
                    )?;
                }
                let pool = if pool.is_empty() { "N/A".into() } else { text::escape(pool) };
                self.row(format_args!("LUSTRE_COMP{number}_POOL_NAME"), pool)?;
                for (stripe, target) in targets.iter().enumerate() {
                    self.row(format_args!("LUSTRE_COMP{number}_OST_ID_{stripe}"), target)?;
                }
            }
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

fn lustre_value(field: &str, value: i64) -> String {
    match (field, value) {
        ("STRIPE_PATTERN", _) => {
            let listed = LUSTRE_PATTERNS.iter().find(|(number, ..)| *number == value);
            listed.map_or("N/A", |(.., name)| name).into()
        }
        ("FLAGS", -1) => "N/A".into(),
        ("FLAGS", _) => {
            let set = LUSTRE_FLAGS.iter().enumerate().filter(|(bit, _)| value >> bit & 1 == 1);
            let set: Vec<_> = set.map(|(_, name)| *name).collect();
            if set.is_empty() { "0".into() } else { set.join(",") }
        }
        _ => value.to_string(),
    }
}
