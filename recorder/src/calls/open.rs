//! Calls that make, copy and close descriptors.

use core::ffi::c_int;

use logfile::{Counter, Layer, Operation};

use super::meta::on_name;
use super::path::{Facts, Path, has_diverged};
use super::{Call, Outcome, lustre};
use crate::clock::Span;
use crate::descriptors::{self, Opened};
pub use crate::descriptors::{forget, forget_range, set_appends, share_all};
use crate::lane::{Busy, Lane};
use crate::process::Process;
use crate::segment::layout::{EXAMINED, SPECIAL, rule};
use crate::segment::names::{Grow, Place};
use crate::{process, sys};

/// What an open was asked for.
#[derive(Clone, Copy)]
pub struct Request {
    /// The layer that counts it.
    pub layer: Layer,
    /// The path. With `O_TMPFILE`, or a null one, the kernel is asked for the name.
    pub path: Path,
    /// The flags, as `open` takes them.
    pub flags: c_int,
    /// The mode, which counts only if the flags make a file.
    pub mode: u32,
}

impl Request {
    /// A POSIX open.
    #[inline]
    pub fn new(path: impl Into<Path>, flags: c_int, mode: u32) -> Request {
        Request { layer: Layer::POSIX, path: path.into(), flags, mode }
    }
}

/// Counts `real`, an open. `descriptor` is asked for the new descriptor once it has succeeded.
///
/// # Safety
/// `real` must be given the request's path.
#[inline]
pub unsafe fn open<R: Outcome>(
    request: Request,
    descriptor: impl Fn(R) -> c_int,
    real: impl FnOnce() -> R,
) -> R {
    let count = |lane: &Busy, result: R, span| {
        // SAFETY: the caller's promise.
        unsafe {
            match result.error() {
                None => lane.opened(request, descriptor(result), span),
                Some(error) => _ = lane.failed_on(request.path, request.layer, error, span),
            }
        }
    };
    let (result, counted) = on_name(request.layer, Operation::OPEN, real, count);
    if !counted && !result.failed() {
        forget(descriptor(result));
    }
    result
}

impl Busy {
    #[inline(never)]
    fn closed(&self, process: &Process, place: Place, layer: Layer, span: Span, failed: bool) {
        if let Some(account) =
            self.adopt(process, place).and_then(|place| self.record(place, layer))
        {
            if failed {
                account.writer.add(Counter::FailedOther, 1);
            }
            account.writer.closed(span);
            self.spend(account, span);
        }
        self.returned(layer);
    }

    /// # Safety
    /// The real call must have accepted the request's path.
    #[inline(never)]
    unsafe fn opened(&self, request: Request, fd: c_int, span: Span) {
        let Request { layer, flags, mode, .. } = request;
        // SAFETY: the caller's promise.
        let file = unsafe { self.file_of(request, fd) };
        descriptors::opened(fd, file);
        let place = file.map(|file| file.place);
        if let Some((place, account)) = place.and_then(|at| Some((at, self.record(at, layer)?))) {
            if self.names().node(place).is_some_and(lustre::is_wanted) {
                self.read_layout(fd, place, account.writer);
            }
            let creates = flags & libc::O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
            account.writer.add(Counter::Opens, 1);
            account.writer.opened(span, if creates { mode as u16 } else { 0 });
            self.spend(account, span);
        }
    }

    #[inline(always)]
    unsafe fn file_of(&self, Request { path, flags, .. }: Request, fd: c_int) -> Option<Opened> {
        let ask_kernel = || self.identify(fd, &rustix::fs::fstat(sys::borrow(fd)?).ok()?);
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(None) }?;
        if text.is_empty() || flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return ask_kernel().map(|file| Opened { is_new: true, ..file });
        }
        let place = self.place_of(path.folder, text, Grow::IfRoom)?;
        let (rules, node) = (self.names().rules(place), self.names().node(place));
        if rules & rule::ALIAS != 0 {
            return ask_kernel();
        }
        let kind = match node {
            _ if rules & rule::EXCLUDED != 0 => 0,
            Some(node) if node.block.get() & EXAMINED != 0 => node.kind.get(),
            _ => {
                let facts = Facts::of(fd)?;
                node.inspect(|node| facts.note_in(node));
                facts.kind()
            }
        };
        let appends = flags & libc::O_APPEND != 0;
        (kind != SPECIAL).then_some(Opened { process: self.process, place, appends, is_new: true })
    }
}

impl Call {
    /// Counts a call that gave a second handle on an open file, which Darshan takes for an open.
    pub fn reopened(self, counter: Counter) {
        let span = self.span();
        self.finish(|lane, _, bound| {
            bound.account.writer.add(Counter::Opens, 1);
            bound.account.writer.add(counter, 1);
            bound.account.writer.opened(span, 0);
            lane.spend(bound.account, span);
        });
    }
}

/// Counts `real`, which copies the descriptor `old` and returns the copy.
pub fn duplicate(old: c_int, real: impl FnOnce() -> c_int) -> c_int {
    let call = Call::begin(old, Layer::POSIX, Operation::OPEN);
    let new = real();
    if new >= 0 && new != old && process::is_recording() {
        let replace = || descriptors::duplicated(old, new);
        match descriptors::get(new).filter(|_| descriptors::may_change()) {
            Some(descriptor) => descriptor.buffer.keeping_marks(replace),
            None => replace(),
        }
    }
    call.inspect(
        |call| if new < 0 { call.returned(true, &[]) } else { call.reopened(Counter::Dups) },
    );
    new
}

/// Counts `real`, which closes `fd` whether it succeeds or not.
#[inline]
pub fn close<R: Outcome>(fd: c_int, layer: Layer, real: impl FnOnce() -> R) -> R {
    if fd == 2 {
        process::before_stderr_closes();
    }
    super::request::uring::closing(fd);
    // Children close what they inherited by the hundred. That is no reason to ask the kernel what
    // each was, or to make a segment.
    let name = descriptors::get(fd).and_then(|descriptor| descriptor.tag().file()?.name());
    let is_known = |_: &_| process::running().is_some() && !has_diverged();
    let call = name.filter(is_known).and_then(|(process, place)| {
        if process.arena.get(place.node()).is_some_and(lustre::is_wanted) {
            read_last_layout(fd, layer, process, place);
        }
        let lane = Lane::current()?;
        let noted = if core::ptr::eq(process, lane.process) { place.bits() } else { 0 };
        Some((process, place, lane.note(layer, Operation::CLOSE, noted)))
    });
    // The number is free for another thread's open as soon as the kernel has closed it.
    descriptors::closing(fd);
    let result = real();
    if let Some((process, place, start)) = call {
        let span = Span::since(start);
        Lane::update().inspect(|lane| lane.closed(process, place, layer, span, result.failed()));
    }
    result
}

/// A composite layout has grown with its file.
#[cold]
#[inline(never)]
fn read_last_layout(fd: c_int, layer: Layer, process: &Process, place: Place) -> Option<()> {
    let lane = Lane::update()?;
    let place = lane.adopt(process, place)?;
    lane.read_layout(fd, place, lane.record(place, layer)?.writer)
}
