//! Calls on a name, and those of them that fail.

use core::ffi::{CStr, c_int, c_uint};
use core::sync::atomic::Ordering::Relaxed;

use logfile::{CallKind, Counter, Kind, Layer, Operation};
use segment::last_folder::split;
use segment::layout::{EXAMINED, Node, SPECIAL, rule};
use segment::links::{Standing, is_cached_file};
use segment::names::{Grow, Place};
use sys::clock::Span;

use crate::calls::Outcome;
use crate::calls::path::{Facts, Named, Path, Seen};
use crate::shard::{Account, Busy, Shard};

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
    let begun = Shard::current().map(|shard| (shard, shard.note(layer, operation, 0)));
    let result = real();
    let counted = begun.and_then(|(shard, start)| {
        let span = Span::since(start);
        let shard = shard.resume().or_else(|| update_anew(shard))?;
        count(&shard, result, span);
        shard.returned(layer);
        Some(())
    });
    (result, counted.is_some())
}

#[cold]
#[inline(never)]
fn update_anew(stale: &Shard) -> Option<Busy> {
    if Shard::is_parents_call(stale.process) { None } else { Shard::update() }
}

impl Busy {
    /// Counts a call on a name that failed with `error`, and would else have counted in `counter`.
    ///
    /// # Safety
    /// The real call must have been given `path`, as its first or only one.
    #[inline(never)]
    pub(in crate::calls) unsafe fn failed_on(
        &self,
        path: Path,
        (layer, counter): (Layer, Counter),
        error: c_int,
        span: Span,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(Some(error)) }.filter(|text| !text.is_empty())?;
        let mut place = self.place_of(path.folder, text, Grow::Never, Seen::Nothing)?;
        let added = &self.process.failed_names;
        if place.below() > 0
            && self.names().rules(place) & rule::EXCLUDED == 0
            && added.load(Relaxed) < FAILED_NAMES
        {
            added.fetch_add(1, Relaxed);
            place = self.place_of(path.folder, text, Grow::IfRoom, Seen::Nothing)?;
        }
        let account = self.counted((place, self.names().node(place)), layer)?;
        if matches!(error, libc::ENOENT | libc::ENOTDIR) {
            account.writer.add(Counter::FailedLookups, 1);
            account.writer.add(Counter::FailedLookupTime, span.ticks());
        } else {
            account.writer.add(Counter::FailedOther, 1);
        }
        self.spend_as(account, counter, span);
        Some(())
    }

    /// The record of a place, unless that is known to be a pipe or the like.
    #[inline(always)]
    fn counted(&self, (place, node): Named, layer: Layer) -> Option<Account> {
        let special =
            node.is_some_and(|node| node.kind.get() == SPECIAL && node.block.get() & EXAMINED != 0);
        if special { None } else { self.record_at(place, node, layer) }
    }

    /// Counts one call on a name that exists, or did.
    ///
    /// # Safety
    /// The real call must have accepted `path`, which led to the name.
    #[inline(always)]
    unsafe fn succeeded_on(&self, path: Path, name: Named, counter: Counter) -> Option<Account> {
        let account = self.counted(name, Layer::POSIX);
        account.inspect(|account| account.writer.add(counter, 1));
        if let Some(node) = name.1 {
            match counter {
                Counter::Mkdirs => node.kind.set(Kind::DIRECTORY.0),
                _ if node.kind.get() == Kind::MISSING.0 => node.kind.set(Kind::UNEXAMINED.0),
                _ => {}
            }
        }
        if let Counter::Mkdirs
        | Counter::Unlinks
        | Counter::RenameSources
        | Counter::RenameTargets = counter
        {
            match name {
                (place, Some(node)) => self.replaced(place, node, counter == Counter::Mkdirs),
                // SAFETY: the caller's promise.
                (_, None) => unsafe { self.replaced_nameless(path) },
            }
        }
        account
    }

    /// Notes that a name now stands for something else, or for nothing.
    #[inline(always)]
    fn replaced(&self, place: Place, node: &Node, is_new_folder: bool) {
        let names = self.names();
        node.block.set(node.block_size());
        if node.was_link() || !is_new_folder && names.may_have_followed_node(place, node.len.get())
        {
            names.link_changed(Some(place));
        }
        match is_new_folder {
            true => names.links().made_folder(node),
            false => node.forget_standing(),
        }
    }

    /// The same, for a name that has no node here. It may have one in another process.
    ///
    /// # Safety
    /// The real call must have accepted `path`.
    #[inline(never)]
    unsafe fn replaced_nameless(&self, path: Path) {
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(None) }.unwrap_or_default();
        if self.names().may_have_followed(split(text).1) {
            self.names().link_changed(None);
        }
    }

    /// Whether what was just renamed to `path` is surely no folder. One question to the kernel's
    /// cache is cheaper than having the job's other processes ask about all their folders again.
    ///
    /// # Safety
    /// The real call must have accepted `path`.
    #[inline(never)]
    unsafe fn turns_out_file(&self, path: Path) -> bool {
        self.arena().job().is_some_and(|job| job.segments.load(Relaxed) > 1)
            && !path.text.is_null()
            // SAFETY: the kernel has copied the string, so it is readable up to its end.
            && is_cached_file(path.folder, unsafe { CStr::from_ptr(path.text) })
    }

    /// Keeps what a `stat` of `path` has told that is news, and returns the place that it was
    /// about.
    ///
    /// # Safety
    /// The real call must have accepted `path`.
    #[inline(never)]
    unsafe fn learn(&self, path: Path, place: Place, facts: Facts) -> Option<Place> {
        let names = self.names();
        if facts.kind() == Kind::UNEXAMINED.0 {
            let node = names.node(place).filter(|node| !node.was_link())?;
            names.links().settle(node, Standing::Unread, None);
            return None;
        }
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(None) }.filter(|text| !text.is_empty());
        let behind =
            text.and_then(|text| self.behind((path.folder, text), place, facts, Seen::Success));
        let node = names.node(behind.unwrap_or(place)).filter(|node| !facts.are_in(node));
        if let Some(node) = node {
            facts.note_in(node);
            if self.may_be_link(node) {
                node.flags.set(node.flags.get() | rule::LOOK_WANTED);
            }
        }
        behind
    }

    /// The place of a path that a call has accepted; none if it is a descriptor of no file.
    ///
    /// # Safety
    /// The real call must have been given `path`.
    #[inline(always)]
    unsafe fn accepted(&self, path: Path) -> Option<Named> {
        // SAFETY: the caller's promise.
        let place = match unsafe { path.text_after(None) }? {
            [] if path.folder != libc::AT_FDCWD => self.place_of_descriptor(path.folder),
            text => self.place_of(path.folder, text, Grow::IfRoom, Seen::Success),
        }?;
        Some((place, self.names().node(place)))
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
        shard: &Busy,
        path: Path,
        counter: Counter,
        facts: Option<Facts>,
        span: Span,
    ) -> Option<()> {
        // SAFETY: the call has accepted the path.
        let mut name = unsafe { shard.accepted(path) }?;
        if let Some((facts, node)) = facts.zip(name.1)
            && !facts.are_in(node)
        {
            if shard.is_plain_file(node, facts) {
                facts.note_in(node);
            } else {
                // SAFETY: as above.
                let behind = unsafe { shard.learn(path, name.0, facts) };
                name = behind.map_or(name, |place| (place, shard.names().node(place)));
            }
        }
        if facts.is_none_or(|facts| facts.kind() != SPECIAL) {
            // SAFETY: as above.
            shard.spend_as(unsafe { shard.succeeded_on(path, name, counter) }?, counter, span);
        }
        (counter == Counter::Unlinks).then(|| shard.names().unlinked(name.0, span.end));
        Some(())
    }
    let count = |shard: &Busy, result: R, span| {
        // SAFETY: the caller's promise.
        unsafe {
            match result.error() {
                None => count(shard, path, counter, facts(), span),
                Some(error) => shard.failed_on(path, (Layer::POSIX, counter), error, span),
            };
        }
    };
    on_name(Layer::POSIX, Operation::METADATA, real, count).0
}

