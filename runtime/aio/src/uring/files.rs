//! A ring's table of registered files.

use recorder::calls::request::Target;
use sys::peek::Reader;
use sys::registry::Registry;

use super::abi::REGISTER_FILES_SKIP;

static SLOTS: Registry<(u64, Target)> = Registry::new();

/// The table of the ring with this id. A slot stays with its file when the descriptor is closed.
#[derive(Clone, Copy)]
pub struct Slots(pub u64);

impl Slots {
    fn key(self, slot: u32) -> u64 {
        self.0.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ u64::from(slot)
    }

    pub fn get(self, slot: u32) -> Target {
        let entry = SLOTS.entries(self.key(slot)).find(|entry| entry.value.0 == self.0);
        entry.map_or(Target::Unknown, |entry| entry.value.1)
    }

    pub fn set(self, slot: u32, target: Target) {
        let old = SLOTS.entries(self.key(slot)).filter(|entry| entry.value.0 == self.0);
        old.for_each(|entry| _ = entry.take());
        if !matches!(target, Target::Unknown) {
            SLOTS.insert(self.key(slot), (self.0, target));
        }
    }

    /// Fills `count` slots from `first` on, from the array of descriptors at `address`.
    pub fn update(self, first: u32, address: u64, count: u32) {
        for (index, fd) in (0..count).zip(Reader::default().array::<i32>(address as usize)) {
            match fd {
                REGISTER_FILES_SKIP => {}
                -1 => self.set(first.wrapping_add(index), Target::Unknown),
                fd => self.set(first.wrapping_add(index), Target::of_descriptor(fd)),
            }
        }
    }

    pub fn clear(self) {
        SLOTS.all().filter(|entry| entry.value.0 == self.0).for_each(|entry| _ = entry.take());
    }
}
