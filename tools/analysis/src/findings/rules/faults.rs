//! Time lost in page faults on mapped files, and in syncing them.

use logfile::{Counter, Counters, Layer, Nanos, Rank};
use text::{bytes, count, counted, duration, percent, seconds};

use super::draft::{Draft, name};
use super::{Found, Job, Rule};
use crate::findings::tally::Stake;
use crate::time::Part;
use crate::{Certainty, MappedFile, RankUse};

/// How many files the finding names.
const NAMED: usize = 3;
/// Faults that fetch less than this each get no read-ahead.
const SMALL: u64 = 16 << 10;
/// A fault that was not timed is taken to have lasted no longer than this.
const SLOWEST: Nanos = 250_000_000;
/// Read-ahead goes on in minor faults, which are not timed. A byte is taken to cost no more there.
const READ_AHEAD_PER_BYTE: Nanos = 1;
/// Without the helper, so many faults or bytes are worth a note, whatever they cost.
const NOTABLE: (u64, u64) = (1000, 64 << 20);

pub const PAGE_FAULTS: Rule =
    Rule { code: "page-faults", claim: |_, _| None, conclude: page_faults };

/// How the faults came about, which decides the advice.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// Stores, and the syncs that write them out.
    Writing,
    /// The same pages were fetched again and again.
    Evicted,
    /// Jumps, each of which fetched about a page.
    Small,
    /// Jumps, each of which fetched the pages around it too.
    Random,
    Sequential,
    /// Each fetched many pages, in an order that no event showed.
    Unknown,
}

impl Pattern {
    /// That of a file's counters, given the bytes that its `readers` had to fetch at least once.
    fn of(counters: &Counters, size: u64, readers: u64) -> Pattern {
        use Counter::*;
        let (faults, fetched) = (counters[Reads], counters[BytesRead]);
        let seen = faults - counters[EstimatedFaults].min(faults);
        match () {
            () if counters[BytesWritten] > fetched => Pattern::Writing,
            () if size > 0 && fetched / 2 >= size.saturating_mul(readers) => Pattern::Evicted,
            () if fetched / faults.max(1) < SMALL => Pattern::Small,
            () if seen < 10 => Pattern::Unknown,
            () if counters[ForwardFaults] >= seen / 4 * 3 => Pattern::Sequential,
            () => Pattern::Random,
        }
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Pattern::Writing => (
                "writing",
                "Write with large write calls, and not through a mapping. Otherwise allocate the \
                 file first (`posix_fallocate`), and call msync less often or with `MS_ASYNC`.",
            ),
            Pattern::Evicted => (
                "evicted",
                "The page cache cannot hold the data, so its pages are fetched again and again. Give \
                 the job more memory (`--mem` in Slurm), give each node a shard that fits, or shuffle \
                 in large blocks. If each sample is small, use `madvise(MADV_RANDOM)` too.",
            ),
            Pattern::Small => (
                "small_random",
                "Each fault waits for one small read. If the data fits in memory, read it whole \
                 first. Otherwise ask for the next batch's pages with `madvise(MADV_WILLNEED)`, use \
                 more workers, or shuffle in large blocks.",
            ),
            Pattern::Random => (
                "random",
                "The faults jump about, and each also fetches the pages around it. If the data fits \
                 in memory, read it whole first. Otherwise turn read-ahead off with \
                 `madvise(MADV_RANDOM)` (`readahead=False` in LMDB), and use more workers.",
            ),
            Pattern::Sequential => (
                "sequential",
                "The file is read in order, and storage does not keep up. Read it whole with large \
                 read calls, or ask for it ahead with `madvise(MADV_SEQUENTIAL)` or `MADV_WILLNEED`.",
            ),
            Pattern::Unknown => (
                "unknown",
                "If all of the file is used, read it whole with large read calls, or ask for it \
                 ahead with `madvise(MADV_WILLNEED)`. If small parts are picked from it, turn \
                 read-ahead off with `madvise(MADV_RANDOM)`.",
            ),
        }
    }
}

