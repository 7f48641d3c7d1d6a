//! A Darshan log taken apart as it is, but for its secrets: header, job, names and records.
//!
//! Nothing here trusts a count in the file. Memory grows only with the bytes that really come, and
//! each error completes a sentence that starts with the file's name.

mod modules;
mod stream;

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Error, Result, anyhow, ensure};
use logfile::{Allowance, RANK_LIMIT};
use secrets::Secrets;

use super::layout::{self, Format, JOB_SIZE, METADATA_SIZE, Module};
pub use modules::{Entry, FileRecord, Heatmap, Striping, TraceRecord};
use stream::Stream;

/// The longest name.
const NAME_LIMIT: usize = 64 << 10;
/// The most bytes of the job's region in the file: compression adds little to [`JOB_SIZE`].
const PACKED_JOB_LIMIT: u64 = 2 * JOB_SIZE as u64;

fn damaged(reason: impl Display) -> Error {
    anyhow!("is damaged: {reason}; copy it again")
}

/// What to say of a file that is almost a Darshan log that iolens reads.
pub fn near_miss(start: &[u8]) -> Option<String> {
    let is_cut = |format: &Format| {
        let head = |magic: [u8; 8]| [format.field(), magic].concat().starts_with(start);
        head(layout::MAGIC.to_le_bytes()) || head(layout::MAGIC.to_be_bytes())
    };
    if start.starts_with(b"\x1f\x8b") || start.starts_with(b"BZh") {
        Some("is compressed as a whole: unpack it, unless it is of Darshan 2, which iolens does not read".into())
    } else if !start.is_empty() && Format::ALL.iter().any(is_cut) {
        Some(logfile::Error::CutInHeader(start.len() as u64).to_string())
    } else {
        None
    }
}

/// Where some data lies in the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub offset: u64,
    pub length: u64,
}

impl Region {
    fn end(self) -> u64 {
        if self.length == 0 { 0 } else { self.offset.saturating_add(self.length) }
    }
}

/// A module that has data, or is incomplete.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    pub module: Module,
    pub region: Region,
    pub incomplete: bool,
}

impl Section {
    /// Whether it has data that iolens does not read.
    pub fn is_skipped(&self) -> bool {
        self.region.length > 0 && !self.module.is_read()
    }
}

#[derive(Debug)]
pub struct Header {
    pub format: Format,
    pub big_endian: bool,
    pub compression: u8,
    pub job: Region,
    pub names: Region,
    pub sections: Vec<Section>,
}

impl Header {
    /// Reads it from the file's first bytes.
    fn of(start: &[u8]) -> Result<Header> {
        ensure!(layout::is_darshan_log(start), "is not a Darshan log");
        let version = until_nul(&start[..8]);
        let format = (Format::ALL.into_iter().find(|format| format.name().as_bytes() == version))
            .ok_or_else(|| {
            let version = text::escape(version);
            anyhow!("is a Darshan log of format {version}; iolens reads 3.00 to 3.41")
        })?;
        let size = format.header_size();
        ensure!(start.len() >= size, logfile::Error::CutInHeader(start.len() as u64));
        let big_endian = start[8] == 0;
        let number = |at: usize, width: usize| {
            let (bytes, shift_in) =
                (start[at..at + width].iter(), |n, &byte| n << 8 | u64::from(byte));
            if big_endian { bytes.fold(0, shift_in) } else { bytes.rfold(0, shift_in) }
        };
        let (flags, regions) =
            if format.is_wide() { (number(24, 8), 32) } else { (number(20, 4), 24) };
        let region = |index: usize| {
            let at = regions + 16 * index;
            Region { offset: number(at, 8), length: number(at + 8, 8) }
        };
        let versions = size - 4 * format.slots();
        let all = format.module_ids().enumerate().map(|(slot, id)| Section {
            module: Module { id, version: number(versions + 4 * slot, 4) as u32 },
            region: region(slot + 1),
            incomplete: flags >> slot & 1 == 1,
        });
        // The job's region ends where the next begins, or else with the file.
        let next = (0..=format.slots()).map(|index| region(index).offset).find(|&at| at != 0);
        let length = next.unwrap_or(start.len() as u64).saturating_sub(size as u64);
        let header = Header {
            format,
            big_endian,
            compression: start[16],
            job: Region { offset: size as u64, length },
            names: region(0),
            sections: all.filter(|of| of.region.length > 0 || of.incomplete).collect(),
        };
        header.check().map(|()| header)
    }

