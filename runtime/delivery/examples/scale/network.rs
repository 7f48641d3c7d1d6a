//! Any number of ranks on one thread, each on a small stack of its own, and the messages between
//! them. A rank runs until it must wait, as it would under MPI.
//!
//! Each has a clock, which goes by the processor time that it takes and jumps to the arrival of
//! what it waits for. The latest clock is how long the job would take with a core for each rank.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::mem::MaybeUninit;

use delivery::reduce::Transport;
use rustix::time::{ClockId, clock_gettime};
use sys::memory;

use crate::heap::{self, Account, uncounted};

const STACK: usize = 96 << 10;
/// From this size on, a send waits for its receive, as [`Transport::send`] asks.
const SYNCHRONOUS: usize = 256 << 10;
/// A message takes this many nanoseconds, and one more for each of its bytes.
const LATENCY: u64 = 5000;

/// What was measured of one rank.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The longest chain of messages, each sent after the one before had arrived, that ends here.
    pub steps: u32,
    /// The messages that it sent or received, apart from the next.
    pub messages: u64,
    /// The full pieces of streams that it sent or received.
    pub pieces: u64,
    pub longest_message: usize,
    /// The most that it held beyond what it had at its start.
    pub extra_bytes: usize,
    pub nanos: u64,
}

struct Message {
    bytes: Vec<u8>,
    steps: u32,
    sent: u64,
}

type Work<'a> = Box<dyn FnOnce() + 'a>;

#[derive(Default)]
struct State {
    tallies: Vec<Tally>,
    /// By sender and receiver.
    wires: HashMap<(u32, u32), VecDeque<Message>>,
    /// The rank that each waits to hear from.
    awaits: Vec<Option<u32>>,
    /// The last is next, which keeps few ranks at work at a time.
    ready: Vec<u32>,
    /// The processor time when a clock was last moved on.
    read_at: u64,
}

impl State {
    fn clock(&mut self, rank: u32) -> &mut Tally {
        let (now, tally) = (cpu_time(), &mut self.tallies[rank as usize]);
        tally.nanos += now - std::mem::replace(&mut self.read_at, now);
        tally
    }
}

fn cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
    /// The contexts of the scheduler and of the running rank.
    static CONTEXTS: Cell<[*mut libc::ucontext_t; 2]> = const { Cell::new([std::ptr::null_mut(); 2]) };
    /// The `Option<Work>` of the rank that is being started.
    static STARTING: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
    static HAS_ENDED: Cell<bool> = const { Cell::new(false) };
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    uncounted(|| STATE.with_borrow_mut(work))
}

/// Lets the other ranks run, until one makes this one ready.
fn wait() {
    let [scheduler, rank] = CONTEXTS.get();
    // SAFETY: both contexts live until `run` returns, and the scheduler's was saved as it came
    // here.
    unsafe { libc::swapcontext(rank, scheduler) };
}

/// One rank's end of the network.
pub struct Port(u32);

impl Tally {
    fn count(&mut self, length: usize) {
        *if length >= SYNCHRONOUS { &mut self.pieces } else { &mut self.messages } += 1;
        self.longest_message = self.longest_message.max(length);
    }
}

impl Transport for Port {
    type Error = Infallible;

    fn send(&mut self, to: u32, bytes: &[u8]) -> Result<(), Infallible> {
        with_state(|state| {
            let tally = state.clock(self.0);
            tally.count(bytes.len());
            let message = Message { bytes: bytes.into(), steps: tally.steps, sent: tally.nanos };
            state.wires.entry((self.0, to)).or_default().push_back(message);
            if state.awaits[to as usize].take_if(|from| *from == self.0).is_some() {
                state.ready.push(to);
            }
        });
        if bytes.len() >= SYNCHRONOUS {
            wait();
        }
        Ok(())
    }

