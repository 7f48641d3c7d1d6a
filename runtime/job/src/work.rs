//! How much a process has done. A log is named after the program that did the most, and so not after
//! a script or a wrapper that only started it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use logfile::{Counter, Counters, Gap, Layer, Nanos, Program};

use crate::command::{base_name, is_shell, is_worker};

/// Less time on a core counts as none. It differs from run to run, and the name must not.
const NOTABLE: Nanos = 100_000_000;
/// A program such as `make` has so small a part in the work of its children. It keeps the name if
/// none of them did more than that.
const PARENTS_PART: u64 = 4;
/// A call counts as so many nanoseconds, and so many bytes count as one.
const CALL: Nanos = 250;
const BYTES: u64 = 8;

/// The work of a process with these arguments, roughly in nanoseconds. It is given its `own` time on
/// a core, that of the `children` that it has waited for, and the totals of its layers.
pub fn work(
    arguments: &[Vec<u8>],
    (own, children): (Nanos, Nanos),
    totals: &BTreeMap<Layer, Counters>,
) -> u64 {
    use Counter::*;
    let is_shell = arguments.first().is_some_and(|program| is_shell(base_name(program)));
    let time = own.saturating_add(if is_shell { 0 } else { children / PARENTS_PART });
    let time = if time < NOTABLE { 0 } else { time };
    let of_layer = |counters: &Counters| {
        let is_call = |it: Counter| it.metadata_call().is_some() || matches!(it, Reads | Writes);
        let calls = counters.nonzero().filter(|it| is_call(it.0));
        calls
            .fold(counters.bytes() / BYTES, |sum, it| sum.saturating_add(it.1.saturating_mul(CALL)))
    };
    let work = totals.values().map(of_layer).fold(time, u64::saturating_add);
    let is_unseen = |process: &Counters| {
        Gap::UnprofiledProgram.count(process) > 0 || process[UnseenPrograms] > 0
    };
    match work {
        _ if is_worker(arguments) => 0,
        // A shell reads its script, searches its path and opens files for its commands.
        ..NOTABLE if is_shell => {
            let has_written = totals.values().any(|counters| counters[BytesWritten] > 0);
            if has_written { Program::BUSY } else { 0 }
        }
        // What passes no hook is not known, and must not count for less than a small helper's work.
        _ if totals.get(&Layer::PROCESS).is_some_and(is_unseen) => work.max(NOTABLE),
        // A program that has done nothing still comes before the shell that ran it.
        _ => work.max(1),
    }
}
