//! The password in `scheme://user:password@host`, and URLs whose path is the secret.

use crate::labels::Label;
use crate::scan::{Scan, Syntax};
use crate::text::{has, is_gap, is_of_label, position, words};
use crate::values::{is_base64, is_number, is_scrambled};

/// No user and password are longer.
const LONGEST_LOGIN: usize = 2048;
/// A user's name that is as long as this is a token.
const LONG_USER: usize = 20;

/// Looks at what stands before an `@`. People seldom encode a password, so it may have any sign.
#[cold]
pub fn find_login(scan: &mut Scan, at: usize) {
    let first = scan.byte(at + 1);
    if !(first.is_ascii_alphanumeric() || b"[/$".contains(&first))
        || scan.text[at + 1..].starts_with(b"sha256:")
    {
        return;
    }
    let floor = at.saturating_sub(LONGEST_LOGIN);
    let is_outside = |&byte: &u8| is_gap(byte) || byte == b'"';
    let word =
        scan.text[floor..at].iter().rposition(is_outside).map_or(floor, |gap| floor + gap + 1);
    match scan.text[word..at].windows(2).rposition(|pair| pair == b":/") {
        Some(colon) if !is_login_without_scheme(scan, word + colon, at) => {
            find_after_scheme(scan, word + colon, at);
        }
        _ => find_without_scheme(scan, word, at),
    }
}

/// Whether the `:/` at `colon` is rather the start of a password.
fn is_login_without_scheme(scan: &Scan, colon: usize, at: usize) -> bool {
    scan.syntax == Syntax::Command
        && scan.byte(colon + 2) != b'/'
        && is_base64(&scan.text[colon + 1..at])
}

fn find_after_scheme(scan: &mut Scan, colon: usize, at: usize) {
    let start = scan.skip(colon + 1, |byte| byte == b'/').min(at);
    let login = &scan.text[start..at];
    let user = login.split(|&byte| byte == b':').next().unwrap_or_default();
    if user.iter().any(|byte| b"/?".contains(byte)) {
        return;
    }
    let Some(password) = login.get(user.len() + 1..) else {
        let is_http = position(&scan.text[colon.saturating_sub(5)..colon], b"http").is_some();
        let is_name = user.iter().all(|byte| byte.is_ascii_lowercase() || b"._-@".contains(byte));
        if is_http && !is_name {
            scan.judge(start..at, Label::Doubtful);
        }
        return;
    };
    if has_left_authority(password) {
        return;
    }
    let is_token = user.len() >= LONG_USER && !user.iter().any(|byte| b"@%.".contains(byte));
    if is_token || password.is_empty() || password == b"x-oauth-basic" {
        scan.judge(start..start + user.len(), Label::Doubtful);
    }
    mark_password(scan, at - password.len(), at);
}

/// Whether what would be a password is a port or a host, and then a path or a query.
fn has_left_authority(password: &[u8]) -> bool {
    let mut parts = password.split(|byte| b"/?".contains(byte));
    let before = parts.next().unwrap_or_default();
    let host = before.iter().rposition(|&byte| byte == b'@').map(|at| &before[at + 1..]);
    let is_host =
        |host: &[u8]| host.iter().any(|byte| b".:".contains(byte)) || host == b"localhost";
    parts.next().is_some()
        && (host.is_some_and(is_host) || (!before.is_empty() && is_number(before)))
}

/// As in a proxy's address, in Go's names of databases, and in Oracle's.
fn find_without_scheme(scan: &mut Scan, word: usize, at: usize) {
    let text = &scan.text[word..at];
    if position(text, b":oracle:").is_some() {
        let slash = text.iter().position(|&byte| byte == b'/');
        return slash.map_or((), |slash| mark_password(scan, word + slash + 1, at));
    }
    let component = match scan.syntax {
        Syntax::Path => scan.skip_back(at, |byte| byte != b'/').max(word),
        Syntax::Command => word,
    };
    let colon = scan.skip(component, |byte| byte != b':');
    let Some(password) = scan.text.get(colon + 1..at) else { return };
    let user = &scan.text[scan.skip_back(colon, is_of_label)..colon];
    let host = &scan.text[at + 1..scan.skip(at + 1, is_of_label)];
    // Packages have versions, Lustre has `1.2.3.4@o2ib:`, and git has `HEAD:refs/x@y`.
    let is_version = is_number(host) && host.split(|&byte| byte == b'.').count() != 4;
    let is_network = scan.before(colon - user.len()) == b'@' && !user.contains(&b'.');
    let is_list = password.iter().any(|byte| b",/:".contains(byte)) && !is_scrambled(password);
    if user.first().is_some_and(u8::is_ascii_alphabetic)
        && !(is_version || is_network || is_list || has("mailto sip", user))
        && !has_left_authority(password)
    {
        mark_password(scan, colon + 1, at);
    }
}

/// Nothing else stands in that place, so only a variable's name is left.
fn mark_password(scan: &mut Scan, start: usize, end: usize) {
    scan.judge(start..end, Label::Secret);
    if scan.byte(start) != b'$' {
        scan.mark(start..end);
    }
}

/// Looks at what follows a `/`.
pub fn find_webhook(scan: &mut Scan, slash: usize) {
    if let [.., b'e' | b'k' | b'w' | b'r', b's']
    | [.., b'b', b'2']
    | [.., b'r', b'g']
    | [.., b'/', b't'] = scan.text[..slash]
    {
        find_after_host(scan, slash);
    }
}

#[cold]
fn find_after_host(scan: &mut Scan, slash: usize) {
    const STARTS: &str = "hooks.slack.com/services hooks.slack.com/workflows hooks.slack.com/triggers \
        discord.com/api/webhooks discordapp.com/api/webhooks office.com/webhookb2 api.telegram.org \
        anaconda.org/t";
    if words(STARTS).any(|start| scan.text[..slash].ends_with(start)) {
        let end = scan.skip(slash, |byte| is_of_label(byte) || b"/:@".contains(&byte));
        scan.mark(slash + 1..end);
    }
}
