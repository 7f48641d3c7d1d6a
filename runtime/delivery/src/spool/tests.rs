//! Compaction and staging in a real folder, with the files that a kill at each step would leave.

use std::prelude::v1::*;
use std::{format, fs};

use job::Destination;
use job::settings::{Environment, Settings};
use logfile::{Counter, Layer, Profile, Rank, RankProfile};
use sys::dir::{Dir, Errno};

use super::compact::{self, COMPACTED, FRESH};
use super::{Label, Member, Partial, Spool, Staging};

const KEY: u64 = 7;

/// A spool of one test's own.
struct Node {
    path: String,
    settings: Settings,
    spool: Spool,
}

impl Node {
    fn new() -> Node {
        let path = format!("{}/iolens-test-{:x}", std::env::temp_dir().display(), sys::random());
        let settings = Settings::read(&Environment::of(&[&format!("IOLENS_SPOOL_DIR={path}")]));
        Node { path, spool: Spool::candidates(&settings).remove(0), settings }
    }

    fn join(&self) -> Member {
        Member::join(&self.spool, KEY, 0, &self.settings).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn partial(rank: u32, writes: u64) -> Partial {
    let counters = [(Counter::Writes, writes), (Counter::BytesWritten, writes)];
    let totals = [(Layer::POSIX, counters.into_iter().collect())].into();
    let row = RankProfile { rank: Rank(rank), totals, ..RankProfile::default() };
    let profile = Profile { ranks: [row].into_iter().collect(), ..Profile::default() };
    Partial { profile, destination: Destination::default(), owed: false, offered_to: None }
}

/// Leaves the data of an ended process of `rank`.
fn store(member: &Member, rank: u32, writes: u64) {
    let folder = member.rank_folder(Rank(rank)).unwrap();
    compact::store(&folder, member.state, &partial(rank, writes), &[]).unwrap();
}

fn writes(partial: &Partial) -> u64 {
    partial.profile.totals()[&Layer::POSIX][Counter::Writes]
}

fn data_of(staging: &Staging) -> Partial {
    staging.open(None).unwrap().unwrap()
}

fn compacted(folder: &Dir) -> Vec<String> {
    folder.list(|name| name.ends_with(COMPACTED)).unwrap()
}

#[test]
fn many_ended_processes_become_one_file_which_the_budget_knows_of() {
    let node = Node::new();
    let member = node.join();
    let folder = member.folder().unwrap();
    (1..=100).for_each(|writes| compact::add(&folder, member.state, partial(0, writes)).unwrap());
    let [name] = &compacted(&folder)[..] else { std::panic!("{:?}", compacted(&folder)) };
    assert_eq!(member.state.usage().0, folder.size(name).unwrap());
    assert_eq!(writes(&data_of(&member.leave().unwrap())), 5050);
}

#[test]
fn a_compaction_that_is_killed_at_any_step_counts_each_source_once() {
    // Its file is a draft at first, and then replaces two sources one by one.
    for (ending, removed) in [(".draft", 0), (FRESH, 0), (FRESH, 1), (FRESH, 2)] {
        let node = Node::new();
        let member = node.join();
        [1, 10].into_iter().for_each(|writes| store(&member, 0, writes));
        let folder = member.folder().unwrap();
        let sources = compacted(&folder);
        partial(0, 11).write(folder.create(&format!("new{ending}")).unwrap(), &sources).unwrap();
        sources[..removed].iter().for_each(|name| folder.remove(name).unwrap());
        store(&member, 0, 100);
        assert_eq!(writes(&data_of(&member.leave().unwrap())), 111, "{ending} {removed}");
    }
}

#[test]
fn a_damaged_file_is_admitted_as_a_loss_and_costs_no_other() {
    for has_other in [true, false] {
        let node = Node::new();
        let member = node.join();
        member.folder().unwrap().create(&format!("cut{COMPACTED}")).unwrap();
        has_other.then(|| store(&member, 1, 5));
        let losses =
            |it: Partial| (writes(&it), it.profile.totals()[&Layer::PROCESS][Counter::LostCalls]);
        let found = member.leave().unwrap().open(None).map(|it| it.map(losses));
        assert_eq!(found, if has_other { Ok(Some((5, 1))) } else { Err(Errno::BADMSG) });
    }
}

#[test]
fn the_last_to_leave_gets_all_ranks_as_the_part_that_the_job_announced() {
    let node = Node::new();
    let (first, last) = (node.join(), node.join());
    let id = first.state.closing_id();
    store(&first, 0, 1);
    store(&last, 3, 10);
    assert!(first.leave().is_none());
    let staging = last.leave().unwrap();
    let part = data_of(&staging);
    assert_eq!((writes(&part), part.profile.parts.first().map(|it| it.id)), (11, Some(id)));
    assert!(!last.has_stranded_part());
    staging.remove(&node.spool);
    assert_eq!(fs::read_dir(&node.path).unwrap().count(), 0);
}

#[test]
fn a_staging_folder_that_its_process_drops_is_stranded_under_its_label() {
    let node = Node::new();
    let member = node.join();
    let label = Label { followed_by: Some(3), offered_to: Some(5), ..Label::new(KEY) };
    drop(Staging::make(&node.spool, label).unwrap());
    assert!(member.has_stranded_part());
    let names = node.spool.open().unwrap().list(|_| true).unwrap();
    assert_eq!(names.iter().filter_map(|name| Label::parse(name)).collect::<Vec<_>>(), [label]);
}

#[test]
fn a_rank_that_is_taken_and_given_back_is_there_once() {
    let node = Node::new();
    let member = node.join();
    store(&member, 1, 1);
    store(&member, 2, 10);
    let (staging, used) =
        (Staging::make(&node.spool, Label::new(KEY)).unwrap(), member.state.usage());
    staging.take_ended_of(&member, Rank(2)).unwrap();
    assert_eq!(writes(&data_of(&staging)), 10);
    staging.give_back(&member, &member.rank_folder(Rank(2)).unwrap()).unwrap();
    assert!(staging.open(None).unwrap().is_none());
    assert_eq!(member.state.usage(), used);
    assert_eq!(writes(&data_of(&member.leave().unwrap())), 11);
}

#[test]
fn an_interim_part_names_the_one_that_brings_the_rest() {
    let node = Node::new();
    let member = node.join();
    store(&member, 0, 1);
    let (_staging, early) = Staging::interim(&member).unwrap().unwrap();
    store(&member, 0, 10);
    let late = data_of(&member.leave().unwrap());
    assert_eq!((writes(&early), writes(&late), late.owed), (1, 10, true));
    let (early, late) = (early.profile.parts.first(), late.profile.parts.first());
    assert_eq!(early.unwrap().followed_by, late.map(|part| part.id));
}
