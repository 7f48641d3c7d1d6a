//! Questions about MPI's datatypes, for the hooks of a library whose functions take those.

use interpose::{Loaded, object_at};

use crate::abi::{Handle, Library, SUCCESS};

/// The datatypes of one MPI.
pub struct Datatypes(Library);

impl Datatypes {
    /// Those of the MPI that `library` was linked with, if that is one that is known.
    pub fn used_by(library: &Loaded) -> Option<Datatypes> {
        let function = library.find_own(c"PMPI_Comm_rank")?;
        // SAFETY: the library needs that object, and so keeps it loaded.
        Library::recognise(&unsafe { object_at(function.addr().get()) }?).map(Datatypes)
    }

    /// Whether it is `MPI_DATATYPE_NULL`.
    pub fn is_null(&self, datatype: Handle) -> bool {
        !self.0.abi.is_datatype(datatype)
    }

    /// The bytes that it holds. The null one holds none.
    ///
    /// # Safety
    /// It must be a valid datatype, or the null one.
    pub unsafe fn size(&self, datatype: Handle) -> Option<u64> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        let is_told = self.is_null(datatype)
            || unsafe { self.0.mpi.PMPI_Type_size_x(datatype, &mut size) } == SUCCESS;
        size.try_into().ok().filter(|_| is_told)
    }
}
