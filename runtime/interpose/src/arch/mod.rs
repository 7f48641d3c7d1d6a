//! All of this crate's assembly, and what else differs between processors. Each has a file, and
//! both files define the same names. The `asm_*!` macros are templates for naked functions.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

/// Defines `fn $function(number: usize) -> *mut c_void`, the address of one of `$count` stubs. Each
/// jumps to `$enter` with its number.
macro_rules! stubs {
    ($function:ident, $symbol:ident, $count:expr, $enter:path) => {
        core::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($symbol), ",\"ax\",@progbits"),
            ".balign {size}",
            concat!(".globl ", stringify!($symbol), "; .hidden ", stringify!($symbol)),
            concat!(stringify!($symbol), ":"),
            ".cfi_startproc",
            ".set iolens_stub, 0",
            ".rept {count}",
            $crate::asm_stub!(),
            ".balign {size}",
            ".set iolens_stub, iolens_stub + 1",
            ".endr",
            ".cfi_endproc",
            ".popsection",
            size = const $crate::arch::STUB_SIZE,
            count = const $count,
            enter = sym $enter,
        );

        fn $function(number: usize) -> *mut core::ffi::c_void {
            unsafe extern "C" {
                fn $symbol();
            }
            ($symbol as *mut core::ffi::c_void).wrapping_byte_add(number * $crate::arch::STUB_SIZE)
        }
    };
}
pub(crate) use stubs;

/// The bytes from one stub to the next.
pub const STUB_SIZE: usize = 16;
