//! Values that follow a secret's name: in variables, `--option=value`, queries, connection strings,
//! headers, JSON, YAML, XML and code.

use core::ops::Range;

use crate::labels::{self, Label};
use crate::scan::{Scan, Syntax};
use crate::text::{has, is_blank, is_gap, is_of_label, is_quote, position, words};
use crate::values::is_number;

/// The words that an `Authorization` header may have before its credentials.
const SCHEMES: &str = "apikey aws aws4-hmac-sha256 basic bearer bot digest key negotiate ntlm oauth \
    sharedaccesssignature sharedkey splunk ssws token";

/// Looks at the value after a `sign`: `=`, `:`, R's `<-`, or an encoded `=`.
pub fn find(scan: &mut Scan, sign: Range<usize>) {
    let name = name_before(scan, sign.start);
    let text = &scan.text[name.clone()];
    let label = match labels::rate(text) {
        Label::Ordinary => label_by_place(scan, name.clone()),
        label => label,
    };
    if label != Label::Ordinary {
        find_value(scan, name, sign, label);
    }
}

/// The name before a sign, without the quotes and brackets that it may be in.
fn name_before(scan: &Scan, sign: usize) -> Range<usize> {
    let end =
        scan.skip_back(sign, |byte| is_blank(byte) || is_quote(byte) || b"\\]".contains(&byte));
    let start = scan.skip_back(end, is_of_label);
    // The digits of an encoded `?` or `&` are no part of it.
    match scan.before(start) {
        b'%' => end.min(start + 2)..end,
        b'\\' if scan.text[start..end].starts_with(b"u0026") => start + 5..end,
        _ => start..end,
    }
}

fn is_in_query(scan: &Scan, name: usize) -> bool {
    matches!(scan.before(name), b'?' | b'&')
}

/// The label of a name that says nothing by itself.
fn label_by_place(scan: &Scan, name: Range<usize>) -> Label {
    match scan.text[name.clone()] {
        // An authorisation code, or the key of an Azure function.
        [b'c', b'o', b'd', b'e'] if is_in_query(scan, name.start) => Label::Doubtful,
        // As in `{"name": "DB_PASSWORD", "value": "…"}`.
        [.., b'v' | b'V', b'a', b'l', b'u', b'e'] => {
            let end = scan.skip_back(name.start, |byte| !is_of_label(byte) && byte != 0);
            let is_field = scan.text[end..name.start].iter().any(|byte| b",\n\"".contains(byte));
            let previous = &scan.text[scan.skip_back(end, is_of_label)..end];
            if is_field { labels::rate(previous) } else { Label::Ordinary }
        }
        _ => Label::Ordinary,
    }
}

#[cold]
fn find_value(scan: &mut Scan, name: Range<usize>, sign: Range<usize>, mut label: Label) {
    let (text, is_colon) = (&scan.text[name.clone()], scan.byte(sign.start) == b':');
    let after_sign = match scan.text[sign.end..] {
        [b'=' | b'>', next, ..] if is_blank(next) || is_quote(next) => sign.end + 1,
        _ => sign.end,
    };
    let is_tight = name.end == sign.start;
    let start = scan.skip(after_sign, |byte| is_blank(byte) || (byte == 0 && is_colon));
    // In `TOKEN= train`, the value is empty.
    if is_tight && !is_colon && start > after_sign && scan.quoted(start).is_none() {
        label = Label::Unlikely;
    }
    let start =
        start + usize::from(b"bfr$".contains(&scan.byte(start)) && is_quote(scan.byte(start + 1)));
    let is_header = words("authorization cookie").any(|header| {
        text.len()
            .checked_sub(header.len())
            .is_some_and(|at| text[at..].eq_ignore_ascii_case(header))
    });
    if is_in_query(scan, name.start) && label == Label::Doubtful && !has("code", text) {
        label = Label::Secret;
    }
    let mut value = scan.value(start);
    let (first, call) = (scan.byte(start), scan.skip(start, is_of_label));
    if is_header {
        value = credentials(scan, start);
    } else if matches!(first, b'(' | b'[' | b'{') && scan.syntax == Syntax::Command {
        // Pairs and lists in code, and ODBC's way to quote. An object has names of its own.
        let is_object = first == b'{' && scan.quoted(scan.skip(start + 1, is_gap)).is_some();
        if label < Label::Secret && is_object && !text.ends_with(b"s") {
            return;
        } else if label < Label::Secret && (is_object || first == b'[') {
            label = Label::Unlikely;
        }
        value.end = value.end.max(closing(scan, start));
    } else if scan.byte(call) == b'(' && scan.quoted(call + 1).is_some() {
        value.end = closing(scan, call);
    } else if is_colon && is_tight && start == sign.end && value.start == start {
        // It may be `host:port`, `image:tag`, `file.h5:/dataset` or `user:password@host`.
        let is_of_login = scan.text[value.clone()].contains(&b'@');
        if first == b':' || is_of_login {
            return;
        }
        let has_ports = is_number(&scan.text[start..scan.skip(start, is_of_label)]);
        if matches!(scan.before(name.start), b'/' | b':') {
            label = Label::Unlikely;
        } else if position(text, b"pass").is_none() {
            label = label.min(if has_ports { Label::Ordinary } else { Label::Doubtful });
        }
    } else if is_colon && scan.text[value.end..].starts_with(b" = ") {
        // That was its type.
        value = scan.value(value.end + 3);
    } else if scan.syntax == Syntax::Command && value.start == start {
        value.end = value.end.max(end_by_place(scan, name.start, is_colon).unwrap_or(0));
    }
    scan.judge(value, label);
}

