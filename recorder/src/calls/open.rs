//! Calls that make, copy and close descriptors.

use core::ffi::c_int;

use logfile::{Counter, Layer, Operation};

use super::meta::on_name;
use super::path::{Facts, Path, has_diverged};
use super::{Call, Outcome, Routine};
use crate::clock::{Span, Ticks};
use crate::descriptors::{self, Bindings, Bound, Entry, Learnt, Opened};
pub use crate::descriptors::{forget, forget_range, set_appends, share_all};
use crate::lane::{Account, Busy, Lane};
use crate::process::Process;
use crate::segment::layout::{EXAMINED, Node, SPECIAL, rule};
use crate::segment::names::{Grow, Place};
use crate::sys::hint::{rare, rarely, usually};
use crate::{process, sys};

/// What an open was asked for.
#[derive(Clone, Copy)]
pub struct Request {
    /// The layer that counts it: POSIX or STDIO.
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
                // A copy of the code for each layer, in which that is a constant.
                None if request.layer == Layer::STDIO => {
                    lane.opened::<true>(&request, descriptor(result), span)
                }
                None => lane.opened::<false>(&request, descriptor(result), span),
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
    #[inline(always)]
    fn closed(&self, account: Account, span: Span, failed: bool) {
        if rarely(failed) {
            account.writer.add(Counter::FailedOther, 1);
        }
        account.writer.closed(span);
        self.spend(account, span);
    }

