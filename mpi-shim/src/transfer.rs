//! MPI-IO reads and writes. Like Darshan, they count the bytes that were asked for, except that a
//! blocking independent read counts those that it got.
//!
//! Each function has four names: `MPI_` and `PMPI_`, with an `int` count and, ending in `_c`, with
//! a large one. All take the file, perhaps an offset, the buffer, the count, the datatype, and
//! perhaps a status or a request, so one body serves them all, over six words.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Real, hook};
use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};
use recorder::calls::handle::Effect;

use crate::abi::{self, Abi, Handle, SUCCESS, Status};
use crate::file::on_file;
use crate::keeping_errno;
use crate::view::{self, View};

/// `MPI_ERR_COUNT`, in every MPI.
const BAD_COUNT: c_int = 2;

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
    /// The real function that takes an `int`.
    narrow: Real,
    /// For a `_c` name, the real function that takes a large count.
    large: Option<Real>,
    lacks_large: AtomicBool,
}

impl Spelling {
    /// Where the count stands among the arguments; the datatype and the status follow it.
    fn count_at(&self) -> usize {
        2 + usize::from(self.target == Target::Offset)
    }

    /// The view and the offset in it at which a traced call is about to begin.
    fn start(&self, words: &[usize; 6]) -> Option<(View, i64)> {
        let view = View::of(words[0])?;
        let offset = match self.target {
            Target::Offset => words[1] as i64,
            // ROMIO would walk the view from its start.
            Target::OwnPointer if matches!(view, View::Gapped) => return None,
            Target::OwnPointer => keeping_errno(|| view::position(words[0]))?,
            // Asking for it takes a lock among all ranks.
            Target::SharedPointer => return None,
        };
        Some((view, offset))
    }

    fn count(&self, words: &[usize; 6]) -> i64 {
        let word = words[self.count_at()];
        if self.large.is_some() { word as i64 } else { (word as c_int).into() }
    }

    /// Makes the real call. mpi4py takes a `_c` name that is exported for one that the MPI has, so
    /// where it has not, the narrow function has to serve.
    unsafe fn call(&self, words: [usize; 6]) -> c_int {
        let large =
            self.large.as_ref().filter(|_| !self.lacks_large.load(Relaxed)).and_then(Real::get);
        if large.is_none() && self.large.is_some() {
            self.lacks_large.store(true, Relaxed);
            if c_int::try_from(self.count(&words)).is_err() {
                return BAD_COUNT;
            }
        }
        let Some(address) = large.or_else(|| self.narrow.get()) else { return interpose::absent() };
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;
        let [a, b, c, d, e, f] = words;
        // SAFETY: these are the job's own arguments, in the registers that they came in.
        unsafe {
            core::mem::transmute::<core::ptr::NonNull<_>, Function>(address)(a, b, c, d, e, f)
        }
    }

    #[inline(never)]
    unsafe fn transfer(&self, mut words: [usize; 6]) -> c_int {
        let (count, datatype, status_at) =
            (self.count(&words), words[self.count_at() + 1], self.count_at() + 2);
        // Only the status tells that a read ended early, so one is lent where the job wants none.
        let (mut own, may_be_short) = (Status::default(), self.counter == IndependentReads);
        if may_be_short
            && keeping_errno(Abi::get).is_some_and(|abi| words[status_at] == abi.no_status)
        {
            words[status_at] = (&raw mut own).expose_provenance();
        }
        let (file, start) = (words[0], self.start(&words));
        let effect = |abi: &Abi| {
            let (asked, mut got) = (bytes_of(count, datatype), -1);
            if may_be_short && asked != 0 {
                let status = core::ptr::with_exposed_provenance(words[status_at]);
                // SAFETY: the real call has filled the status in.
                unsafe { abi::PMPI_Get_elements_x(status, abi.byte, &mut got) };
            }
            let offset = start.and_then(|(view, offset)| view.byte(file, offset));
            Effect::Transferred(self.direction, asked.min(got as u64), Some(self.counter), offset)
        };
        // SAFETY: the caller passes what the real function expects.
        on_file(words[0], self.direction.into(), || unsafe { self.call(words) }, effect)
    }
}

/// The bytes of `count` items of a datatype that MPI has accepted.
fn bytes_of(count: i64, datatype: Handle) -> u64 {
    let mut size = 0;
    // SAFETY: with a count above zero, the real call has checked the datatype.
    let known = count > 0 && unsafe { abi::PMPI_Type_size_x(datatype, &mut size) } == SUCCESS;
    if known { (size.max(0) as u64).saturating_mul(count as u64) } else { 0 }
}

/// Exports the four names of each function: those that go by the rank's own file pointer, by the
/// shared one, and by an offset.
macro_rules! transfers {
    ($($direction:ident $counter:ident [$($own:literal)+] [$($shared:literal)+] [$($at:literal)+];)*) => {$(
        $(transfers!(@names $direction $counter OwnPointer $own);)+
        $(transfers!(@names $direction $counter SharedPointer $shared);)+
        $(transfers!(@names $direction $counter Offset $at);)+
    )*};
    (@names $($row:tt)*) => {
        transfers!(@one "MPI_File_" "" false $($row)*);
        transfers!(@one "MPI_File_" "_c" true $($row)*);
        transfers!(@one "PMPI_File_" "" false $($row)*);
        transfers!(@one "PMPI_File_" "_c" true $($row)*);
    };
    (@one $prefix:literal $suffix:literal $is_large:literal $direction:ident $counter:ident $target:ident $stem:literal) => {
        const _: () = {
            static SPELLING: Spelling = Spelling {
                direction: $direction,
                counter: $counter,
                target: Target::$target,
                narrow: Real::new(concat!($prefix, $stem, "\0")),
                large: if $is_large { Some(Real::new(concat!($prefix, $stem, "_c\0"))) } else { None },
                lacks_large: AtomicBool::new(false),
            };

            #[unsafe(export_name = concat!($prefix, $stem, $suffix))]
            unsafe extern "C" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_int {
                // SAFETY: the caller keeps the MPI function's contract.
                unsafe { SPELLING.transfer([a, b, c, d, e, f]) }
            }
        };
    };
}

transfers! {
    Read IndependentReads ["read"] ["read_shared"] ["read_at"];
    Read CollectiveReads ["read_all"] ["read_ordered"] ["read_at_all"];
    Read SplitReads ["read_all_begin"] ["read_ordered_begin"] ["read_at_all_begin"];
    Read NonblockingReads ["iread" "iread_all"] ["iread_shared"] ["iread_at" "iread_at_all"];
    Write IndependentWrites ["write"] ["write_shared"] ["write_at"];
    Write CollectiveWrites ["write_all"] ["write_ordered"] ["write_at_all"];
    Write SplitWrites ["write_all_begin"] ["write_ordered_begin"] ["write_at_all_begin"];
    Write NonblockingWrites ["iwrite" "iwrite_all"] ["iwrite_shared"] ["iwrite_at" "iwrite_at_all"];
}

hook! {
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
