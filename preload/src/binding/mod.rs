//! How calls come to this library: which functions are redirected, and when.

mod ahead;
mod direct;
mod dlsym;
mod loader;
mod lock;
mod sanitizer;

use core::ffi::c_void;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Host, Index, Occasion, Plan, Real, Table};
use logfile::{Gap, Layer};
use recorder::process;
use sys::gate;
use sys::keeping_errno;

use crate::process::Strings;

/// The tables of routes, each with the layer that the user may ask to skip.
const TABLES: &[(Option<Layer>, &Table)] = &[
    (Some(Layer::CUDA), &cuda_shim::DRIVER),
    (Some(Layer::CUDA_RUNTIME), &cuda_shim::RUNTIME),
    (Some(Layer::CUFILE), &cuda_shim::CUFILE),
    (Some(Layer::OPENCL), &crate::opencl::ROUTES),
    (Some(Layer::HDF5), &crate::hdf5::ROUTES),
    (Some(Layer::PNETCDF), &crate::pnetcdf::ROUTES),
    (Some(Layer::USRBIO), &crate::usrbio::ROUTES),
    (Some(Layer::MPIIO), &mpi_shim::FILE_ROUTES),
    (Some(Layer::MPIIO), &mpi_shim::TRANSFER_ROUTES),
    (Some(Layer::MPIIO), &mpi_shim::END_ROUTES),
    (None, &mpi_shim::SESSION_ROUTES),
    (None, &mpi_shim::WAIT_ROUTES),
    (None, &ahead::ROUTES),
    (None, &crate::aio::libaio::ROUTES),
    (None, &crate::aio::liburing::ROUTES),
    (None, &crate::aio::posix::ROUTES),
    (None, &crate::posix::folder::WALKS),
    (None, &crate::posix::open::NEWEST),
    (None, &crate::posix::mapping::UCX),
    (None, &crate::process::SPAWNS),
];

static ROUTES: Index = Index::new(
    &const {
        let (mut tables, mut place) = ([TABLES[0].1; TABLES.len()], 0);
        while place < TABLES.len() {
            tables[place] = TABLES[place].1;
            place += 1;
        }
        tables
    },
);

static HOST: Host = Host {
    admit_gap: || keeping_errno(|| process::admit_gap(Gap::UnhookedLibrary)),
    wait_for: |millis, is_done| sys::wait_for(millis, is_done),
    protect,
    with_loader_lock: lock::with_loader_lock,
    at_exit: crate::process::call_at_exit,
    marks: recorder::calls::network::talks_to_ranks,
};

static PLAN: Plan = Plan { routes: &ROUTES, direct: &direct::ROUTES, host: &HOST };

unsafe fn protect(start: *mut c_void, len: usize, is_writable: bool) -> bool {
    let access = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
    // SAFETY: the caller's promise.
    unsafe { gate::syscall(libc::SYS_mprotect, [start.addr(), len, access as usize]) == 0 }
}

/// Starts the library, and tells whether that was still to be done. A process that is not profiled
/// only gets back what the exports have captured.
fn start(arguments: Option<Strings>) -> bool {
    static STARTED: AtomicBool = AtomicBool::new(false);
    let is_first = !STARTED.load(Relaxed) && !STARTED.swap(true, Relaxed);
    if is_first {
        keeping_errno(|| {
            let takes_part = crate::process::join(arguments);
            PLAN.adopt(|place| match TABLES[place].0 {
                Some(layer) => process::is_recording() && !process::skips(layer),
                None if core::ptr::eq(TABLES[place].1, &ahead::ROUTES) => {
                    process::is_recording() && ahead::is_present()
                }
                None => takes_part,
            });
            interpose::redirect_new(Occasion::Loading);
        });
    }
    is_first
}

/// For a hook that another library's constructor may reach before this library has started.
fn start_under_musl() {
    if !interpose::is_glibc() {
        start(None);
    }
}

/// Where a detour goes on to. A program that has no such function gets here only by calling it
/// without having linked it.
fn onwards(real: &'static Real) -> *mut c_void {
    extern "C" fn nothing() -> usize {
        0
    }
    real.get().map_or(nothing as *mut c_void, NonNull::as_ptr)
}
