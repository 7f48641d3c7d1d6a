//! `MPI_Init` and `MPI_Finalize`: the roll call, and the reduction that ends in the log.

use alloc::boxed::Box;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::AcqRel;

use interpose::hook;
use logfile::{RECORD_BUDGET, Rank};
use once_cell::race::OnceBox;
use recorder::process::{self, Ending, Handover};
use recorder::reduce::Tree;
use recorder::roll_call::{self, Attendance};
use recorder::sys::{self, thread, workshop};

use crate::abi::{self, Abi, Handle, SUCCESS};
use crate::transport::{Failed, Messages};
use crate::{keeping_errno, outermost};

/// This process's part in the MPI job.
struct Session {
    abi: &'static Abi,
    pid: u32,
    rank: u32,
    ranks: u32,
    /// The way to the other ranks, if all are profiled.
    messages: Option<Messages>,
    /// Whether MPI will call [`on_finalize`].
    called_back: bool,
    ended: AtomicBool,
}

static SESSION: OnceBox<Session> = OnceBox::new();

fn initialising(real: impl FnOnce() -> c_int + Copy) -> c_int {
    outermost(real, || {
        let known = keeping_errno(|| process::is_recording().then(Abi::get).flatten());
        let known = known.filter(|_| SESSION.get().is_none());
        let attendance = known.and_then(|_| roll_call::attend());
        let in_runtime = &thread::current().in_runtime;
        in_runtime.set(true);
        let result = real();
        in_runtime.set(false);
        if result == SUCCESS && SESSION.get().is_none() {
            let steps = || known.map_or_else(begin_unknown, |abi| begin(abi, attendance));
            // SAFETY: the session owns no descriptor.
            keeping_errno(|| unsafe { workshop::series(steps) });
        }
        result
    })
}

/// An MPI that is not known cannot be asked, so the launcher's word stands.
fn begin_unknown() -> Option<()> {
    let context = process::context()?;
    context.set_world(context.origin.job.rank, context.origin.job.ranks);
    Some(())
}

fn begin(abi: &'static Abi, attendance: Option<Attendance>) -> Option<()> {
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
    let mut key = 0;
    // SAFETY: MPI has started, and these are its own handles.
    let (rank, ranks, called_back) = unsafe {
        // `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first, and libraries
        // such as HDF5 close their files then. This one is the oldest, so the reduction comes last.
        let called_back = abi::PMPI_Comm_create_keyval(never_copy, on_finalize, &mut key, 0)
            == SUCCESS
            && abi::PMPI_Comm_set_attr(abi.own, key, 0) == SUCCESS
            && abi::PMPI_Comm_free_keyval(&mut key) == SUCCESS;
        (
            abi::ask(abi::PMPI_Comm_rank, abi.world)?,
            abi::ask(abi::PMPI_Comm_size, abi.world)?,
            called_back,
        )
    };
    process::context()?.set_world(Rank(rank), ranks);
    // The communicator is made now, while the job has no attributes for it to copy.
    let all_present = attendance.filter(|roll| roll.all_present(ranks));
    let messages =
        (all_present.is_some() || ranks == 1).then(|| Messages::open(abi).ok()).flatten();
    all_present.filter(|_| rank == 0).inspect(|roll| roll.dismiss());
    let (pid, ended) = (sys::pid(), AtomicBool::new(false));
    SESSION.set(Box::new(Session { abi, pid, rank, ranks, messages, called_back, ended })).ok()
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    if let Some(session) = SESSION
        .get()
        .filter(|session| session.pid == sys::pid() && !session.ended.swap(true, AcqRel))
    {
        // What fails here stays in the spool, and MPI has already reported it.
        // SAFETY: the reduction keeps nothing.
        keeping_errno(|| unsafe { workshop::series(|| _ = session.reduce()) });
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
        let publisher = handover.as_ref().filter(|_| rank == 0);
        let ending = publisher.map_or(Ending::Abandoned, |handover| handover.close_log(log));
        let told = tree.announce([ending as u8])?;
        let ending =
            [Ending::Written, Ending::Refused].into_iter().find(|&ending| told == [ending as u8]);
        handover
            .into_iter()
            .for_each(|handover| handover.finish(ending.unwrap_or(Ending::Abandoned)));
        tree.transport.close()
    }
}

hook! {
    fn MPI_Init | PMPI_Init (count: usize, arguments: usize) -> c_int {
        initialising(|| real(count, arguments))
    }

    fn MPI_Init_thread | PMPI_Init_thread (count: usize, arguments: usize, wanted: c_int, given: usize) -> c_int {
        initialising(|| real(count, arguments, wanted, given))
    }

    fn MPI_Finalize | PMPI_Finalize () -> c_int {
        if let Some(session) = SESSION.get().filter(|session| !session.called_back) {
            on_finalize(session.abi.own, 0, core::ptr::null_mut(), core::ptr::null_mut());
        }
        let result = real();
        thread::current().in_runtime.set(false);
        result
    }
}