    /// `zlib`, `bzip2` or `none`.
    pub fn compression_name(&self) -> &'static str {
        match self.compression {
            layout::ZLIB => "zlib",
            layout::BZIP2 => "bzip2",
            _ => "none",
        }
    }

    fn check(&self) -> Result<()> {
        ensure!(self.compression <= layout::UNCOMPRESSED, damaged("its compression is unknown"));
        ensure!(self.job.length <= PACKED_JOB_LIMIT, damaged("its job record is too long"));
        let mut regions: Vec<_> = self.regions().filter(|region| region.length > 0).collect();
        regions.sort_unstable_by_key(|region| region.offset);
        let mut end = self.job.offset;
        for region in regions {
            ensure!(region.offset >= end, damaged("its regions overlap"));
            end = region.end();
        }
        Ok(())
    }

    fn regions(&self) -> impl Iterator<Item = Region> {
        [self.job, self.names].into_iter().chain(self.sections.iter().map(|of| of.region))
    }

    fn length(&self) -> u64 {
        self.regions().map(Region::end).max().unwrap_or(0)
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The job record.
#[derive(Debug)]
pub struct JobRecord {
    pub uid: i64,
    /// Seconds and nanoseconds.
    pub start: [i64; 2],
    pub end: [i64; 2],
    pub ranks: u32,
    pub id: i64,
    pub metadata: Vec<(Vec<u8>, Vec<u8>)>,
    pub command: Vec<u8>,
    /// Path and type, the longest path first.
    pub mounts: Vec<(Vec<u8>, Vec<u8>)>,
}

impl JobRecord {
    fn read(header: &Header, file: &[u8]) -> Result<JobRecord> {
        let mut stream = Stream::new(header, file, header.job, "job record".into(), 1)?;
        let uid = stream.integer()?;
        let mut time = || -> Result<_> {
            Ok([stream.integer()?, if header.format.is_wide() { stream.integer()? } else { 0 }])
        };
        let (start, end) = (time()?, time()?);
        let (ranks, id) = (stream.integer()?, stream.integer()?);
        let ranks = (u32::try_from(ranks).ok().filter(|ranks| (1..=RANK_LIMIT).contains(ranks)))
            .ok_or_else(|| anyhow!("claims {ranks} ranks; iolens reads 1 to {RANK_LIMIT}"))?;
        let metadata = stream.bytes(METADATA_SIZE)?;
        let metadata = until_nul(&metadata).split(|&byte| byte == b'\n').filter_map(|line| {
            let at = line.iter().position(|&byte| byte == b'=')?;
            Some((line[..at].to_vec(), line[at + 1..].to_vec()))
        });
        let trailer = stream.rest(2 * JOB_SIZE)?;
        let mut lines = until_nul(&trailer).split(|&byte| byte == b'\n');
        let command = lines.next().unwrap_or_default().to_vec();
        let mounts = lines.filter_map(|line| {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let fs_type = words.next()?.to_vec();
            Some((words.next()?.to_vec(), fs_type))
        });
        let mut mounts: Vec<_> = mounts.collect();
        mounts.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        Ok(JobRecord { uid, start, end, ranks, id, metadata: metadata.collect(), command, mounts })
    }

    /// Masks its secrets, and returns those that its names may repeat.
    fn mask(&mut self) -> Secrets {
        let mut secrets = Secrets::default();
        self.command = secrets.mask_command(&self.command, usize::MAX);
        for (key, value) in &mut self.metadata {
            secrets.add_variable(key, value);
            *value = secrets.mask_command(value, usize::MAX);
        }
        self.mounts.iter_mut().for_each(|(path, _)| _ = secrets.mask_name(path));
        secrets
    }

    /// The value of a key of the metadata.
    pub fn value(&self, key: &str) -> Option<&[u8]> {
        self.metadata.iter().find(|(own, _)| own == key.as_bytes()).map(|(_, value)| &value[..])
    }
}

/// The name of each record's id.
pub type Names = HashMap<u64, Box<[u8]>>;

/// A Darshan log whose header and job have been read. Its other regions stream on demand.
pub struct Archive<'a> {
    file: &'a [u8],
    pub(super) header: Header,
    pub(super) job: JobRecord,
    secrets: Secrets,
}

impl<'a> Archive<'a> {
    /// The length of a log, given its first 16 KiB.
    pub fn declared_length(start: &[u8]) -> Result<u64> {
        Ok(Header::of(start)?.length())
    }

    /// Opens a whole log.
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let (have, want) = (file.len() as u64, Archive::declared_length(file)?);
        ensure!(have >= want, logfile::Error::Cut { have, want });
        Archive::open_start(file)
    }

    /// Opens a log of which only the job is needed, given its first 16 KiB.
    pub(super) fn open_start(file: &'a [u8]) -> Result<Self> {
        let header = Header::of(file)?;
        let mut job = JobRecord::read(&header, file)?;
        Ok(Archive { file, secrets: job.mask(), job, header })
    }

    /// What may be spent on its records. Each is given a copy of its name, which the log has once.
    pub(super) fn allowance(&self) -> Allowance {
        Allowance::for_file(self.file.len())
    }

    /// The names. Of several for one id, the first that is not empty counts.
    pub(super) fn names(&self) -> Result<Names> {
        let (header, mut names) = (&self.header, Names::new());
        let mut stream = Stream::new(header, self.file, header.names, "table of names".into(), 1)?;
        let (mut clean, mut allowance) = (Vec::new(), self.allowance());
        while !stream.is_at_end()? {
            let id = stream.word()?;
            let mut name = match header.format {
                Format::V3_00 => stream.counted_name(NAME_LIMIT)?,
                _ => stream.terminated_name(NAME_LIMIT)?,
            };
            allowance.charge_row(Allowance::of_name(&name))?;
            let known = names.entry(id).or_default();
            name.truncate(until_nul(&name).len());
            let shared = name.iter().zip(&clean).take_while(|(a, b)| a == b).count();
            if self.secrets.is_in_name(&name, shared) {
                self.secrets.mask_name(&mut name);
            } else {
                clean.clone_from(&name);
            }
            if known.is_empty() {
                *known = name[..].into();
            }
        }
        Ok(names)
    }
}
