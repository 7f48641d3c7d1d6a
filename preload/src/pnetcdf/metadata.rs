//! The calls on files, and those that define, find and rename variables.

use core::ffi::{CStr, c_int};
use core::ptr::with_exposed_provenance as pointer;

use interpose::Intercepted;
use logfile::Direction::{Read, Write};
use logfile::{Counter, Operation};
use recorder::calls::handle::{Effect, File};
use sys::clock::{Span, Ticks};
use sys::keeping_errno;

use super::call::{LAYER, file_of, library_of, timed, timed_on_file};
use super::handles::OpenFile;
use super::library::SUCCESS;

/// `NC_WRITE`.
const FOR_WRITING: usize = 1;
/// The statuses with which a file is open all the same: `NC_ENULLPAD`, `NC_EMULTIDEFINE_OMODE` and
/// `NC_EMULTIDEFINE_CMODE`.
const WARNINGS: [c_int; 3] = [-134, -251, -273];

/// `ncmpi_open`, or `ncmpi_create`, which has a counter of its own.
pub fn open(call: &Intercepted<'_>, created: &[Counter]) -> usize {
    let [_, path, mode, _, id, ..] = *call.words;
    let Some(library) = library_of(call).filter(|_| path != 0) else { return call.real() };
    timed(call, Operation::OPEN, None, |done| {
        // SAFETY: PnetCDF reads any path but a null one, as a C string.
        let path =
            Some(unsafe { CStr::from_ptr(pointer(path)) }).filter(|path| !path.is_empty())?;
        let is_open = done.status == SUCCESS || WARNINGS.contains(&done.status);
        let record = File::named(LAYER, mpi_shim::without_driver(path.to_bytes()), is_open)?;
        if !is_open {
            return record.count(done.span, Effect::Failed(None));
        }
        let purpose = if created.is_empty() && mode & FOR_WRITING == 0 { Read } else { Write };
        // SAFETY: it has stored the file's id there.
        OpenFile::add(library, unsafe { pointer::<c_int>(id).read() }, record, purpose);
        record.count(done.span, Effect::Opened(0, created))
    })
}

pub fn close(call: &Intercepted<'_>) -> usize {
    let Some(file) = file_of(call) else { return call.real() };
    let [read, written] = keeping_errno(|| file.library.moved(file.id));
    // The id is free even if the call fails, and another thread may have it before the call
    // returns.
    file.forget();
    timed(call, Operation::CLOSE, Some(file.record), |done| {
        file.record
            .add(&[(Counter::LibraryBytesRead, read), (Counter::LibraryBytesWritten, written)]);
        done.count(file.record, Effect::Closed)
    })
}

/// Any other call on a file that moves no data.
pub fn on_file(call: &Intercepted<'_>, counter: Counter) -> usize {
    let operation = if counter == Counter::Syncs { Operation::SYNC } else { Operation::METADATA };
    timed_on_file(call, operation, |file, done| done.count(file.record, Effect::Other(&[counter])))
}

/// A wait is where non-blocking requests are carried out. So its time is the file's time in reads
/// and writes, in the proportion of the requests' bytes.
pub fn wait(call: &Intercepted<'_>, counter: Counter) -> usize {
    let Some(file) = file_of(call) else { return call.real() };
    let [read, written] = file.wait().map(u128::from);
    let operation = if read > written { Operation::READ } else { Operation::WRITE };
    timed(call, operation, Some(file.record), |done| {
        let (Span { start, end }, ticks) = (done.span, done.span.ticks());
        let counter = if done.status == SUCCESS { counter } else { Counter::FailedWaits };
        file.record.add(&[(counter, 1), (Counter::WaitTime, ticks)]);
        file.record.describe(&[(Counter::FirstWait, start.0), (Counter::LastWait, end.0)]);
        let turn = Ticks(start.0 + (u128::from(ticks) * written / (read + written)) as u64);
        for (direction, start, end) in [(Write, start, turn), (Read, turn, end)] {
            if start < end {
                file.record.count(Span { start, end }, Effect::Waited(direction))?;
            }
        }
        Some(())
    })
}

/// A call that stores a variable's id where argument `id_at` points, unless that is null.
///
/// # Safety
/// `id_at` must be right for the function.
pub unsafe fn open_variable(call: &Intercepted<'_>, id_at: usize) -> usize {
    timed_on_file(call, Operation::OPEN, |file, done| {
        if done.status != SUCCESS || call.words[id_at] == 0 {
            return done.count(file.record, Effect::Other(&[Counter::OtherMetadata]));
        }
        // SAFETY: the call has stored the id there.
        let variable = file.variable(unsafe { call.read::<c_int>(id_at) })?;
        variable.record.count(done.span, Effect::Opened(0, &[]))
    })
}

/// Later calls count under the new name.
pub fn rename_variable(call: &Intercepted<'_>) -> usize {
    timed_on_file(call, Operation::METADATA, |file, done| {
        file.forget_variable(call.words[1] as c_int);
        done.count(file.record, Effect::Other(&[Counter::OtherMetadata]))
    })
}
