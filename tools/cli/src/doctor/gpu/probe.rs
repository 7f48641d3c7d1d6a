//! The process that makes the known copies or reads of one route.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result, anyhow, ensure};
use logfile::Activity;

use crate::doctor::foreign::{Function, Library, out};
use Memory::{Device, Pageable, Pinned};

/// The status of a probe that has printed why it could not go on.
pub const DECLINED: u8 = 3;
pub const READS: usize = 3;
pub const READ_SIZE: usize = 1 << 20;
const BUFFER: usize = 4 << 20;
const DRIVER: &str = "libcuda.so.1";
const RUNTIMES: [&str; 4] =
    ["libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcudart.so"];

type Address = Option<NonNull<c_void>>;

/// The functions as a program that is linked with CUDA has them. They are null unless their library
/// was there when this process started.
#[allow(non_snake_case)]
mod linked {
    macro_rules! imports {
        ($($name:ident)*) => {
            interpose::weak! { $(pub fn $name = $name: std::ptr::NonNull<std::ffi::c_void>;)* }
        };
    }
    imports!(cuMemcpy cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoD_v2);
    imports!(cudaMemcpy cudaMemcpyAsync);
}

/// A way to the device.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Route {
    /// None: the probe only names the device.
    Device,
    Exported,
    Dlsym,
    ProcAddress,
    SharedRuntime,
    /// The shared runtime, entered past the library's hooks: only the driver's see its copies, as
    /// they do those of a runtime that is linked statically.
    StaticRuntime,
    Cufile,
}

impl Route {
    pub const TITLES: [(Route, &str); 6] = [
        (Route::Exported, "exported names"),
        (Route::Dlsym, "dlsym"),
        (Route::ProcAddress, "cuGetProcAddress"),
        (Route::SharedRuntime, "shared runtime"),
        (Route::StaticRuntime, "static runtime"),
        (Route::Cufile, "cuFile"),
    ];

    /// The libraries that its probe is started with, as if it had been linked with them. The loader
    /// passes over those that are not there.
    pub fn libraries(self) -> &'static [&'static str] {
        match self {
            Route::Exported => &[DRIVER],
            Route::SharedRuntime => &RUNTIMES,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Pageable,
    Pinned,
    Device,
}

/// One of the copies that each route makes.
pub struct Copy {
    /// The driver's function, and the suffix of its exported name.
    function: (&'static str, &'static str),
    linked: extern "C" fn() -> Address,
    /// The runtime's `cudaMemcpyKind`.
    kind: usize,
    /// The target and the source.
    pub ends: [Memory; 2],
    pub bytes: usize,
}

/// No two sums of these sizes are equal.
pub const COPIES: [Copy; 6] = [
    Copy {
        function: ("cuMemcpyHtoD", "_v2"),
        linked: linked::cuMemcpyHtoD_v2,
        kind: 1,
        ends: [Device, Pageable],
        bytes: 1 << 16,
    },
    Copy {
        function: ("cuMemcpyHtoDAsync", "_v2"),
        linked: linked::cuMemcpyHtoDAsync_v2,
        kind: 1,
        ends: [Device, Pinned],
        bytes: 1 << 17,
    },
    Copy {
        function: ("cuMemcpyDtoH", "_v2"),
        linked: linked::cuMemcpyDtoH_v2,
        kind: 2,
        ends: [Pageable, Device],
        bytes: 1 << 18,
    },
    Copy {
        function: ("cuMemcpyDtoHAsync", "_v2"),
        linked: linked::cuMemcpyDtoHAsync_v2,
        kind: 2,
        ends: [Pinned, Device],
        bytes: 1 << 19,
    },
    Copy {
        function: ("cuMemcpyDtoD", "_v2"),
        linked: linked::cuMemcpyDtoD_v2,
        kind: 3,
        ends: [Device, Device],
        bytes: 1 << 20,
    },
    Copy {
        function: ("cuMemcpy", ""),
        linked: linked::cuMemcpy,
        kind: 4,
        ends: [Device, Pinned],
        bytes: 1 << 21,
    },
];

impl Copy {
    pub fn activity(&self) -> Activity {
        match self.ends {
            [Device, Device] => Activity::DEVICE_TO_DEVICE,
            [Device, _] => Activity::HOST_TO_DEVICE,
            _ => Activity::DEVICE_TO_HOST,
        }
    }
}

/// Takes the route, and prints the device's name or else what went wrong.
pub fn run(route: Route, data: &Path) -> ExitCode {
    let (line, status) = match take(route, data) {
        Ok(name) => (name, ExitCode::SUCCESS),
        Err(error) => (format!("{error:#}"), ExitCode::from(DECLINED)),
    };
    let _ = writeln!(std::io::stdout(), "\n{line}");
    status
}

fn take(route: Route, data: &Path) -> Result<String> {
    let driver = Library::open(&[DRIVER])?;
    let (mut device, mut name) = (0i32, [0u8; 256]);
    let (mut context, mut on_device, mut pinned) = (0usize, 0usize, 0usize);
    // SAFETY: each call has the arguments that `cuda.h` declares.
    unsafe {
        driver.find("cuInit")?.call(&[0])?;
        driver.find("cuDeviceGet")?.call(&[out(&mut device), 0])?;
        driver.find("cuDeviceGetName")?.call(&[out(&mut name), name.len(), device as usize])?;
        driver.find("cuDevicePrimaryCtxRetain")?.call(&[out(&mut context), device as usize])?;
        driver.find("cuCtxSetCurrent")?.call(&[context])?;
        driver.find("cuMemAlloc_v2")?.call(&[out(&mut on_device), 2 * BUFFER])?;
        driver.find("cuMemAllocHost_v2")?.call(&[out(&mut pinned), BUFFER])?;
    }
    let mut pageable = vec![0u8; BUFFER];
    let pageable = pageable.as_mut_ptr().expose_provenance();
    match route {
        Route::Device => {}
        Route::Cufile => read_file(data, on_device)?,
        _ => {
            for copy in &COPIES {
                let [to, from] = [0, 1].map(|end| match copy.ends[end] {
                    Pageable => pageable,
                    Pinned => pinned,
                    Device => on_device + end * BUFFER,
                });
                let (function, fourth) = function_for(route, driver, copy)?;
                // SAFETY: both ends have room. What follows is a kind if any, and the null stream.
                unsafe { function.call(&[to, from, copy.bytes, fourth, 0])? };
            }
            // SAFETY: it takes nothing.
            unsafe { driver.find("cuCtxSynchronize")?.call(&[])? };
        }
    }
    Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into())
}

