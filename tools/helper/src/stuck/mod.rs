//! The calls of running jobs that have not returned, and their files.

mod paths;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use delivery::spool::Running;
use logfile::{Nanos, Operation, UnfinishedCall};
use secrets::Secrets;
use sys::clock::Anchor;

pub use paths::Inquirer;

/// A call that has not returned.
pub struct Call {
    pub noted: UnfinishedCall,
    pub age: Nanos,
    /// Its file; or several, where that many threads of its process are in such a call; or none.
    pub files: BTreeSet<Vec<u8>>,
    segment: String,
    secrets: Secrets,
}

/// The calls of a job's `processes` that have lasted so `long`, the oldest first.
pub fn calls(processes: Vec<Running>, long: Nanos, secrets: &Secrets) -> Vec<Call> {
    let (mut calls, now) = (Vec::new(), Anchor::now().wall);
    for Running { segment, calls: noted, seen } in processes {
        for noted in noted.into_iter().filter(|call| seen.since(call.start) >= long) {
            let files = [noted.file.clone()].into_iter().filter(|it| !it.is_empty()).collect();
            let (segment, secrets) = (segment.clone(), secrets.clone());
            calls.push(Call { age: now.since(noted.start), files, segment, secrets, noted });
        }
    }
    calls.sort_by_key(|call| Reverse(call.age));
    calls
}

/// Finds the files of those calls that are on paths, which no segment has.
pub fn name_files<'a>(inquirer: &mut Inquirer, calls: impl Iterator<Item = &'a mut Call>) {
    let is_on_path = |call: &&mut Call| {
        call.files.is_empty()
            && matches!(call.noted.operation, Operation::OPEN | Operation::METADATA)
    };
    let calls: Vec<_> = calls.filter(is_on_path).collect();
    let process = |call: &Call| (call.noted.pid, call.segment.clone());
    let asked: BTreeSet<_> = calls.iter().map(|call| process(call)).collect();
    let found = BTreeMap::from_iter(inquirer.ask(asked.into_iter().collect()));
    for call in calls {
        let paths = found.get(&process(call)).into_iter().flatten();
        let fitting = paths.filter(|(operation, _)| *operation == call.noted.operation);
        let masked = |mut path| {
            call.secrets.mask_name(&mut path);
            path
        };
        call.files = fitting.map(|(_, path)| masked(path.clone())).collect();
    }
}
