//! What differs between MPIs, and the few of their functions that the library calls itself.

use core::ffi::{CStr, c_int, c_void};

use interpose::{Intercepted, Loaded};
use sys::keeping_errno;

/// Any of MPI's handles. Of an MPICH handle, only the low 32 bits mean anything.
pub type Handle = usize;

/// Room for an `MPI_Status` of any MPI.
pub type Status = [u64; 4];

/// `MPI_SUCCESS`.
pub const SUCCESS: c_int = 0;

/// The access modes that a log holds, which are Open MPI's and MPICH's: `MPI_MODE_CREATE`,
/// `RDONLY`, `WRONLY`, `RDWR`, `DELETE_ON_CLOSE`, `UNIQUE_OPEN`, `EXCL`, `APPEND` and `SEQUENTIAL`.
const MODES: [c_int; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// `MPI_Comm_delete_attr_function`.
pub type OnDelete = extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;
/// `MPI_Comm_copy_attr_function`.
pub type OnCopy = unsafe extern "C" fn(Handle, c_int, usize, usize, usize, *mut c_int) -> c_int;

/// What a function that the MPI lacks returns: `MPI_ERR_OTHER` of most.
const LACKING: c_int = 15;

/// Declares [`Mpi`], with a method for each of these functions.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// One MPI library's functions.
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        pub struct Mpi {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl Mpi {
            fn of(library: &Loaded) -> Mpi {
                let find = |name| library.find_own(interpose::c_name(name));
                // SAFETY: the function of each name has this signature.
                #[allow(clippy::missing_transmute_annotations)]
                unsafe { Mpi { $($name: core::mem::transmute(find(concat!(stringify!($name), "\0"))),)* } }
            }

            $(
                #[inline]
                #[allow(non_snake_case, clippy::too_many_arguments)]
                pub unsafe fn $name(&self, $($argument: $type),*) -> c_int {
                    // SAFETY: the caller passes what the function expects.
                    self.$name.map_or(LACKING, |function| unsafe { function($($argument),*) })
                }
            )*
        }
    };
}