/// The function that makes a copy by a route, and its fourth argument.
fn function_for(route: Route, driver: Library, copy: &Copy) -> Result<(Function, usize)> {
    let (name, suffix) = copy.function;
    let in_runtime = if name.ends_with("Async") { "cudaMemcpyAsync" } else { "cudaMemcpy" };
    Ok(match route {
        Route::Exported => {
            (Function::at(name, (copy.linked)().map_or(null_mut(), NonNull::as_ptr))?, 0)
        }
        Route::ProcAddress => (entry_point(driver, name)?, 0),
        Route::SharedRuntime | Route::StaticRuntime => {
            Library::open(&RUNTIMES)?;
            let address = match route {
                Route::StaticRuntime => interpose::find_next(&CString::new(in_runtime)?),
                _ if name.ends_with("Async") => linked::cudaMemcpyAsync(),
                _ => linked::cudaMemcpy(),
            };
            (Function::at(in_runtime, address.map_or(null_mut(), NonNull::as_ptr))?, copy.kind)
        }
        _ => (driver.find(&format!("{name}{suffix}"))?, 0),
    })
}

/// A function as the runtime finds it: through the `cuGetProcAddress` that the exported one gives.
fn entry_point(driver: Library, name: &str) -> Result<Function> {
    let mut version = 0i32;
    // SAFETY: it stores one integer.
    unsafe { driver.find("cuDriverGetVersion")?.call(&[out(&mut version)])? };
    let ask = |finder: Function, name: &str| {
        let (text, mut address) = (CString::new(name)?, null_mut());
        let arguments = [text.as_ptr().expose_provenance(), out(&mut address), version as usize];
        // SAFETY: these are its first arguments in both versions, and the others may be zero.
        unsafe { finder.call(&arguments)? };
        Function::at(name, address)
    };
    let exported = driver.find("cuGetProcAddress_v2").or_else(|_| driver.find("cuGetProcAddress"));
    ask(ask(exported?, "cuGetProcAddress")?, name)
}

fn read_file(folder: &Path, on_device: usize) -> Result<()> {
    /// `CU_FILE_HANDLE_TYPE_OPAQUE_FD`.
    const BY_DESCRIPTOR: usize = 1;
    let cufile = Library::open(&["libcufile.so.0"])?;
    // SAFETY: both are C strings. It is opened as libcufile opens it, and left to this process's
    // end.
    let modules = unsafe { libc::fopen(c"/proc/modules".as_ptr(), c"r".as_ptr()) };
    ensure!(
        !modules.is_null(),
        "/proc/modules cannot be opened, and libcufile would wait for it for ever"
    );
    let mut written = tempfile::NamedTempFile::new_in(folder)
        .context("cannot make a file to read; name another folder with --dir")?;
    written.write_all(&vec![1; READS * READ_SIZE]).context("cannot write the file to read")?;
    let direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(written.path());
    let file = direct.or_else(|_| File::open(written.path()))?;
    let (mut description, mut handle) = ([BY_DESCRIPTOR, file.as_raw_fd() as usize, 0], 0usize);
    // SAFETY: each call has the arguments that `cufile.h` declares, and the buffer has room.
    unsafe {
        cufile.find("cuFileDriverOpen")?.call(&[])?;
        let register = cufile.find("cuFileHandleRegister")?;
        register.call(&[out(&mut handle), out(&mut description)]).map_err(|error| {
            anyhow!(
                "{error}; libcufile refuses some file systems, and any disk that udev does not \
                 describe, as in most containers; name another folder with --dir"
            )
        })?;
        for offset in (0..READS).map(|index| index * READ_SIZE) {
            let read = cufile.find("cuFileRead")?.raw(&[handle, on_device, READ_SIZE, offset, 0]);
            ensure!(read == READ_SIZE as isize, "cuFileRead returned {read} of {READ_SIZE} bytes");
        }
        cufile.find("cuFileHandleDeregister")?.raw(&[handle]);
    }
    Ok(())
}
