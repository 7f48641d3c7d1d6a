//! Calls that make and copy descriptors.

use core::ffi::c_int;

use logfile::{Counter, Layer, Operation};

pub use super::close::close;
use super::meta::on_name;
use super::path::{Facts, Path};
use super::{Call, Outcome};
use crate::clock::Span;
use crate::descriptors::{self, Opened};
pub use crate::descriptors::{forget, forget_range, set_appends};
use crate::lane::{Account, Bindings, Busy, Entry};
pub use crate::process::share_all;
use crate::segment::layout::{EXAMINED, Node, SPECIAL, rule};
use crate::segment::names::{Grow, Place};
use crate::sys::hint::{rare, rarely, usually};
use crate::sys::kernel::fs;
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
                Some(error) => {
                    rare();
                    lane.failed_on(request.path, request.layer, error, span);
                }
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
        match found.flatten().and_then(|(place, node)| self.reopened(fd, place, node?, layer)) {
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
    fn reopened(
        &self,
        fd: c_int,
        place: Place,
        node: &'static Node,
        layer: Layer,
    ) -> Option<Entry> {
        let block = node.block.get();
        let is_plain = node.flags.get() & (rule::EXCLUDED | rule::LAYOUT_WANTED) == 0
            && block & EXAMINED != 0
            && node.kind.get() != SPECIAL;
        if rarely(!is_plain) {
            return None;
        }
        let account = match Bindings::last_account(self, fd, layer, place) {
            Some(account) => account,
            None => self.known_record(place, node, layer)?,
        };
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
        self.identify(fd, &fs::fstat(sys::borrow(fd)?).ok()?)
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
