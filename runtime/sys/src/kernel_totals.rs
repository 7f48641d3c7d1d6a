//! The kernel's own I/O totals, which show how much the hooks did not see.
//!
//! A process's totals include those of the children that it has waited for, static programs among
//! them. So only the root of a tree or rank counts them, and nothing is counted twice.

use alloc::string::String;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Counter;

use crate::dir;

const FIELDS: [(&str, Counter); 6] = [
    ("rchar", Counter::KernelBytesRead),
    ("wchar", Counter::KernelBytesWritten),
    ("syscr", Counter::KernelReads),
    ("syscw", Counter::KernelWrites),
    ("read_bytes", Counter::StorageBytesRead),
    ("write_bytes", Counter::StorageBytesWritten),
];

/// The totals when they were last read.
#[derive(Default)]
pub struct KernelTotals([AtomicU64; FIELDS.len()]);

impl KernelTotals {
    /// Starts from now, since the process may have a past from before its `exec`.
    pub fn start(is_root: bool) -> KernelTotals {
        let totals = KernelTotals::default();
        if is_root {
            totals.advance(|_, _| {});
        }
        totals
    }

    /// Hands `add` what each total has grown by.
    pub fn advance(&self, mut add: impl FnMut(Counter, u64)) {
        let text = dir::read_system_file("/proc/self/io", 512);
        for line in String::from_utf8_lossy(&text).lines() {
            if let Some((name, value)) = line.split_once(": ")
                && let Some(index) = FIELDS.iter().position(|&(field, _)| field == name)
                && let Ok(value) = value.parse::<u64>()
            {
                add(FIELDS[index].1, value.saturating_sub(self.0[index].swap(value, Relaxed)));
            }
        }
    }
}
