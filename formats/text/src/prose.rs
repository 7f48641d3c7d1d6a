//! Lists within sentences, and sentences within a screen's width.

use unicode_width::UnicodeWidthStr;

use super::count;

/// The columns of a screen.
pub const LINE_WIDTH: usize = 100;
/// How many of a list's entries a sentence names.
const NAMED: usize = 3;

/// `a, b, c and 5 more`.
pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let all = items.len() as u64;
    some_of_many(items, all)
}

/// [`some_of`] for the first of `all` items.
pub fn some_of_many(items: impl Iterator<Item = String>, all: u64) -> String {
    let named: Vec<_> = items.take(NAMED).collect();
    match all.saturating_sub(named.len() as u64) {
        0 => named.join(", "),
        _ if named.is_empty() => "not named in the log".into(),
        more => format!("{} and {} more", named.join(", "), count(more)),
    }
}

/// `text` after `lead`, broken into lines that line up under its start. It ends in a line break.
pub fn wrap(lead: &str, text: &str) -> String {
    let (mut out, mut column) = (lead.to_string(), lead.width());
    for (place, word) in text.split(' ').enumerate() {
        if place > 0 && column + 1 + word.width() > LINE_WIDTH {
            column = lead.width();
            out += &format!("\n{:column$}", "");
        } else if place > 0 {
            column += 1;
            out.push(' ');
        }
        column += word.width();
        out += word;
    }
    out + "\n"
}

/// `part` of `whole`, as `7%`. Only nothing is `0%`, and only all is `100%`.
pub fn percent(part: f64, whole: f64) -> String {
    match if whole > 0.0 { 100.0 * part / whole } else { 0.0 } {
        share if share > 0.0 && share < 0.5 => "<1%".into(),
        share if (99.5..100.0).contains(&share) => "99%".into(),
        share => format!("{share:.0}%"),
    }
}
