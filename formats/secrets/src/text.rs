//! Kinds of bytes, and lists of words.

/// Whether each byte is a letter or a digit, as a table since every byte of every name is tested.
static IS_ALPHANUMERIC: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] = (byte as u8).is_ascii_alphanumeric();
        byte += 1;
    }
    table
};

#[inline(always)]
pub fn is_alphanumeric(byte: u8) -> bool {
    IS_ALPHANUMERIC[usize::from(byte)]
}

/// Whether a byte ends a word of a command line.
pub fn is_gap(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace()
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether a byte can be part of the name of a variable, an option or a field.
pub fn is_of_label(byte: u8) -> bool {
    is_alphanumeric(byte) || matches!(byte, b'_' | b'-' | b'.')
}

/// The words of a list, which has a space between each two.
pub fn words(list: &str) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|&byte| byte == b' ')
}

/// Whether a list has a word, in any case.
#[inline(never)]
pub fn has(list: &str, word: &[u8]) -> bool {
    words(list).any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Where a text first has a part.
#[inline(never)]
pub fn position(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window.eq_ignore_ascii_case(part))
}
