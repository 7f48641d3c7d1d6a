//! Text for people: users' bytes made harmless, quantities with units, and aligned tables.

#![forbid(unsafe_code)]

mod escape;
mod gap;
mod layer;
mod phase;
mod prose;
mod quantity;
mod table;

pub use escape::{
    base_name, command_line, escape, path, quoted, short_name, shorten, tame, tame_json, to_unicode,
};
pub use gap::{gaps, unseen_programs};
pub use layer::{key, title, titles};
pub use phase::{exact_line, line, unread};
pub use prose::{LINE_WIDTH, percent, some_of, some_of_many, wrap};
pub use quantity::{bytes, count, counted, duration, exact_bytes, local_time, rate, seconds};
pub use table::{Align, Columns, table};
