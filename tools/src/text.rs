//! Text for people: users' bytes made harmless, quantities with units, and aligned tables.

mod escape;
mod prose;
mod quantity;
mod table;

pub use escape::{command_line, escape, path, shorten, tame, tame_json, to_unicode};
pub use prose::{LINE_WIDTH, percent, some_of, some_of_many, wrap};
pub use quantity::{bytes, count, counted, duration, exact_bytes, seconds};
pub use table::{Align, Columns, table};
