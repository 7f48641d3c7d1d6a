//! Lines of the user's code, and why there may be none.

use logfile::{CodeLine, Unread};

use crate::escape::{escape, to_unicode};

/// `train.py:42`, for people.
pub fn line(line: &CodeLine) -> String {
    format!("{}:{}", escape(&line.file), line.number)
}

/// The same for scripts.
pub fn exact_line(line: &CodeLine) -> String {
    format!("{}:{}", to_unicode(&line.file), line.number)
}

/// Why a Python's stacks could not be read, as a clause.
pub fn unread(why: Unread) -> &'static str {
    match why {
        Unread::FORBIDDEN => "the kernel does not let the helper read its memory",
        Unread::UNKNOWN_VERSION => "iolens does not know this version or build of Python",
        Unread::OUT_OF_SIGHT => "the helper cannot see into its container",
        _ => "a later release of iolens can say why",
    }
}
