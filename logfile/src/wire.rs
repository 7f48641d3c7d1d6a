//! The encoding inside sections: postcard, and postcard's varints by hand where rows are many.

use alloc::vec::Vec;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub const MALFORMED: Error = Error::Damaged("a section does not decode");

pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_value(out: &mut Vec<u8>, value: &impl Serialize) {
    *out = postcard::to_extend(value, core::mem::take(out)).expect("a Vec accepts every value");
}

pub fn take(input: &mut &[u8]) -> Result<u64, Error> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(MALFORMED)
}

pub fn take_as<T: TryFrom<u64>>(input: &mut &[u8]) -> Result<T, Error> {
    take(input)?.try_into().map_err(|_| MALFORMED)
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let len: usize = take_as(input)?;
    input.split_off(..len).ok_or(MALFORMED)
}

pub fn take_value<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, Error> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(|_| MALFORMED)?;
    *input = rest;
    Ok(value)
}

/// What a row takes over from the rows before it in its block.
#[derive(Default)]
pub struct Context {
    pub name: Vec<u8>,
    time: u64,
}

impl Context {
    /// Writes a time stamp as its zigzag distance from the one before.
    pub fn put_time(&mut self, out: &mut Vec<u8>, time: u64) {
        let step = time.wrapping_sub(self.time) as i64;
        put(out, ((step << 1) ^ (step >> 63)) as u64);
        self.time = time;
    }

    pub fn take_time(&mut self, input: &mut &[u8]) -> Result<u64, Error> {
        let zigzag = take(input)?;
        self.time = self.time.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Ok(self.time)
    }
}