/// Counts `real`, which makes a symbolic link at `path`.
///
/// # Safety
/// `real` must be given that path.
pub unsafe fn symlink<R: Outcome>(path: impl Into<Path>, real: impl FnOnce() -> R) -> R {
    let path = path.into();
    let count = |shard: &Busy, result: R, span| {
        if let Some(error) = result.error() {
            // SAFETY: the caller's promise.
            unsafe { shard.failed_on(path, (Layer::POSIX, Counter::OtherMetadata), error, span) };
            return;
        }
        // SAFETY: the caller's promise.
        let (names, name) = (shard.names(), unsafe { shard.accepted(path) });
        names.link_changed(name.map(|name| name.0));
        if let Some((_, Some(node))) = name {
            node.block.set(node.block_size());
            names.links().settle(node, Standing::Unread, None);
        }
        // SAFETY: as above.
        let account =
            name.and_then(|name| unsafe { shard.succeeded_on(path, name, Counter::OtherMetadata) });
        account.inspect(|&account| shard.spend_on_mount(account, CallKind::METADATA, span));
    };
    on_name(Layer::POSIX, Operation::METADATA, real, count).0
}

/// Counts `real`, which makes `new` a hard link to `old`.
///
/// # Safety
/// `real` must be given those paths.
pub unsafe fn link<R: Outcome>(old: Path, new: Path, real: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise.
    let result = unsafe { on_path(old, Counter::OtherMetadata, real) };
    // SAFETY: the call has accepted both paths.
    (!result.failed()).then(Shard::update).flatten().and_then(|shard| unsafe {
        let number = old.text_after(None)?.strip_prefix(b"/proc/self/fd/");
        let from = match number.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
            Some(fd) => shard.place_of_descriptor(fd)?,
            None => shard.accepted(old)?.0,
        };
        shard.names().linked(from, shard.accepted(new)?.0, sys::clock::now())
    });
    result
}

