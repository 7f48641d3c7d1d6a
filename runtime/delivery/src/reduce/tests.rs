//! The reduction on threads, against the merge of the same profiles in a row.

use std::collections::BTreeMap;
use std::format;
use std::string::String;
use std::sync::mpsc::{Receiver, Sender, channel};

use logfile::{
    Counter, Counters, Job, Kind, Layer, Metric, RECORD_BUDGET, Rank, RankProfile, Resolution, Row,
};

use super::*;

/// A log that is put together in memory.
struct Collected(Vec<u8>);

impl Collected {
    /// One that starts with `head`.
    fn new(head: &Profile) -> Collected {
        Collected(head.to_bytes())
    }

    /// What it holds.
    fn profile(mut self) -> Option<Profile> {
        let header = logfile::container::header(self.0.len() as u64);
        self.0[..header.len()].copy_from_slice(&header);
        Profile::from_bytes(&self.0).ok()
    }
}

impl Sink for Collected {
    fn append(&mut self, sections: &[u8]) {
        self.0.extend_from_slice(sections);
    }
}

struct Channels {
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
    /// How many messages arrive before there is no memory for that one or any later message.
    room: Option<usize>,
    is_out: bool,
    lost: usize,
}

impl Transport for Channels {
    type Error = ();

    fn send(&mut self, to: u32, message: &[u8]) -> Result<(), ()> {
        self.to[to as usize].send(message.to_vec()).map_err(drop)
    }

    fn receive(&mut self, from: u32) -> Result<Vec<u8>, ()> {
        let message = self.from[from as usize].recv().map_err(drop)?;
        if self.is_out || self.room == Some(0) {
            self.lost = message.len();
            self.is_out = true;
            return Ok(Vec::new());
        }
        self.room = self.room.map(|room| room - 1);
        Ok(message)
    }

    fn receive_into(&mut self, from: u32, room: &mut [u8]) -> Result<(), ()> {
        self.from[from as usize].recv().map(|message| room.copy_from_slice(&message)).map_err(drop)
    }

    fn lost(&self) -> usize {
        self.lost
    }
}

/// A rank that has spent the given time on each file, and written as many bytes.
fn profile(rank: u32, ranks: u32, files: impl IntoIterator<Item = (String, u64)>) -> Profile {
    let mut own = RankProfile { rank: Rank(rank), ..RankProfile::default() };
    let records = files.into_iter().map(|(name, cost)| {
        let mut record = Record::new(name, Kind::FILE, Layer::POSIX, Rank(rank));
        record.counters[Counter::BytesWritten] = cost;
        record.counters[Counter::WriteTime] = cost;
        own.totals.entry(Layer::POSIX).or_default().merge(&record.counters);
        record
    });
    let mut records: Vec<_> = records.collect();
    records.sort_by(Record::order);
    let series = own.timeline.0.entry((Layer::POSIX, Metric::BUSY)).or_default();
    series.add(0, rank.into(), 1, Resolution::Rank);
    Profile {
        job: Job { ranks, ..Job::default() },
        timeline: own.timeline.clone(),
        ranks: [own].into_iter().collect(),
        records: records.into_iter().collect(),
        ..Profile::default()
    }
}

/// Every rank writes to ten files of all, the even ones to `/even`, and each to its own.
fn usual(ranks: u32) -> Vec<Profile> {
    let of = |rank: u32| {
        let names = (0..10).map(|nth| format!("/all{nth}")).chain([format!("/own{rank}")]);
        let names = names.chain(rank.is_multiple_of(2).then(|| "/even".into()));
        profile(rank, ranks, names.map(|name| (name, u64::from(rank) + 1)))
    };
    (0..ranks).map(of).collect()
}

