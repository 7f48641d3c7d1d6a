//! Which way a branch usually goes. The compiler then lays a hook's usual path out in a straight
//! line, and saves registers only on the others.

/// Marks the path that it stands on as rare.
#[cold]
#[inline(always)]
pub fn rare() {
    // An empty branch would be dropped, and the hint with it.
    // SAFETY: it does nothing.
    unsafe { core::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

/// `condition`, which is rarely true.
#[inline(always)]
pub fn rarely(condition: bool) -> bool {
    if condition {
        rare();
    }
    condition
}

/// `condition`, which is usually true.
#[inline(always)]
pub fn usually(condition: bool) -> bool {
    !rarely(!condition)
}
