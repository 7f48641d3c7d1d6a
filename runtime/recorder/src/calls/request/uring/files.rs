//! The files that a ring's requests name: by descriptor, by path, or by a slot of the ring's table.

use core::ffi::c_int;

use logfile::Layer;
use segment::layout::{EXAMINED, SPECIAL, rule};
use segment::names::Grow;
use sys::attributes;
use sys::registry::Registry;

use super::abi::REGISTER_FILES_SKIP;
use crate::calls::Call;
use crate::calls::path::{Facts, Seen};
use crate::calls::request::peek::{self, Reader};
use crate::shard::Shard;

/// What a request is on.
#[derive(Clone, Copy)]
pub enum Target {
    /// A file whose calls are counted.
    File(Call),
    /// A socket or the like, or nothing.
    Other,
    /// There is no telling.
    Unknown,
}

static SLOTS: Registry<(u64, Target)> = Registry::new();

impl Target {
    pub fn of_descriptor(fd: c_int) -> Target {
        Call::on(fd, Layer::POSIX).map_or(Target::Other, Target::File)
    }

    /// What an open of the path at `address` will give.
    pub fn of_path(folder: c_int, address: u64) -> Target {
        let find = || {
            // SAFETY: the job keeps a path until it is submitted.
            let path = unsafe { peek::path(address as usize) }.filter(|path| !path.is_empty())?;
            let shard = Shard::current()?.enter();
            let place = shard.place_of(folder, path.to_bytes(), Grow::IfRoom, Seen::Nothing)?;
            let place = shard.names().links().target(place).unwrap_or(place);
            let (rules, node) = (shard.names().rules(place), shard.names().node(place));
            if rules & rule::ALIAS != 0 {
                return None;
            }
            let kind = match node {
                _ if rules & rule::EXCLUDED != 0 => None,
                Some(node) if node.block.get() & EXAMINED != 0 => Some(node.kind.get()),
                _ => examine(folder, path).map(|facts| {
                    node.inspect(|node| facts.note_in(node));
                    facts.kind()
                }),
            };
            let file = Call::detached(&shard, Layer::POSIX, place);
            Some(if kind == Some(SPECIAL) { Target::Other } else { Target::File(file) })
        };
        find().unwrap_or(Target::Unknown)
    }
}

fn examine(folder: c_int, path: &core::ffi::CStr) -> Option<Facts> {
    attributes::behind(folder, path).ok().as_ref().map(Facts::from)
}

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
