//! The kinds of value that settings have.

use alloc::vec::Vec;

use logfile::{Layer, NANOS_PER_SECOND, Nanos};
use sys::dir;

/// A word that names no layer names a program.
pub(super) fn parse_skipped(value: &[u8]) -> (Vec<Layer>, Vec<Vec<u8>>) {
    let (mut layers, mut programs) = (Vec::new(), Vec::new());
    for word in value.split(|byte| b",: ".contains(byte)).filter(|word| !word.is_empty()) {
        let plain: Vec<u8> =
            word.to_ascii_lowercase().into_iter().filter(|&byte| byte != b'-').collect();
        match Layer::KNOWN.iter().find(|layer| layer.name().as_bytes() == plain) {
            Some(&Layer::CUDA) => layers.extend([Layer::CUDA, Layer::CUDA_RUNTIME]),
            Some(&layer) => layers.push(layer),
            None => programs.push(word.to_vec()),
        }
    }
    (layers, programs)
}

pub(super) fn parse_switch(value: &[u8]) -> Option<bool> {
    match &value.to_ascii_lowercase()[..] {
        b"1" | b"true" | b"yes" | b"on" => Some(true),
        b"0" | b"false" | b"no" | b"off" => Some(false),
        _ => None,
    }
}

pub(super) fn parse_paths(value: &[u8]) -> Option<Vec<Vec<u8>>> {
    // People also join paths by commas and spaces, which hardly end a folder's name.
    let is_joint = |at: usize| match value[at] {
        b',' | b' ' => value[at + 1..].trim_ascii_start().starts_with(b"/"),
        byte => byte == b':',
    };
    let joined: Vec<u8> =
        (0..value.len()).map(|at| if is_joint(at) { b':' } else { value[at] }).collect();
    let paths = joined.split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
    let paths = paths.filter(|path| !path.is_empty());
    paths.map(|path| path.starts_with(b"/").then(|| path.to_vec())).collect()
}

pub(super) fn parse_size(value: &[u8]) -> Option<u64> {
    let value = str::from_utf8(value).ok()?.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    times(number, 1 << shift).filter(|&bytes| bytes > 0)
}

pub(super) fn parse_seconds(value: &[u8]) -> Option<Nanos> {
    let value = str::from_utf8(value).ok()?.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let seconds = match unit {
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1,
        "m" | "min" | "mins" | "minute" | "minutes" => 60,
        "h" | "hour" | "hours" => 3600,
        _ => return None,
    };
    times(number, seconds * NANOS_PER_SECOND)
}

/// A decimal number of `unit`s.
fn times(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits: u128 = [whole, fraction].concat().parse::<u64>().ok()?.into();
    (digits * u128::from(unit) / 10u128.checked_pow(fraction.len() as u32)?).try_into().ok()
}

/// A group's id, or none for `none`. `getgrnam` would load the site's directory service into the
/// job.
pub(super) fn parse_group(value: &[u8]) -> Option<Option<u32>> {
    let number = |text| str::from_utf8(text).ok()?.parse().ok().filter(|&id| id != u32::MAX);
    if value.eq_ignore_ascii_case(b"none") {
        return Some(None);
    }
    if let Some(id) = number(value) {
        return Some(Some(id));
    }
    let table = dir::read_system_file("/etc/group", 4 << 20);
    let line = table.split(|&byte| byte == b'\n').find_map(|line| {
        line.strip_prefix(value)?.strip_prefix(b":")?.split(|&byte| byte == b':').nth(1)
    });
    str::from_utf8(line?).ok()?.parse().ok().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [("512M", 512 << 20), ("2g", 2 << 30), ("1.5 GiB", 3 << 29), ("7", 7)]
        {
            assert_eq!(parse_size(text.as_bytes()), Some(bytes), "{text}");
        }
        for text in ["lots", "-1", "0", "1,5G", "M", "1e9", "99999999999T"] {
            assert_eq!(parse_size(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn times_and_lists_are_read_as_people_type_them() {
        for (text, millis) in [("0", 0), ("0.25", 250), ("30s", 30_000), ("2 min", 120_000)] {
            assert_eq!(parse_seconds(text.as_bytes()), Some(millis * 1_000_000), "{text}");
        }
        for text in ["-1", "1,5", "5ms", "0:30", "soon"] {
            assert_eq!(parse_seconds(text.as_bytes()), None, "{text}");
        }
        for text in ["/a b:/c", "/a b : /c:", "/a b, /c", "/a b /c"] {
            let expected = [b"/a b".to_vec(), b"/c".to_vec()];
            assert_eq!(parse_paths(text.as_bytes()), Some(expected.into()), "{text}");
        }
    }
}
