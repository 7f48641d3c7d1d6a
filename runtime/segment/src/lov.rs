//! The `lustre.lov` attribute, as `lustre_user.h` lays it out. It is always little-endian.

/// `struct lov_user_md_v1`, and `_v3`, which adds a pool's name.
const PLAIN: u64 = 0x0bd1_0bd0;
const POOLED: [u64; 2] = [0x0bd3_0bd0, 0x0bd5_0bd0];
/// `struct lov_comp_md_v1`.
const COMPOSITE: [u64; 2] = [0x0bd6_0bd0, 0x0bd8_0bd0];
const HEAD: usize = 32;
const POOL: usize = 16;
/// `struct lov_user_ost_data_v1`, which ends in its target's index.
const OBJECT: usize = 24;
/// `struct lov_comp_md_entry_v1`.
const ENTRY: usize = 48;
const INSTANTIATED: u64 = 0x10;
const ON_METADATA_SERVER: u64 = 0x100;
const RELEASED: u64 = 0x8000_0000;

fn number(bytes: &[u8], at: usize, len: usize) -> Option<u64> {
    Some(bytes.get(at..at + len)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// A component that has storage.
pub struct Component<'a> {
    /// Its start, end, stripe size, pattern, flags and mirror.
    pub fields: [u64; 6],
    /// The name of its pool, or nothing.
    pub pool: &'a [u8],
    objects: &'a [u8],
}

impl<'a> Component<'a> {
    fn of(plain: &'a [u8], [start, end, flags, mirror]: [u64; 4]) -> Option<Self> {
        let pool = match number(plain, 0, 4)? {
            PLAIN => &[],
            magic if POOLED.contains(&magic) => plain.get(HEAD..HEAD + POOL)?,
            _ => return None,
        };
        let pattern = number(plain, 4, 4).filter(|pattern| pattern & RELEASED == 0)?;
        let stripes = if pattern & ON_METADATA_SERVER == 0 { number(plain, 28, 2)? } else { 0 };
        Some(Component {
            fields: [start, end, number(plain, 24, 4)?, pattern, flags, mirror],
            objects: plain.get(HEAD + pool.len()..)?.get(..stripes as usize * OBJECT)?,
            pool: pool.split(|byte| !byte.is_ascii_graphic()).next()?,
        })
    }

    /// The indices of its targets.
    pub fn targets(&self) -> impl ExactSizeIterator<Item = u64> {
        self.objects.chunks_exact(OBJECT).map(|object| number(object, OBJECT - 4, 4).unwrap_or(0))
    }
}

fn entries(lov: &[u8]) -> Option<impl Iterator<Item = &[u8]> + Clone> {
    COMPOSITE.contains(&number(lov, 0, 4)?).then_some(())?;
    Some(lov.get(HEAD..)?.chunks_exact(ENTRY).take(number(lov, 14, 2)? as usize))
}

/// The components that have storage. One of another sort, or that is cut short, is left out.
pub fn components(lov: &[u8]) -> impl Iterator<Item = Component<'_>> {
    let component = |entry: &[u8]| {
        let flags = number(entry, 4, 4).filter(|flags| flags & INSTANTIATED != 0)?;
        let mirror = number(entry, 0, 4)? >> 16 & 0x7fff;
        let plain = lov.get(number(entry, 24, 4)? as usize..)?;
        let plain = plain.get(..number(entry, 28, 4)? as usize)?;
        Component::of(plain, [number(entry, 8, 8)?, number(entry, 16, 8)?, flags, mirror])
    };
    let whole = Component::of(lov, [0, u64::MAX, 0, 0]);
    whole.into_iter().chain(entries(lov).into_iter().flatten().filter_map(component))
}

/// Whether it has components that get their storage only once the file reaches them.
pub fn may_grow(lov: &[u8]) -> bool {
    let is_waiting = |entry| number(entry, 4, 4).is_some_and(|flags| flags & INSTANTIATED == 0);
    entries(lov).is_some_and(|mut entries| entries.any(is_waiting))
}