/// Counts `real`, which renames `old` to `new`, with the `flags` of `renameat2`.
///
/// # Safety
/// `real` must be given those paths.
pub unsafe fn rename<R: Outcome>(
    old: impl Into<Path>,
    new: impl Into<Path>,
    flags: c_uint,
    real: impl FnOnce() -> R,
) -> R {
    let (old, new) = (old.into(), new.into());
    let count = |shard: &Busy, result: R, span: Span| {
        if let Some(error) = result.error() {
            // SAFETY: the caller's promise.
            unsafe { shard.failed_on(old, (Layer::POSIX, Counter::RenameSources), error, span) };
            return;
        }
        // SAFETY: the caller's promise.
        let (source, target) = unsafe { (shard.accepted(old), shard.accepted(new)) };
        let node = |name: Option<Named>| name?.1;
        let kind = |name| node(name).map(|node| node.kind.get());
        let may_be_folder = match kind(source).map(Kind) {
            // An exchange moves the target too.
            _ if kind(target) == Some(Kind::DIRECTORY.0) => true,
            Some(Kind::FILE) => false,
            Some(Kind::DIRECTORY) => true,
            // SAFETY: as above.
            _ => !unsafe { shard.turns_out_file(new) },
        };
        if let Some((from, to)) = node(source).zip(node(target)) {
            to.kind.set(from.kind.get());
            to.block.set(from.block.get());
        }
        // SAFETY: as above.
        let account = |path, name: Option<Named>, counter| unsafe {
            shard.succeeded_on(path, name?, counter)
        };
        account(old, source, Counter::RenameSources)
            .inspect(|&account| shard.spend_on_mount(account, CallKind::METADATA, span));
        if let Some(account) = account(new, target, Counter::RenameTargets)
            && let Some((source, _)) = source.filter(|_| node(source).and(node(target)).is_some())
        {
            account.writer.renamed_from(source.node());
        }
        source.zip(target).and_then(|((from, _), (to, _))| match flags & libc::RENAME_EXCHANGE {
            0 => shard.names().renamed(from, to, span.end),
            _ => shard.names().exchanged(from, to, span.end),
        });
        if may_be_folder {
            // It may be a link too, or have links in it.
            let moved = [source, target].map(|name| Some(name?.0));
            moved.into_iter().for_each(|place| shard.names().link_changed(place));
            shard.folders_moved(moved);
        }
    };
    on_name(Layer::POSIX, Operation::METADATA, real, count).0
}
