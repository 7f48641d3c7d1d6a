//! Variables that a program sets while it runs, as a loader of `.env` files does. They may hold
//! secrets.

use core::ffi::{CStr, c_char, c_int};

use interpose::hook;
use recorder::process::note_variable;

hook! {
    fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int {
        let result = real(name, value, overwrite);
        if result == 0 && !value.is_null() {
            note_variable(CStr::from_ptr(name).to_bytes(), CStr::from_ptr(value).to_bytes());
        }
        result
    }

    fn putenv(entry: *mut c_char) -> c_int {
        let result = real(entry);
        if result == 0 {
            let (name, value) = secrets::split_variable(CStr::from_ptr(entry).to_bytes());
            note_variable(name, value);
        }
        result
    }
}
