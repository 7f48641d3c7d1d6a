//! Drives the library's own membership check, reduction and writing of the log with simulated
//! ranks, checks the log, and prints what was measured as JSON (`docs/scale.md`). `make scale` runs
//! it.

mod heap;
mod jobs;
mod network;

use std::cell::RefCell;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Barrier;
use std::{env, ffi, fs, thread};

use delivery::log_folder::{Delivery, StreamingWriter};
use delivery::membership::{Markers, Node};
use delivery::reduce::Tree;
use job::Destination;
use logfile::{Counter, Counters, Kind, Layer, Metric, Profile, RECORD_BUDGET, Series};

use jobs::{EPOCHS, Pattern, RANKS_PER_NODE, STALL, START, STRAGGLER, Simulated};
use network::Tally;

const USAGE: &str =
    "usage: scale FOLDER RANKS membership | shared | own FILES | reshuffle FILES | week";
const CHECKED: [Counter; 4] =
    [Counter::Opens, Counter::BytesRead, Counter::BytesWritten, Counter::ReadTime];

/// The sums of the counters that are checked.
type Sums = [u64; CHECKED.len()];

fn add(sums: &mut Sums, counters: &Counters) {
    sums.iter_mut().zip(CHECKED).for_each(|(sum, counter)| *sum += counters[counter]);
}

fn destination(folder: &Path) -> Destination {
    Destination { folder: folder.as_os_str().as_bytes().into(), ..Destination::default() }
}

/// What a simulated job has left.
struct Outcome {
    path: PathBuf,
    log: Profile,
    tallies: Vec<Tally>,
    /// The records that the ranks had.
    records: usize,
}

impl Outcome {
    fn most<T: Ord + Default>(&self, figure: fn(&Tally) -> T) -> T {
        self.tallies.iter().map(figure).max().unwrap_or_default()
    }
}

/// Takes the steps of `MPI_Finalize` on every rank, and checks the log.
fn reduce(job: Simulated, budget: usize, folder: &Path) -> Outcome {
    let (destination, path) = (destination(folder), RefCell::new(None));
    let (mut expected, mut records) = (Sums::default(), 0);
    let prepare = |rank| {
        let profile = job.profile(rank);
        add(&mut expected, &profile.totals()[&Layer::POSIX]);
        records += profile.records.len();
        profile
    };
    let tallies = network::run(job.ranks, prepare, |rank, transport, profile| {
        let mut tree = Tree { transport, rank, ranks: job.ranks };
        let Ok(_) = tree.broadcast(1u64.to_le_bytes().into());
        let open = |head| Some(StreamingWriter::begin(&destination, 1, head));
        let Ok(log) = tree.reduce_into(Some(profile), budget, open);
        if let Some(Ok(Delivery::Written(written))) = log.map(StreamingWriter::finish) {
            path.replace(Some(written));
        }
        let Ok(_) = tree.broadcast(vec![0]);
    });
    let path = PathBuf::from(ffi::OsString::from_vec(path.take().expect("there is a log")));
    let log = Profile::from_bytes(&fs::read(&path).unwrap()).expect("the log is sound");
    check(job, &log, expected, records > budget);
    assert!(log.records.len() <= budget, "{} records", log.records.len());
    Outcome { path, log, tallies, records }
}

/// The records, the ranks' totals, the ranks' series and the job's series each have all of it.
fn check(job: Simulated, log: &Profile, expected: Sums, is_over_budget: bool) {
    let (mut of_records, mut of_ranks, mut of_series) = (Sums::default(), Sums::default(), 0);
    for record in log.records.iter().filter(|record| record.layer == Layer::POSIX) {
        add(&mut of_records, &record.counters);
        if record.name.ends_with(b"/input") {
            assert_eq!(record.spread().ranks, job.ranks);
        } else if record.name.ends_with(b".jpeg") && is_over_budget {
            assert_eq!((record.kind, record.counters[Counter::Opens]), (Kind::FILE, EPOCHS));
        }
    }
    let total = |series: Option<&Series>| series.map_or(0, Series::total);
    for rank in log.ranks.iter() {
        add(&mut of_ranks, &rank.totals[&Layer::POSIX]);
        of_series += total(rank.timeline.get(Layer::POSIX, Metric::BYTES_READ));
        let stalls = job.stalls().map_or(0, |_| 1 + u64::from(rank.rank.0 == STRAGGLER));
        assert_eq!(total(rank.timeline.get(Layer::POSIX, Metric::STALLED)), stalls * STALL);
    }
    let read = log.timeline.get(Layer::POSIX, Metric::BYTES_READ).expect("the job has a series");
    assert_eq!((of_records, of_ranks), (expected, expected));
    assert_eq!((of_series, read.total()), (expected[1], expected[1]));
    assert!(log.is_complete());
    if let Some([all, _]) = job.stalls() {
        let idle: Vec<_> = read.bins().filter(|bin| bin.1 == 0).map(|bin| bin.0.0).collect();
        assert!(idle.len() as u64 >= STALL / read.width() - 1 && !idle.is_empty());
        assert!(idle.iter().all(|at| (START + all..START + all + STALL).contains(at)));
    }
}

