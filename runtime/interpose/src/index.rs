//! Finding a name's route in a time that does not depend on their number. The index is made at
//! compile time.

use core::ffi::CStr;

use crate::route::{Initial, Initials, Route, Table};

const CELLS: usize = 4096;
/// A cell holds a table's place above these bits, and in them one more than a route's row.
const ROW_BITS: u32 = 11;

/// A hash table of routes, with linear probing.
pub struct Index {
    /// There are at most 32.
    pub(crate) tables: &'static [&'static Table],
    pub(crate) initials: Initials,
    /// A bit for each table that has a family of further names.
    families: u32,
    cells: [u16; CELLS],
}

/// A name's last eight bytes, or all if it has fewer. With its whole words, that covers all of it.
#[inline(always)]
const fn tail(text: &[u8]) -> u64 {
    match (text.last_chunk(), text.first_chunk(), text.last_chunk()) {
        (Some(word), ..) => u64::from_le_bytes(*word),
        (_, Some(low), Some(high)) => {
            u32::from_le_bytes(*low) as u64 | (u32::from_le_bytes(*high) as u64) << 32
        }
        _ if text.is_empty() => 0,
        _ => u32::from_le_bytes([text[0], text[text.len() / 2], text[text.len() - 1], 0]) as u64,
    }
}

#[inline(always)]
const fn first_cell(mut text: &[u8]) -> usize {
    let mut hash = tail(text);
    while let Some((word, rest)) = text.split_first_chunk() {
        (hash, text) = (hash.rotate_left(23).wrapping_add(u64::from_le_bytes(*word)), rest);
    }
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CELLS.ilog2())) as usize
}

/// As `==`, but without a call of `memcmp`, which another preload may be looking up.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    let mut words = one.as_chunks().0.iter().zip(other.as_chunks().0);
    one.len() == other.len()
        && tail(one) == tail(other)
        && words.all(|(one, other)| u64::from_ne_bytes(*one) == u64::from_ne_bytes(*other))
}

impl Index {
    /// The index of these tables. Of two routes for one name, the earlier comes first.
    pub const fn new(tables: &'static [&'static Table]) -> Index {
        let mut index = Index { tables, initials: Initials::NONE, families: 0, cells: [0; CELLS] };
        let (mut place, mut count) = (0, 0);
        assert!(tables.len() <= 1 << (u16::BITS - ROW_BITS));
        while place < tables.len() {
            let (routes, mut row) = (tables[place].routes, 0);
            index.families |= (tables[place].family.is_some() as u32) << place;
            count += routes.len();
            assert!(
                routes.len() < 1 << ROW_BITS && count <= CELLS * 2 / 3,
                "the index is too small"
            );
            while row < routes.len() {
                let name = routes[row].name;
                // SAFETY: a name is a C string.
                index.initials.add(unsafe { Initial::of(name.as_ptr()) });
                let mut at = first_cell(name.to_bytes());
                while index.cells[at] != 0 {
                    at = (at + 1) % CELLS;
                }
                row += 1;
                index.cells[at] = (place << ROW_BITS | row) as u16;
            }
            place += 1;
        }
        index
    }

    /// The route of a name, and its table, among those whose bit is set in `wanted`.
    #[inline(always)]
    pub(crate) fn find(&self, name: &CStr, wanted: u32) -> Option<(&Table, &'static Route)> {
        self.find_row(name.to_bytes(), wanted).or_else(|| {
            let mut left = self.families & wanted;
            while let Some(&table) = self.tables.get(left.trailing_zeros() as usize) {
                if let Some(route) = table.route_in_family(name) {
                    return Some((table, route));
                }
                left &= left - 1;
            }
            None
        })
    }

    #[inline(always)]
    fn find_row(&self, name: &[u8], wanted: u32) -> Option<(&Table, &'static Route)> {
        let mut at = first_cell(name);
        loop {
            let cell = usize::from(self.cells[at % CELLS]).checked_sub(1)?;
            let (place, row) = (cell >> ROW_BITS, cell % (1 << ROW_BITS));
            let table = *self.tables.get(place)?;
            let route = table.routes.get(row)?;
            if is_same(route.name.to_bytes(), name) && wanted >> place & 1 != 0 {
                return Some((table, route));
            }
            at += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routes;

    static ONE: Table =
        routes! { "ab" "abc" "open" "H5Dread" "cuMemcpy" "cuMemcpyHtoD_v2" => |_| 0, };
    static OTHER: Table = routes! { "open" "ncmpi_put_vara_float_all" => |_| 0, };
    static INDEX: Index = Index::new(&[&ONE, &OTHER]);

    #[test]
    fn a_name_is_found_only_whole_and_in_a_wanted_table() {
        for (bit, table) in [(1, &ONE), (2, &OTHER)] {
            for route in table.routes {
                let name = route.name.to_bytes();
                assert!(core::ptr::eq(INDEX.find_row(name, bit).unwrap().1, route));
                assert!(INDEX.find_row(name, 0).is_none());
                for at in 0..name.len() {
                    let mut other = name.to_vec();
                    other[at] = b'?';
                    assert!(!is_same(name, &other) && INDEX.find_row(&other, 3).is_none());
                }
            }
        }
        assert!(core::ptr::eq(INDEX.find_row(b"open", 3).unwrap().0, &ONE));
        assert!(INDEX.find_row(b"", 3).is_none());
    }
}
