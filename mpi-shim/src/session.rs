//! `MPI_Init` and `MPI_Finalize`: the membership check, and the reduction that ends in the log.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::AcqRel;

use delivery::membership::Check;
use delivery::reduce::Tree;
use interpose::{Intercepted, Table, routes};
use logfile::{RECORD_BUDGET, Rank};
use once_cell::race::OnceBox;
use recorder::process::{self, Ending, Handover};
use sys::{isolated, thread};

use crate::abi::{Handle, Library, Mpi, SUCCESS, is_mpi};
use crate::transport::{self, Failed, Messages, World};
use crate::{keeping_errno, outermost, ucx};

/// This process's part in the MPI job.
struct Session {
    library: &'static Library,
    pid: u32,
    rank: u32,
    ranks: u32,
    /// The way to the other ranks, if all are profiled.
    messages: Option<Messages>,
    /// The receives that keep late words of the membership check from the job.
    discards: Vec<Handle>,
    /// Whether MPI will call [`on_finalize`].
    called_back: bool,
    ended: AtomicBool,
}

static SESSION: OnceBox<Session> = OnceBox::new();

/// The routes of MPI's start and end.
pub static SESSION_ROUTES: Table = routes! {
    "MPI_Init" "PMPI_Init" "MPI_Init_thread" "PMPI_Init_thread" => initialise,
    "MPI_Finalize" "PMPI_Finalize" => finalise,
}
.only_in(is_mpi);

fn initialise(call: &Intercepted<'_>) -> usize {
    let real = || {
        let in_runtime = &thread::current().in_runtime;
        let before = in_runtime.replace(true);
        // SAFETY: it has at most four arguments.
        let result = unsafe { call.real_in_registers() };
        in_runtime.set(before);
        result
    };
    let is_first = |result: usize| result as c_int == SUCCESS && SESSION.get().is_none();
    // An unknown MPI may be a translator, whose calls of a known one are counted.
    let Some(library) = Library::of(call) else {
        let result = real();
        is_first(result).then(|| keeping_errno(begin_unknown));
        return result;
    };
    outermost(real, || {
        let is_wanted = process::is_recording() && SESSION.get().is_none();
        let check = is_wanted.then(process::begin_membership_check).flatten();
        let result = real();
        if is_wanted && is_first(result) {
            // SAFETY: the session owns no descriptor.
            keeping_errno(|| unsafe { isolated::series(|| begin(library, check)) });
        }
        result
    })
}

fn finalise(call: &Intercepted<'_>) -> usize {
    let is_its = |session: &&Session| Library::of(call).is_some_and(|it| it.is(session.library));
    if let Some(session) = SESSION.get().filter(|session| !session.called_back).filter(is_its) {
        on_finalize(session.library.abi.own, 0, core::ptr::null_mut(), core::ptr::null_mut());
    }
    // SAFETY: it has at most four arguments.
    let result = unsafe { call.real_in_registers() };
    thread::current().in_runtime.set(false);
    result
}

/// An MPI that is not known cannot be asked, so the launcher's word stands.
fn begin_unknown() -> Option<()> {
    let context = process::context()?;
    context.set_world(context.origin.job.rank, context.origin.job.ranks);
    Some(())
}

fn begin(library: &'static Library, check: Option<Check>) -> Option<()> {
    unsafe extern "C" fn never_copy(
        _: Handle,
        _: c_int,
        _: usize,
        _: usize,
        _: usize,
        copy: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a flag to fill in.
        unsafe { *copy = 0 };
        SUCCESS
    }
    let (Library { abi, mpi }, mut key) = (library, 0);
    // SAFETY: MPI has started, and these are its own handles.
    let (rank, ranks, called_back) = unsafe {
        // `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first, and
        // libraries such as HDF5 close their files then. This one is the oldest, so the reduction
        // comes last.
        let called_back = mpi.PMPI_Comm_create_keyval(never_copy, on_finalize, &mut key, 0)
            == SUCCESS
            && mpi.PMPI_Comm_set_attr(abi.own, key, 0) == SUCCESS
            && mpi.PMPI_Comm_free_keyval(&mut key) == SUCCESS;
        (
            mpi.ask(Mpi::PMPI_Comm_rank, abi.world)?,
            mpi.ask(Mpi::PMPI_Comm_size, abi.world)?,
            called_back,
        )
    };
    let context = process::context()?;
    let job = &context.origin.job;
    // A worker of another launcher that starts MPI by itself is still that launcher's rank.
    let is_singleton = ranks == 1 && job.ranks > 1;
    let (own, all) = if is_singleton { (job.rank, job.ranks) } else { (Rank(rank), ranks) };
    context.set_world(own, all);
    let is_fragile = ranks > 1 && ucx::hangs_once_used(library, job.one_node);
    let mut discards = Vec::new();
    let all_present = match check {
        Some(counts) if is_fragile || ranks == 1 => {
            counts.leave();
            false
        }
        Some(counts) => {
            let world = World::new(library);
            let all_present = counts.all_present(&world, rank, ranks);
            discards = world.into_discards();
            all_present
        }
        None => false,
    };
    // The communicator is made now, while the job has no attributes for it to copy.
    let reduces = all_present || ranks == 1 && !is_singleton;
    let messages = reduces.then(|| Messages::open(library).ok()).flatten();
    let (pid, ended) = (sys::pid(), AtomicBool::new(false));
    let session = Session { library, pid, rank, ranks, messages, discards, called_back, ended };
    SESSION.set(Box::new(session)).ok()
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    if let Some(session) = SESSION
        .get()
        .filter(|session| session.pid == sys::pid() && !session.ended.swap(true, AcqRel))
    {
        // SAFETY: a session ends once.
        keeping_errno(|| unsafe { transport::cancel(session.library, &session.discards) });
        // What fails here stays in the spool, and MPI has already reported it.
        // SAFETY: the reduction keeps nothing.
        keeping_errno(|| unsafe { isolated::series(|| _ = session.reduce()) });
        thread::current().in_runtime.set(true);
    }
    SUCCESS
}

impl Session {
    fn reduce(&self) -> Result<(), Failed> {
        let Session { rank, ranks, messages: Some(transport), .. } = *self else { return Ok(()) };
        let mut tree = Tree { transport, rank, ranks };
        let id = u64::from_le_bytes(tree.announce(sys::random().to_le_bytes())?);
        let (handover, profile) = Handover::begin(id).unzip();
        let open = |head| Some(handover.as_ref()?.open_log(head));
        let log = tree.reduce_into(profile.flatten(), RECORD_BUDGET, open)?;
        let writer = handover.as_ref().filter(|_| rank == 0);
        let ending = writer.map_or(Ending::Abandoned, |handover| handover.close_log(log));
        let told = tree.announce([ending as u8])?;
        let ending =
            [Ending::Written, Ending::Refused].into_iter().find(|&ending| told == [ending as u8]);
        handover
            .into_iter()
            .for_each(|handover| handover.finish(ending.unwrap_or(Ending::Abandoned)));
        tree.transport.close()
    }
}
