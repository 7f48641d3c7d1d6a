//! Loading NVIDIA's and MPI's libraries, and calling their functions, all of which take and return
//! words.

use std::ffi::{CString, c_void};

use anyhow::{Result, bail, ensure};

/// A function that was found.
pub struct Function {
    name: String,
    address: *mut c_void,
}

impl Function {
    pub fn at(name: &str, address: *mut c_void) -> Result<Function> {
        ensure!(!address.is_null(), "{name} was not found");
        Ok(Function { name: name.into(), address })
    }

    /// Its result.
    ///
    /// # Safety
    /// The arguments must be what it takes.
    pub unsafe fn raw(&self, arguments: &[usize]) -> isize {
        type Any = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> isize;
        let [a, b, c, d, e] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: the caller's promise; a C function ignores the arguments beyond its own.
        unsafe { std::mem::transmute::<*mut c_void, Any>(self.address)(a, b, c, d, e) }
    }

    /// Calls one that returns an error number.
    ///
    /// # Safety
    /// As for [`Function::raw`].
    pub unsafe fn call(&self, arguments: &[usize]) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { self.raw(arguments) } as i32 {
            0 => Ok(()),
            error => bail!("{} failed with error {error}", self.name),
        }
    }
}

/// A loaded library. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    /// The program and its global libraries, in the order in which the loader links them.
    pub const GLOBAL: Library = Library(libc::RTLD_DEFAULT);

    /// The first of these that can be loaded.
    pub fn open(names: &[&str]) -> Result<Library> {
        for name in names {
            let name = CString::new(*name)?;
            // SAFETY: the name is a C string.
            let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
            if !handle.is_null() {
                return Ok(Library(handle));
            }
        }
        bail!("{} cannot be loaded; is its folder in LD_LIBRARY_PATH?", names.join(" or "))
    }

    /// A function, as a program's `dlsym` finds it.
    pub fn find(self, name: &str) -> Result<Function> {
        let text = CString::new(name)?;
        // SAFETY: the handle is valid, and the name is a C string.
        Function::at(name, unsafe { libc::dlsym(self.0, text.as_ptr()) })
    }
}

/// An argument through which a function stores its answer.
pub fn out<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}
