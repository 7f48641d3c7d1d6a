//! The few MPI-IO calls that the demo makes. The `mpi` crate has only raw bindings for them.

use std::error::Error;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mpi::ffi;
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A file of `f64`s that all ranks have open.
pub struct SharedFile(ffi::MPI_File);

fn check(call: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(format!("{call} failed with MPI error {code}").into()) }
}

impl SharedFile {
    /// Opens or creates `path`. All ranks must call this.
    pub fn open(world: &SimpleCommunicator, path: &Path) -> Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        let mode = (ffi::MPI_MODE_CREATE | ffi::MPI_MODE_RDWR) as c_int;
        let mut file = std::ptr::null_mut();
        // SAFETY: MPI is running, since a communicator exists, and both pointers outlive the call.
        check("MPI_File_open", unsafe {
            ffi::MPI_File_open(world.as_raw(), name.as_ptr(), mode, ffi::RSMPI_INFO_NULL, &mut file)
        })?;
        Ok(SharedFile(file))
    }

    /// Writes `values` at byte `offset`. All ranks must call this.
    pub fn write_together(&self, offset: usize, values: &[f64]) -> Result<()> {
        // SAFETY: the file is open, and `values` holds as many doubles as the count says.
        check("MPI_File_write_at_all", unsafe {
            ffi::MPI_File_write_at_all(
                self.0,
                offset.try_into()?,
                values.as_ptr().cast(),
                values.len().try_into()?,
                ffi::RSMPI_DOUBLE,
                ffi::RSMPI_STATUS_IGNORE,
            )
        })
    }

    /// Reads `count` values at byte `offset`.
    pub fn read_alone(&self, offset: usize, count: usize) -> Result<Vec<f64>> {
        let mut values = vec![0.0; count];
        // SAFETY: the file is open, and `values` has room for `count` doubles.
        check("MPI_File_read_at", unsafe {
            ffi::MPI_File_read_at(
                self.0,
                offset.try_into()?,
                values.as_mut_ptr().cast(),
                count.try_into()?,
                ffi::RSMPI_DOUBLE,
                ffi::RSMPI_STATUS_IGNORE,
            )
        })?;
        Ok(values)
    }

    /// Closes it. All ranks must call this.
    pub fn close(mut self) -> Result<()> {
        // SAFETY: the file is open, and `self` is consumed, so its handle is not used again.
        check("MPI_File_close", unsafe { ffi::MPI_File_close(&mut self.0) })
    }
}
