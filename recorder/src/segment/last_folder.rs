//! The folder of a lane's last path, and the files that it met lately. Programs work through one
//! folder at a time, so most paths take one comparison and one step in the tree, however deep they
//! are. A file that comes again takes no step, however many its folder has.

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use super::layout::{Node, Ref};
use super::name_index::NameIndex;
use super::names::{Grow, Names, Place};
use crate::sys::hint::{rare, usually};

const CAPACITY: usize = 256;
const RECENT: usize = 64;

/// A folder's text, where that started, and where it led. A node stays for good, so this does too.
pub struct LastFolder {
    text: Cell<[u8; CAPACITY]>,
    len: Cell<usize>,
    start: Cell<u64>,
    /// Stored last, and in one piece.
    end: Cell<Option<Place>>,
    /// Each is a folder's node above that of a name in it, or zero.
    recent: [Cell<u64>; RECENT],
}

impl Default for LastFolder {
    fn default() -> Self {
        LastFolder {
            text: Cell::new([0; CAPACITY]),
            len: Cell::new(0),
            start: Cell::new(0),
            end: Cell::new(None),
            recent: [const { Cell::new(0) }; RECENT],
        }
    }
}

impl LastFolder {
    /// As [`Names::walk`], with the place's node if it has one. For a lane's update.
    #[inline(always)]
    pub fn walk<'a>(
        &self,
        names: Names<'a>,
        index: &NameIndex,
        start: Place,
        path: &[u8],
        grow: Grow,
    ) -> (Place, Option<&'a Node>) {
        // SAFETY: only this lane's updates touch the text, and none other runs meanwhile.
        let text = unsafe { &*self.text.as_ptr() };
        if let Some(folder) = self.end.get()
            && usually(self.start.get() == start.bits())
            && let Some(name) = text.get(..self.len.get()).and_then(|text| path.strip_prefix(text))
        {
            let recent = self.slot(path);
            if usually(recent.get() >> 32 == folder.bits())
                && let Some(at) = Ref::<Node>::new(recent.get() as u32)
                && let Some((node, known)) =
                    names.arena.with_bytes(at, |node| node.len.get().into())
                && usually(known == name)
            {
                return (Place::at(at), Some(node));
            }
            rare();
            if let Some(place) = step(names, index, folder, name, grow, recent) {
                return (place, names.node(place));
            }
        }
        rare();
        let place = self.walk_anew(names, index, start, path, grow);
        (place, names.node(place))
    }

    /// Names in one folder differ mostly near their end, and hashing one word costs next to nothing.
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

    /// The last folder's parent and the rest of `path`, if that goes through it. A shuffled data set
    /// comes from another class's folder each time.
    fn common_parent<'a>(
        &self,
        names: Names<'_>,
        start: Place,
        path: &'a [u8],
    ) -> Option<(Place, &'a [u8])> {
        let end = self.end.get().filter(|_| self.start.get() == start.bits())?;
        // SAFETY: as in `walk`.
        let text = unsafe { &*self.text.as_ptr() }.get(..self.len.get())?;
        let (parent, name) = split(text.strip_suffix(b"/")?);
        is_component(name).then_some((names.parent(end), path.strip_prefix(parent)?))
    }

    #[inline(never)]
    fn walk_anew(
        &self,
        names: Names<'_>,
        index: &NameIndex,
        start: Place,
        path: &[u8],
        grow: Grow,
    ) -> Place {
        let (folder, name) = split(path);
        let (from, rest) = self.common_parent(names, start, path).unwrap_or((start, path));
        let place = names.walk_by(from, rest, grow, |at, name| index.step(names, at, name, grow));
        if place.below() == 0 && is_component(name) && folder.len() <= CAPACITY {
            // A signal handler may jump out of this at any point.
            self.end.set(None);
            compiler_fence(SeqCst);
            // SAFETY: as in `walk`, which is done with the text.
            unsafe { (&mut *self.text.as_ptr())[..folder.len()].copy_from_slice(folder) };
            self.len.set(folder.len());
            self.start.set(start.bits());
            compiler_fence(SeqCst);
            self.end.set(Some(names.parent(place)));
        }
        place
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

/// A path up to and with its last slash, and the rest.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

#[inline(always)]
fn is_component(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}
