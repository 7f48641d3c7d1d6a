//! What the name of a variable, an option or a field says of its value.

use core::ops::Range;

use crate::starts::Starts;
use crate::text::{has, position, words};

/// How likely a value is to be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// It is none: `tokenizer`, `token_file`.
    Ordinary,
    /// It is one only if it looks random: `sort_key`, `tokens`, `-p`.
    Unlikely,
    /// It is one unless it reads like a word or a number: `key`, `auth`.
    Doubtful,
    /// It is one: `password`, `api_key`.
    Secret,
}

/// The words that name a secret.
const SECRET_WORDS: &str = "authorisation authorization authz cookie credential credentials jwt \
    pass passcode passphrase passwd password psk pwd secret token";
/// The words that may.
const DOUBTFUL_WORDS: &str = "auth authentication bearer cookies creds key otp passwords pat sas \
    secrets sessionid sig signature totp";
/// The words that seldom do.
const UNLIKELY_WORDS: &str = "keys tokens session pin hmac";
/// Those of all three that only count as words of their own. The others may end one, as in
/// `PGPASSWORD`.
const SEPARATE: &str = "bearer cookie cookies jwt otp pat pin psk sas sig totp";
static STARTS: Starts = Starts::of(&[SECRET_WORDS, DOUBTFUL_WORDS, UNLIKELY_WORDS]);

/// Before a secret's word, these take the doubt away.
const SECRET_KINDS: &str = "access account admin api app auth aws azure basic client consumer db \
    decrypt decryption deploy encrypt encryption hf hmac http key licence license master mysql \
    openai pg private proxy redis require root secret shared signing smtp ssh storage store \
    subscription user wandb";
/// Before `key`, `token` or `pass`, these say that it is one of data, of a model or of an
/// algorithm.
const ORDINARY_KINDS: &str = "audio backward band bos by cache checkpoint class cls column com \
    compiler config content data dataset default dict don end eod eos eot feature first foreign \
    forward group high hoc host hot id idempotency image index initializer input instance item \
    joc join json label last lookup low map mask max meta metric min model modifier mon multi \
    next num object one output pad padding parameter partition per pk placeholder prefix primary \
    prompt pub public render response row second sep shard single sort special split start state \
    stop target text tur two unique unk video whis";
/// After a secret's word, these say that the value is only about the secret.
const PROPERTIES: &str = "account algorithm arn backend bits budget cache col column columns \
    command config count database dim dir directory dropout enabled endpoint env expiration \
    expires expiry fd field file filename files folder format header helper host id ids index len \
    length level lifetime limit list location manager max method min mode name names path policy \
    port prefix prob prompt provider ratio ref region required scheme server size sock socket \
    source stdin store suffix timeout ttl type uri url user username var version";
/// A switch that starts with one of these mostly takes no value.
const SWITCHES: &str = "allow disable enable generate print show skip use with without";

/// Rates a name by its last word that speaks of a secret, and by the words around that.
pub fn rate(name: &[u8]) -> Label {
    if may_speak(name) { rate_words(name) } else { Label::Ordinary }
}

/// A quick test for the start of a secret's word. Every variable of every process is rated.
#[inline]
fn may_speak(text: &[u8]) -> bool {
    let mut window = 0;
    text.iter().rev().any(|&byte| {
        window = window << 8 | u32::from(byte | 0x20);
        (STARTS.has(window) && window != u32::from_le_bytes(*b"path"))
            || window as u16 == u16::from_le_bytes(*b"pw")
    })
}

#[inline(never)]
fn rate_words(name: &[u8]) -> Label {
    let mut end = name.len();
    while let Some(start) = last_word(name, &mut end) {
        let word = &name[start..end];
        if may_speak(word)
            && let Some((len, label)) = secret_word(word)
        {
            return rate_around(name, start, end - len..end, label);
        }
        end = start;
    }
    Label::Ordinary
}

/// Moves `end` back to the end of a word, and returns its start. A capital starts a word too.
#[inline]
fn last_word(name: &[u8], end: &mut usize) -> Option<usize> {
    *end = name[..*end].iter().rposition(u8::is_ascii_alphabetic)? + 1;
    let is_first = |&at: &usize| {
        let before = name[at - 1];
        !before.is_ascii_alphanumeric() || (before >= b'a' && name[at].is_ascii_uppercase())
    };
    Some((1..*end).rfind(is_first).unwrap_or(0))
}

/// The length and the label of the secret's word that `word` ends in.
fn secret_word(word: &[u8]) -> Option<(usize, Label)> {
    let find = |list| {
        words(list).find(|listed| {
            let start = word.len().checked_sub(listed.len());
            start.is_some_and(|start| {
                word[start..].eq_ignore_ascii_case(listed) && (start == 0 || !has(SEPARATE, listed))
            })
        })
    };
    let certain =
        find(SECRET_WORDS).or_else(|| find("pw")).map(|found| (found.len(), Label::Secret));
    certain
        .or_else(|| find(DOUBTFUL_WORDS).map(|found| (found.len(), Label::Doubtful)))
        .or_else(|| find(UNLIKELY_WORDS).map(|found| (found.len(), Label::Unlikely)))
}

#[cold]
fn rate_around(name: &[u8], start: usize, word: Range<usize>, label: Label) -> Label {
    let mut end = name.len();
    while let Some(later) = last_word(name, &mut end).filter(|_| end > word.end) {
        if has(PROPERTIES, &name[later..end]) {
            // The id of AWS's key or of Vault's secret is part of the credential.
            return match has("id header", &name[later..end]) {
                true if position(name, b"access").is_some() => Label::Doubtful,
                true => Label::Unlikely,
                false => Label::Ordinary,
            };
        }
        end = later;
    }
    let is_last = !name[word.end..].iter().any(u8::is_ascii_alphabetic);
    let is_joined = word.start > start;
    let mut end = word.start;
    let kind = last_word(name, &mut end).map_or(&[][..], |start| {
        &name[start..end + name[end..].iter().take_while(|byte| byte.is_ascii_digit()).count()]
    });
    let first = name.split(|byte| !byte.is_ascii_alphabetic()).find(|word| !word.is_empty());
    let is_ambiguous = has("key token pass pw sig signature", &name[word]);
    if has("no ask", kind) {
        Label::Ordinary
    } else if label == Label::Unlikely {
        if has(SECRET_KINDS, kind) { Label::Doubtful } else { label }
    } else if is_ambiguous && has(ORDINARY_KINDS, kind) {
        Label::Unlikely
    } else if !is_last || first.is_some_and(|first| has(SWITCHES, first)) {
        Label::Doubtful
    } else if has(SECRET_KINDS, kind) {
        Label::Secret
    } else if is_joined && is_ambiguous {
        Label::Doubtful
    } else {
        label
    }
}