/// `short` is a rank, and the number of the message for which it has no memory.
fn run(all: Vec<Option<Profile>>, budget: usize, short: Option<(u32, usize)>) -> Option<Profile> {
    let ranks = all.len() as u32;
    let room = |rank| short.filter(|short| short.0 == rank).map(|short| short.1);
    let end = |rank| Channels {
        to: Vec::new(),
        from: Vec::new(),
        room: room(rank),
        is_out: false,
        lost: 0,
    };
    let mut ends: Vec<_> = (0..ranks).map(end).collect();
    for (a, b) in (0..all.len()).flat_map(|a| (0..ranks as usize).map(move |b| (a, b))) {
        let (sender, receiver) = channel();
        ends[a].to.push(sender);
        ends[b].from.push(receiver);
    }
    let threads = (0..).zip(ends).zip(all).map(|((rank, transport), own)| {
        std::thread::spawn(move || {
            let mut tree = Tree { transport, rank, ranks };
            let log = tree.reduce_into(own, budget, |head| Some(Collected::new(&head))).unwrap();
            // As in a job, a last message shows that none before it was left unread.
            assert_eq!(tree.announce([7]).unwrap(), [7]);
            assert!(tree.transport.from.iter().all(|from| from.try_recv().is_err()));
            log.map(|log| log.profile().unwrap())
        })
    });
    let mut results: Vec<_> =
        threads.collect::<Vec<_>>().into_iter().map(|t| t.join().unwrap()).collect();
    results.swap_remove(0)
}

/// The log, whose records must add up to what the ranks had.
fn reduce(all: Vec<Profile>, budget: usize) -> Profile {
    let expected = Profile::merge_all(all.clone()).unwrap().totals();
    let log = run(all.into_iter().map(Some).collect(), budget, None).unwrap();
    let mut totals = BTreeMap::<Layer, Counters>::new();
    log.records.iter().for_each(|of| totals.entry(of.layer).or_default().merge(&of.counters));
    assert_eq!((&totals, &log.totals()), (&expected, &expected));
    assert!(log.records.len() <= budget, "{} records", log.records.len());
    log
}

fn in_a_row(all: Vec<Profile>) -> Profile {
    let mut expected = Profile::merge_all(all).unwrap();
    expected.settle();
    expected
}

#[test]
fn the_tree_gives_what_merging_in_a_row_gives_at_any_size() {
    for ranks in [1, 2, 3, 8, 9, 21, 74] {
        assert_eq!(reduce(usual(ranks), RECORD_BUDGET), in_a_row(usual(ranks)), "{ranks} ranks");
    }
}

#[test]
fn a_rank_that_fails_holds_nobody_up_and_rank_zero_learns_of_it() {
    for failing in [0, 4, 8, 9] {
        let mut all: Vec<_> = usual(11).into_iter().map(Some).collect();
        all[failing] = None;
        assert_eq!(run(all, RECORD_BUDGET, None), None);
    }
}

#[test]
fn a_message_without_memory_at_any_step_holds_nobody_up() {
    // Rank 8 gets two surveys, the shared files, and two streams with their ends. Folding adds
    // rounds.
    for (budget, messages) in [(RECORD_BUDGET, 7), (12, 10)] {
        for nth in 0..messages {
            let all = usual(11).into_iter().map(Some).collect();
            assert_eq!(run(all, budget, Some((8, nth))), None, "message {nth}");
        }
    }
}

#[test]
fn past_the_budget_ranks_merge_before_any_file_folds() {
    let log = reduce(usual(20), 35);
    let even = log.records.iter().find(|record| record.name == b"/even").unwrap();
    assert_eq!((log.records.len(), even.spread().ranks), (31, 10));
    assert_eq!(reduce(usual(20), 40).records.len(), 40);
}

#[test]
fn then_the_cheapest_files_fold_and_a_file_of_all_ranks_stays() {
    let of = |rank: u32| {
        let own = (0..1000).map(|nth| (format!("/out/{rank}.{nth}"), 10 + nth));
        profile(rank, 10, own.chain([("/input".into(), 1)]))
    };
    let log = reduce((0..10).map(of).collect(), 5000);
    let files = || log.records.iter().filter(|record| record.kind == Kind::FILE);
    assert_eq!(files().next().unwrap().spread().ranks, 10);
    let cheapest = files().skip(1).map(|record| record.counters.io_time()).min().unwrap();
    let dearer = 10 * (1009 - cheapest) as usize;
    assert!(dearer > 4000 && (dearer..=dearer + 10).contains(&(files().count() - 1)));
}