/// The file systems on which each fault waits for a server.
fn is_remote(fs_type: &str) -> bool {
    let types = ["lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "wekafs", "panfs", "9p"];
    types.contains(&fs_type) || ["nfs", "fuse"].iter().any(|stem| fs_type.starts_with(stem))
}

fn describe(MappedFile { record, bytes: size }: &MappedFile) -> String {
    let of = &record.counters;
    let about = |counter| match Certainty::of(Layer::MMAP, of, counter) {
        Certainty::Exact => "",
        _ => "about ",
    };
    let mut parts =
        vec![format!("{}{}", about(Counter::Reads), counted(of[Counter::Reads], "fault"))];
    let figures = [(Counter::BytesRead, "fetched"), (Counter::BytesWritten, "dirtied")];
    let figures = figures.into_iter().filter(|&(counter, _)| of[counter] > 0);
    parts.extend(figures.map(|(counter, what)| format!("about {} {what}", bytes(of[counter]))));
    if let time @ 1.. = of[Counter::ReadTime] {
        parts.push(format!("{}{} in faults", about(Counter::ReadTime), duration(time)));
    }
    if let syncs @ 1.. = of[Counter::Msyncs] {
        parts.push(format!("{} in {}", duration(of[Counter::SyncTime]), counted(syncs, "msync")));
    }
    format!("{} ({} mapped): {}.", name(&record.name), bytes(*size), parts.join(", "))
}

/// The rank that lost most to faults, with that time.
fn loser(ranks: &[RankUse]) -> Option<(Rank, Nanos)> {
    let losses = ranks.iter().filter_map(|of| Some((of.rank, of.time?.lost(Part::PageFaults))));
    losses.rev().max_by_key(|&(_, lost)| lost)
}

/// The most that the faults on files with these `totals` can have cost.
fn most_cost(totals: &Counters) -> Nanos {
    let untimed = totals[Counter::UntimedFaults].saturating_mul(SLOWEST);
    let read_ahead = totals[Counter::BytesRead].saturating_mul(READ_AHEAD_PER_BYTE);
    (totals.io_time().saturating_mul(5) / 4).saturating_add(untimed).saturating_add(read_ahead)
}

fn page_faults(job: &Job, _: &Stake, _: &[Found]) -> Option<Draft> {
    let analysis = job.analysis;
    let totals = analysis.layers.get(&Layer::MMAP).map(|of| of.totals.clone()).unwrap_or_default();
    let (faults, fetched) = (totals[Counter::Reads], totals[Counter::BytesRead]);
    let cost = |file: &MappedFile| {
        let of = &file.record.counters;
        if totals[Counter::ReadTime] > 0 || of[Counter::Reads] == 0 {
            of.io_time()
        } else {
            of[Counter::Reads]
        }
    };
    let mut files: Vec<_> = analysis.mapped.files.iter().filter(|file| cost(file) > 0).collect();
    // The faults of the program and its libraries are in the account too, and are not this rule's.
    let worst = *files.first()?;
    files.retain(|file| cost(file) >= cost(worst) / 20);
    files.truncate(NAMED);

    let (rank, lost) = loser(&analysis.ranks).unwrap_or_default();
    let is_timed = totals[Counter::UntimedFaults] == 0;
    let time = lost.min(most_cost(&totals));
    let is_sampled =
        |of: &RankUse| of.time.is_some_and(|account| account.sampled >= account.total / 2);
    let is_blind = !is_timed && !analysis.ranks.iter().any(is_sampled);

    let readers =
        u64::from(worst.record.spread().ranks.max(1)).min(analysis.hosts.len().max(1) as u64);
    let pattern = Pattern::of(&worst.record.counters, worst.bytes, readers);
    let (key, advice) = pattern.words();
    let staging = match job.mounts.holding(&worst.record.name).filter(|of| is_remote(&of.fs_type)) {
        Some(mount) if pattern != Pattern::Writing => format!(
            " On {}, each fault waits for a server, so copy the data to the node's own storage first.",
            text::escape(mount.fs_type.as_bytes())
        ),
        _ => String::new(),
    };
    let who = if analysis.ranks.len() > 1 { format!("Rank {rank}") } else { "The job".into() };
    let doing = if totals[Counter::Msyncs] > 0 { "page faults and msync" } else { "page faults" };
    let sentence = match is_blind && time < analysis.run_time / 20 {
        true => format!(
            "About {} page faults on mapped files fetched {}, and their time is unknown.",
            count(faults),
            bytes(fetched)
        ),
        false => format!(
            "{who} lost {} to {doing} on mapped files, {} of the run.",
            duration(time),
            percent(time as f64, analysis.run_time as f64)
        ),
    };
    let mut draft = Draft::new(time, sentence, format!("{advice}{staging}"))
        .figure("faults", faults)
        .figure("bytes", fetched)
        .figure(
            "fault_time_s",
            (is_timed || totals[Counter::ReadTime] > 0).then(|| seconds(totals[Counter::ReadTime])),
        )
        .figure("pattern", key)
        .lines(files.iter().map(|file| describe(file)))
        .lines(is_blind.then(|| "Run the job under `iolens run` to time its faults.".into()));
    draft.evidence.files = files.iter().map(|file| file.record.name.clone()).collect();
    draft.evidence.ranks.extend((time > 0).then_some(rank));
    draft.is_always_told = is_blind && (faults >= NOTABLE.0 || fetched >= NOTABLE.1);
    Some(draft)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stake_may_exceed_the_major_faults_time_by_that_of_read_ahead() {
        use Counter::*;
        let most =
            |bytes| most_cost(&[(ReadTime, 800_000_000), (BytesRead, bytes)].into_iter().collect());
        assert_eq!(most(1_000_000), 1_001_000_000);
        assert_eq!(most(24_000_000_000), 25_000_000_000);
    }

    #[test]
    fn the_pattern_follows_from_the_bytes_of_a_fault_and_the_order() {
        use Counter::*;
        const MIB: u64 = 1 << 20;
        let key = |readers, counters: &[(Counter, u64)]| {
            let counters = [(Reads, 100)].iter().chain(counters).copied().collect();
            Pattern::of(&counters, 100 * MIB, readers).words().0
        };
        assert_eq!(key(1, &[(BytesRead, 100 * 4096)]), "small_random");
        assert_eq!(key(1, &[(BytesRead, 90 * MIB), (ForwardFaults, 99)]), "sequential");
        assert_eq!(key(1, &[(BytesRead, 90 * MIB), (ForwardFaults, 20)]), "random");
        assert_eq!(key(1, &[(BytesRead, 90 * MIB), (EstimatedFaults, 100)]), "unknown");
        assert_eq!(key(1, &[(BytesRead, 400 * MIB), (ForwardFaults, 99)]), "evicted");
        assert_eq!(key(4, &[(BytesRead, 400 * MIB), (ForwardFaults, 99)]), "sequential");
        assert_eq!(key(1, &[(BytesWritten, 100 * MIB)]), "writing");
    }
}
