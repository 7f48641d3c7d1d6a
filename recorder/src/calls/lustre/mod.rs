//! Files' layouts on Lustre. The client has a file's layout once it is open, and hands it out as an
//! extended attribute. That is also how Lustre is told from other file systems: `statfs` would ask
//! every server, and wait for one that is down.

mod lov;

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use crate::lane::Busy;
use crate::segment::layout::{LAYOUT, Node, Ref, Text, U8, rule};
use crate::segment::names::Place;
use crate::segment::tally::{Writer, extra};
use crate::sys::kernel::fs;
use crate::sys::kernel::io::Errno;
use crate::sys::{self, memory};

/// `XATTR_SIZE_MAX`.
const LARGEST: usize = 64 << 10;
/// Other file systems may say that a file has no such attribute, as Lustre does of a file that has
/// no layout yet. One that says so this often, and never has one, is not Lustre.
const DOUBTS: u8 = 8;
const LUSTRE: u8 = u8::MAX;

/// The devices that were seen, each as one more than its number, with its doubts or [`LUSTRE`]. Of a
/// file on any further one, the layout is always asked for.
static DEVICES: [(AtomicU64, AtomicU8); 15] = [const { (AtomicU64::new(0), AtomicU8::new(0)) }; 15];

fn is_ruled_out(index: usize) -> bool {
    DEVICES.get(index).is_some_and(|(_, verdict)| verdict.load(Relaxed) == DOUBTS)
}

/// Notes that a regular file's layout is wanted, unless its device is known not to be Lustre.
pub(super) fn note_file(node: &Node, device: u64) {
    let key = device.wrapping_add(1);
    let is_its = |slot: &AtomicU64| match slot.load(Relaxed) {
        0 => slot.compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|other| other == key),
        other => other == key,
    };
    let index = DEVICES.iter().position(|(slot, _)| is_its(slot)).unwrap_or(DEVICES.len());
    if !is_ruled_out(index) {
        let bits = rule::LAYOUT_WANTED | (index as u8) << rule::DEVICE.trailing_zeros();
        node.flags.set(node.flags.get() & !rule::DEVICE | bits);
    }
}

impl Busy {
    /// Reads the layout of the file at `place`, which is open as `fd`, into its record.
    #[cold]
    #[inline(never)]
    pub(super) fn read_layout(&self, fd: c_int, place: Place, record: Writer<'_>) -> Option<()> {
        let (fd, node) = (sys::borrow(fd)?, self.names().node(place)?);
        let ask = |buffer: &mut [u8]| {
            let len = fs::fgetxattr(fd, c"lustre.lov", &mut *buffer)?;
            keep(record, &buffer[..len]);
            Ok(lov::may_grow(&buffer[..len]))
        };
        let index = usize::from(node.flags.get() >> rule::DEVICE.trailing_zeros());
        let answer = match (!is_ruled_out(index)).then(|| self.with_scratch(ask)) {
            Some(Err(Errno::RANGE)) => with_room(ask)?,
            other => other.unwrap_or(Err(Errno::NOTSUP)),
        };
        let next = |known| match answer {
            _ if known == LUSTRE || known == DOUBTS => None,
            Ok(_) => Some(LUSTRE),
            Err(Errno::NOTSUP) => Some(DOUBTS),
            Err(_) => Some(known + 1),
        };
        let verdict = DEVICES.get(index).map(|(_, of)| of.fetch_update(Relaxed, Relaxed, next));
        let may_come = answer == Err(Errno::NODATA) && verdict.is_some();
        if !answer.unwrap_or(may_come) {
            node.flags.set(node.flags.get() & !rule::LAYOUT_WANTED);
        }
        Some(())
    }
}

/// For a file of several hundred stripes.
fn with_room<T>(work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
    let room = memory::map(LARGEST)?.as_ptr();
    // SAFETY: the mapping is new and this large, and nothing refers to it after `work`.
    unsafe {
        let result = work(core::slice::from_raw_parts_mut(room, LARGEST));
        memory::unmap(room, LARGEST);
        Some(result)
    }
}

/// Hands `put` the bytes that postcard makes of the layout's `logfile::Component`s.
fn encode(lov: &[u8], mut put: impl FnMut(u8)) {
    let mut number = |mut value: u64| {
        while value >= 0x80 {
            put(value as u8 | 0x80);
            value >>= 7;
        }
        put(value as u8);
    };
    number(lov::components(lov).count() as u64);
    for component in lov::components(lov) {
        component.fields.into_iter().for_each(&mut number);
        number(component.pool.len() as u64);
        component.pool.iter().for_each(|&letter| number(letter.into()));
        number(component.targets().len() as u64);
        component.targets().for_each(&mut number);
    }
}

/// Puts a layout in the place of the record's last, if it differs and there is room.
fn keep(Writer { arena, slab, tally }: Writer<'_>, lov: &[u8]) -> Option<()> {
    lov::components(lov).next().filter(|_| arena.room().folders)?;
    let link = extra(arena, slab, &tally.extras, LAYOUT)?;
    let known = Ref::new(link.get() as u32).and_then(|at| arena.text(at)).unwrap_or_default();
    let (mut len, mut differs) = (0, false);
    encode(lov, |byte| {
        differs |= known.get(len) != Some(&byte);
        len += 1;
    });
    differs.then_some(())?;
    let (at, text) = slab.take::<Text>(arena, len)?;
    let mut cells =
        arena.slice(at.cast::<U8>(), size_of::<Text>() + len)?[size_of::<Text>()..].iter();
    encode(lov, |byte| _ = cells.next().map(|cell| cell.set(byte)));
    text.len.set(len as u32);
    // Release pairs with the load in `tally::extras`.
    link.0.store(at.0.get().into(), Release);
    Some(())
}
