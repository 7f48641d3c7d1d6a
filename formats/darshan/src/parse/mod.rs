//! A Darshan log as the text that `darshan-parser --show-incomplete` prints.

mod field;
mod legend;
mod rows;
mod totals;

use std::io::{self, Write};

use anyhow::Result;

use super::decode::{Archive, Names, Section};
use super::layout::{self, FILE_MODULES, HEATMAP, HEATMAP_MODULES, LUSTRE, TRACE_MODULES};
use rows::Printer;
use totals::Totals;

const RULE: &str = "# -------------------------------------------------------";
const STARS: &str = "# *******************************************************";

/// The parts of the text that are wanted.
#[derive(clap::Args)]
pub struct Parts {
    /// Print every record's counters, which is the default
    #[arg(long)]
    base: bool,
    /// Print each module's totals
    #[arg(long)]
    total: bool,
    /// Print each module's time and throughput by its slowest rank
    #[arg(long)]
    perf: bool,
    /// Print each module's files by how they were used
    #[arg(long)]
    file: bool,
    /// Print all four
    #[arg(long)]
    all: bool,
}

impl Parts {
    fn wants_rows(&self) -> bool {
        self.base || self.all || !(self.total || self.perf || self.file)
    }
}

/// A Darshan log that has been checked from end to end.
pub struct Listing<'a> {
    archive: Archive<'a>,
    names: Names,
}

impl<'a> Listing<'a> {
    /// The error completes a sentence that starts with the file's name.
    pub fn of(bytes: &'a [u8]) -> Result<Self> {
        let archive = Archive::open(bytes)?;
        let names = archive.names()?;
        archive.check(&names).map(|()| Listing { archive, names })
    }

    /// The modules that iolens does not read.
    pub fn skipped(&self) -> Vec<String> {
        let skipped = self.archive.header.sections.iter().filter(|section| section.is_skipped());
        skipped.map(|of| of.module.name()).collect()
    }

    /// Writes the text. For a terminal, names are escaped.
    pub fn write(&self, out: &mut dyn Write, parts: &Parts, is_terminal: bool) -> io::Result<()> {
        print(&mut Printer::new(out, &self.archive, &self.names, is_terminal), &self.archive, parts)
    }
}

fn print(out: &mut Printer, archive: &Archive, parts: &Parts) -> io::Result<()> {
    job(out, archive)?;
    regions(out, archive)?;
    writeln!(out, "\n# mounted file systems (mount point and fs type)\n{RULE}")?;
    for (path, fs_type) in &archive.job.mounts {
        out.line(&[b"# mount entry:\t", &out.shown(path), b"\t", &out.shown(fs_type)])?;
    }
    if parts.wants_rows() {
        out.write_all(legend::COLUMNS.as_bytes())?;
    }
    for section in &archive.header.sections {
        module(out, archive, section, parts)?;
    }
    if archive.header.sections.iter().all(|section| section.region.length == 0) {
        writeln!(out, "\n# no module data available.")?;
    }
    Ok(())
}

fn job(out: &mut Printer, archive: &Archive) -> io::Result<()> {
    let (header, job) = (&archive.header, &archive.job);
    if header.format == layout::Format::V3_20 {
        writeln!(out, "# WARNING: Darshan 3.2.0 corrupted some counters, above all ACCESS*.")?;
    }
    writeln!(out, "# darshan log version: {}", header.format.name())?;
    writeln!(out, "# compression method: {}", header.compression_name().to_uppercase())?;
    out.line(&[b"# exe: ", &out.shown(&job.command)])?;
    writeln!(out, "# uid: {}\n# jobid: {}", job.uid, job.id)?;
    for (key, [second, _]) in [("start_time", job.start), ("end_time", job.end)] {
        let local = jiff::Timestamp::from_second(second).map(|time| {
            time.to_zoned(jiff::tz::TimeZone::system()).strftime("%a %b %e %H:%M:%S %Y").to_string()
        });
        writeln!(out, "# {key}: {second}\n# {key}_asci: {}", local.unwrap_or_default())?;
    }
    let [start, end] = [job.start, job.end].map(|[whole, nanos]| whole as f64 + nanos as f64 / 1e9);
    let run_time = end - start + if header.format.is_wide() { 0.0 } else { 1.0 };
    writeln!(out, "# nprocs: {}\n# run time: {run_time:.4}", job.ranks)?;
    for (key, value) in &job.metadata {
        out.line(&[b"# metadata: ", &out.shown(key), b" = ", &out.shown(value)])?;
    }
    Ok(())
}

fn regions(out: &mut Printer, archive: &Archive) -> io::Result<()> {
    let header = &archive.header;
    writeln!(out, "\n# log file regions\n{RULE}")?;
    // darshan-parser gives this size for every format.
    writeln!(out, "# header: {} bytes (uncompressed)", layout::HEADER_SIZE)?;
    writeln!(out, "# job data: {} bytes (compressed)", header.job.length)?;
    writeln!(out, "# record table: {} bytes (compressed)", header.names.length)?;
    for Section { module, region, .. } in &header.sections {
        let (name, size, version) = (module.name(), region.length, module.version);
        writeln!(out, "# {name} module: {size} bytes (compressed), ver={version}")?;
    }
    Ok(())
}

fn module(
    out: &mut Printer,
    archive: &Archive,
    section: &Section,
    parts: &Parts,
) -> io::Result<()> {
    let (id, name) = (section.module.id, section.module.name());
    // darshan-parser has totals for the same three modules that have heat maps.
    let has_totals = HEATMAP_MODULES.iter().any(|of| of.module.id == id);
    if section.is_skipped() {
        let version = section.module.version;
        return writeln!(out, "\n# {name} module skipped: iolens does not read it (ver={version})");
    }
    if TRACE_MODULES.iter().any(|of| of.module.id == id) || !(has_totals || parts.wants_rows()) {
        return Ok(());
    }
    writeln!(out, "\n{STARS}\n# {name} module data\n{STARS}")?;
    if section.incomplete {
        writeln!(out, "\n# *WARNING*: The {name} module contains incomplete data!")?;
        writeln!(out, "#            Memory ran out while the job ran, so records are missing.")?;
    }
    if section.region.length == 0 {
        return Ok(());
    }
    let of_files = FILE_MODULES.iter().copied().find(|of| of.module.id == id);
    legend::write(out, section.module, of_files, archive.header.big_endian)?;
    if parts.wants_rows() {
        out.write_all(legend::HEADING.as_bytes())?;
    }
    match of_files {
        Some(of) => file_module(out, archive, of, parts, has_totals),
        None if id == LUSTRE.id => out.stripings(),
        None if id == HEATMAP.id => out.heatmaps(),
        None => Ok(()),
    }
}

fn file_module(
    out: &mut Printer,
    archive: &Archive,
    of: &'static layout::FileModule,
    parts: &Parts,
    has_totals: bool,
) -> io::Result<()> {
    let [total, file, perf] = [parts.total, parts.file, parts.perf].map(|flag| flag || parts.all);
    let mut totals = (has_totals && (total || file || perf)).then(|| Totals::new(of));
    let (name, columns) = (of.module.name(), rows::columns(of));
    for entry in rows::as_darshan_reads(archive, of) {
        if parts.wants_rows() {
            out.file_record(&name, &columns, &entry)?;
        }
        totals.iter_mut().for_each(|totals| totals.add(&entry));
    }
    let Some(totals) = totals else { return Ok(()) };
    if total {
        totals.write_counters(out, &columns)?;
    }
    if file {
        totals.write_files(out)?;
    }
    if perf { totals.write_performance(out) } else { Ok(()) }
}
