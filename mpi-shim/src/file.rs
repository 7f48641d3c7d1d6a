//! MPI-IO calls that move no data.

use core::ffi::{CStr, c_char, c_int};

use interpose::hook;
use logfile::Counter::{
    CollectiveOpens, Hints, IndependentOpens, OtherMetadata, Seeks, Syncs, Truncates, Unlinks,
    Views,
};
use logfile::{Counter, Layer, Operation};
use recorder::calls::handle::{Effect, File, Timed};
use recorder::sys::registry::Registry;

use crate::abi::{self, Abi, Handle, SUCCESS};
use crate::{keeping_errno, outermost, view};

/// The open files by their `MPI_File`, which is a pointer in every MPI.
static FILES: Registry<File> = Registry::new();

/// Counts `real`, a call on an open file. `effect` is asked what it did once it has succeeded.
#[inline]
pub fn on_file<'a>(
    handle: Handle,
    operation: Operation,
    real: impl FnOnce() -> c_int + Copy,
    effect: impl FnOnce(&Abi) -> Effect<'a>,
) -> c_int {
    outermost(real, || match FILES.get(handle as u64) {
        Some(file) => counting(file, operation, real, effect),
        None => real(),
    })
}

#[inline]
fn counting<'a>(
    file: File,
    operation: Operation,
    real: impl FnOnce() -> c_int,
    effect: impl FnOnce(&Abi) -> Effect<'a>,
) -> c_int {
    let timed = Timed::begin(Layer::MPIIO, operation, Some(file));
    let result = real();
    if let Some((span, abi)) = timed.map(Timed::stop).zip(Abi::get()) {
        let direction =
            logfile::Direction::BOTH.into_iter().find(|&direction| operation == direction.into());
        file.count(
            span,
            if result == SUCCESS {
                keeping_errno(|| effect(abi))
            } else {
                Effect::Failed(direction)
            },
        );
    }
    result
}

fn metadata(handle: Handle, counters: &[Counter], real: impl FnOnce() -> c_int + Copy) -> c_int {
    on_file(handle, Operation::METADATA, real, |_| Effect::Other(counters))
}

/// Counts `real`, a call on a name, and returns the file if it succeeded.
unsafe fn on_name<'a>(
    name: *const c_char,
    operation: Operation,
    real: impl FnOnce() -> c_int,
    effect: impl FnOnce(&Abi) -> Effect<'a>,
) -> (c_int, Option<File>) {
    let timed = keeping_errno(Abi::get)
        .and_then(|abi| Some((abi, Timed::begin(Layer::MPIIO, operation, None)?)));
    let result = real();
    let file = timed.map(|(abi, timed)| (abi, timed.stop())).filter(|_| !name.is_null()).and_then(
        |(abi, span)| {
            // SAFETY: MPI has read the name, as a C string.
            let file = File::named(
                Layer::MPIIO,
                without_driver(unsafe { CStr::from_ptr(name) }.to_bytes()),
                result == SUCCESS,
            )?;
            file.count(
                span,
                if result == SUCCESS {
                    keeping_errno(|| effect(abi))
                } else {
                    Effect::Failed(None)
                },
            );
            Some(file)
        },
    );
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

hook! {
    fn MPI_File_open | PMPI_File_open (comm: Handle, name: *const c_char, mode: c_int, info: Handle, out: *mut Handle) -> c_int {
        let real = || real(comm, name, mode, info, out);
        outermost(real, || {
            let (result, file) = on_name(name, Operation::OPEN, real, |abi| {
                let alone = abi::ask(abi::PMPI_Comm_size, comm) == Some(1);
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
        outermost(real, || match handle.as_ref().and_then(|&handle| FILES.remove(handle as u64)) {
            Some(file) => {
                view::closed(*handle);
                counting(file, Operation::CLOSE, real, |_| Effect::Closed)
            }
            None => real(),
        })
    }

    fn MPI_File_delete | PMPI_File_delete (name: *const c_char, info: Handle) -> c_int {
        let real = || real(name, info);
        outermost(real, || on_name(name, Operation::METADATA, real, |_| Effect::Other(&[Unlinks])).0)
    }

    fn MPI_File_sync | PMPI_File_sync (file: Handle) -> c_int {
        on_file(file, Operation::SYNC, || real(file), |_| Effect::Synced(Syncs))
    }

    fn MPI_File_set_view | PMPI_File_set_view (
        file: Handle, start: i64, element: Handle, layout: Handle, encoding: *const c_char, info: Handle,
    ) -> c_int {
        let real = || real(file, start, element, layout, encoding, info);
        on_file(file, Operation::METADATA, real, |abi| {
            view::changed(abi, file, start, element, layout);
            Effect::Other(with_hints(&[Views, Hints], abi, info))
        })
    }

    // Darshan's count of hints is of opens and views alone.
    fn MPI_File_set_info | PMPI_File_set_info | MPI_File_get_size | PMPI_File_get_size
        | MPI_File_set_atomicity | PMPI_File_set_atomicity (file: Handle, argument: usize) -> c_int
    {
        metadata(file, &[OtherMetadata], || real(file, argument))
    }

    fn MPI_File_set_size | PMPI_File_set_size | MPI_File_preallocate | PMPI_File_preallocate (file: Handle, size: i64) -> c_int {
        metadata(file, &[Truncates], || real(file, size))
    }

    fn MPI_File_seek | PMPI_File_seek | MPI_File_seek_shared | PMPI_File_seek_shared (file: Handle, offset: i64, whence: c_int) -> c_int {
        metadata(file, &[Seeks], || real(file, offset, whence))
    }
}
