//! What the servers said: for each target, an entry for each job id.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::AddAssign;

use logfile::{Job, NANOS_PER_SECOND, Nanos, WallTime};

/// Lustre 2.15.0 and 2.15.1 count from the server's boot. No server has been up since 2001.
const CALENDAR: std::ops::Range<Nanos> = 1_000_000_000 * NANOS_PER_SECOND..1 << 63;

/// All the files of one command.
#[derive(Default)]
pub struct Dump {
    pub(super) targets: Vec<Target>,
    /// Every job id, once. Entries go by their place here.
    pub(super) ids: Vec<Vec<u8>>,
    /// Every counter's name, once.
    pub(super) counters: Vec<String>,
    /// What the reader should know of the files.
    pub remarks: Vec<String>,
}

/// What a target holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// An MDT: names, and the start of small files.
    Metadata,
    /// An OST: data.
    Object,
}

impl Kind {
    /// `MDT` or `OST`.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Metadata => "MDT",
            Kind::Object => "OST",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub file_system: Vec<u8>,
    pub kind: Kind,
    pub index: u32,
}

pub struct Target {
    /// `lctl get_param -n` leaves it out.
    pub name: Option<Name>,
    pub kind: Kind,
    pub entries: BTreeMap<usize, Entry>,
}

impl Target {
    /// `scratch-OST000e`. One without a name goes by its `place` among all.
    pub fn label(&self, place: usize) -> String {
        let kind = self.kind.name();
        match &self.name {
            Some(name) => format!("{}-{kind}{:04x}", text::escape(&name.file_system), name.index),
            None => format!("unnamed {kind} #{}", place + 1),
        }
    }
}

/// What a target did for one job id since its entry was made.
#[derive(Default)]
pub struct Entry {
    /// When that was. Releases before 2.15 do not say.
    pub first: Option<Nanos>,
    /// The `snapshot_time`, which is that of the id's last request and not that of the dump.
    pub last: Option<Nanos>,
    /// How much later than `last` that may have been, since old releases give whole seconds.
    pub slack: Nanos,
    pub data: Usage,
    /// The requests that move no data, by their place in [`Dump::counters`], without zeros.
    pub operations: Vec<(u8, u64)>,
}

impl Entry {
    pub fn usage(&self, kind: Kind) -> Usage {
        let all = self.operations.iter().fold(0, |all: u64, (_, count)| all.saturating_add(*count));
        match kind {
            Kind::Metadata => Usage { metadata_operations: all, ..self.data },
            Kind::Object => Usage { object_operations: all, ..self.data },
        }
    }

    /// Its first and its last request, where they are on the calendar.
    pub fn span(&self) -> [Option<WallTime>; 2] {
        [self.first, self.last].map(|time| time.filter(|at| CALENDAR.contains(at)).map(WallTime))
    }

    pub fn overlap(&self, job: &Job) -> Overlap {
        match self.span() {
            [_, Some(last)] if last.0 + self.slack < job.start.0 => Overlap::Before,
            [Some(first), _] if first > job.end => Overlap::After,
            [Some(first), Some(last)] if first >= job.start && last <= job.end => Overlap::Within,
            [first, Some(last)] if first.is_some() || last <= job.end => Overlap::Partly,
            _ => Overlap::Unknown,
        }
    }
}

/// How an entry's requests lie to a job's run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// All came before it.
    Before,
    /// All came after it.
    After,
    /// All came during it.
    Within,
    /// Their span meets it, and may reach beyond it.
    Partly,
    /// The stamps do not tell.
    Unknown,
}

impl Overlap {
    /// Its name in JSON and in tables.
    pub fn name(self) -> &'static str {
        match self {
            Overlap::Before => "before",
            Overlap::After => "after",
            Overlap::Within => "within",
            Overlap::Partly => "partly",
            Overlap::Unknown => "unknown",
        }
    }

    pub(super) fn is_apart(self) -> bool {
        matches!(self, Overlap::Before | Overlap::After)
    }

    /// For two entries that are not apart from the job.
    pub(super) fn and(self, other: Overlap) -> Overlap {
        if self == other { self } else { Overlap::Partly }
    }
}

/// The figures of one entry or of many.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Bytes, by [`logfile::Direction`].
    pub bytes: [u64; 2],
    /// The requests that moved them.
    pub requests: [u64; 2],
    /// The time that the servers took for reads and writes. Releases before 2.14 do not say.
    pub service_time: Nanos,
    /// How many requests that time is for.
    pub timed_requests: u64,
    /// The requests to MDTs that move no data.
    pub metadata_operations: u64,
    /// The same for OSTs.
    pub object_operations: u64,
}

impl Usage {
    /// Bytes read and written.
    pub fn moved(&self) -> u64 {
        self.bytes[0].saturating_add(self.bytes[1])
    }

    /// The requests that move no data.
    pub fn operations(&self) -> u64 {
        self.metadata_operations.saturating_add(self.object_operations)
    }

    /// The servers' mean time for a read or a write.
    pub fn time_per_request(&self) -> Option<Nanos> {
        self.service_time.checked_div(self.timed_requests)
    }

    /// What orders jobs by their load. A request that moves no data weighs as a small one that
    /// does, so that a storm of `stat` calls is not hidden behind one copied file.
    pub(super) fn weight(&self) -> u64 {
        self.moved().saturating_add(self.operations().saturating_mul(64 << 10))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        for way in 0..2 {
            add(&mut self.bytes[way], other.bytes[way]);
            add(&mut self.requests[way], other.requests[way]);
        }
        add(&mut self.service_time, other.service_time);
        add(&mut self.timed_requests, other.timed_requests);
        add(&mut self.metadata_operations, other.metadata_operations);
        add(&mut self.object_operations, other.object_operations);
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Usage>>(parts: I) -> Usage {
        parts.fold(Usage::default(), |mut all, part| {
            all += part;
            all
        })
    }
}
