//! MPI-IO reads and writes. Like Darshan, they count the bytes that were asked for, except that a
//! blocking independent read counts those that it got.

use core::ffi::c_int;

use interpose::hook;
use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};
use recorder::calls::handle::Effect;

use crate::abi::{self, Abi, Handle, SUCCESS, Status};
use crate::file::on_file;

/// The bytes of `count` items of a datatype that MPI has accepted.
fn bytes_of(count: c_int, datatype: Handle) -> u64 {
    let mut size = 0;
    // SAFETY: with a count above zero, the real call has checked the datatype.
    let known = count > 0 && unsafe { abi::PMPI_Type_size_x(datatype, &mut size) } == SUCCESS;
    if known { (size.max(0) as u64).saturating_mul(count as u64) } else { 0 }
}

/// Counts a transfer of `count` items of `datatype`.
fn moving(
    (direction, counter): (Direction, Counter),
    (file, count, datatype): (Handle, c_int, Handle),
    real: impl FnOnce() -> c_int + Copy,
) -> c_int {
    on_file(file, direction.into(), real, |_| {
        Effect::Transferred(direction, bytes_of(count, datatype), counter)
    })
}

/// Counts a blocking independent read, which may end early at the end of the file. `real` takes
/// the status, and is given one of the library's where the job wants none.
fn reading(
    (file, count, datatype): (Handle, c_int, Handle),
    status: usize,
    real: impl FnOnce(usize) -> c_int + Copy,
) -> c_int {
    let mut own = Status::default();
    let ignored = crate::keeping_errno(Abi::get).is_some_and(|abi| status == abi.no_status);
    let status = if ignored { (&raw mut own).expose_provenance() } else { status };
    on_file(
        file,
        Read.into(),
        || real(status),
        |abi| {
            let (asked, mut got) = (bytes_of(count, datatype), -1);
            if asked != 0 {
                // SAFETY: the real call has filled the status in.
                unsafe {
                    abi::PMPI_Get_elements_x(
                        core::ptr::with_exposed_provenance(status),
                        abi.byte,
                        &mut got,
                    )
                };
            }
            Effect::Transferred(Read, asked.min(got as u64), IndependentReads)
        },
    )
}

/// Exports the hooks of one kind of transfer: those that go by a file pointer, and those that take
/// an offset. The last argument is a status or a request; where there is none, it is ignored.
macro_rules! transfers {
    ($($kind:expr => [$($plain:ident)+] [$($at:ident)+];)*) => {$(
        hook! {
            fn $($plain)|+ (file: Handle, buf: usize, count: c_int, of: Handle, last: usize) -> c_int {
                moving($kind, (file, count, of), || real(file, buf, count, of, last))
            }

            fn $($at)|+ (file: Handle, at: i64, buf: usize, count: c_int, of: Handle, last: usize) -> c_int {
                moving($kind, (file, count, of), || real(file, at, buf, count, of, last))
            }
        }
    )*};
}

transfers! {
    (Read, CollectiveReads) => [
        MPI_File_read_all PMPI_File_read_all
        MPI_File_read_ordered PMPI_File_read_ordered
    ] [
        MPI_File_read_at_all PMPI_File_read_at_all
    ];
    (Read, SplitReads) => [
        MPI_File_read_all_begin PMPI_File_read_all_begin
        MPI_File_read_ordered_begin PMPI_File_read_ordered_begin
    ] [
        MPI_File_read_at_all_begin PMPI_File_read_at_all_begin
    ];
    (Read, NonblockingReads) => [
        MPI_File_iread PMPI_File_iread
        MPI_File_iread_all PMPI_File_iread_all
        MPI_File_iread_shared PMPI_File_iread_shared
    ] [
        MPI_File_iread_at PMPI_File_iread_at
        MPI_File_iread_at_all PMPI_File_iread_at_all
    ];
    (Write, IndependentWrites) => [
        MPI_File_write PMPI_File_write
        MPI_File_write_shared PMPI_File_write_shared
    ] [
        MPI_File_write_at PMPI_File_write_at
    ];
    (Write, CollectiveWrites) => [
        MPI_File_write_all PMPI_File_write_all
        MPI_File_write_ordered PMPI_File_write_ordered
    ] [
        MPI_File_write_at_all PMPI_File_write_at_all
    ];
    (Write, SplitWrites) => [
        MPI_File_write_all_begin PMPI_File_write_all_begin
        MPI_File_write_ordered_begin PMPI_File_write_ordered_begin
    ] [
        MPI_File_write_at_all_begin PMPI_File_write_at_all_begin
    ];
    (Write, NonblockingWrites) => [
        MPI_File_iwrite PMPI_File_iwrite
        MPI_File_iwrite_all PMPI_File_iwrite_all
        MPI_File_iwrite_shared PMPI_File_iwrite_shared
    ] [
        MPI_File_iwrite_at PMPI_File_iwrite_at
        MPI_File_iwrite_at_all PMPI_File_iwrite_at_all
    ];
}

hook! {
    fn MPI_File_read | PMPI_File_read | MPI_File_read_shared | PMPI_File_read_shared
        (file: Handle, buf: usize, count: c_int, of: Handle, status: usize) -> c_int
    {
        reading((file, count, of), status, |status| real(file, buf, count, of, status))
    }

    fn MPI_File_read_at | PMPI_File_read_at
        (file: Handle, at: i64, buf: usize, count: c_int, of: Handle, status: usize) -> c_int
    {
        reading((file, count, of), status, |status| real(file, at, buf, count, of, status))
    }

    fn MPI_File_read_all_end | PMPI_File_read_all_end
        | MPI_File_read_at_all_end | PMPI_File_read_at_all_end
        | MPI_File_read_ordered_end | PMPI_File_read_ordered_end
        (file: Handle, buf: usize, status: usize) -> c_int
    {
        on_file(file, Read.into(), || real(file, buf, status), |_| Effect::Waited(Read))
    }

    fn MPI_File_write_all_end | PMPI_File_write_all_end
        | MPI_File_write_at_all_end | PMPI_File_write_at_all_end
        | MPI_File_write_ordered_end | PMPI_File_write_ordered_end
        (file: Handle, buf: usize, status: usize) -> c_int
    {
        on_file(file, Write.into(), || real(file, buf, status), |_| Effect::Waited(Write))
    }
}
