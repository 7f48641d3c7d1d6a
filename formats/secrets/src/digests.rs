//! Values that are known to be secrets, kept as hashes. Other processes must be able to mask them,
//! and the spool that they travel in can outlive the job.

use alloc::vec::Vec;

use xxhash_rust::xxh3::xxh3_64;

use crate::scan::Scan;

/// One value, never zero. From the lowest bit: a hash of its last [`TAIL`] bytes, its length,
/// whether it counts only as a whole word, and a hash of all of it.
pub type Digest = u64;

const TAIL: usize = 4;
const TAIL_BITS: u32 = 10;
const LENGTH_BITS: u32 = 12;
const WHOLE_WORD: Digest = 1 << (TAIL_BITS + LENGTH_BITS);
/// The most bytes that one digest stands for.
pub const LONGEST: usize = (1 << LENGTH_BITS) - 1;
/// A part of a value, or a word, that is shorter than this may be in any text by chance.
const SIGNIFICANT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    all: Vec<Digest>,
    /// A bit for the hash of each one's tail, so that a text takes one test a byte.
    tails: [u64; (1 << TAIL_BITS) / 64],
}

#[inline(always)]
fn tail_hash(tail: [u8; TAIL]) -> usize {
    (u32::from_le_bytes(tail).wrapping_mul(0x9e37_79b1) >> (32 - TAIL_BITS)) as usize
}

fn digest(value: &[u8]) -> Option<Digest> {
    let is_word = value.len() < SIGNIFICANT
        && (value.iter().all(u8::is_ascii_lowercase) || value.iter().all(u8::is_ascii_digit));
    let head = tail_hash(*value.last_chunk()?) | value.len() << TAIL_BITS;
    Some(
        head as u64 | if is_word { WHOLE_WORD } else { 0 } | xxh3_64(value) & !(2 * WHOLE_WORD - 1),
    )
}

impl Digests {
    pub fn all(&self) -> &[Digest] {
        &self.all
    }

    pub fn add(&mut self, digest: Digest) {
        if digest != 0 && !self.all.contains(&digest) {
            let tail = digest as usize % (1 << TAIL_BITS);
            self.tails[tail / 64] |= 1 << (tail % 64);
            self.all.push(digest);
        }
    }

    /// Adds a value, and the forms that it takes in a path and in a URL.
    #[cold]
    pub fn add_value(&mut self, value: &[u8]) {
        let mut add = |value: &[u8]| {
            // The last piece overlaps the one before, so that it is not too short.
            let last = &value[value.len().saturating_sub(LONGEST)..];
            value
                .chunks_exact(LONGEST)
                .chain([last])
                .filter_map(digest)
                .for_each(|it| self.add(it));
        };
        add(value);
        if value.iter().all(|&byte| is_unreserved(byte)) {
            return;
        }
        add(&percent_encoded(value));
        // A document, such as a service account in JSON, has ordinary words in it.
        if value.iter().any(|byte| b"{\n".contains(byte)) {
            return;
        }
        // A path has no `//`, and each of its folders may have a record.
        let components: Vec<_> =
            value.split(|&byte| byte == b'/').filter(|it| !it.is_empty()).collect();
        add(&components.join(&b'/'));
        // The second half of `Bearer TOKEN` or `user:password` may stand alone.
        let last = value.rsplit(|byte| b" :".contains(byte)).next();
        components.into_iter().chain(last).filter(|part| part.len() >= SIGNIFICANT).for_each(add);
    }

    /// Marks the values that end at `from` or later.
    #[inline]
    pub fn find(&self, scan: &mut Scan, from: usize) {
        if self.all.is_empty() {
            return;
        }
        let (text, first) = (scan.text, from.saturating_sub(TAIL));
        for (start, window) in (first..).zip(text[first..].windows(TAIL)) {
            let tail = tail_hash([window[0], window[1], window[2], window[3]]);
            if self.tails[tail / 64] >> (tail % 64) & 1 != 0 {
                self.find_ending(scan, start + TAIL, tail);
            }
        }
    }

    #[cold]
    fn find_ending(&self, scan: &mut Scan, end: usize, tail: usize) {
        for &known in self.all.iter().filter(|&&it| it as usize % (1 << TAIL_BITS) == tail) {
            let Some(start) = end.checked_sub((known >> TAIL_BITS) as usize & LONGEST) else {
                continue;
            };
            let is_inside_word = scan.before(start).is_ascii_alphanumeric()
                || scan.byte(end).is_ascii_alphanumeric();
            if digest(&scan.text[start..end]) == Some(known)
                && (known & WHOLE_WORD == 0 || !is_inside_word)
            {
                scan.mark(start..end);
            }
        }
    }
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

fn percent_encoded(value: &[u8]) -> Vec<u8> {
    let (mut encoded, digit) = (Vec::new(), |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)]);
    for &byte in value {
        if is_unreserved(byte) {
            encoded.push(byte);
        } else {
            encoded.extend([b'%', digit(byte >> 4), digit(byte & 15)]);
        }
    }
    encoded
}
