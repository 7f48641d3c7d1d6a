//! The state of a connection, and the rule by which time is a wait for its peer.
//!
//! No payload is read, so a request is whatever was sent, and its reply whatever comes next.
//!
//! - A wait for a connection to be made, or for room to send, counts.
//! - A wait for data counts from the latest send on, if data came. Where a reply had begun already,
//!   it counts only if more came than a ping or the alert that ends a TLS session.
//! - A thread that has sent a request and waits for that socket alone has nothing else to wait for.
//!   So any byte counts, and until the reply begins, so do a timeout and the end of the stream.
//! - A wait that finds nothing is *idle*. It counts after all if the thread's request was
//!   outstanding then and is answered later, since an event loop also wakes for its timers.
//!
//! The state is kept per descriptor. All its atomics are relaxed: a race between two threads on one
//! socket can only misjudge one wait.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use logfile::WallTime;
use sys::clock::{Anchor, Scale, Span, Ticks};
use sys::kernel::io::Errno;
use sys::kernel::net;
use sys::sparse::Sparse;
use sys::thread;
use zerocopy::FromZeros;

use super::peers::Peer;
use crate::descriptors::{self, Tag};
use crate::process;
use crate::shard::{Busy, Shard};

/// The fewest bytes that are more than a ping, its answer or an alert, with TLS around them.
const MESSAGE: u64 = 64;
/// A wait of fewer nanoseconds counts without a closer look, which takes a system call.
const BRIEF: u64 = 1_000_000;

/// Values of [`State::stage`]. In the first, nothing is outstanding but perhaps the rest of a
/// reply.
const ANSWERED: u8 = 0;
const CONNECTING: u8 = 1;
const ASKED: u8 = 2;
/// The peer has sent something small unasked. What is as small in return is no request.
const PINGED: u8 = 3;

static STATES: Sparse<State> = Sparse::new();
/// [`BRIEF`] in ticks.
static BRIEF_TICKS: AtomicU64 = AtomicU64::new(0);
static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);

/// What is kept for one descriptor number.
#[derive(FromZeros)]
pub struct State {
    /// The descriptor's tag, for which the next four hold.
    tag: AtomicU64,
    stage: AtomicU8,
    /// When it last began to connect or to send.
    since: AtomicU64,
    /// The address of the thread that did so.
    asker: AtomicUsize,
    /// That thread's idle ticks when anything last happened on the connection.
    idle: AtomicU64,
    /// The key under which it was last given to epoll.
    pub key: AtomicU32,
    /// When that was.
    pub registered: AtomicU64,
}

impl State {
    /// That of a descriptor, unless there is no memory for it.
    #[inline]
    pub fn of(fd: c_int) -> Option<&'static State> {
        STATES.force(usize::try_from(fd).ok()?)
    }
}

/// Whether this process, or one that it was forked from, has ever had a connection.
#[inline(always)]
pub fn has_connected() -> bool {
    HAS_CONNECTED.load(Relaxed)
}

/// Whether so many ticks are too few to be worth a closer look.
#[inline]
pub fn is_brief(ticks: u64) -> bool {
    ticks < BRIEF_TICKS.load(Relaxed)
}

/// A connected socket. It holds nothing, so it may be kept across a real call.
#[derive(Clone, Copy)]
pub struct Connection {
    /// Its descriptor.
    pub fd: c_int,
    /// Whom it leads to.
    pub peer: Peer,
    state: &'static State,
}

impl Connection {
    /// The connection that a descriptor is, if any.
    #[inline]
    pub fn on(fd: c_int) -> Option<Connection> {
        let tag = descriptors::get(fd)?.tag();
        Connection::with(fd, tag, Peer(tag.peer()?))
    }

    #[inline]
    fn with(fd: c_int, tag: Tag, peer: Peer) -> Option<Connection> {
        let state = State::of(fd).filter(|_| !thread::current().diverged.get())?;
        if state.tag.load(Relaxed) != tag.0 {
            state.stage.store(ANSWERED, Relaxed);
            state.since.store(0, Relaxed);
            state.asker.store(0, Relaxed);
            state.tag.store(tag.0, Relaxed);
        }
        Some(Connection { fd, peer, state })
    }

    /// Makes a descriptor a connection to `peer`.
    pub fn make(fd: c_int, peer: Peer) -> Option<Connection> {
        let now = Anchor::now();
        let scale = Scale::new(process::context()?.first_anchor, now);
        BRIEF_TICKS.store(scale.ticks(WallTime(now.wall.0 + BRIEF)).0 - now.ticks.0, Relaxed);
        HAS_CONNECTED.store(true, Relaxed);
        Connection::with(fd, descriptors::connected(fd, peer.0)?, peer)
    }

    fn stage(self) -> u8 {
        self.state.stage.load(Relaxed)
    }

    /// Whether it has begun to connect, and nothing has shown yet how that ended.
    pub fn is_connecting(self) -> bool {
        self.stage() == CONNECTING
    }

    /// Whether a connection or a reply is outstanding.
    pub fn is_outstanding(self) -> bool {
        matches!(self.stage(), CONNECTING | ASKED)
    }