#[test]
fn files_of_several_ranks_fold_or_stay_whole() {
    let of = |rank: u32| {
        let files = (0..3000u64).filter(|nth| nth % 4 != u64::from(rank));
        profile(
            rank,
            4,
            files.map(|nth| (format!("/in/{nth}"), 1 + nth * 7919 % (999 + rank as u64))),
        )
    };
    let log = reduce((0..4).map(of).collect(), 1000);
    let whole = log.records.iter().filter(|record| record.spread().ranks == 3).count();
    assert!(whole > 700 && whole == log.records.len() - 1, "{whole}");
}

/// Each of three ranks has 1,000 files of its own. Rank 0 spends long on 50 more, and rank 1 a
/// moment.
fn unevenly_shared() -> Vec<Profile> {
    let of = |rank: u32| {
        let own = (0..1000).map(|nth| (format!("/out/{rank}.{nth}"), 10 + nth));
        let costs = [5000, 1].get(rank as usize).copied();
        let shared = (0..50).filter_map(|nth| Some((format!("/out/shared{nth}"), costs?)));
        profile(rank, 3, own.chain(shared))
    };
    (0..3).map(of).collect()
}

fn bytes_of_shared(log: &Profile) -> Vec<u64> {
    let shared = log.records.iter().filter(|record| record.name.starts_with(b"/out/shared"));
    let mut bytes = BTreeMap::<_, u64>::new();
    shared.for_each(|of| *bytes.entry(of.name).or_default() += of.counters[Counter::BytesWritten]);
    bytes.into_values().collect()
}

#[test]
fn a_file_that_one_rank_keeps_has_the_bytes_of_all() {
    assert_eq!(bytes_of_shared(&reduce(unevenly_shared(), 1000)), [5001; 50]);
}

#[test]
fn a_file_keeps_all_its_layers_or_none() {
    let of = |rank: u32| {
        let mut own = profile(rank, 2, (0..1000).map(|nth| (format!("/{rank}.{nth}"), 10 + nth)));
        let above = own
            .records
            .iter()
            .map(|record| Record::new(record.name, Kind::FILE, Layer::MPIIO, Rank(rank)));
        own.merge(Profile { records: above.collect(), ..Profile::default() });
        own
    };
    let mut merged = of(0);
    merged.merge_within(of(1), 3000);
    for log in [merged, run([0, 1].map(|rank| Some(of(rank))).into(), 3000, None).unwrap()] {
        let names = |layer| {
            Vec::from_iter(log.records.iter().filter(|of| of.layer == layer).map(|of| of.name))
        };
        assert!((2400..=3000).contains(&log.records.len()), "{}", log.records.len());
        assert_eq!(names(Layer::POSIX), names(Layer::MPIIO));
    }
}

#[test]
fn what_comes_later_of_a_folded_file_goes_to_its_pool_too() {
    let [first, second, third] = unevenly_shared().try_into().unwrap();
    let mut merged = second.clone();
    merged.merge_within(third.clone(), 1000);
    let without_first = [profile(0, 3, []), second, third].into();
    for early in [merged, reduce(without_first, 1000)] {
        let early = Profile::from_bytes(&early.to_bytes()).unwrap();
        for (mut log, more) in [(early.clone(), first.clone()), (first.clone(), early)] {
            log.merge(more);
            assert_eq!(bytes_of_shared(&log), []);
            let bytes = log.records.iter().map(|record| record.counters[Counter::BytesWritten]);
            assert_eq!(bytes.sum::<u64>(), log.totals()[&Layer::POSIX][Counter::BytesWritten]);
            assert_eq!(
                log.records.iter().filter(|of| of.name.starts_with(b"/out/0.")).count(),
                1000
            );
        }
    }
}

#[test]
fn pools_fold_in_their_turn_where_each_file_has_a_folder_of_its_own() {
    let of = |rank: u32| profile(rank, 9, (0..50).map(|n| (format!("/out/{rank}.{n}/a/b"), 1 + n)));
    let log = reduce((0..9).map(of).collect(), 100);
    assert!(log.records.iter().any(|record| record.kind == Kind::POOL && record.name == b"/out"));
}