    /// # Safety
    /// The real call must have accepted the request's path.
    #[inline(never)]
    unsafe fn opened<const IS_STREAM: bool>(&self, request: &Request, fd: c_int, span: Span) {
        let Request { path, flags, mode, .. } = *request;
        let layer = if IS_STREAM { Layer::STDIO } else { Layer::POSIX };
        let is_unnamed = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(None) }.unwrap_or_default();
        let found = usually(!text.is_empty() && !is_unnamed)
            .then(|| self.node_of(path.folder, text, Grow::IfRoom));
        let appends = flags & libc::O_APPEND != 0;
        let mode = if flags & libc::O_CREAT != 0 || is_unnamed { mode as u16 } else { 0 };
        match found.flatten().and_then(|(place, node)| self.reopened(place, node?, layer)) {
            Some(entry) => {
                self.count_open(entry.account, span, mode);
                let file =
                    Opened { process: self.process, place: entry.place, appends, is_new: true };
                self.bind_new(fd, layer, file, entry);
            }
            None => {
                rare();
                let place = found.map(|found| Some(found?.0));
                if let Some(entry) = self.first_opened(fd, layer, place, appends) {
                    self.count_open(entry.account, span, mode);
                }
            }
        }
    }

    #[inline(always)]
    fn count_open(&self, account: Account, span: Span, mode: u16) {
        account.writer.add(Counter::Opens, 1);
        account.writer.opened(span, mode);
        self.spend(account, span);
    }

    /// The entry of a plain file that this lane has opened before.
    #[inline(always)]
    fn reopened(&self, place: Place, node: &'static Node, layer: Layer) -> Option<Entry> {
        let block = node.block.get();
        let is_plain = node.flags.get() & (rule::EXCLUDED | rule::LAYOUT_WANTED) == 0
            && block & EXAMINED != 0
            && node.kind.get() != SPECIAL;
        let account = usually(is_plain).then(|| self.known_record(place, node, layer))??;
        Some(Entry { place, account, block: block & !EXAMINED, wants_layout: false })
    }

    /// Notes a new descriptor, and binds it at once: its thread is likely to use it, and to close it.
    #[inline(always)]
    fn bind_new(&self, fd: c_int, layer: Layer, file: Opened, entry: Entry) {
        if let Some(learnt) = descriptors::opened(fd, Some(file)) {
            Bindings::bind_to(self, fd, layer, learnt, Some(entry));
        }
    }

    /// Notes any other descriptor. `place` is where its path led, if that names the file.
    #[cold]
    #[inline(never)]
    fn first_opened(
        &self,
        fd: c_int,
        layer: Layer,
        place: Option<Option<Place>>,
        appends: bool,
    ) -> Option<Entry> {
        let file = match place {
            Some(place) => place.and_then(|place| self.file_at(place, fd, appends)),
            None => self.ask_kernel(fd).map(|file| Opened { is_new: true, ..file }),
        };
        let entry = file.and_then(|file| Entry::of(self, file.place, layer));
        match file.zip(entry) {
            Some((file, entry)) => self.bind_new(fd, layer, file, entry),
            None => _ = descriptors::opened(fd, file),
        }
        entry.inspect(|entry| {
            if entry.wants_layout {
                self.read_layout(fd, entry.place, entry.account.writer);
            }
        })
    }

    fn ask_kernel(&self, fd: c_int) -> Option<Opened> {
        self.identify(fd, &rustix::fs::fstat(sys::borrow(fd)?).ok()?)
    }

    fn file_at(&self, place: Place, fd: c_int, appends: bool) -> Option<Opened> {
        let (rules, node) = (self.names().rules(place), self.names().node(place));
        if rules & rule::ALIAS != 0 {
            return self.ask_kernel(fd);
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
#[inline(always)]
pub fn close<R: Outcome>(fd: c_int, layer: Layer, real: impl FnOnce() -> R) -> R {
    if rarely(fd == 2) {
        process::before_stderr_closes();
    }
    super::request::uring::closing(fd);
    let Some((call, account)) = Routine::on(fd, layer).and_then(|call| call.closing(fd)) else {
        rare();
        let call = Closing::begin(fd, layer);
        let result = real();
        call.inspect(|call| _ = call.finish(Span::since(call.start), result.failed()));
        return result;
    };
    let call = call.begin(layer, Operation::CLOSE);
    let result = real();
    let span = call.span();
    if let Some(lane) = call.lane.resume() {
        lane.closed(account, span, result.failed());
        lane.returned(layer);
    } else if let Some(place) = Place::from_bits(call.place) {
        Closing { process: call.lane.process, place, layer, start: call.start }
            .finish(span, result.failed());
    }
    result
}

impl Routine {
    /// Forgets the descriptor, unless its file needs a last look, and returns where it is counted.
    /// The number is free for another thread's open as soon as the kernel has closed it.
    #[inline(always)]
    fn closing(self, fd: c_int) -> Option<(Routine, Account)> {
        let Bound { account, file, wants_layout, .. } = self.held.copy_bound();
        if rarely(wants_layout) {
            return None;
        }
        Learnt { descriptor: self.held.descriptor, tag: self.held.tag, file }.closing(fd);
        Some((self, account))
    }
}

/// A close of a descriptor that its thread has no routine binding to.
#[derive(Clone, Copy)]
struct Closing {
    process: &'static Process,
    place: Place,
    layer: Layer,
    start: Ticks,
}

impl Closing {
    /// Forgets the descriptor, and starts the call if it is counted.
    #[inline(never)]
    fn begin(fd: c_int, layer: Layer) -> Option<Closing> {
        // Children close what they inherited by the hundred. That is no reason to ask the kernel
        // what each was, or to make a segment.
        let name = descriptors::get(fd).and_then(|descriptor| descriptor.tag().file()?.name());
        let is_known = |_: &_| process::running().is_some() && !has_diverged();
        let call = name.filter(is_known).and_then(|(process, place)| {
            if process.arena.get(place.node()).is_some_and(Node::wants_layout) {
                read_last_layout(fd, layer, process, place);
            }
            let lane = Lane::current()?;
            let noted = if core::ptr::eq(process, lane.process) { place.bits() } else { 0 };
            Some(Closing {
                process,
                place,
                layer,
                start: lane.note(layer, Operation::CLOSE, noted),
            })
        });
        descriptors::closing(fd);
        call
    }

    #[cold]
    #[inline(never)]
    fn finish(&self, span: Span, failed: bool) -> Option<()> {
        let lane = Lane::update()?;
        let place = lane.adopt(self.process, self.place);
        if let Some(account) = place.and_then(|place| lane.record(place, self.layer)) {
            lane.closed(account, span, failed);
        }
        lane.returned(self.layer);
        Some(())
    }
}

/// A composite layout has grown with its file.
#[cold]
#[inline(never)]
fn read_last_layout(fd: c_int, layer: Layer, process: &Process, place: Place) -> Option<()> {
    let lane = Lane::update()?;
    let place = lane.adopt(process, place)?;
    lane.read_layout(fd, place, lane.record(place, layer)?.writer)
}
