//! A process's mappings of counted files. A page fault passes no hook, so this keeps the evidence
//! from which `decode` tells each file's faults and bytes: the kernel's totals while any file was
//! mapped, what came into the page cache meanwhile, and the faults that the helper saw.

mod cache;
mod onlooker;
mod table;

pub use onlooker::{Fault, Index};
pub use table::{Request, Table};
