//! The folder of a lane's last path. Programs work through one folder at a time, so most paths then
//! take one comparison and one step in the tree, however deep they are.

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use super::names::{Grow, Names, Place};

const CAPACITY: usize = 256;

/// A folder's text, where that started, and where it led. A node stays for good, so this does too.
pub struct LastFolder {
    text: Cell<[u8; CAPACITY]>,
    len: Cell<usize>,
    start: Cell<u64>,
    /// Stored last, and in one piece.
    end: Cell<Option<Place>>,
}

impl Default for LastFolder {
    fn default() -> Self {
        LastFolder {
            text: Cell::new([0; CAPACITY]),
            len: Cell::new(0),
            start: Cell::new(0),
            end: Cell::new(None),
        }
    }
}

impl LastFolder {
    /// As [`Names::walk`]. For a lane's update.
    #[inline]
    pub fn walk(&self, names: Names<'_>, start: Place, path: &[u8], grow: Grow) -> Place {
        let split = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (folder, name) = path.split_at(split);
        if matches!(name, b"" | b"." | b"..") || folder.len() > CAPACITY {
            return names.walk(start, path, grow);
        }
        // SAFETY: only this lane's updates touch the text, and none other runs meanwhile.
        let text = unsafe { &mut *self.text.as_ptr() };
        if let Some(end) = self.end.get()
            && self.start.get() == start.bits()
            && text.get(..self.len.get()) == Some(folder)
        {
            return names.step(end, name, grow, true);
        }
        let place = names.walk(start, path, grow);
        if place.below() == 0 {
            // A signal handler may jump out of this at any point.
            self.end.set(None);
            compiler_fence(SeqCst);
            text[..folder.len()].copy_from_slice(folder);
            self.len.set(folder.len());
            self.start.set(start.bits());
            compiler_fence(SeqCst);
            self.end.set(Some(names.parent(place)));
        }
        place
    }
}
