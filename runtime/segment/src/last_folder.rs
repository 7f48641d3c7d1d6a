//! The folder of a shard's last path, and the files that it met lately. Programs work through one
//! folder at a time, so most paths take one comparison and one step in the tree, however deep they
//! are. A file that comes again takes no step, however many its folder has.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use sys::hint::{rare, usually};

use super::layout::{Node, Ref};
use super::links::Reached;
use super::name_index::NameIndex;
use super::names::{Grow, Names, Place};

const RECENT: usize = 64;
/// The bit of `start` that says [`Reached::is_presumed`]. A place leaves it free.
const PRESUMED: u64 = 1 << 63;

/// A folder's text, where that started, and where it led. It holds until the job changes a link.
pub struct LastFolder {
    text: Cell<[u8; u8::MAX as usize]>,
    len: Cell<u8>,
    /// The job's count of changed links, and its value when the folder was found.
    changes: Cell<&'static AtomicU32>,
    changes_then: Cell<u32>,
    /// Stored last, and zero while the rest is being changed.
    start: Cell<u64>,
    end: Cell<u64>,
    /// Where it led before its last name.
    before: Cell<Option<Place>>,
    /// Each is a folder's node above that of a name in it, or zero.
    recent: [Cell<u64>; RECENT],
}

impl Default for LastFolder {
    fn default() -> Self {
        static NONE: AtomicU32 = AtomicU32::new(0);
        LastFolder {
            text: Cell::new([0; _]),
            len: Cell::new(0),
            changes: Cell::new(&NONE),
            changes_then: Cell::new(0),
            start: Cell::new(0),
            end: Cell::new(0),
            before: Cell::new(None),
            recent: [const { Cell::new(0) }; RECENT],
        }
    }
}

impl LastFolder {
    /// The folder's text, if that started at `start` and still holds. An open can find out more
    /// than was presumed, and so `is_sure`. For a shard's update, like all here.
    #[inline(always)]
    fn text_from(&self, start: Place, is_sure: bool) -> Option<&[u8]> {
        let known = self.start.get() & if is_sure { !0 } else { !PRESUMED };
        let holds = usually(known == start.bits())
            && usually(self.changes.get().load(Relaxed) == self.changes_then.get());
        // SAFETY: only this shard's updates touch the text, and none other runs meanwhile.
        holds.then(|| &unsafe { &*self.text.as_ptr() }[..self.len.get().into()])
    }

    /// The place of `path`, with its node if it has one, if it lies in the last folder.
    #[inline(always)]
    pub fn recall<'a>(
        &self,
        names: Names<'a>,
        index: &NameIndex,
        (start, path): (Place, &[u8]),
        grow: Grow,
        is_sure: bool,
    ) -> Option<(Place, Option<&'a Node>)> {
        let name = path.strip_prefix(self.text_from(start, is_sure)?)?;
        let recent = self.slot(path);
        if usually(recent.get() >> 32 == self.end.get())
            && let Some(at) = Ref::<Node>::new(recent.get() as u32)
            && let Some((node, known)) = names.arena.with_bytes(at, |node| node.len.get().into())
            && usually(known == name)
        {
            return Some((Place::at(at), Some(node)));
        }
        rare();
        let place = step(names, index, Place::from_bits(self.end.get())?, name, grow, recent)?;
        Some((place, names.node(place)))
    }

    /// Names in one folder differ mostly near their end, and hashing one word costs next to
    /// nothing.
    #[inline(always)]
    fn slot(&self, path: &[u8]) -> &Cell<u64> {
        let word = match *path {
            [.., a, b, c, d, e, f, g, h] => u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
            _ => {
                rare();
                path.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
            }
        };
        &self.recent[(word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize]
    }

    /// Where the last folder's text led before its last name, and the rest of `folders`, if that
    /// goes the same way. A shuffled data set comes from another class's folder each time.
    #[inline(always)]
    pub fn common_parent<'a>(
        &self,
        (start, folders): (Place, &'a [u8]),
        is_sure: bool,
    ) -> Option<(Reached, &'a [u8])> {
        let (_, text) = self.text_from(start, is_sure)?.split_last()?;
        let len = text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let rest = folders.strip_prefix(&text[..len])?;
        let (place, is_presumed) = (self.before.get()?, self.start.get() & PRESUMED != 0);
        // Each must go on with a name, and not with `.` or a second slash.
        let is_name = |text: &[u8]| text.first().is_some_and(|first| !b"./".contains(first));
        (is_name(&text[len..]) && is_name(rest))
            .then_some((Reached { place, before: place, is_presumed }, rest))
    }

    /// Keeps where `folders` led from `start` when `changes` had the value beside it.
    #[inline(always)]
    pub fn remember(
        &self,
        (start, folders): (Place, &[u8]),
        reached: Reached,
        changes: (&'static AtomicU32, u32),
    ) {
        let Ok(len) = u8::try_from(folders.len()) else { return };
        // A signal handler may jump out of this at any point.
        self.start.set(0);
        compiler_fence(SeqCst);
        // SAFETY: as in `text_from`, whose callers are done with the text.
        unsafe { (&mut *self.text.as_ptr())[..folders.len()].copy_from_slice(folders) };
        self.len.set(len);
        self.changes.set(changes.0);
        self.changes_then.set(changes.1);
        self.end.set(reached.place.bits());
        self.before.set(Some(reached.before));
        compiler_fence(SeqCst);
        self.start.set(start.bits() | if reached.is_presumed { PRESUMED } else { 0 });
    }
}

/// Follows `name` from `folder` and notes in `recent` where it led, if it is one plain component.
#[inline(never)]
fn step(
    names: Names<'_>,
    index: &NameIndex,
    folder: Place,
    name: &[u8],
    grow: Grow,
    recent: &Cell<u64>,
) -> Option<Place> {
    let place = is_component(name).then(|| index.step(names, folder, name, grow))?;
    if place.below() == 0 {
        recent.set(folder.bits() << 32 | place.bits());
    }
    Some(place)
}

/// A path's folders, with their last slash, and its last name. One that ends in a slash, `.` or
/// `..` is all folders.
#[inline(always)]
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let at = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at(if matches!(&path[at..], b"." | b"..") { path.len() } else { at })
}

#[inline(always)]
fn is_component(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}