    /// Whether this thread was the last to connect or send.
    pub fn is_ours(self) -> bool {
        self.state.asker.load(Relaxed) == thread::current().address()
    }

    fn begin(self, shard: &Busy, stage: u8, start: Ticks) {
        self.state.since.store(start.0, Relaxed);
        self.state.asker.store(thread::current().address(), Relaxed);
        self.state.idle.store(shard.network.idle.get(), Relaxed);
        self.state.stage.store(stage, Relaxed);
        shard.network.socket.set(Some(self.fd));
    }

    /// Notes that it began to connect at `start`.
    pub fn connecting(self, shard: &Busy, start: Ticks) {
        self.begin(shard, CONNECTING, start);
    }

    /// Whether the kernel says that it has no peer.
    pub fn has_failed(self) -> bool {
        sys::borrow(self.fd).is_some_and(|fd| net::is_connected(fd) == Err(Errno::NOTCONN))
    }

    /// Notes that it is no longer connecting.
    pub fn settled(self) {
        let _ = self.state.stage.compare_exchange(CONNECTING, ANSWERED, Relaxed, Relaxed);
    }

    /// Notes a send that is about to begin. Another thread may have the reply before that returns.
    pub fn sending(self, shard: &Busy, start: Ticks) {
        let stage = self.stage();
        self.begin(shard, if stage == ANSWERED { ASKED } else { stage }, start);
    }

    /// Notes that the send has taken `bytes`.
    pub fn sent(self, shard: &Busy, start: Ticks, bytes: u64) {
        if self.is_connecting() || self.stage() == PINGED && bytes >= MESSAGE {
            self.begin(shard, ASKED, start);
        }
    }

    /// Notes that data or the end of the stream has come by `end`. If that is the start of a reply,
    /// this returns the ticks since the request.
    pub fn received(self, end: Ticks) -> Option<u64> {
        let was_asked = self.stage() == ASKED;
        if self.is_outstanding() {
            self.state.stage.store(ANSWERED, Relaxed);
        }
        was_asked.then(|| end.0.saturating_sub(self.state.since.load(Relaxed)))
    }

    /// The ticks of `span` since the latest send.
    fn waited(self, span: Span) -> u64 {
        span.end.0.saturating_sub(span.start.0.max(self.state.since.load(Relaxed)))
    }

    /// Takes this thread's idle ticks since anything last happened on the connection, if it is the
    /// one that asked.
    fn take_idle(self, shard: &Shard) -> u64 {
        if !self.is_ours() {
            return 0;
        }
        let (idle, before) = (shard.network.idle.get(), self.state.idle.load(Relaxed));
        self.state.idle.store(idle, Relaxed);
        idle.saturating_sub(before.max(shard.network.claimed.get()))
    }

    /// The ticks that the peer was waited for, by a call over `span` that found room to send.
    pub fn waited_for_room(self, shard: &Busy, span: Span) -> u64 {
        // Another thread may have asked for that only now, of a wait that began long ago.
        let start = span.start.max(Ticks(self.state.registered.load(Relaxed)));
        let waited = self.waited(Span::between(start.min(span.end), span.end));
        // Room that is there at once says nothing of the waits before.
        if is_brief(waited) && !self.is_connecting() {
            return waited;
        }
        waited + claim(shard, self.take_idle(shard))
    }

    /// The same for a call that found data or the end of the stream, and has `read` so many bytes.
    /// It `is_alone` if it waited for nothing else.
    pub fn waited_for_data(self, shard: &Busy, span: Span, read: u64, is_alone: bool) -> u64 {
        let (waited, idle) = (self.waited(span), self.take_idle(shard));
        if is_brief(waited + idle) {
            return waited + claim(shard, idle);
        }
        let is_synchronous = is_alone && self.is_ours() && idle <= waited;
        let least = match (self.stage(), is_synchronous) {
            (CONNECTING | ASKED, true) => 0,
            (ASKED, false) | (_, true) => 1,
            _ => MESSAGE,
        };
        let queued = || sys::borrow(self.fd).and_then(|fd| net::queued_bytes(fd).ok());
        let counts = read >= least || read + queued().unwrap_or(0) >= least;
        if !self.is_outstanding() {
            let (from, to) = if counts { (PINGED, ANSWERED) } else { (ANSWERED, PINGED) };
            let _ = self.state.stage.compare_exchange(from, to, Relaxed, Relaxed);
        }
        if counts { waited + claim(shard, idle) } else { 0 }
    }

    /// The same for a call that waited for its data alone, and found none. None if that was idle.
    pub fn waited_in_vain(self, span: Span) -> Option<u64> {
        (self.is_outstanding() && self.is_ours()).then(|| self.waited(span))
    }
}

/// Notes that `idle` of the thread's idle ticks are credited, so that no other peer gets them too.
fn claim(shard: &Busy, idle: u64) -> u64 {
    if idle > 0 {
        shard.network.claimed.set(shard.network.idle.get());
    }
    idle
}

/// Notes a wait that found nothing for any peer.
pub fn idled(shard: &Busy, span: Span) {
    shard.network.idle.set(shard.network.idle.get() + span.ticks());
}
