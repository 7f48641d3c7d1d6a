//! What is known of the stream on a descriptor: its position, and where its buffer's pointers stood
//! after the last hook.
//!
//! The inlined `getc` and `putc` move those pointers without any call. So each hook first looks how
//! far they have moved since the last one, and counts that too. This holds only while one thread
//! has the stream to itself, since otherwise it may be another thread's hooked call that moved
//! them. A thread that holds the lock by `flockfile` has it to itself, and keeps marks of its own.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use logfile::Direction;
use sys::hint::{rarely, usually};
use sys::thread;

use super::stream::File;

/// No thread has used the stream yet.
const NOBODY: usize = 0;
/// Threads use it at once.
const SEVERAL: usize = 1;
/// Its only user is between `flockfile` and `funlockfile`.
const HELD: usize = 2;
/// One of its several users is.
const HELD_BY_ONE_OF_SEVERAL: usize = 3;

/// How a call shares its stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It takes the stream's lock, so other threads may be calling too.
    Locking,
    /// The caller has seen to it that no other thread is using the stream.
    Exclusive,
}

/// What was read and written inline since the last hook.
pub enum Since {
    /// These bytes, and no hook has seen the stream on this file before.
    First([u64; 2]),
    /// These bytes.
    Marked([u64; 2]),
    /// Threads shared the stream until now, so there are no marks to tell by.
    Unmarked,
    /// Two other streams have used the descriptor since, and taken the place of its marks.
    Displaced,
}

/// The read pointer and the write pointer; zero where there was none.
type Marks = [AtomicUsize; 2];

/// A mark that an exit is about to move. It lies in no buffer.
const REAPING: usize = 1;

/// A stream's state. All zeros is that of a new one.
#[derive(Default)]
pub struct Buffer {
    /// The address of the thread whose `marks` and `position` these are, or a constant above.
    owner: AtomicUsize,
    marks: Marks,
    /// One more than the position, less `others_moved`; zero while that is not known.
    position: AtomicU64,
    /// Bytes that were pushed back, and must not count again when they are read again.
    pushed_back: AtomicU64,
    /// Bytes that threads other than the owner moved. They are kept apart, since the owner's last
    /// plain store may come long after it has lost the stream.
    others_moved: AtomicU64,
    /// The position up to which bytes were counted by comparing positions.
    claimed: AtomicU64,
    /// The thread between `flockfile` and `funlockfile`. The stream's lock guards these three.
    holder: AtomicUsize,
    holds: AtomicUsize,
    holders_marks: Marks,
    /// The owner's marks of a second stream on the descriptor.
    aside: Marks,
    /// The address of the segment that counts it among its inlined streams, or zero.
    pub declared_in: AtomicUsize,
    in_use: AtomicBool,
    /// Set once there is a sign of inlined calls.
    is_inlined: AtomicBool,
}

fn get(marks: &Marks) -> [usize; 2] {
    marks.each_ref().map(|mark| mark.load(Relaxed))
}

#[inline(always)]
fn set(marks: &Marks, pointers: [usize; 2]) {
    marks[0].store(pointers[0], Relaxed);
    marks[1].store(pointers[1], Relaxed);
}

/// The bytes of the buffer from a mark to where its pointer is `now`.
fn distance(file: &File, direction: Direction, mark: usize, now: usize) -> u64 {
    let in_buffer = mark != 0 && (file.base(direction)..=now).contains(&mark);
    if in_buffer && !file.is_wide() { (now - mark) as u64 } else { 0 }
}

/// Moves the marks to `pointers`, and returns by how many bytes of the buffer.
fn move_marks(marks: &Marks, file: &File, pointers: [usize; 2]) -> [u64; 2] {
    Direction::BOTH.map(|direction| {
        let (mark, now) = (&marks[direction as usize], pointers[direction as usize]);
        // An exchange, so that `Buffer::reap` and this never both get the same bytes.
        if mark.load(Relaxed) == now {
            0
        } else {
            distance(file, direction, mark.swap(now, Relaxed), now)
        }
    })
}

impl Buffer {
    /// For a new stream.
    #[inline(always)]
    pub fn reset(&self) {
        if rarely(self.in_use.load(Relaxed)) {
            set(&self.marks, [0, 0]);
            set(&self.aside, [0, 0]);
            self.is_inlined.store(false, Relaxed);
            [&self.owner, &self.holder, &self.holds].iter().for_each(|word| word.store(0, Relaxed));
            self.sought(None);
            self.in_use.store(false, Relaxed);
        }
    }

