//! The encoding inside sections: postcard, and postcard's varints by hand where rows are many.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt;

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Error;

pub const MALFORMED: Error = Error::Damaged("a section does not decode");

#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The bytes of the longest varint.
pub const LONGEST: usize = 10;

/// Writes a varint at the start of `room`, and returns its length.
#[inline(always)]
pub fn put_into(room: &mut [u8; LONGEST], mut value: u64) -> usize {
    let mut len = 0;
    while value >= 0x80 && len < LONGEST - 1 {
        room[len] = value as u8 | 0x80;
        (value, len) = (value >> 7, len + 1);
    }
    room[len] = value as u8;
    len + 1
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_value(out: &mut Vec<u8>, value: &impl Serialize) {
    *out = postcard::to_extend(value, core::mem::take(out)).expect("a Vec accepts every value");
}

#[inline(always)]
pub fn take(input: &mut &[u8]) -> Result<u64, Error> {
    if let [byte @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*byte));
    }
    let Some(word) = input.first_chunk().copied().map(u64::from_le_bytes) else {
        return take_bytewise(input);
    };
    // Times differ in length from row to row, so a loop over their bytes would be mispredicted.
    let ends = !word & 0x8080_8080_8080_8080;
    if ends == 0 {
        return take_bytewise(input);
    }
    *input = &input[ends.trailing_zeros() as usize / 8 + 1..];
    let bits = word & (ends ^ (ends - 1));
    let bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
    let bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
    Ok(bits & 0x0fff_ffff | (bits & 0x0fff_ffff_0000_0000) >> 4)
}

#[inline(always)]
fn take_bytewise(input: &mut &[u8]) -> Result<u64, Error> {
    /// It gets a copy, so that the caller's input can stay in registers.
    #[inline(never)]
    fn value_and_length(input: &[u8]) -> Option<(u64, usize)> {
        let mut value = 0;
        for (index, &byte) in input.iter().take(LONGEST).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some((value, index + 1));
            }
        }
        None
    }
    let (value, len) = value_and_length(input).ok_or(MALFORMED)?;
    *input = &input[len..];
    Ok(value)
}

#[inline]
pub fn take_as<T: TryFrom<u64>>(input: &mut &[u8]) -> Result<T, Error> {
    take(input)?.try_into().map_err(|_| MALFORMED)
}

#[inline]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let len: usize = take_as(input)?;
    input.split_off(..len).ok_or(MALFORMED)
}

#[inline]
pub fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Error> {
    let (array, rest) = input.split_first_chunk().ok_or(MALFORMED)?;
    *input = rest;
    Ok(*array)
}

pub fn take_value<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, Error> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(|_| MALFORMED)?;
    *input = rest;
    Ok(value)
}

/// Decodes a list of at most `MOST` items. An item may take one byte here and dozens in memory.
pub fn at_most<'de, const MOST: usize, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct List<const MOST: usize, T>(Vec<T>);
    impl<'de, const MOST: usize, T: Deserialize<'de>> Visitor<'de> for List<MOST, T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("a short list")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == MOST {
                    return Err(serde::de::Error::invalid_length(MOST + 1, &self));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    input.deserialize_seq(List::<MOST, T>(Vec::new()))
}

/// Decodes a field at the end of a section, which the logs of earlier releases lack.
pub fn if_present<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(input).unwrap_or_default())
}

/// The zigzag distance of `value` from `from`.
#[inline]
pub fn step(from: u64, value: u64) -> u64 {
    let step = value.wrapping_sub(from) as i64;
    ((step << 1) ^ (step >> 63)) as u64
}

/// Writes `value` as that distance.
#[inline]
pub fn put_step(out: &mut Vec<u8>, from: u64, value: u64) {
    put(out, step(from, value));
}

#[inline(always)]
pub fn take_step(input: &mut &[u8], from: u64) -> Result<u64, Error> {
    let zigzag = take(input)?;
    Ok(from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
}

pub fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// What a row takes over from the rows before it in its block.
#[derive(Default)]
pub struct Context {
    name: Vec<u8>,
    pub(crate) time: u64,
    /// Whether the rows are dense, and what they have shown so far.
    pub(crate) is_dense: bool,
    model: Option<Box<dyn Any + Send + Sync>>,
}

impl Context {
    pub(crate) fn new(is_dense: bool) -> Context {
        Context { is_dense, ..Context::default() }
    }

    /// The model of dense rows, whose type is for their kind to say.
    pub(crate) fn model<M: Any + Default + Send + Sync>(&mut self) -> Option<&mut M> {
        let model = self.is_dense.then(|| self.model.get_or_insert_with(|| Box::new(M::default())));
        model?.downcast_mut()
    }

    /// Writes a name as the length that it shares with the one before, and the rest.
    pub fn put_name(&mut self, out: &mut Vec<u8>, name: &[u8]) {
        let shared = shared_prefix(name, &self.name);
        put(out, shared as u64);
        put_bytes(out, &name[shared..]);
        self.name.truncate(shared);
        self.name.extend_from_slice(&name[shared..]);
    }

    pub fn take_name(&mut self, input: &mut &[u8]) -> Result<Vec<u8>, Error> {
        self.name.truncate(take_as(input)?);
        self.name.extend_from_slice(take_bytes(input)?);
        Ok(self.name.clone())
    }

    /// Writes a time stamp as its distance from the one before.
    #[inline]
    pub fn put_time(&mut self, out: &mut Vec<u8>, time: u64) {
        put_step(out, self.time, time);
        self.time = time;
    }

    #[inline]
    pub fn take_time(&mut self, input: &mut &[u8]) -> Result<u64, Error> {
        self.time = take_step(input, self.time)?;
        Ok(self.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_of_every_length_are_postcards_wherever_they_end() {
        let edges =
            (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1, 0xdead_beef_0123_4567 >> bit]);
        for (value, after) in edges.flat_map(|value: u64| [(value, 0), (value, 9)]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            assert_eq!(bytes, postcard::to_allocvec(&value).unwrap());
            let mut room = [0; LONGEST];
            let len = put_into(&mut room, value);
            assert_eq!(room[..len], bytes);
            assert!(take(&mut &bytes[..bytes.len() - 1]).is_err());
            bytes.resize(bytes.len() + after, 0x7f);
            let mut input = &bytes[..];
            assert_eq!((take(&mut input).ok(), input.len()), (Some(value), after));
        }
    }
}
