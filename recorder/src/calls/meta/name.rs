//! Calls on a name, and those of them that fail.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Kind, Layer, Operation};

use crate::calls::Outcome;
use crate::calls::path::{Facts, Path};
use crate::clock::Span;
use crate::lane::{Account, Busy, Lane};
use crate::segment::layout::{EXAMINED, SPECIAL, rule};
use crate::segment::names::{Grow, Place};

/// How many names a process adds for calls that failed. Later ones go to their folder's pool, so
/// that a search along a long path for ever-new names takes bounded memory.
const FAILED_NAMES: u32 = 1024;

/// Makes `real`, a call on a name, and then lets `count` count it.
#[inline(always)]
pub(in crate::calls) fn on_name<R: Outcome>(
    layer: Layer,
    operation: Operation,
    real: impl FnOnce() -> R,
    count: impl FnOnce(&Busy, R, Span),
) -> (R, bool) {
    let begun = Lane::current().map(|lane| (lane, lane.note(layer, operation, 0)));
    let result = real();
    let counted = begun.and_then(|(lane, start)| {
        let span = Span::since(start);
        let lane = lane.resume().or_else(|| update_anew(lane))?;
        count(&lane, result, span);
        lane.returned(layer);
        Some(())
    });
    (result, counted.is_some())
}

#[cold]
#[inline(never)]
fn update_anew(stale: &Lane) -> Option<Busy> {
    if Lane::is_parents_call(stale.process) { None } else { Lane::update() }
}

impl Busy {
    /// Counts a call on a name that failed with `error`.
    ///
    /// # Safety
    /// The real call must have been given `path`, as its first or only one.
    #[inline(never)]
    pub(in crate::calls) unsafe fn failed_on(
        &self,
        path: Path,
        layer: Layer,
        error: c_int,
        span: Span,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(Some(error)) }.filter(|text| !text.is_empty())?;
        let mut place = self.place_of(path.folder, text, Grow::Never)?;
        let added = &self.process.failed_names;
        if place.below() > 0
            && self.names().rules(place) & rule::EXCLUDED == 0
            && added.load(Relaxed) < FAILED_NAMES
        {
            added.fetch_add(1, Relaxed);
            place = self.place_of(path.folder, text, Grow::IfRoom)?;
        }
        let account = self.counted(place, layer)?;
        if matches!(error, libc::ENOENT | libc::ENOTDIR) {
            account.writer.add(Counter::FailedLookups, 1);
            account.writer.add(Counter::FailedLookupTime, span.ticks());
        } else {
            account.writer.add(Counter::FailedOther, 1);
        }
        self.spend(account, span);
        Some(())
    }

    /// The record of a place, unless that is known to be a pipe or the like.
    fn counted(&self, place: Place, layer: Layer) -> Option<Account> {
        let special = self
            .names()
            .node(place)
            .is_some_and(|node| node.kind.get() == SPECIAL && node.block.get() & EXAMINED != 0);
        if special { None } else { self.record(place, layer) }
    }

    /// Counts one call on a name that exists, or did.
    fn succeeded_on(&self, place: Place, counter: Counter) -> Option<Account> {
        let account = self.counted(place, Layer::POSIX);
        account.inspect(|account| account.writer.add(counter, 1));
        if let Some(node) = self.names().node(place) {
            match counter {
                Counter::Mkdirs => node.kind.set(Kind::DIRECTORY.0),
                _ if node.kind.get() == Kind::MISSING.0 => node.kind.set(Kind::UNEXAMINED.0),
                _ => {}
            }
            if matches!(counter, Counter::Unlinks | Counter::RenameSources | Counter::RenameTargets)
            {
                node.block.set(node.block_size());
            }
        }
        account
    }

    /// The place of a path that a call has accepted; none if it is a descriptor of no file.
    ///
    /// # Safety
    /// The real call must have been given `path`.
    unsafe fn accepted(&self, path: Path) -> Option<Place> {
        // SAFETY: the caller's promise.
        match unsafe { path.text_after(None) }? {
            [] if path.folder != libc::AT_FDCWD => self.place_of_descriptor(path.folder),
            text => self.place_of(path.folder, text, Grow::IfRoom),
        }
    }
}

