//! Calls that make and copy descriptors.

use core::ffi::c_int;

use logfile::{CallKind, Counter, Gap, Layer, Operation};
use segment::layout::{EXAMINED, Node, SPECIAL, rule};
use segment::links::Standing;
use segment::names::{Grow, Place};
use sys::attributes;
use sys::clock::Span;
use sys::hint::{rare, rarely, usually};

pub use super::close::close;
use super::meta::on_name;
use super::path::{Facts, Named, Path, Seen};
use super::{Call, Outcome, foreign, reuse};
use crate::descriptors::{self, Opened};
pub use crate::descriptors::{forget, forget_range, set_appends};
use crate::process;
pub use crate::process::share_all;
use crate::shard::{Account, Bindings, Busy, Entry};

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

    /// Whether it makes a file as `mkstemp` and its like do.
    fn is_temporary(&self) -> bool {
        const FLAGS: c_int = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
        self.flags & FLAGS == FLAGS
    }

    fn is_read_only(&self) -> bool {
        self.flags & libc::O_ACCMODE == libc::O_RDONLY
    }
}

/// The file of a new descriptor, its node, and its mark for [`reuse`].
type Found = (Opened, Option<&'static Node>, u64);

/// What the kernel knows of a descriptor's file, and its mark for [`reuse`].
#[inline(never)]
fn look_at(fd: c_int) -> Option<(Facts, u64)> {
    attributes::part_of(
        fd,
        #[inline(always)]
        |found| (found.into(), reuse::mark_of(found)),
    )
    .ok()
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
    let count = |shard: &Busy, result: R, span| {
        // SAFETY: the caller's promise.
        unsafe {
            match result.error() {
                // A copy of the code for each layer, in which that is a constant.
                None if request.layer == Layer::STDIO => {
                    shard.opened::<true>(&request, descriptor(result), span)
                }
                None => shard.opened::<false>(&request, descriptor(result), span),
                Some(error) => {
                    rare();
                    shard.failed_on(request.path, (request.layer, Counter::Opens), error, span);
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
    pub(super) unsafe fn opened<const IS_STREAM: bool>(
        &self,
        request: &Request,
        fd: c_int,
        span: Span,
    ) {
        let Request { path, flags, mode, .. } = *request;
        let layer = if IS_STREAM { Layer::STDIO } else { Layer::POSIX };
        let is_unnamed = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        // SAFETY: the caller's promise.
        let text = unsafe { path.text_after(None) }.unwrap_or_default();
        let found = usually(!text.is_empty() && !is_unnamed)
            .then(|| self.node_of(path.folder, text, Grow::IfRoom, Seen::Open(fd)));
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
                let place = found.map(|found| Some((found?, text)));
                if let Some(entry) = self.first_opened(request, fd, layer, place) {
                    self.count_open(entry.account, span, mode);
                }
            }
        }
    }

    #[inline(always)]
    fn count_open(&self, account: Account, span: Span, mode: u16) {
        account.writer.add(Counter::Opens, 1);
        account.writer.opened(span, mode);
        self.spend_on_mount(account, CallKind::OPEN, span);
    }

    /// The entry of a plain file that this shard has opened before.
    #[inline(always)]
    fn reopened(
        &self,
        fd: c_int,
        place: Place,
        node: &'static Node,
        layer: Layer,
    ) -> Option<Entry> {
        let block = node.block.get();
        let is_plain = node.flags.get() & (rule::EXCLUDED | rule::LOOK_WANTED) == 0
            && block & EXAMINED != 0
            && node.kind.get() != SPECIAL;
        if rarely(!is_plain) {
            return None;
        }
        let account = match Bindings::last_account(self, fd, layer, place) {
            Some(account) => account,
            None => self.known_record(place, node, layer)?,
        };
        Some(Entry { place, account, block: block & !EXAMINED, wants_look: false })
    }

    /// Notes a new descriptor, and binds it at once: its thread is likely to use it, and to close
    /// it.
    #[inline(always)]
    fn bind_new(&self, fd: c_int, layer: Layer, file: Opened, entry: Entry) {
        if let Some(learnt) = descriptors::opened(fd, Some(file)) {
            Bindings::bind_to(self, fd, layer, learnt, Some(entry));
        }
    }

    /// Notes any other descriptor. `path` is its text and where that led, if it names the file.
    #[cold]
    #[inline(never)]
    fn first_opened(
        &self,
        request: &Request,
        fd: c_int,
        layer: Layer,
        path: Option<Option<(Named, &[u8])>>,
    ) -> Option<Entry> {
        // A stream that a preload has made on a file of its own.
        if fd < 0 && descriptors::is_glibc() && !process::skips(layer) {
            process::admit_gap(Gap::ForeignFileSystem);
        }
        let found = match path {
            Some(path) => path.and_then(|(place, text)| self.file_at(request, text, place, fd)),
            None => self.ask_kernel(fd),
        };
        let Some((file, node, mark)) = found else {
            descriptors::opened(fd, None);
            return None;
        };
        let entry = Entry::at(self, file.place, node, layer);
        let wants_layout = entry.is_some_and(|entry| entry.wants_look);
        if let Some(learnt) = descriptors::opened(fd, Some(file))
            && let Some(entry) = entry
        {
            let is_watched =
                reuse::watch(learnt, mark, request.is_read_only(), request.is_temporary());
            let entry = Entry { wants_look: wants_layout || is_watched, ..entry };
            Bindings::bind_to(self, fd, layer, learnt, Some(entry));
        }
        entry.inspect(|entry| {
            if wants_layout {
                self.read_layout(fd, entry.place, entry.account.writer);
            }
        })
    }

    /// The file that `/proc` says a new descriptor is.
    #[inline(never)]
    fn ask_kernel(&self, fd: c_int) -> Option<Found> {
        let found = attributes::of(fd).ok()?;
        let file = Opened { is_new: true, ..self.identify(fd, &found)? };
        Some((file, self.names().node(file.place), reuse::mark_of(&found)))
    }

    /// The same, for one that was opened by `text`, which led to `place`.
    fn file_at(
        &self,
        request: &Request,
        text: &[u8],
        (place, node): Named,
        fd: c_int,
    ) -> Option<Found> {
        let (names, flags) = (self.names(), request.flags);
        let rules = node.map_or_else(|| names.rules(place), |node| node.flags.get());
        let opened = |place| Opened {
            process: self.process,
            place,
            appends: flags & libc::O_APPEND != 0,
            is_new: true,
        };
        match node {
            _ if rules & rule::ALIAS != 0 => return self.ask_kernel(fd),
            _ if node.is_some_and(Node::was_link) => {}
            _ if rules & rule::EXCLUDED != 0 => return Some((opened(place), node, 0)),
            Some(node) if self.is_well_known(node, request) => {
                return (node.kind.get() != SPECIAL).then(|| (opened(place), Some(node), 0));
            }
            _ => {}
        }
        let found = look_at(fd).filter(|(facts, _)| {
            facts.kind() != SPECIAL || !foreign::lies_in_preload(names, names.parent(place))
        });
        let Some((facts, mark)) = found else {
            node.inspect(|node| foreign::note_file(node, flags));
            return Some((opened(place), node, 0));
        };
        let (place, node) = match node {
            Some(node) if !self.is_plain_file(node, facts) => {
                let place = self.led_to(request, text, (place, node), facts, fd).unwrap_or(place);
                if names.rules(place) & rule::ALIAS != 0 {
                    return self.ask_kernel(fd);
                }
                (place, names.node(place))
            }
            _ => (place, node),
        };
        node.inspect(|node| facts.note_in(node));
        (facts.kind() != SPECIAL).then(|| (opened(place), node, mark))
    }

    /// Where an open of `text` has led, if its last name may be a link.
    #[inline(never)]
    fn led_to(
        &self,
        request: &Request,
        text: &[u8],
        (place, node): (Place, &Node),
        facts: Facts,
        fd: c_int,
    ) -> Option<Place> {
        let has = |flags| request.flags & flags == flags;
        if has(libc::O_PATH | libc::O_NOFOLLOW) {
            return None;
        }
        // Such an open fails on a link.
        if has(libc::O_CREAT | libc::O_EXCL) || has(libc::O_NOFOLLOW) {
            self.names().links().settle(node, Standing::Plain, facts.storage);
        }
        self.behind((request.path.folder, text), place, facts, Seen::Open(fd))
    }

    /// Whether an open has nothing to learn about a name from the kernel.
    fn is_well_known(&self, node: &Node, request: &Request) -> bool {
        node.block.get() & EXAMINED != 0
            && !(node.wants_look()
                && (self.may_be_link(node) || reuse::wants_more(request.is_read_only())))
    }
}

impl Call {
    /// Counts a call that gave a second handle on an open file, which Darshan takes for an open.
    pub fn reopened(self, counter: Counter) {
        let span = self.span();
        self.finish(|shard, _, bound| {
            bound.account.writer.add(Counter::Opens, 1);
            bound.account.writer.add(counter, 1);
            bound.account.writer.opened(span, 0);
            shard.spend(bound.account, span);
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
