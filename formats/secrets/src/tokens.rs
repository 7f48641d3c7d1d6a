//! Tokens that are known by their form. Random text alone is not masked, since hashes look the
//! same.

use crate::scan::{Scan, Syntax};
use crate::starts::Starts;
use crate::text::{is_gap, is_of_label, position, words};
use crate::values::{is_base64, is_random, is_scrambled};

/// How tokens start, where no ordinary name does.
const CLEAR: &str = "AGE-SECRET-KEY- GOCSPX- GR1348941 LS0tLS1CRUdJTi PMAK- api_org_ dckr_pat_ doo_v1_ \
    dop_v1_ dor_v1_ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glagent- glcbt- gldt- glft- gloas- glpat- \
    glptt- glrt- glsa_ hvb. hvs. lsv2_ nvapi- ops_eyJ pplx- pypi-Ag rk_live_ rk_test_ rubygems_ \
    sha256~ shpat_ sk-ant- sk-or-v1- sk-proj- sk-svcacct- sk_live_ sk_test_ sntrys_ sntryu_ tskey- \
    wandb_v1_ whsec_ xapp- xoxa- xoxb- xoxe- xoxe. xoxo- xoxp- xoxr- xoxs- ya29. AIza";
/// How tokens start, and some ordinary names too. A long random word must follow.
const AMBIGUOUS: &str =
    "ABSK AKCp LTAI SG. cmVmd dapi fw_ glc_ gsk_ hf_ npm_ pcsk_ pnu_ r8_ sgp_ sk- xai-";
/// How the ids of AWS's keys start. Sixteen capitals and digits follow.
const AWS: &str = "ABIA ACCA AKIA ASIA";
/// How a JSON web token starts, and a private key in PEM.
const OTHERS: &str = "eyJ BEGIN";
/// No token is shorter.
const SHORTEST: usize = 12;

static STARTS: Starts = Starts::of(&[CLEAR, AMBIGUOUS, AWS, OTHERS]);

/// A quick test of whether a text may start with a token.
#[inline(always)]
pub fn may_start(text: &[u8]) -> bool {
    text.first_chunk::<SHORTEST>()
        .is_some_and(|&[a, b, c, d, ..]| STARTS.has(u32::from_le_bytes([a, b, c, d])))
}

/// Marks the token that starts at a place, if one does.
#[cold]
pub fn find(scan: &mut Scan, at: usize) {
    let text = &scan.text[at..];
    let is_of_token = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let word_end = |from| scan.skip(from, |byte| byte.is_ascii_alphanumeric());
    let after = |list| words(list).find(|start| text.starts_with(start)).map(|it| at + it.len());

    let head = &text[..scan.skip(at, is_of_label) - at];
    if text.starts_with(b"BEGIN ") {
        find_private_key(scan, at);
    } else if text.starts_with(b"eyJ") {
        // Without its dots it is only JSON in base64, as launchers pass it.
        if head.iter().filter(|&&byte| byte == b'.').count() >= 2
            || position(head, b".eyJ").is_some()
        {
            scan.mark(at..at + head.len());
        }
    } else if let Some(body) = after(CLEAR) {
        let end = with_dotted_parts(scan, scan.skip(body, is_of_token));
        let end = if text.starts_with(b"LS0") { scan.value(at).end } else { end };
        if scan.text[body..end].split(|byte| !byte.is_ascii_alphanumeric()).any(is_odd) {
            scan.mark(at..end);
        }
    } else if let Some(body) = after(AMBIGUOUS) {
        let is_dotted = text.starts_with(b"SG.");
        let end = if is_dotted { at + head.len() } else { word_end(body) };
        if is_body(&scan.text[body..end]) || (text.starts_with(b"sk-") && is_scrambled(head)) {
            let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
            let has_signs = text.starts_with(b"ABSK") || text.starts_with(b"glc_");
            let end = match text {
                _ if has_signs => scan.skip(end, is_base64),
                [b's', b'k', ..] => scan.skip(end, is_of_token),
                _ => end,
            };
            scan.mark(at..end);
        }
    } else if let Some(body) = after(AWS) {
        let end = word_end(body);
        if end - body >= 16 && !scan.text[body..end].iter().any(u8::is_ascii_lowercase) {
            scan.mark(at..end);
            // The key itself has no form, but tends to follow its id.
            let key =
                scan.skip(end + 1, |byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
            let is_beside = is_gap(scan.byte(end)) || b":,".contains(&scan.byte(end));
            if is_beside && key >= end + 41 && is_base64(&scan.text[end + 1..key]) {
                scan.mark(end + 1..key);
            }
        }
    }
}

/// Whether a word is no ordinary one, and no date.
fn is_odd(word: &[u8]) -> bool {
    word.len() > 12
        || (word.len() >= 6 && word[1..].iter().any(u8::is_ascii_uppercase))
        || (word.len() >= 10 && word.iter().any(u8::is_ascii_digit))
}

/// Whether a word cannot be the rest of an ordinary name.
fn is_body(word: &[u8]) -> bool {
    let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
    word.len() >= 32 || (word.len() >= 16 && digits >= 3) || is_random(word) || is_scrambled(word)
}

/// The end of a token that may go on after dots. A file's extension is too short to be a part.
fn with_dotted_parts(scan: &Scan, mut end: usize) -> usize {
    while scan.byte(end) == b'.' {
        let next = scan.skip(end + 1, |byte| is_of_label(byte) && byte != b'.');
        if scan.syntax == Syntax::Path && next - end <= 8 && scan.byte(next) != b'.' {
            break;
        }
        end = next;
    }
    end
}

/// Marks all between the first line of a private key and its last, or the end of the text.
fn find_private_key(scan: &mut Scan, at: usize) {
    let title_end = scan.skip(at, |byte| byte.is_ascii_uppercase() || byte == b' ');
    if position(&scan.text[at..title_end], b"PRIVATE KEY").is_some() {
        let start = scan.skip(title_end, |byte| byte == b'-');
        let len = position(&scan.text[start..], b"-----END");
        scan.mark(start..len.map_or_else(|| scan.argument_end(start), |len| start + len));
    }
}