/// Counts `real`, a call on `path`, in `counter`.
///
/// # Safety
/// `real` must be given that path, as its first or only one.
#[inline]
pub unsafe fn on_path<R: Outcome>(
    path: impl Into<Path>,
    counter: Counter,
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: the caller's promise.
    unsafe { examine(path.into(), counter, || None, real) }
}

/// Counts `real`, a `stat` of `path`. `facts` is asked once it has succeeded.
///
/// # Safety
/// `real` must be given that path.
#[inline]
pub unsafe fn stat<R: Outcome>(
    path: impl Into<Path>,
    facts: impl FnOnce() -> Option<Facts>,
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: the caller's promise.
    unsafe { examine(path.into(), Counter::Stats, facts, real) }
}

#[inline]
unsafe fn examine<R: Outcome>(
    path: Path,
    counter: Counter,
    facts: impl FnOnce() -> Option<Facts>,
    real: impl FnOnce() -> R,
) -> R {
    #[inline(never)]
    unsafe fn count(
        lane: &Busy,
        path: Path,
        counter: Counter,
        facts: Option<Facts>,
        span: Span,
    ) -> Option<()> {
        // SAFETY: the call has accepted the path.
        let place = unsafe { lane.accepted(path) }?;
        facts.zip(lane.names().node(place)).inspect(|(facts, node)| facts.note_in(node));
        if facts.is_none_or(|facts| facts.kind() != SPECIAL) {
            lane.spend(lane.succeeded_on(place, counter)?, span);
        }
        Some(())
    }
    let count = |lane: &Busy, result: R, span| {
        // SAFETY: the caller's promise.
        unsafe {
            match result.error() {
                None => count(lane, path, counter, facts(), span),
                Some(error) => lane.failed_on(path, Layer::POSIX, error, span),
            };
        }
    };
    on_name(Layer::POSIX, Operation::METADATA, real, count).0
}

/// Counts `real`, which renames `old` to `new`.
///
/// # Safety
/// `real` must be given those paths.
pub unsafe fn rename<R: Outcome>(
    old: impl Into<Path>,
    new: impl Into<Path>,
    real: impl FnOnce() -> R,
) -> R {
    let (old, new) = (old.into(), new.into());
    let count = |lane: &Busy, result: R, span| {
        if let Some(error) = result.error() {
            // SAFETY: the caller's promise.
            unsafe { lane.failed_on(old, Layer::POSIX, error, span) };
            return;
        }
        // SAFETY: the caller's promise.
        let (source, target) = unsafe { (lane.accepted(old), lane.accepted(new)) };
        let node = |place: Option<Place>| lane.names().node(place?);
        // An exchange moves the target too.
        let kind = |place| node(place).map(|node| node.kind.get());
        let may_be_folder =
            kind(source) != Some(Kind::FILE.0) || kind(target) == Some(Kind::DIRECTORY.0);
        if let Some((from, to)) = node(source).zip(node(target)) {
            to.kind.set(from.kind.get());
            to.block.set(from.block.get());
        }
        let account = |place: Option<Place>, counter| lane.succeeded_on(place?, counter);
        account(source, Counter::RenameSources).inspect(|&account| lane.spend(account, span));
        if let Some(account) = account(target, Counter::RenameTargets)
            && let Some(source) = source.filter(|_| node(source).and(node(target)).is_some())
        {
            account.writer.renamed_from(source.node());
        }
        if may_be_folder {
            lane.folders_moved([source, target]);
        }
    };
    on_name(Layer::POSIX, Operation::METADATA, real, count).0
}
