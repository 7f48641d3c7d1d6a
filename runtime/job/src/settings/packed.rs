//! Values as the text of a variable, and variables packed into one.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How the entry starts that holds others.
const PACKED: &str = "IOLENS_JOB=+";

/// A value in hexadecimal.
pub fn encode(value: &impl Serialize) -> String {
    let bytes = postcard::to_allocvec(value).unwrap_or_default();
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}

/// The value that [`encode`] made `text` of.
pub fn decode<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    postcard::from_bytes(&text.chunks(2).map(byte).collect::<Option<Vec<u8>>>()?).ok()
}

/// `NAME=value` entries as one.
pub fn pack(entries: &[Vec<u8>]) -> String {
    format!("{PACKED}{}", encode(&entries))
}

/// Takes a packed entry out of `entries`, and puts what it holds after all others, which so win.
pub(super) fn unpack(mut entries: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    if let Some(at) = entries.iter().position(|entry| entry.starts_with(PACKED.as_bytes())) {
        let packed = entries.remove(at);
        entries.extend(decode::<Vec<Vec<u8>>>(&packed[PACKED.len()..]).unwrap_or_default());
    }
    entries
}
