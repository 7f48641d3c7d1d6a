//! MPI-IO calls that move no data.

use core::ffi::{CStr, c_char, c_int};

use interpose::{Intercepted, Table, typed_routes};
use logfile::Counter::{
    self, CollectiveOpens, Hints, IndependentOpens, OtherMetadata, Seeks, Syncs, Truncates,
    Unlinks, Views,
};
use logfile::{Layer, Operation};
use recorder::calls::handle::{Effect, File, Timed};
use sys::registry::Registry;

use crate::abi::{Abi, Handle, Library, Mpi, SUCCESS, is_mpi};
use crate::{keeping_errno, outermost, view};

/// The open files by their `MPI_File`, which is a pointer in every MPI.
static FILES: Registry<File> = Registry::new();

/// Counts `real`, a call on an open file. `effect` is asked what it did once it has succeeded.
#[inline]
pub fn on_file<'a>(
    call: &Intercepted<'_>,
    handle: Handle,
    operation: Operation,
    real: impl FnOnce() -> c_int + Copy,
    effect: impl FnOnce(&Library) -> Effect<'a>,
) -> c_int {
    if_known(call, real, |library| match FILES.get(handle as u64) {
        Some(file) => counting(library, file, operation, real, effect),
        None => real(),
    })
}

/// Lets `count` make the call, unless the MPI is not known or an outer hook is counting.
#[inline]
fn if_known(
    call: &Intercepted<'_>,
    real: impl FnOnce() -> c_int + Copy,
    count: impl FnOnce(&Library) -> c_int,
) -> c_int {
    Library::of(call).map_or_else(real, |library| outermost(real, || count(library)))
}

#[inline]
fn counting<'a>(
    library: &Library,
    file: File,
    operation: Operation,
    real: impl FnOnce() -> c_int,
    effect: impl FnOnce(&Library) -> Effect<'a>,
) -> c_int {
    let timed = Timed::begin(Layer::MPIIO, operation, Some(file));
    let result = real();
    if let Some(span) = timed.map(Timed::stop) {
        let direction =
            logfile::Direction::BOTH.into_iter().find(|&direction| operation == direction.into());
        file.count(
            span,
            if result == SUCCESS {
                keeping_errno(|| effect(library))
            } else {
                Effect::Failed(direction)
            },
        );
    }
    result
}

/// Counts a call whose first argument is the file.
fn metadata(
    call: &Intercepted<'_>,
    counters: &[Counter],
    real: impl FnOnce() -> c_int + Copy,
) -> c_int {
    on_file(call, call.words[0], Operation::METADATA, real, |_| Effect::Other(counters))
}

/// Counts `real`, a call on a name, and returns the file if it succeeded.
unsafe fn on_name<'a>(
    library: &Library,
    name: *const c_char,
    operation: Operation,
    real: impl FnOnce() -> c_int,
    effect: impl FnOnce(&Library) -> Effect<'a>,
) -> (c_int, Option<File>) {
    let timed = Timed::begin(Layer::MPIIO, operation, None);
    let result = real();
    let file = timed.map(Timed::stop).filter(|_| !name.is_null()).and_then(|span| {
        // SAFETY: MPI has read the name, as a C string.
        let file = File::named(
            Layer::MPIIO,
            without_driver(unsafe { CStr::from_ptr(name) }.to_bytes()),
            result == SUCCESS,
        )?;
        file.count(
            span,
            if result == SUCCESS {
                keeping_errno(|| effect(library))
            } else {
                Effect::Failed(None)
            },
        );
        Some(file)
    });
    (result, file.filter(|_| result == SUCCESS))
}

