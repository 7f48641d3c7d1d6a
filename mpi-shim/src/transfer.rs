//! MPI-IO reads and writes. Like Darshan, they count the bytes that were asked for, except that a
//! blocking independent read counts those that it got.
//!
//! Each function has four names: `MPI_` and `PMPI_`, with an `int` count and, ending in `_c`, with
//! a large one. All take the file, perhaps an offset, the buffer, the count, the datatype, and
//! perhaps a status or a request, so one body serves them all, over six words.

use core::ffi::{c_int, c_void};
use core::ptr::NonNull;

use interpose::{Intercepted, Table, route, typed_routes};
use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};
use recorder::calls::handle::Effect;

use crate::abi::{Handle, Library, Mpi, SUCCESS, Status, is_mpi};
use crate::file::on_file;
use crate::keeping_errno;
use crate::view::{self, View};

/// Where a function's transfers go.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    OwnPointer,
    SharedPointer,
    /// To its second argument.
    Offset,
}

/// One name of a function.
struct Spelling {
    direction: Direction,
    counter: Counter,
    target: Target,
    /// Whether it is a `_c` name.
    is_large: bool,
}

impl Spelling {
    /// Where the count stands among the arguments; the datatype and the status follow it.
    fn count_at(&self) -> usize {
        2 + usize::from(self.target == Target::Offset)
    }

    /// The view and the offset in it at which a traced call is about to begin.
    fn start(&self, mpi: &Mpi, words: &[usize; 6]) -> Option<(View, i64)> {
        let view = View::of(words[0])?;
        let offset = match self.target {
            Target::Offset => words[1] as i64,
            // ROMIO would walk the view from its start.
            Target::OwnPointer if matches!(view, View::Gapped) => return None,
            Target::OwnPointer => keeping_errno(|| view::position(mpi, words[0]))?,
            // Asking for it takes a lock among all ranks.
            Target::SharedPointer => return None,
        };
        Some((view, offset))
    }

    fn count(&self, words: &[usize; 6]) -> i64 {
        let word = words[self.count_at()];
        if self.is_large { word as i64 } else { (word as c_int).into() }
    }

    #[inline(never)]
    unsafe fn transfer(&self, call: &Intercepted<'_>) -> usize {
        // SAFETY: it has at most six arguments.
        let unknown = || unsafe { call.real_in_registers() };
        let Some(Library { abi, mpi }) = Library::of(call) else { return unknown() };
        let mut words: [usize; 6] = core::array::from_fn(|at| call.words[at]);
        let (count, datatype, status_at) =
            (self.count(&words), words[self.count_at() + 1], self.count_at() + 2);
        // Only the status tells that a read ended early, so one is lent where the job wants none.
        let (mut own, may_be_short) = (Status::default(), self.counter == IndependentReads);
        if may_be_short && words[status_at] == abi.no_status {
            words[status_at] = (&raw mut own).expose_provenance();
        }
        let (file, start) = (words[0], self.start(mpi, &words));
        let effect = |_: &Library| {
            let (asked, mut got) = (bytes_of(mpi, count, datatype), -1);
            if may_be_short && asked != 0 {
                let status = core::ptr::with_exposed_provenance(words[status_at]);
                // SAFETY: the real call has filled the status in.
                unsafe { mpi.PMPI_Get_elements_x(status, abi.byte, &mut got) };
            }
            let offset = start.and_then(|(view, offset)| view.byte(mpi, file, offset));
            Effect::Transferred(self.direction, asked.min(got as u64), Some(self.counter), offset)
        };
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;
        let [a, b, c, d, e, f] = words;
        // SAFETY: these are the job's own arguments, in the registers that they came in.
        let real = || unsafe {
            core::mem::transmute::<NonNull<c_void>, Function>(call.address)(a, b, c, d, e, f)
        };
        on_file(call, file, self.direction.into(), real, effect) as usize
    }
}

/// The bytes of `count` items of a datatype that MPI has accepted.
fn bytes_of(mpi: &Mpi, count: i64, datatype: Handle) -> u64 {
    let mut size = 0;
    // SAFETY: with a count above zero, the real call has checked the datatype.
    let known = count > 0 && unsafe { mpi.PMPI_Type_size_x(datatype, &mut size) } == SUCCESS;
    if known { (size.max(0) as u64).saturating_mul(count as u64) } else { 0 }
}

/// A table with the four names of each function: those that go by the rank's own file pointer, by
/// the shared one, and by an offset.
macro_rules! transfers {
    ($($direction:ident $counter:ident [$($own:literal)+] [$($shared:literal)+] [$($at:literal)+];)*) => {
        transfers!(@functions $(
            $(($direction $counter OwnPointer $own))+
            $(($direction $counter SharedPointer $shared))+
            $(($direction $counter Offset $at))+
        )*)
    };
    (@functions $($function:tt)*) => {
        Table::new(&[$(
            transfers!(@one "MPI_File_" "" false $function),
            transfers!(@one "MPI_File_" "_c" true $function),
            transfers!(@one "PMPI_File_" "" false $function),
            transfers!(@one "PMPI_File_" "_c" true $function),
        )*])
    };
    (@one $prefix:literal $suffix:literal $is_large:literal ($direction:ident $counter:ident $target:ident $stem:literal)) => {
        route!(concat!($prefix, $stem, $suffix), |call| {
            const { &Spelling { direction: $direction, counter: $counter, target: Target::$target, is_large: $is_large } }
                .transfer(call)
        })
    };
}

/// The routes of the reads and writes.
pub static TRANSFER_ROUTES: Table = TRANSFERS.only_in(is_mpi);
/// The routes of the calls that end a split read or write.
pub static END_ROUTES: Table = ENDS.only_in(is_mpi);

const TRANSFERS: Table = transfers! {
    Read IndependentReads ["read"] ["read_shared"] ["read_at"];
    Read CollectiveReads ["read_all"] ["read_ordered"] ["read_at_all"];
    Read SplitReads ["read_all_begin"] ["read_ordered_begin"] ["read_at_all_begin"];
    Read NonblockingReads ["iread" "iread_all"] ["iread_shared"] ["iread_at" "iread_at_all"];
    Write IndependentWrites ["write"] ["write_shared"] ["write_at"];
    Write CollectiveWrites ["write_all"] ["write_ordered"] ["write_at_all"];
    Write SplitWrites ["write_all_begin"] ["write_ordered_begin"] ["write_at_all_begin"];
    Write NonblockingWrites ["iwrite" "iwrite_all"] ["iwrite_shared"] ["iwrite_at" "iwrite_at_all"];
};

const ENDS: Table = typed_routes! {
    |call, real|

    fn MPI_File_read_all_end | PMPI_File_read_all_end
        | MPI_File_read_at_all_end | PMPI_File_read_at_all_end
        | MPI_File_read_ordered_end | PMPI_File_read_ordered_end
        (file: Handle, buf: usize, status: usize) -> c_int
    {
        on_file(call, file, Read.into(), || real(file, buf, status), |_| Effect::Waited(Read))
    }

    fn MPI_File_write_all_end | PMPI_File_write_all_end
        | MPI_File_write_at_all_end | PMPI_File_write_at_all_end
        | MPI_File_write_ordered_end | PMPI_File_write_ordered_end
        (file: Handle, buf: usize, status: usize) -> c_int
    {
        on_file(call, file, Write.into(), || real(file, buf, status), |_| Effect::Waited(Write))
    }
};
