//! Files' layouts on Lustre. The client has a file's layout once it is open, and hands it out as an
//! extended attribute. That is also how Lustre is told from local file systems: `statfs` would ask
//! every server, and wait for one that is down. Other remote ones might pass the question on to their
//! server, and so are never asked.

use segment::lov;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use logfile::Kind;
use once_cell::race::OnceBox;
use segment::layout::{LAYOUT, Node, Ref, rule};
use segment::names::Place;
use segment::tally::{Writer, extra};
use sys::attributes::{self, Storage};
use sys::kernel::fs::{self, Access};
use sys::kernel::io::Errno;
use sys::{isolated, memory};

use crate::shard::Busy;

/// `XATTR_SIZE_MAX`.
const LARGEST: usize = 64 << 10;
/// Other file systems may say that a file has no such attribute, as Lustre does of a file that has
/// no layout yet. One that says so this often, and never has one, is not Lustre.
const DOUBTS: u8 = UNDOUBTED + 8;
const UNDOUBTED: u8 = 1;
/// Not even the device's sort of storage is known.
const UNSEEN: u8 = 0;
const LUSTRE: u8 = u8::MAX;

/// The devices that were seen, each with its doubts or [`LUSTRE`]. Of a
/// file on any further one, or whose device is not known, the mount table tells.
static DEVICES: [(AtomicU64, AtomicU8); 15] = [const { (AtomicU64::new(0), AtomicU8::new(0)) }; 15];

fn is_ruled_out(index: usize) -> bool {
    DEVICES.get(index).is_some_and(|(_, verdict)| verdict.load(Relaxed) == DOUBTS)
}

/// Notes that a regular file's layout is wanted, unless its device is known not to be Lustre.
pub(super) fn note_file(node: &Node, device: u64, storage: Option<Storage>) {
    let is_its = |slot: &AtomicU64| match slot.load(Relaxed) {
        _ if device == 0 => false,
        0 => slot.compare_exchange(0, device, Relaxed, Relaxed).err().is_none_or(|it| it == device),
        other => other == device,
    };
    let index = DEVICES.iter().position(|(slot, _)| is_its(slot)).unwrap_or(DEVICES.len());
    judge(index, storage.or((!attributes::is_anonymous(device)).then_some(Storage::Locking)));
    if !is_ruled_out(index) {
        let bits = rule::LOOK_WANTED | (index as u8) << rule::DEVICE.trailing_zeros();
        node.flags.set(node.flags.get() & !rule::DEVICE | bits);
    }
}

/// Gives a device its first verdict.
fn judge(index: usize, storage: Option<Storage>) -> Option<()> {
    let (verdict, storage) = (&DEVICES.get(index)?.1, storage?);
    let first = if storage == Storage::Remote { DOUBTS } else { UNDOUBTED };
    (verdict.load(Relaxed) == UNSEEN).then(|| verdict.store(first, Relaxed))
}

/// Lustre's mount points, each with a slash at its end.
fn mount_points() -> Option<&'static [Vec<u8>]> {
    static FOUND: OnceBox<Vec<Vec<u8>>> = OnceBox::new();
    let find = || {
        let has_client = fs::access(c"/proc/fs/lustre", Access::EXISTS).is_ok();
        let mounts = has_client.then(job::mounts).into_iter().flatten();
        Box::new(
            mounts
                .filter(|it| it.fs_type == "lustre")
                .map(|it| [it.path, b"/".into()].concat())
                .collect(),
        )
    };
    FOUND.get().or_else(|| isolated::run(|| FOUND.get_or_init(find))).map(Vec::as_slice)
}

impl Busy {
    /// Whether `fd`, on the device with this index, may be asked for its layout.
    fn may_be_lustre(&self, fd: c_int, index: usize) -> Option<bool> {
        if let Some((_, verdict)) = DEVICES.get(index) {
            if verdict.load(Relaxed) == UNSEEN {
                judge(index, attributes::of(fd).ok()?.storage.or(Some(Storage::Remote)));
            }
            return Some(!is_ruled_out(index));
        }
        let points = mount_points().filter(|points| !points.is_empty())?;
        self.with_scratch(|buffer| {
            attributes::name(fd, buffer).map(|name| points.iter().any(|it| name.starts_with(it)))
        })
    }

    /// Reads the layout of the file at `place`, which is open as `fd`, into its record.
    #[cold]
    #[inline(never)]
    pub(super) fn read_layout(&self, fd: c_int, place: Place, record: Writer<'_>) -> Option<()> {
        let (file, node) = (sys::borrow(fd)?, self.names().node(place)?);
        let ask = |buffer: &mut [u8]| {
            let len = fs::fgetxattr(file, c"lustre.lov", &mut *buffer)?;
            keep(record, &buffer[..len]);
            Ok(lov::may_grow(&buffer[..len]))
        };
        let index = usize::from(node.flags.get() >> rule::DEVICE.trailing_zeros());
        let is_file = node.kind.get() == Kind::FILE.0;
        if !is_file || self.may_be_lustre(fd, index) != Some(true) {
            node.flags.set(node.flags.get() & !rule::LOOK_WANTED);
            return None;
        }
        let answer = match self.with_scratch(ask) {
            Err(Errno::RANGE) => with_room(ask)?,
            other => other,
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
            node.flags.set(node.flags.get() & !rule::LOOK_WANTED);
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
    let at = slab.text(arena, len, |put| encode(lov, put))?;
    // Release pairs with the load in `tally::extras`.
    link.0.store(at.0.get().into(), Release);
    Some(())
}