    /// Runs `replace`, which gives the descriptor another file, and keeps the marks: the stream
    /// lives on, and may be written inline before any hook sees it again.
    pub fn keeping_marks(&self, replace: impl FnOnce()) {
        let marks = self.is_mine().then(|| get(&self.marks));
        replace();
        if let Some(marks) = marks {
            set(&self.marks, marks);
            self.in_use.store(true, Relaxed);
        }
    }

    /// Whether a stream has used the descriptor.
    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    /// Whether no hook has seen the stream on this file.
    pub fn is_new(&self) -> bool {
        self.owner.load(SeqCst) == NOBODY
    }

    /// Whether this thread's last call left the stream as it is now.
    #[inline(always)]
    pub fn is_as_left(&self, file: &File) -> bool {
        usually(self.is_mine()) && !self.has_moved(file)
    }

    /// Whether the pointers have moved since the last hook.
    #[inline(always)]
    pub fn has_moved(&self, file: &File) -> bool {
        let [read, write] = file.pointers();
        !(usually(read == self.marks[0].load(Relaxed)) && write == self.marks[1].load(Relaxed))
    }

    /// Whether threads use it at once, so that there is nothing to catch up with.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) == SEVERAL
    }

    /// Whether the marks are this thread's.
    #[inline(always)]
    pub fn is_mine(&self) -> bool {
        self.owner.load(Relaxed) == thread::current().address()
    }

    /// Whether they are, and no byte was pushed back.
    #[inline(always)]
    pub fn is_plainly_mine(&self) -> bool {
        usually(self.is_mine()) && usually(self.pushed_back.load(Relaxed) == 0)
    }

    fn is_held_by_me(&self) -> bool {
        self.holder.load(Relaxed) == thread::current().address()
    }

    /// Whether this thread has the stream to itself, as its owner or by `flockfile`.
    pub fn is_mine_anyhow(&self) -> bool {
        self.is_mine() || self.is_held_by_me()
    }

    /// Takes the stream for this thread if that is sound, and moves the marks on.
    pub fn catch_up(&self, file: &File, access: Access) -> Since {
        let me = thread::current().address();
        self.in_use.store(true, Relaxed);
        let pointers = file.pointers();
        if self.is_held_by_me() {
            return Since::Marked(move_marks(&self.holders_marks, file, pointers));
        }
        if access == Access::Exclusive && self.is_shared() {
            // They are stale, and an exit trusts those of a stream that has an owner.
            set(&self.marks, [0, 0]);
            set(&self.aside, [0, 0]);
        }
        // Another thread gives up the owner's marks before its call moves the pointers. So if they
        // were seen to move, that is seen too.
        fence(Acquire);
        let next = |owner| match owner {
            SEVERAL if access == Access::Locking => None,
            HELD | HELD_BY_ONE_OF_SEVERAL => Some(HELD_BY_ONE_OF_SEVERAL),
            _ if owner == me => None,
            _ if owner == NOBODY || access == Access::Exclusive => Some(me),
            _ => Some(SEVERAL),
        };
        let (Ok(owner) | Err(owner)) = self.owner.fetch_update(SeqCst, SeqCst, next);
        // Pairs with the fence above: libc moves the pointers with plain stores.
        fence(Release);
        if next(owner).unwrap_or(owner) != me {
            // What the last owner has moved inline is now left to the stream's position.
            let marks = Direction::BOTH.into_iter().zip(get(&self.marks)).zip(pointers);
            let mut moved =
                marks.map(|((direction, mark), now)| distance(file, direction, mark, now));
            if owner > HELD_BY_ONE_OF_SEVERAL && moved.any(|bytes| bytes != 0) {
                self.note_inlined();
            }
            return Since::Marked([0, 0]);
        }
        let has_marks = self.turn_to(file);
        let moved = move_marks(&self.marks, file, pointers);
        match owner {
            _ if !has_marks => Since::Displaced,
            NOBODY => Since::First(moved),
            SEVERAL => {
                self.take_in_others();
                Since::Unmarked
            }
            _ => Since::Marked(moved),
        }
    }

    /// Puts the marks aside if they are another stream's, and takes up those of `file`. Tells
    /// whether it has any, or needs none.
    fn turn_to(&self, file: &File) -> bool {
        let (marks, aside) = (get(&self.marks), get(&self.aside));
        let is_aside = file.owns(aside);
        if file.owns(marks) || (marks == [0, 0] && !is_aside) {
            return true;
        }
        set(&self.marks, if is_aside { aside } else { [0, 0] });
        set(&self.aside, marks);
        is_aside || aside == [0, 0] || file.pointers() == [0, 0]
    }

    /// Notes a sign that the stream is read or written inline.
    pub fn note_inlined(&self) {
        self.is_inlined.store(true, Relaxed);
    }

    /// Whether there has been such a sign since this was last asked.
    pub fn take_inlined(&self) -> bool {
        self.is_inlined.swap(false, Relaxed)
    }

    /// Takes what another thread has read and written inline, and leaves it the stream. That thread
    /// may be running. Each of its calls overwrites a mark, so a pointer counts only if it was read
    /// while the mark stayed [`REAPING`].
    pub fn reap(&self, file: &File) -> [u64; 2] {
        Direction::BOTH.map(|direction| {
            let mark = &self.marks[direction as usize];
            let pointer = || {
                fence(SeqCst);
                file.pointers()[direction as usize]
            };
            let exchange = |old, new| mark.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
            let before = mark.load(SeqCst);
            if distance(file, direction, before, pointer()) == 0 || !exchange(before, REAPING) {
                return 0;
            }
            let now = pointer();
            let bytes = distance(file, direction, before, now);
            // A call has no barrier between its stores to a mark and to a pointer, so on aarch64
            // the earlier one may still be on its way.
            sys::sleep(50);
            // A thread that does not own the stream moves the pointers and leaves the marks.
            let is_still = pointer() == now && self.owner.load(SeqCst) > HELD_BY_ONE_OF_SEVERAL;
            if is_still && exchange(REAPING, now) { bytes } else { 0 }
        })
    }

    /// To be called by the owner before a call that moves a pointer. Until it is marked again, an
    /// `exit` does not take the call's bytes for inlined ones.
    #[inline(always)]
    pub fn unmark(&self, direction: Direction) {
        self.marks[direction as usize].store(0, Relaxed);
    }

    /// The same for both pointers, by any thread.
    #[inline(always)]
    pub fn unmark_if_mine(&self) {
        if self.is_mine() {
            set(&self.marks, [0, 0]);
        }
    }

    /// Notes where a call has left the pointers.
    #[inline(always)]
    pub fn mark(&self, file: &File) {
        if self.is_mine() {
            set(&self.marks, file.pointers());
        }
    }

    /// [`Buffer::mark`] and [`Buffer::advance`], for a stream that is known to be this thread's.
    /// It does nothing if the position is not known.
    #[inline(always)]
    pub fn step(&self, file: &File, bytes: u64) -> Option<u64> {
        self.advance_own(bytes).inspect(|_| set(&self.marks, file.pointers()))
    }

    /// As [`Buffer::mark`], also between `flockfile` and `funlockfile`.
    pub fn mark_anyhow(&self, file: &File) {
        if self.is_held_by_me() {
            set(&self.holders_marks, file.pointers())
        } else {
            self.mark(file)
        }
    }

    /// Moves all marks on without counting, whoever's they are.
    pub fn pass_over(&self, file: &File) {
        let is_aside = file.owns(get(&self.aside));
        let kept = [if is_aside { &self.aside } else { &self.marks }, &self.holders_marks];
        // A store would copy the page in each forked child.
        let is_stale = |marks: &&Marks| get(marks) != file.pointers();
        let count = if self.holder.load(Relaxed) == 0 { 1 } else { 2 };
        kept.into_iter().take(count).filter(is_stale).for_each(|marks| set(marks, file.pointers()));
    }

    /// Notes that this thread has taken the stream's lock, which it may take many times over.
    pub fn hold(&self, file: &File) {
        if self.holds.fetch_add(1, Relaxed) == 0 {
            let me = thread::current().address();
            set(&self.marks, [0, 0]);
            set(&self.holders_marks, file.pointers());
            self.holder.store(me, Relaxed);
            if self.owner.compare_exchange(me, HELD, SeqCst, SeqCst).is_err() {
                self.owner.store(HELD_BY_ONE_OF_SEVERAL, SeqCst);
            }
        }
    }

    /// Notes that this thread is about to give the lock back.
    pub fn release(&self, file: &File) {
        if self.is_held_by_me() && self.holds.fetch_sub(1, Relaxed) == 1 {
            self.holder.store(0, Relaxed);
            if self.owner.load(SeqCst) == HELD {
                set(&self.marks, file.pointers());
            }
            match self.owner.compare_exchange(HELD, thread::current().address(), SeqCst, SeqCst) {
                Ok(_) => self.take_in_others(),
                Err(_) => self.owner.store(SEVERAL, SeqCst),
            }
        }
    }

    fn take_in_others(&self) {
        let moved = self.others_moved.swap(0, Relaxed);
        let position = self.position.load(Relaxed);
        self.position.store(if position == 0 { 0 } else { position.wrapping_add(moved) }, Relaxed);
    }

    /// Moves the position on, and returns where it then is, if that is known.
    #[inline(always)]
    pub fn advance(&self, bytes: u64) -> Option<u64> {
        if !self.is_mine() {
            let moved = self.others_moved.fetch_add(bytes, Relaxed).wrapping_add(bytes);
            return Some(self.position.load(Relaxed).checked_sub(1)?.wrapping_add(moved));
        }
        self.advance_own(bytes)
    }

    #[inline(always)]
    fn advance_own(&self, bytes: u64) -> Option<u64> {
        let position = self.position.load(Relaxed);
        let after = usually(position != 0).then(|| position.wrapping_add(bytes).wrapping_sub(1))?;
        self.position.store(after.wrapping_add(1), Relaxed);
        // Zero, unless this thread has lost the stream since it looked.
        Some(after.wrapping_add(self.others_moved.load(Relaxed)))
    }

    /// Where the bytes counted so far end, if that is known.
    pub fn position(&self) -> Option<u64> {
        let owners = self.position.load(Relaxed).checked_sub(1)?;
        Some(owners.wrapping_add(self.others_moved.load(Relaxed)))
    }

    /// Where the next read begins, if this thread alone can say.
    pub fn next_read(&self) -> Option<u64> {
        self.position()
            .filter(|_| self.is_mine_anyhow())?
            .checked_sub(self.pushed_back.load(Relaxed))
    }

    /// Says where the stream was before any thread's first call, or that this is not known.
    pub fn start_at(&self, position: Option<u64>) {
        self.position.store(position.map_or(0, |position| position.saturating_add(1)), Relaxed);
    }

    /// Says where the stream is, or that this is not known.
    pub fn place_at(&self, position: Option<u64>) {
        self.start_at(position);
        self.others_moved.store(0, Relaxed);
    }

    /// Notes a seek, which drops what was pushed back.
    pub fn sought(&self, position: Option<u64>) {
        self.place_at(position);
        self.pushed_back.store(0, Relaxed);
        self.claimed.store(0, Relaxed);
    }

    /// Notes that `bytes` were pushed back.
    pub fn push_back(&self, bytes: u64) {
        self.pushed_back.fetch_add(bytes, Relaxed);
    }

    /// The bytes of a call that saw these positions around it. Among threads, they are all that
    /// nobody has counted yet, which only a stream that `is_alone` on its file can tell.
    pub fn claim(&self, before: u64, after: u64, is_alone: bool) -> u64 {
        let counted = self.position().filter(|_| is_alone).unwrap_or(before);
        let claimed = self.claimed.fetch_max(after, SeqCst);
        let start = if self.is_mine_anyhow() { before } else { counted.min(before).max(claimed) };
        after.saturating_sub(start)
    }

    /// What [`Buffer::newly_read`] would return.
    pub fn not_pushed_back(&self, bytes: u64) -> u64 {
        bytes.saturating_sub(self.pushed_back.load(Relaxed))
    }

    /// Those of `bytes` read that had not been read before.
    #[inline(always)]
    pub fn newly_read(&self, bytes: u64) -> u64 {
        match self.pushed_back.load(Relaxed) {
            0 => bytes,
            again => {
                self.pushed_back.store(again.saturating_sub(bytes), Relaxed);
                bytes.saturating_sub(again)
            }
        }
    }
}
