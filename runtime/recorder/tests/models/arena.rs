//! Taking room in a segment.

use segment::arena::Arena;
use segment::layout::{Ref, U8};
use sys::model::race;

use crate::{check, update};

const BLOCK: usize = segment::arena::LINE;

/// A segment whose last chunk has room for `blocks` more.
fn nearly_full(blocks: usize) -> &'static Arena {
    let arena = update().arena();
    let rest = |at: Ref<U8>| arena.slice(at, (blocks + 1) * BLOCK + 1).is_some();
    while rest(arena.take(BLOCK).unwrap()) {}
    arena
}

fn assert_apart(arena: &Arena, blocks: &[Ref<U8>]) {
    let marks = blocks.iter().map(|&at| arena.get(at).unwrap().get());
    assert!(marks.eq(1..=blocks.len() as u8));
}

fn take_and_mark(arena: &Arena, n: usize) -> Ref<U8> {
    let at = arena.take::<U8>(BLOCK).unwrap();
    arena.get(at).expect("a block's chunk is mapped for whoever took it").set(n as u8 + 1);
    at
}

#[test]
fn threads_take_different_blocks_across_the_end_of_a_chunk() {
    check(|| {
        let arena = nearly_full(1);
        let size = arena.size();
        assert_apart(arena, &race::<_, 3>(16, move |n| take_and_mark(arena, n)));
        assert!(arena.size() > size);
    });
}

#[test]
fn threads_that_map_a_chunk_at_once_keep_one_mapping() {
    check(|| {
        let arena = nearly_full(0);
        assert_apart(arena, &race::<_, 2>(16, move |n| take_and_mark(arena, n)));
    });
}
