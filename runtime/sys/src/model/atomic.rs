//! Atomics with the layout of `core`'s, so that they may lie in zeroed or mapped memory, whose
//! operations go to `loom` while threads race. The memory itself follows the latest store.

use core::ptr;
use core::sync::atomic as real;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
pub use core::sync::atomic::{Ordering, compiler_fence};

use super::memory::{self, is_racing};

/// As `core`'s.
pub fn fence(order: Ordering) {
    if is_racing() { loom::sync::atomic::fence(order) } else { real::fence(order) }
}

/// `loom` takes a `SeqCst` access for a weaker one, but knows `SeqCst` fences.
fn in_order<T>(order: Ordering, access: impl FnOnce() -> T) -> T {
    if order == SeqCst {
        fence(SeqCst);
    }
    let result = access();
    if order == SeqCst {
        fence(SeqCst);
    }
    result
}

macro_rules! atomic {
    ($name:ident $(<$t:ident>)?, $zerocopy:ident, $value:ty, $to_bits:expr, $from_bits:expr) => {
        /// As `core`'s.
        #[derive(zerocopy::$zerocopy)]
        #[repr(transparent)]
        pub struct $name$(<$t>)?(real::$name$(<$t>)?);

        impl$(<$t>)? Default for $name$(<$t>)? {
            fn default() -> Self {
                Self(Default::default())
            }
        }

        #[allow(missing_docs)]
        impl$(<$t>)? $name$(<$t>)? {
            pub const fn new(value: $value) -> Self {
                Self(real::$name::new(value))
            }

            fn twin(&self) -> Option<memory::Twin> {
                let address = ptr::from_ref(self).expose_provenance();
                memory::twin(address, size_of::<Self>(), $to_bits(self.0.load(Relaxed)))
            }

            pub fn load(&self, order: Ordering) -> $value {
                let Some(twin) = self.twin() else { return self.0.load(order) };
                $from_bits(in_order(order, || twin.load(order)))
            }

            pub fn store(&self, value: $value, order: Ordering) {
                let Some(twin) = self.twin() else { return self.0.store(value, order) };
                in_order(order, || {
                    twin.store($to_bits(value), order);
                    self.0.store(value, Relaxed);
                });
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let Some(twin) = self.twin() else {
                    return self.0.compare_exchange(old, new, success, failure);
                };
                in_order(success, || {
                    let found = twin.exchange($to_bits(old), $to_bits(new), success, failure);
                    found.inspect(|_| self.0.store(new, Relaxed)).map($from_bits).map_err($from_bits)
                })
            }

            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                next: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.update_from(self.load(failure), success, failure, next)
            }

            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                self.modify(order, |_| value)
            }

            /// One indivisible step, so it starts from the latest value and not from a stale one.
            fn modify(&self, order: Ordering, next: impl Fn($value) -> $value) -> $value {
                let (Ok(old) | Err(old)) =
                    self.update_from(self.0.load(Relaxed), order, Relaxed, |old| Some(next(old)));
                old
            }

            fn update_from(
                &self,
                mut old: $value,
                success: Ordering,
                failure: Ordering,
                mut next: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                loop {
                    match self.compare_exchange(old, next(old).ok_or(old)?, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
            }
        }
    };
}

macro_rules! integers {
    ($($name:ident $int:ident,)*) => {$(
        atomic!($name, FromBytes, $int, |value: $int| value as u64, |bits: u64| bits as $int);

        #[allow(missing_docs)]
        impl $name {
            pub fn fetch_add(&self, amount: $int, order: Ordering) -> $int {
                self.modify(order, |old| old.wrapping_add(amount))
            }

            pub fn fetch_sub(&self, amount: $int, order: Ordering) -> $int {
                self.modify(order, |old| old.wrapping_sub(amount))
            }

            pub fn fetch_max(&self, value: $int, order: Ordering) -> $int {
                self.modify(order, |old| old.max(value))
            }

            pub fn fetch_min(&self, value: $int, order: Ordering) -> $int {
                self.modify(order, |old| old.min(value))
            }

            pub fn fetch_or(&self, bits: $int, order: Ordering) -> $int {
                self.modify(order, |old| old | bits)
            }

            pub fn fetch_and(&self, bits: $int, order: Ordering) -> $int {
                self.modify(order, |old| old & bits)
            }
        }
    )*};
}

integers! {
    AtomicU8 u8,
    AtomicU16 u16,
    AtomicU32 u32,
    AtomicI32 i32,
    AtomicU64 u64,
    AtomicUsize usize,
}

atomic!(AtomicBool, FromZeros, bool, u64::from, |bits: u64| bits != 0);
atomic!(
    AtomicPtr<T>,
    FromZeros,
    *mut T,
    |value: *mut T| value.expose_provenance() as u64,
    |bits: u64| { ptr::with_exposed_provenance_mut(bits as usize) }
);