/// A name less the prefix by which it may choose a driver, as in `lustre:/scratch/x`.
pub fn without_driver(name: &[u8]) -> &[u8] {
    const DRIVERS: [&str; 14] = [
        "bglockless",
        "daos",
        "gpfs",
        "ime",
        "lustre",
        "nfs",
        "panfs",
        "pvfs",
        "pvfs2",
        "quobyte",
        "testfs",
        "ufs",
        "xfs",
        "zoidfs",
    ];
    let is_driver =
        |prefix: &[u8]| DRIVERS.iter().any(|driver| driver.as_bytes().eq_ignore_ascii_case(prefix));
    match name.iter().position(|&byte| byte == b':') {
        Some(colon) if is_driver(&name[..colon]) => &name[colon + 1..],
        _ => name,
    }
}

/// The first counter, and the hints if there are any.
fn with_hints(counters: &'static [Counter; 2], abi: &Abi, info: Handle) -> &'static [Counter] {
    &counters[..1 + usize::from(abi.is_info(info))]
}

/// The routes of the calls that move no data.
pub static FILE_ROUTES: Table = FUNCTIONS.only_in(is_mpi);

const FUNCTIONS: Table = typed_routes! {
    |call, real|

    fn MPI_File_open | PMPI_File_open (comm: Handle, name: *const c_char, mode: c_int, info: Handle, out: *mut Handle) -> c_int {
        let real = || real(comm, name, mode, info, out);
        if_known(call, real, |library| {
            let (result, file) = on_name(library, name, Operation::OPEN, real, |Library { abi, mpi }| {
                let alone = mpi.ask(Mpi::PMPI_Comm_size, comm) == Some(1);
                let counters = if alone { &[IndependentOpens, Hints] } else { &[CollectiveOpens, Hints] };
                Effect::Opened(abi.mode(mode), with_hints(counters, abi, info))
            });
            if let Some(file) = file {
                FILES.insert(*out as u64, file);
                view::opened(*out);
            }
            result
        })
    }

    fn MPI_File_close | PMPI_File_close (handle: *mut Handle) -> c_int {
        let real = || real(handle);
        if_known(call, real, |library| match handle.as_ref().and_then(|&handle| FILES.remove(handle as u64)) {
            Some(file) => {
                view::closed(*handle);
                counting(library, file, Operation::CLOSE, real, |_| Effect::Closed)
            }
            None => real(),
        })
    }

    fn MPI_File_delete | PMPI_File_delete (name: *const c_char, info: Handle) -> c_int {
        let real = || real(name, info);
        if_known(call, real, |library| {
            on_name(library, name, Operation::METADATA, real, |_| Effect::Other(&[Unlinks])).0
        })
    }

    fn MPI_File_sync | PMPI_File_sync (file: Handle) -> c_int {
        on_file(call, file, Operation::SYNC, || real(file), |_| Effect::Synced(Syncs))
    }

    fn MPI_File_set_view | PMPI_File_set_view (
        file: Handle, start: i64, element: Handle, layout: Handle, encoding: *const c_char, info: Handle,
    ) -> c_int {
        let real = || real(file, start, element, layout, encoding, info);
        on_file(call, file, Operation::METADATA, real, |library| {
            view::changed(library, file, start, element, layout);
            Effect::Other(with_hints(&[Views, Hints], &library.abi, info))
        })
    }

    // Darshan's count of hints is of opens and views alone.
    fn MPI_File_set_info | PMPI_File_set_info | MPI_File_get_size | PMPI_File_get_size
        | MPI_File_set_atomicity | PMPI_File_set_atomicity (file: Handle, argument: usize) -> c_int
    {
        metadata(call, &[OtherMetadata], || real(file, argument))
    }

    fn MPI_File_set_size | PMPI_File_set_size | MPI_File_preallocate | PMPI_File_preallocate (file: Handle, size: i64) -> c_int {
        metadata(call, &[Truncates], || real(file, size))
    }

    fn MPI_File_seek | PMPI_File_seek | MPI_File_seek_shared | PMPI_File_seek_shared (file: Handle, offset: i64, whence: c_int) -> c_int {
        metadata(call, &[Seeks], || real(file, offset, whence))
    }
};
