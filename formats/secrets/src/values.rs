//! What a value's own looks say.

use crate::MASK;
use crate::labels::Label;
use crate::text::{has, position, words};

/// Under a doubtful label, a value with fewer bytes is no secret.
pub const SHORT: usize = 6;
/// Values that say that there is no secret.
const PLACEHOLDERS: &str =
    "auto default disabled dummy empty enabled false nil no none null off on stdin true unset yes";
/// How the names of files that hold secrets end, and those of the commonest others.
const EXTENSIONS: &str = "cfg conf crt csv dat der env gpg gz h5 ini jks json jsonl key keytab log md \
    p12 parquet pem pfx pt pub py sh sif tar toml txt xml yaml yml zip";

/// Whether a value under this label is a secret.
pub fn is_secret(value: &[u8], label: Label) -> bool {
    let is_harmless = || is_placeholder(value) || is_reference(value) || is_path(value);
    match label {
        Label::Ordinary => false,
        _ if is_scrambled(value) && !value.iter().skip(1).any(|byte| b"/$".contains(byte)) => {
            !is_file(value)
        }
        Label::Unlikely => is_base64(value) && is_scrambled(value),
        Label::Doubtful => !is_plain(value) && !is_harmless(),
        Label::Secret => !is_harmless(),
    }
}

/// Whether it has a word in which capitals, small letters and digits are mixed as in no name.
/// Hashes have one case only.
pub fn is_scrambled(value: &[u8]) -> bool {
    value.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| {
        let is_turn = |pair: &&[u8]| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic();
        word.len() >= 8
            && word.iter().any(u8::is_ascii_uppercase)
            && word.iter().any(u8::is_ascii_lowercase)
            && (word.windows(2).filter(is_turn).count() >= 2 || is_random(word))
    })
}

/// Whether a word is long, and has too few syllables to be a name such as `BertForMaskedLM`.
pub fn is_random(word: &[u8]) -> bool {
    let syllables = word.split(|byte| !byte.is_ascii_lowercase()).filter(|run| run.len() >= 3);
    word.len() >= 16 && 2 * syllables.map(<[u8]>::len).sum::<usize>() < word.len()
}

/// Whether a variable's value is unlike enough to ordinary text for it to be masked in any.
pub fn is_distinctive(value: &[u8]) -> bool {
    value.len() >= if is_number(value) { 6 } else { 4 }
}

pub fn is_number(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_digit() || b".-:,e".contains(byte))
}

fn is_placeholder(value: &[u8]) -> bool {
    let is_small = is_number(value) && (value.len() < 4 || value.contains(&b'.'));
    // The special tokens of language models.
    let is_special = matches!(value, [b'<', .., b'>'] | [b'[', b'A'..=b'Z', .., b']'])
        && !value.iter().any(u8::is_ascii_digit);
    is_small || is_special || value == MASK || has(PLACEHOLDERS, value)
}

/// Whether it is code that says where the secret is: `$TOKEN`, `os.environ["TOKEN"]`, `env:TOKEN`.
fn is_reference(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        name.iter().all(|&byte| byte.is_ascii_uppercase() || byte == b'_')
            || name.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    match value {
        [b'$', b'{' | b'(', ..] | [b'`', ..] => true,
        [b'$', name @ ..] => is_variable(name),
        _ => words("os. args. self. getpass open( env: file: fd: process.env")
            .any(|start| value.starts_with(start)),
    }
}

/// Whether it names a file, or is a URL, which has rules of its own.
fn is_path(value: &[u8]) -> bool {
    match value {
        [b'~' | b'.', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        [b'/', ..] => !is_base64(value),
        _ if value.iter().any(|byte| b"=&".contains(byte)) => false,
        _ => is_file(value) || position(value, b"://").is_some(),
    }
}

fn is_file(value: &[u8]) -> bool {
    value.iter().rposition(|&byte| byte == b'.').is_some_and(|at| has(EXTENSIONS, &value[at + 1..]))
}

/// Whether it looks like random bytes in base64, which may have slashes.
pub fn is_base64(value: &[u8]) -> bool {
    let capitals = value.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let slashes = value.iter().filter(|&&byte| byte == b'/').count();
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
        && value.len() >= 16
        && 5 * capitals >= value.len()
        && 8 * slashes <= value.len()
}

/// Whether it reads like words and small numbers: `text`, `val_loss`, `train/2024-01-31`, `v2`.
fn is_plain(value: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
        let has_capitals = word.iter().skip(1).any(u8::is_ascii_uppercase);
        word.iter().all(u8::is_ascii_alphanumeric)
            && (word.len() <= 4
                || (digits == word.len() && digits <= 8)
                || (digits == 0 && !has_capitals && word.len() <= 14))
    };
    let says_so = || position(value, b"secret").or(position(value, b"pass")).is_some();
    let mut parts = value.split(|byte| b"_-.,/ ".contains(byte));
    value.len() < SHORT || (parts.all(is_word) && !says_so())
}