functions! {
    fn PMPI_Comm_rank(comm: Handle, rank: *mut c_int);
    fn PMPI_Comm_size(comm: Handle, size: *mut c_int);
    fn PMPI_Comm_idup(comm: Handle, copy: *mut Handle, request: *mut Handle);
    fn PMPI_Comm_set_errhandler(comm: Handle, handler: Handle);
    fn PMPI_Comm_free(comm: *mut Handle);
    fn PMPI_Comm_create_keyval(copy: OnCopy, delete: OnDelete, key: *mut c_int, extra: usize);
    fn PMPI_Comm_set_attr(comm: Handle, key: c_int, value: usize);
    fn PMPI_Comm_free_keyval(key: *mut c_int);
    fn PMPI_Isend(buf: *const u8, count: c_int, of: Handle, to: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    fn PMPI_Issend(buf: *const u8, count: c_int, of: Handle, to: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    fn PMPI_Irecv(buf: *mut u8, count: c_int, of: Handle, from: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    fn PMPI_Iprobe(from: c_int, tag: c_int, comm: Handle, found: *mut c_int, status: *mut Status);
    fn PMPI_Cancel(request: *mut Handle);
    fn PMPI_Comm_get_attr(comm: Handle, key: c_int, value: *mut *const c_int, found: *mut c_int);
    fn PMPI_Request_free(request: *mut Handle);
    fn PMPI_Get_library_version(text: *mut u8, len: *mut c_int);
    fn PMPI_Test(request: *mut Handle, done: *mut c_int, status: *mut Status);
    fn PMPI_Type_size_x(datatype: Handle, size: *mut i64);
    fn PMPI_Type_get_extent_x(datatype: Handle, lower: *mut i64, extent: *mut i64);
    fn PMPI_Type_get_true_extent_x(datatype: Handle, lower: *mut i64, extent: *mut i64);
    fn PMPI_File_get_position(file: Handle, offset: *mut i64);
    fn PMPI_File_get_byte_offset(file: Handle, offset: i64, byte: *mut i64);
    fn PMPI_Get_elements_x(status: *const Status, datatype: Handle, count: *mut i64);
    fn PMPI_Abi_get_version(major: *mut c_int, minor: *mut c_int);
}

/// One MPI's constants.
#[derive(Clone, Copy)]
pub struct Abi {
    /// `MPI_COMM_WORLD`.
    pub world: Handle,
    /// `MPI_COMM_SELF`.
    pub own: Handle,
    /// `MPI_BYTE`.
    pub byte: Handle,
    /// `MPI_ERRORS_RETURN`.
    pub errors_return: Handle,
    /// `MPI_STATUS_IGNORE`.
    pub no_status: usize,
    /// `MPI_TAG_UB`.
    pub highest_tag: c_int,
    no_info: Handle,
    no_datatype: Handle,
    /// Its access modes, in the order of [`MODES`].
    modes: [c_int; 9],
    /// The bits of a word that a handle other than a file's has.
    mask: usize,
}

/// An MPI that is known: its constants, and its functions.
pub struct Library {
    pub abi: Abi,
    pub mpi: Mpi,
}

/// Whether an object is an MPI, and neither a tool that stands in for some of its functions nor a
/// serial program's stub.
pub fn is_mpi(object: &interpose::Object) -> bool {
    object.defines_all(&[c"PMPI_Comm_rank"])
}

impl Library {
    /// The MPI that a call goes to, if that is one that is known.
    #[inline(always)]
    pub fn of(call: &Intercepted<'_>) -> Option<&'static Library> {
        // SAFETY: this is all that MPI's handlers ask for.
        unsafe { call.library(|loaded| Some(keeping_errno(|| Library::recognise(&loaded)))) }?
            .as_ref()
    }

    #[cold]
    pub fn recognise(loaded: &Loaded) -> Option<Library> {
        // The sign must be in the library that takes the calls. One that translates them for an MPI
        // that it has loaded has handles of its own.
        let (mpi, has) = (Mpi::of(loaded), |name| loaded.find_own(name).is_some());
        let abi = match mpi.standard_version() {
            // Intel's header has the values of two error handlers the other way round.
            Some(1) if mpi.version_has("Intel(R) MPI") => {
                Abi { errors_return: 0x142, ..Abi::STANDARD }
            }
            Some(1) => Abi::STANDARD,
            Some(_) => return None,
            None if has(c"ompi_mpi_comm_world") => Abi::open_mpi(loaded)?,
            // MPICH and the MPIs that share its ABI all export this function for `MPI_DUP_FN`.
            None => has(c"MPIR_Dup_fn").then_some(Abi::MPICH)?,
        };
        Some(Library { abi, mpi })
    }

    /// Whether both are the same MPI.
    pub fn is(&self, other: &Library) -> bool {
        let address = |it: &Library| it.mpi.PMPI_Comm_rank.map(|function| function as usize);
        address(self) == address(other)
    }
}

impl Abi {
    /// MPI 5's standard ABI, whatever implements it.
    const STANDARD: Abi = Abi {
        world: 0x101,
        own: 0x102,
        byte: 0x247,
        highest_tag: 501,
        no_info: 0x130,
        no_datatype: 0x200,
        errors_return: 0x143,
        no_status: 0,
        modes: [2, 16, 256, 32, 4, 128, 8, 1, 64],
        mask: usize::MAX,
    };

    const MPICH: Abi = Abi {
        world: 0x4400_0000,
        own: 0x4400_0001,
        byte: 0x4c00_010d,
        highest_tag: 0x6440_0001,
        no_info: 0x1c00_0000,
        no_datatype: 0x0c00_0000,
        errors_return: 0x5400_0001,
        no_status: 1,
        modes: MODES,
        mask: u32::MAX as usize,
    };

    fn open_mpi(library: &Loaded) -> Option<Abi> {
        let address = |name: &CStr| Some(library.variable(name)?.as_ptr().expose_provenance());
        Some(Abi {
            world: address(c"ompi_mpi_comm_world")?,
            own: address(c"ompi_mpi_comm_self")?,
            byte: address(c"ompi_mpi_byte")?,
            highest_tag: 0,
            no_info: address(c"ompi_mpi_info_null")?,
            no_datatype: address(c"ompi_mpi_datatype_null")?,
            errors_return: address(c"ompi_mpi_errors_return")?,
            no_status: 0,
            modes: MODES,
            mask: usize::MAX,
        })
    }

    /// Whether it is of MPICH's family.
    pub fn is_mpich(&self) -> bool {
        self.world == Abi::MPICH.world
    }

    /// An access mode as a log holds it.
    pub fn mode(&self, mode: c_int) -> u16 {
        let set = self.modes.iter().zip(MODES).filter(|&(own, _)| mode & own != 0);
        set.map(|(_, logged)| logged as u16).sum()
    }

    /// Whether an `MPI_Info` is not `MPI_INFO_NULL`.
    pub fn is_info(&self, info: Handle) -> bool {
        info & self.mask != self.no_info
    }

    /// Whether an `MPI_Datatype` is not `MPI_DATATYPE_NULL`.
    pub fn is_datatype(&self, datatype: Handle) -> bool {
        datatype & self.mask != self.no_datatype
    }
}

impl Mpi {
    /// The major version of the standard ABI, if the library has that ABI and not one of its own.
    fn standard_version(&self) -> Option<c_int> {
        let (mut major, mut minor) = (-1, -1);
        // SAFETY: it may be called at any time, and stores two integers.
        unsafe { self.PMPI_Abi_get_version(&mut major, &mut minor) };
        (major != -1).then_some(major)
    }

    /// Whether the library's description of itself has this text.
    #[inline(never)]
    pub fn version_has(&self, wanted: &str) -> bool {
        // No MPI has a larger `MPI_MAX_LIBRARY_VERSION_STRING`.
        let (mut text, mut len) = ([0; 8192], 0);
        // SAFETY: it may be called at any time, and the text fits.
        unsafe { self.PMPI_Get_library_version(text.as_mut_ptr(), &mut len) };
        text.windows(wanted.len()).any(|part| part == wanted.as_bytes())
    }

    /// A number that MPI tells of a communicator.
    ///
    /// # Safety
    /// `comm` must be a valid communicator.
    pub unsafe fn ask(
        &self,
        question: unsafe fn(&Mpi, Handle, *mut c_int) -> c_int,
        comm: Handle,
    ) -> Option<u32> {
        let mut answer = -1;
        // SAFETY: the caller's promise.
        (unsafe { question(self, comm, &mut answer) } == SUCCESS).then(|| answer.try_into().ok())?
    }
}