/// The end of a value that may have spaces, since its name starts an argument or a line.
fn end_by_place(scan: &Scan, name: usize, is_colon: bool) -> Option<usize> {
    if is_colon {
        let start = scan.skip_back(name, is_blank);
        let starts_line = matches!(scan.before(start), 0 | b'\n');
        let ends_line = |byte| matches!(byte, 0 | b'\n' | b'\r');
        return starts_line.then(|| scan.skip(name, |byte| !ends_line(byte)));
    }
    let end = name.checked_sub(1).filter(|&end| scan.byte(end) == 0)?;
    let previous = &scan.text[scan.skip_back(end, |byte| byte != 0 && byte != b'/')..end];
    let is_variable = has("env -e --env --build-arg --set", previous)
        || (previous.contains(&b'=') && !previous.starts_with(b"-"));
    (scan.byte(name) == b'-' || is_variable).then(|| scan.argument_end(name))
}

/// The end of the bracket that opens at a place.
fn closing(scan: &Scan, at: usize) -> usize {
    let open = scan.byte(at);
    let close = if open == b'(' { b')' } else { open + 2 };
    let (end, mut depth) = (scan.argument_end(at), 0);
    let is_last = |&at: &usize| {
        depth += i32::from(scan.text[at] == open) - i32::from(scan.text[at] == close);
        depth == 0
    };
    (at..end).find(is_last).map_or(end, |last| last + 1)
}

/// The part of a header's value that follows its scheme. It may be a list.
fn credentials(scan: &Scan, at: usize) -> Range<usize> {
    let quoted = scan.quoted(at);
    let mut start = quoted.as_ref().map_or_else(|| scan.skip(at, is_gap), |value| value.start);
    let word_end = scan.skip(start, is_of_label);
    let scheme = &scan.text[start..word_end];
    if has(SCHEMES, scheme) && is_gap(scan.byte(word_end)) {
        start = scan.skip(word_end, is_gap);
    }
    let mut end = scan.value(start).end;
    // A scheme of the server's own.
    if end == word_end && is_blank(scan.byte(end)) && !scheme.iter().any(u8::is_ascii_digit) {
        end = scan.value(scan.skip(end, is_blank)).end;
    }
    while matches!(scan.byte(end), b';' | b',') && scan.byte(end + 1) != 0 {
        let next = scan.skip(end + 1, is_blank);
        let sign = scan.skip(next, is_of_label);
        if scan.byte(sign) != b'=' {
            break;
        }
        end = scan.value(sign + 1).end;
    }
    // The fields of these have quotes of their own.
    if has("digest oauth", scheme) && is_quote(scan.byte(end)) && scan.byte(end + 1) == b',' {
        end = scan.argument_end(end);
    }
    start..quoted.map_or(end, |value| value.end)
}

/// Looks at what follows the sign in `login("…")`, `set("password", "…")` or `<password>…`.
pub fn find_in_code(scan: &mut Scan, sign: usize) {
    let name = name_before(scan, sign);
    let text = &scan.text[name.clone()];
    let next = scan.skip(sign + 1, is_blank);
    match scan.byte(sign) {
        b'>' if scan.before(name.start) == b'<' => {
            let end = scan.skip(sign, |byte| byte != b'<' && byte != 0);
            if scan.byte(end) == b'<' {
                scan.judge(sign + 1..end, labels::rate(text));
            }
        }
        b'(' => {
            let Some(mut value) = scan.quoted(next) else { return };
            let function = text.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
            let takes_login = has("login", function) || position(function, b"auth").is_some();
            // The first of two is the user.
            let comma = scan.skip(value.end, |byte| is_quote(byte) || byte == b'\\');
            let second = scan.quoted(scan.skip(comma + 1, is_blank));
            if let Some(second) = second.filter(|_| takes_login && scan.byte(comma) == b',') {
                value = second;
                scan.judge(value, Label::Secret);
            } else if takes_login || !function.starts_with(b"get") {
                let label = if takes_login { Label::Doubtful } else { labels::rate(function) };
                scan.judge(value, label.min(Label::Doubtful));
            }
        }
        b',' if name.end < sign => {
            let opening = scan.skip_back(name.start, |byte| is_quote(byte) || byte == b'\\');
            let takes_value = scan.before(opening) == b'(' || text.starts_with(b"-");
            if let Some(value) = scan.quoted(next).filter(|_| takes_value) {
                scan.judge(value, labels::rate(text));
            }
        }
        _ => {}
    }
}
