//! All that iolens knows of Darshan's binary format, and the conversion both ways.

mod decode;
mod dxt;
mod heatmap;
mod import;
mod job;
pub mod layout;
mod lustre;
mod names;
mod origin;
pub mod parse;
mod records;
mod writer;

#[doc(hidden)]
pub use crate::convert::{Args, run};
use crate::text;
pub use decode::{Archive, near_miss};
pub use import::{job_of, profile_of};
pub use layout::is_darshan_log;
pub use names::record_id;
pub use origin::{ModuleUse, Origin, TimelineSource};
pub(crate) use writer::lacks_calls;
pub use writer::{write, write_as};

/// The text as a C string in an array of `size` bytes.
fn fixed_text(text: &str, size: usize) -> Vec<u8> {
    let mut bytes = text::shorten(&text::escape(text.as_bytes()), size - 1, "~").into_bytes();
    bytes.resize(size, 0);
    bytes
}