/// Runs the membership check with a thread for each node, and returns the number of nodes.
fn membership(ranks: u32, folder: &Path) -> u32 {
    let (destination, nodes) = (destination(folder), ranks.div_ceil(RANKS_PER_NODE));
    let markers = Markers { destination: &destination, key: 1, program: 0 };
    let (init, verdict) = (&Barrier::new(nodes as usize), &Barrier::new(nodes as usize));
    let lasts = 600 * logfile::NANOS_PER_SECOND;
    thread::scope(|scope| {
        for lowest in (0..ranks).step_by(RANKS_PER_NODE as usize) {
            scope.spawn(move || {
                let count = RANKS_PER_NODE.min(ranks - lowest);
                let node = Node { lowest, highest: lowest + count - 1, count };
                init.wait();
                let found = match lowest {
                    0 => markers.count(|| Some(node), ranks, lasts),
                    _ => markers.leave(node, lasts).map(|()| ranks),
                };
                verdict.wait();
                assert_eq!(found, Ok(ranks), "ranks were missed");
                assert!(lowest == 0 || markers.withdraw(lowest).is_ok());
            });
        }
    });
    nodes
}

fn simulate(arguments: &[&str]) -> Option<()> {
    let [folder, ranks, rest @ ..] = arguments else { return None };
    let (folder, ranks) = (Path::new(folder), ranks.parse().ok().filter(|&ranks| ranks > 0)?);
    let number = |text: &str| text.parse().ok().filter(|&number| number > 0);
    let pattern = match *rest {
        ["membership"] => {
            println!(r#"{{"nodes": {}}}"#, membership(ranks, folder));
            return Some(());
        }
        ["shared"] => Pattern::SharedFile,
        ["own", files] => Pattern::FilePerRank(number(files).filter(|&files| files <= 3600)?),
        ["reshuffle", files] => Pattern::Reshuffle(number(files)?),
        ["week"] => Pattern::Week,
        _ => return None,
    };
    let job = Simulated { pattern, ranks };
    let outcome = reduce(job, RECORD_BUDGET, folder);
    let figures = [
        ("records_before", outcome.records as u64),
        ("records", outcome.log.records.len() as u64),
        ("log_bytes", fs::metadata(&outcome.path).unwrap().len()),
        ("steps", outcome.most(|of| of.steps).into()),
        ("messages", outcome.most(|of| of.messages)),
        ("pieces", outcome.most(|of| of.pieces)),
        ("longest_message", outcome.most(|of| of.longest_message) as u64),
        ("extra_bytes", outcome.most(|of| of.extra_bytes) as u64),
        ("nanos", outcome.most(|of| of.nanos)),
    ];
    let figures = figures.map(|(name, value)| format!(r#""{name}": {value}"#)).join(", ");
    let stalls = Vec::from_iter(job.stalls().into_iter().flatten());
    println!(r#"{{{figures}, "stalls": {stalls:?}, "straggler": {STRAGGLER}}}"#);
    Some(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if simulate(&Vec::from_iter(arguments.iter().map(String::as_str))).is_none() {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(pattern: Pattern, ranks: u32, budget: usize) -> Outcome {
        let name = format!("iolens-scale-{:x}", sys::random());
        let folder = env::temp_dir().join(name);
        let outcome = reduce(Simulated { pattern, ranks }, budget, &folder);
        fs::remove_file(&outcome.path).unwrap();
        let links = folder.join(format!(".launches-{}", sys::uid()));
        fs::remove_file(links.join(format!("{:016x}", 1))).expect("a link has the log's name");
        let removed = fs::remove_dir(links).and_then(|()| fs::remove_dir(folder));
        removed.expect("nothing else is left");
        outcome
    }

    #[test]
    fn eight_times_the_ranks_add_the_same_steps_and_a_shared_file_is_one_record() {
        let [a, b, c] = [2, 10, 74].map(|ranks| run(Pattern::SharedFile, ranks, RECORD_BUDGET));
        assert_eq!(c.log.records.len(), 4);
        // The id, the survey, the plan, the tables and the outcome each pass every level once.
        assert_eq!([a, b, c].map(|outcome| outcome.most(|of| of.steps)), [5, 10, 15]);
    }

    #[test]
    fn a_long_log_travels_in_pieces() {
        let outcome = run(Pattern::FilePerRank(2000), 16, RECORD_BUDGET);
        assert_eq!(outcome.log.records.len(), 2000 * 16 + 2);
        assert!(outcome.most(|of| of.pieces) > 0);
        assert!(outcome.most(|of| of.longest_message) < 512 << 10);
        assert!(outcome.most(|of| of.extra_bytes) < 8 << 20);
    }

    #[test]
    fn reshuffled_files_past_the_budget_keep_a_whole_record_each() {
        let outcome = run(Pattern::Reshuffle(200), 32, 1000);
        assert!(outcome.records > 5000);
        assert_eq!(outcome.log.records.len(), 200 + 2);
    }

    #[test]
    fn a_week_keeps_its_stalls() {
        let log = run(Pattern::Week, 3, RECORD_BUDGET).log;
        let stalled = log.timeline.get(Layer::POSIX, Metric::STALLED).unwrap();
        assert_eq!(stalled.total(), 3 * STALL);
        assert!(stalled.width() < STALL / 4);
    }
}