    fn receive(&mut self, from: u32) -> Result<Vec<u8>, Infallible> {
        let take = |state: &mut State| {
            let Some(wire) = state.wires.get_mut(&(from, self.0)) else {
                state.awaits[self.0 as usize] = Some(from);
                return None;
            };
            let Message { bytes, steps, sent } = wire.pop_front()?;
            if wire.is_empty() {
                state.wires.remove(&(from, self.0));
            }
            let tally = state.clock(self.0);
            tally.count(bytes.len());
            tally.steps = tally.steps.max(steps + 1);
            tally.nanos = tally.nanos.max(sent + LATENCY) + bytes.len() as u64;
            if bytes.len() >= SYNCHRONOUS {
                state.tallies[from as usize].nanos = tally.nanos;
                state.ready.push(from);
            }
            Some(bytes)
        };
        loop {
            if let Some(bytes) = with_state(take) {
                let own = bytes.clone();
                uncounted(|| drop(bytes));
                return Ok(own);
            }
            wait();
        }
    }
}

/// A rank that has started.
struct Fiber {
    context: Box<MaybeUninit<libc::ucontext_t>>,
    stack: *mut u8,
    account: Account,
    own_bytes: isize,
}

extern "C" fn enter() {
    // SAFETY: `run` has just pointed this at a local of its own, and waits.
    let work = unsafe { (*STARTING.get().cast::<Option<Work<'_>>>()).take() };
    work.into_iter().for_each(|work| work());
    HAS_ENDED.set(true);
}

impl Fiber {
    fn new(scheduler: *mut libc::ucontext_t, own_bytes: isize) -> Fiber {
        // From the heap, a stack would keep resident whatever had been there before.
        let stack = memory::map(STACK).expect("no memory for a rank's stack").as_ptr();
        let mut context = Box::new(MaybeUninit::zeroed());
        let at: *mut libc::ucontext_t = context.as_mut_ptr();
        // SAFETY: neither the context nor the stack moves, and both live as long as the fiber.
        unsafe {
            libc::getcontext(at);
            (*at).uc_stack.ss_sp = stack.cast();
            ((*at).uc_stack.ss_size, (*at).uc_link) = (STACK, scheduler);
            libc::makecontext(at, enter, 0);
        }
        let account = Account { held: own_bytes, peak: own_bytes };
        Fiber { context, stack, account, own_bytes }
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: nothing runs on it again.
        unsafe { memory::unmap(self.stack, STACK) };
    }
}

/// Runs `work` on each of `ranks` ranks, with the data that `prepare` has made for it.
pub fn run<D>(
    ranks: u32,
    mut prepare: impl FnMut(u32) -> D,
    work: impl Fn(u32, Port, D),
) -> Vec<Tally> {
    let (tallies, awaits) = (vec![Tally::default(); ranks as usize], vec![None; ranks as usize]);
    STATE.set(State { tallies, awaits, ..State::default() });
    let mut scheduler = MaybeUninit::<libc::ucontext_t>::zeroed();
    let scheduler = scheduler.as_mut_ptr();
    let mut fibers: Vec<Option<Fiber>> = Vec::new();
    let mut starting: Option<Work<'_>>;
    loop {
        let rank = match with_state(|state| state.ready.pop()) {
            Some(rank) => rank,
            None if fibers.len() == ranks as usize => break,
            None => {
                let (rank, work) = (fibers.len() as u32, &work);
                heap::switch_to(Account::default());
                let data = prepare(rank);
                starting = Some(Box::new(move || work(rank, Port(rank), data)));
                STARTING.set((&raw mut starting).cast());
                fibers.push(Some(Fiber::new(scheduler, heap::switch_to(Account::default()).held)));
                rank
            }
        };
        let fiber = fibers[rank as usize].as_mut().expect("a rank that has ended is never ready");
        CONTEXTS.set([scheduler, fiber.context.as_mut_ptr()]);
        with_state(|state| state.read_at = cpu_time());
        heap::switch_to(fiber.account);
        // SAFETY: the fiber's context was made or saved, and it comes back to the one saved here.
        unsafe { libc::swapcontext(scheduler, fiber.context.as_mut_ptr()) };
        fiber.account = heap::switch_to(Account::default());
        let extra_bytes = (fiber.account.peak - fiber.own_bytes) as usize;
        with_state(|state| state.clock(rank).extra_bytes = extra_bytes);
        if HAS_ENDED.replace(false) {
            fibers[rank as usize] = None;
        }
    }
    let state = STATE.take();
    assert!(fibers.iter().all(Option::is_none), "some ranks wait for ever");
    assert!(state.wires.is_empty(), "some messages were never received");
    state.tallies
}
