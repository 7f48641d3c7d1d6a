//! The answers on the screen, as a page and as JSON. The first two share their tables and sentences.

mod chart;
mod json;
mod page;
mod screen;
mod words;

pub use json::json;
pub use page::page;
pub use screen::screen;
