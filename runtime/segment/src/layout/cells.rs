//! What a segment's objects are made of: relaxed integers, and links to each other.

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use sys::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use sys::hint::usually;
use zerocopy::FromBytes;

/// A type that may be laid over any bytes of a segment.
///
/// # Safety
/// Its integers must all be atomic, since other processes write them, and it must need no more than
/// 8-byte alignment.
pub unsafe trait Plain: FromBytes + Sync + 'static {}

macro_rules! cells {
    ($($name:ident $atomic:ident $int:ident,)*) => {$(
        /// A relaxed integer. Its updates are not atomic: it has one writer at a time.
        #[repr(transparent)]
        #[derive(Default, FromBytes)]
        pub struct $name(pub $atomic);

        impl $name {
            /// Its value.
            #[inline(always)]
            pub fn get(&self) -> $int {
                self.0.load(Relaxed)
            }

            /// Replaces its value.
            #[inline(always)]
            pub fn set(&self, value: $int) {
                self.0.store(value, Relaxed);
            }

            /// Adds to it.
            #[inline(always)]
            pub fn add(&self, amount: $int) {
                self.set(self.get().wrapping_add(amount));
            }

            /// Adds one unless it is full, and tells whether it did.
            #[inline(always)]
            pub fn count(&self) -> bool {
                let next = self.get().wrapping_add(1);
                if usually(next != 0) {
                    self.set(next);
                }
                next != 0
            }
        }
    )*};
}

cells! {
    U8 AtomicU8 u8,
    U16 AtomicU16 u16,
    U32 AtomicU32 u32,
    U64 AtomicU64 u64,
}

// SAFETY: it is one atomic integer.
unsafe impl Plain for U8 {}

/// Where a `T` lies: its chunk in the top byte, and its offset there in units of 8 bytes.
pub struct Ref<T>(pub NonZeroU32, PhantomData<fn() -> T>);

impl<T> Ref<T> {
    /// The place with this number; zero is none.
    #[inline(always)]
    pub fn new(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(|bits| Ref(bits, PhantomData))
    }

    /// The same place, as that of a `U`.
    #[inline(always)]
    pub fn cast<U>(self) -> Ref<U> {
        Ref(self.0, PhantomData)
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// A [`Ref`], or none. Each store to it is a release, which pairs with the load in [`Link::get`].
#[derive(FromBytes)]
#[repr(transparent)]
pub struct Link<T>(AtomicU32, PhantomData<fn() -> T>);

impl<T> Link<T> {
    /// Its target, with all that was written to that before it was published.
    #[inline(always)]
    pub fn get(&self) -> Option<Ref<T>> {
        Ref::new(self.0.load(Acquire))
    }

    /// Publishes `target` through a link that has one writer.
    #[inline]
    pub fn set(&self, target: Ref<T>) {
        self.0.store(target.0.get(), Release);
    }

    /// Publishes `target` if the link is still empty, and tells whether it was.
    pub fn claim(&self, target: Ref<T>) -> bool {
        self.0.compare_exchange(0, target.0.get(), AcqRel, Acquire).is_ok()
    }

    /// Empties it, and returns the target that it had.
    pub fn take(&self) -> Option<Ref<T>> {
        Ref::new(self.0.swap(0, AcqRel))
    }

    /// Puts `target`, whose own link is `next`, at the head of the list that this link starts.
    pub fn push(&self, target: Ref<T>, next: &Link<T>) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |head| {
            next.0.store(head, Relaxed);
            Some(target.0.get())
        });
    }
}
