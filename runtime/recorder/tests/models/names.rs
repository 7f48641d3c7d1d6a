//! The tree of names and the records in it, among writers and before a reader.

use logfile::{Counter, Layer};
use recorder::inside::Busy;
use segment::arena::{Arena, Slab};
use segment::decode::{Reader, decode};
use segment::layout::Flow;
use segment::name_index::NameIndex;
use segment::names::{Grow, Names, name_of};
use segment::values;
use sys::model::{lived_in_place_of, race};

use crate::{check, place, update};

/// Walks `path` with a slab of its own, as each shard has, and returns the bits of its place.
fn add(arena: &Arena, path: &str) -> u64 {
    let names = Names { arena, slab: &Slab::default() };
    let place = names.walk(names.root().unwrap(), path.as_bytes(), Grow::IfRoom);
    assert_eq!(name_of(arena, place.node()), path.rsplit('/').next().map(str::as_bytes));
    place.bits()
}

pub fn count_open(shard: &Busy, path: &str) {
    shard.record(place(shard, path), Layer::POSIX).unwrap().writer.add(Counter::Opens, 1);
}

/// What a reader from outside finds: each record's name, layer and opens.
pub fn opens(arena: &Arena) -> Vec<(String, Layer, u64)> {
    let records = decode(arena, Reader::Onlooker, &<_>::default()).unwrap().profile.records;
    let name = |name| String::from_utf8(name).unwrap();
    records.iter().map(|one| (name(one.name), one.layer, one.counters[Counter::Opens])).collect()
}

#[test]
fn threads_that_add_one_path_get_one_node() {
    check(|| {
        let arena = update().arena();
        add(arena, "/d");
        let places: [_; 2] = race(96, move |_| add(arena, "/d/e/f"));
        assert_eq!(places, [add(arena, "/d/e/f"); 2]);
    });
}

#[test]
fn threads_that_add_siblings_lose_none() {
    const PATHS: [&str; 2] = ["/d/a", "/d/b"];
    check(|| {
        let arena = update().arena();
        add(arena, "/d");
        let places: [_; 2] = race(96, move |n| add(arena, PATHS[n]));
        assert_eq!(places, PATHS.map(|path| add(arena, path)));
    });
}

#[test]
fn shards_that_make_their_records_of_one_file_at_once_lose_no_count() {
    check(|| {
        let shards = [update().shard(), lived_in_place_of(0, || update().shard())];
        let (arena, file) = (update().arena(), place(&update(), "/f"));
        race::<_, 2>(48, move |n| {
            shards[n].enter().record(file, Layer::POSIX).unwrap().writer.add(Counter::Opens, 1);
        });
        assert_eq!(opens(arena), [("/f".into(), Layer::POSIX, 2)]);
    });
}

#[test]
fn a_reader_sees_a_new_record_whole_or_not_at_all() {
    check(|| {
        let shard = update().shard();
        let arena = shard.enter().arena();
        count_open(&shard.enter(), "/d/a");
        let [_, seen] = race(1200, move |n| match n {
            0 => {
                let shard = shard.enter();
                let account = shard.record(place(&shard, "/d/b"), Layer::STDIO).unwrap();
                account.writer.add(Counter::Opens, 1);
                vec![]
            }
            _ => opens(arena),
        });
        let all = [("/d/a".into(), Layer::POSIX, 1), ("/d/b".into(), Layer::STDIO, 1)];
        assert!(seen == all || seen == all[..1], "{seen:?}");
    });
}

#[test]
fn a_reader_never_sees_a_count_without_its_size() {
    check(|| {
        let (arena, slab) = (update().arena(), update().slab());
        let table = &slab.take::<Flow>(arena, 0).unwrap().1.tables[0];
        values::count(arena, slab, table, 100, &Default::default());
        race::<_, 2>(32, move |n| {
            if n == 0 {
                let last = values::LastSlot::default();
                return assert!(values::count(arena, slab, table, 200, &last) && last.count(200));
            }
            values::read(arena, table, |size, count, _| {
                assert!(matches!((size, count), (100, 1) | (200, 1..=2)), "{size} {count}");
            });
        });
    });
}

#[test]
fn the_index_gives_each_name_its_own_node_whoever_filled_the_slot() {
    check(|| {
        let index: &NameIndex = Box::leak(Box::default());
        let find = move |shard: &Busy, name: &str| {
            let names = shard.names();
            let found = index.step(names, names.root().unwrap(), name.as_bytes(), Grow::IfRoom);
            assert_eq!(name_of(shard.arena(), found.node()), Some(name.as_bytes()));
            found
        };
        count_open(&update(), "/a");
        let (shard, a) = (update().shard(), find(&update(), "a"));
        let arena = update().arena();
        race::<_, 2>(400, move |n| {
            if n == 0 {
                let shard = shard.enter();
                count_open(&shard, "/b");
                assert!(find(&shard, "b") != a);
            } else {
                let names = Names { arena, slab: &Slab::default() };
                let step = |name| index.step(names, names.root().unwrap(), name, Grow::Never);
                assert!(step(b"a") == a);
                let b = step(b"b");
                assert!(b.below() == 1 || name_of(arena, b.node()) == Some(b"b"));
            }
        });
    });
}
