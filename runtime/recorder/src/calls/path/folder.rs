//! The working folder, and folders that move while they are in use.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use logfile::Kind;
use segment::names::{Grow, Place};
use sys::gate;
use sys::kernel::fs;

use super::{Path, has_diverged, without_deleted};
use crate::descriptors::{self, OpenFile};
use crate::process;
use crate::shard::{Busy, Shard};

/// Set once libc may change the working folder by itself, as `nftw` can.
static FOLDER_MOVES_UNSEEN: AtomicBool = AtomicBool::new(false);

/// To be called before libc may change the working folder by itself.
pub fn stop_caching_working_folder() {
    FOLDER_MOVES_UNSEEN.store(true, Relaxed);
}

/// Counts nothing, but follows `real`, which changes the working folder to `path`.
///
/// # Safety
/// `real` must be given that path.
pub unsafe fn change_folder(path: Path, real: impl FnOnce() -> c_int) -> c_int {
    let known = process::running().filter(|_| descriptors::may_change());
    let before = known
        .and_then(|_| Shard::current())
        .and_then(|shard| Some((shard.process, shard.enter().working_folder()?)));
    let result = real();
    if result == 0
        && descriptors::may_change()
        && let Some(process) = process::running()
    {
        let reckoned = &process.working_folder.reckoned;
        reckoned.store(0, Relaxed);
        process.working_folder.forget();
        Shard::update().zip(before).and_then(|(shard, (theirs, before))| {
            // SAFETY: the caller's promise.
            let text = unsafe { path.text_after(None) }?;
            let start = match path.folder {
                libc::AT_FDCWD if !text.starts_with(b"/") => shard.adopt(theirs, before),
                _ => shard.start_for(path.folder, text),
            }?;
            reckoned.store(shard.names().walk(start, text, Grow::IfRoom).bits(), Relaxed);
            shard.notice_rules_on_the_way(start, text)
        });
    } else if result == 0 && process::running().is_none() {
        process::lose_working_folder();
    }
    result
}

impl Busy {
    /// Notes that what was at these places has been renamed. The kernel is asked anew for the names
    /// of the working folder and of the open folders in there. An open file keeps its old name.
    #[cold]
    pub(in crate::calls) fn folders_moved(&self, moved: [Option<Place>; 2]) {
        self.process.working_folder.forget();
        let names = self.names();
        let has_moved = |file: &OpenFile| {
            let (process, place) = file.name()?;
            let kind = process.arena.get(place.node())?.kind.get();
            if place.below() != 0 || kind != Kind::DIRECTORY.0 {
                return None;
            }
            let up = |&at: &Place| Some(names.parent(at)).filter(|&parent| parent != at);
            core::iter::successors(self.adopt(process, place), up)
                .find(|&at| moved.contains(&Some(at)))
        };
        descriptors::forget_where(|file| has_moved(file).is_some());
    }

    #[inline]
    pub(super) fn working_folder(&self) -> Option<Place> {
        let cache = &self.process.working_folder;
        // Pairs with the exchange below, which publishes the place, and with `forget`.
        let known = cache.known.load(Acquire);
        let cached = !FOLDER_MOVES_UNSEEN.load(Relaxed) && !has_diverged();
        Place::from_bits(known)
            .filter(|_| cached)
            .or_else(|| self.find_working_folder(known, cached))
    }

    /// Asks for it, and if it may be `cached`, keeps it unless the cache has changed from `known`.
    #[cold]
    #[inline(never)]
    fn find_working_folder(&self, known: u64, cached: bool) -> Option<Place> {
        let cache = &self.process.working_folder;
        let reckoned = || Place::from_bits(cache.reckoned.load(Relaxed));
        let place = self
            .ask_working_folder()
            .or_else(reckoned)
            .or_else(|| self.removed_working_folder())?;
        if cached {
            let _ = cache.known.compare_exchange(known, known | place.bits(), AcqRel, Relaxed);
        }
        Some(place)
    }

    #[cold]
    fn removed_working_folder(&self) -> Option<Place> {
        self.with_scratch(|buffer| {
            let len = fs::readlinkat_raw(fs::CWD, c"/proc/self/cwd", &mut *buffer).ok()?;
            self.place_of_absolute(without_deleted(&buffer[..len]))
        })
    }

    #[cold]
    fn ask_working_folder(&self) -> Option<Place> {
        self.with_scratch(|buffer| {
            // SAFETY: the call writes at most the buffer's length.
            let len = unsafe {
                gate::syscall(libc::SYS_getcwd, [buffer.as_mut_ptr() as usize, buffer.len()])
            };
            self.place_of_absolute(buffer.get(..usize::try_from(len).ok()?.checked_sub(1)?)?)
        })
    }
}
