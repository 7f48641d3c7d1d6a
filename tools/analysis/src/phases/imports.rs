//! Python's imports: their time, and which files are theirs.

use logfile::{Counter, Doing, Kind, Nanos, Phase, Rank, RankPhases};

use crate::File;

/// A data file in a package that is larger than this is not read by an import.
const SMALL: u64 = 256 << 10;

/// One rank's imports, as the samples of its stack have them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Imports {
    /// The rank.
    pub rank: Rank,
    /// Their whole time.
    pub time: Nanos,
    /// The part of it in calls on files.
    pub files: Nanos,
    /// The part in page faults.
    pub faults: Nanos,
    /// The part of those two in which the thread slept, and so waited for storage.
    pub asleep: Nanos,
}

impl Imports {
    pub(super) fn of(rank: &RankPhases) -> Option<Imports> {
        let mut imports = Imports { rank: rank.rank, ..Imports::default() };
        let add = |sum: &mut Nanos, time| *sum = sum.saturating_add(time);
        for (sample, of) in rank.lines.iter().filter(|(it, _)| it.phase == Phase::IMPORTS) {
            add(&mut imports.time, of.time);
            match sample.doing {
                Doing::PAGE_FAULT => add(&mut imports.faults, of.time),
                doing if Doing::FILE_CALLS.contains(&doing) => add(&mut imports.files, of.time),
                _ => continue,
            }
            add(&mut imports.asleep, of.asleep);
        }
        (imports.time > 0).then_some(imports)
    }
}

fn components(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/')
}

/// Whether only an import would have used a name so: it looks for a package's `__init__` under each
/// ending, and for a module's cached code.
pub fn shows_imports(file: &File) -> bool {
    let last = || components(&file.name).next_back().unwrap_or_default();
    file.most(Counter::FailedLookups) > 0
        && (last().starts_with(b"__init__.") || last().ends_with(b".pyc"))
}

/// Whether a file of a job that imports modules is one of those, or was met in the search for one.
pub fn is_of_imports(file: &File) -> bool {
    const CODE: [&[u8]; 3] = [b".py", b".pyc", b".so"];
    let is_library = |name: &[u8]| {
        name.ends_with(b"-packages") || name.starts_with(b"python3") || name.ends_with(b"-info")
    };
    let is_code = CODE.iter().any(|ending| file.name.ends_with(ending));
    let is_small = file.kind != Kind::FILE || file.extent() <= SMALL;
    components(&file.name).any(|name| name == b"__pycache__")
        || file.most(Counter::BytesWritten) == 0
            && (is_code || is_small && components(&file.name).any(is_library))
}
