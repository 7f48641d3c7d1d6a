//! Where in its file a transfer begins, which only a trace needs.
//!
//! MPI counts offsets in a view's elements. For a view without gaps that is a sum. For others only
//! MPICH is asked: Open MPI's `MPI_File_get_byte_offset` is known to crash on some views.

use recorder::process;
use sys::registry::Registry;

use crate::abi::{Handle, Library, Mpi, SUCCESS};

/// The views that offsets can be found in, by file. It stays empty unless the job is traced.
static VIEWS: Registry<View> = Registry::new();

/// A file's view.
#[derive(Clone, Copy)]
pub enum View {
    /// Elements of `unit` bytes, end to end from `start`.
    Plain { start: u64, unit: u64 },
    /// Any other.
    Gapped,
}

/// Notes that a file has been opened.
pub fn opened(file: Handle) {
    if process::is_traced() {
        closed(file);
        VIEWS.insert(file as u64, View::Plain { start: 0, unit: 1 });
    }
}

/// Notes that it is about to be closed.
pub fn closed(file: Handle) {
    VIEWS.remove(file as u64);
}

/// Notes a view that MPI has accepted.
pub fn changed(
    Library { abi, mpi }: &Library,
    file: Handle,
    start: i64,
    element: Handle,
    layout: Handle,
) {
    if !process::is_traced() {
        return;
    }
    let [mut unit, mut size, mut lower, mut extent, mut first, mut span] = [0; 6];
    // SAFETY: both datatypes are valid.
    unsafe {
        mpi.PMPI_Type_size_x(element, &mut unit);
        mpi.PMPI_Type_size_x(layout, &mut size);
        mpi.PMPI_Type_get_extent_x(layout, &mut lower, &mut extent);
        mpi.PMPI_Type_get_true_extent_x(layout, &mut first, &mut span);
    }
    closed(file);
    match u64::try_from(start).ok().filter(|_| size > 0) {
        Some(start) if (first, extent, span) == (0, size, size) => {
            VIEWS.insert(file as u64, View::Plain { start, unit: unit as u64 })
        }
        Some(_) if abi.is_mpich() => VIEWS.insert(file as u64, View::Gapped),
        _ => false,
    };
}

impl View {
    /// The view of a file whose transfers are traced.
    #[inline]
    pub fn of(file: Handle) -> Option<View> {
        VIEWS.get(file as u64)
    }

    /// The byte that a valid `offset` in it stands for.
    pub fn byte(self, mpi: &Mpi, file: Handle, offset: i64) -> Option<u64> {
        let mut byte = -1;
        match self {
            View::Plain { start, unit } => {
                unit.checked_mul(offset.try_into().ok()?)?.checked_add(start)
            }
            View::Gapped => {
                // SAFETY: the file is open.
                unsafe { mpi.PMPI_File_get_byte_offset(file, offset, &mut byte) };
                byte.try_into().ok()
            }
        }
    }
}

/// An open file's own pointer, in its view.
pub fn position(mpi: &Mpi, file: Handle) -> Option<i64> {
    let mut offset = 0;
    // SAFETY: the file is open.
    (unsafe { mpi.PMPI_File_get_position(file, &mut offset) } == SUCCESS).then_some(offset)
}
