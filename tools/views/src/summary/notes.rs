//! What a log lacks or holds only roughly, in sentences.

use analysis::Analysis;
use darshan::Origin;
use logfile::{CommonValues, Counter, KilledProcess, Layer, Losses, Profile, UnfinishedCall};
use text::{bytes, counted, duration, some_of, some_of_many, title};

use super::transfers;

/// The notes, the gravest first.
pub fn notes(profile: &Profile, analysis: &Analysis, origin: Option<&Origin>) -> Vec<String> {
    [
        losses(profile, analysis),
        text::gaps(&analysis.processes).map(|(_, _, sentence)| sentence).collect(),
        origin.map(Origin::notes).unwrap_or_default(),
        unseen(analysis),
        transfers::notes(profile, analysis),
        super::phases::notes(analysis),
        coarsened(profile, analysis),
    ]
    .concat()
}

/// The notes, if there are any.
pub fn render(profile: &Profile, analysis: &Analysis, origin: Option<&Origin>) -> Option<String> {
    let notes = notes(profile, analysis, origin);
    let heading = if analysis.is_complete { "Notes" } else { "Notes: this log is incomplete" };
    let lines: String = notes.iter().map(|note| text::wrap("- ", note)).collect();
    (!notes.is_empty()).then(|| format!("{heading}\n{lines}"))
}

fn losses(profile: &Profile, analysis: &Analysis) -> Vec<String> {
    let mut notes = Vec::new();
    let (losses, processes) = (&profile.losses, &analysis.processes);
    let killed = processes[Counter::KilledProcesses].max(losses.killed.len() as u64);
    if killed > 0 {
        let names = some_of_many(losses.killed.iter().map(process), killed);
        let killed = counted(killed, "process");
        notes.push(if Losses::cut_short(processes) || processes[Counter::StoppedProcesses] == 0 {
            format!("{killed} got killed or crashed: {names}.")
        } else {
            format!("{killed} got stopped, as by `kill` or a closed pipe, and no call was lost: {names}.")
        });
    }
    let unfinished = processes[Counter::UnfinishedCalls].max(losses.unfinished.len() as u64);
    if unfinished > 0 {
        let names = some_of_many(losses.unfinished.iter().map(|c| call(profile, c)), unfinished);
        notes.push(format!("{} had not returned: {names}.", counted(unfinished, "call")));
    }
    let missing = &analysis.missing;
    if !missing.is_empty() {
        let all = missing.iter().map(|&(first, last)| u64::from(last - first) + 1).sum();
        let ranges = some_of(missing.iter().map(|&(first, last)| match last - first {
            0 => first.to_string(),
            _ => format!("{first}-{last}"),
        }));
        notes.push(format!(
            "Missing: {} ({ranges}), either not profiled or waiting for `iolens recover`.",
            counted(all, "rank")
        ));
    }
    let pending = profile.pending_hosts();
    if !pending.is_empty() {
        notes.push(format!(
            "Processes were still running on {}; once they end, run `iolens recover` there.",
            some_of(pending.iter().map(|host| text::escape(host.as_bytes())))
        ));
    }
    if profile.has_more_beside {
        notes.push(
            "More lies beside this log; its owner can add that with `iolens recover`.".into(),
        );
    }
    if let lost @ 1.. = processes[Counter::LostCalls] {
        notes.push(format!("{} went uncounted for want of memory.", counted(lost, "call")));
    }
    if let partial @ 1.. = processes[Counter::PartialSegments] {
        notes.push(format!(
            "The counters of {} had outgrown the spool and are partly lost; give \
             IOLENS_SPOOL_DIR more room.",
            counted(partial, "killed process")
        ));
    }
    notes
}

fn process(killed: &KilledProcess) -> String {
    let (program, host) = (text::escape(&killed.program), text::escape(killed.host.as_bytes()));
    format!("{program} (rank {}, pid {} on {host})", killed.rank, killed.pid)
}

fn call(profile: &Profile, call: &UnfinishedCall) -> String {
    let file =
        if call.file.is_empty() { "an unknown file".into() } else { text::escape(&call.file) };
    let (layer, operation) = (title(call.layer), call.operation.name());
    let since = duration(call.start.since(profile.job.start));
    format!("{layer} {operation} on {file} (rank {}, begun at {since})", call.rank)
}

fn unseen(analysis: &Analysis) -> Vec<String> {
    let mut notes = Vec::new();
    let (read, written) = analysis.unseen;
    if read > 0 || written > 0 {
        let amounts = [(read, "read"), (written, "written")].into_iter().filter(|a| a.0 > 0);
        let amounts: Vec<_> = amounts.map(|(n, how)| format!("{} {how}", bytes(n))).collect();
        notes.push(format!(
            "Unseen I/O: the kernel counted {} that no hook saw, as with direct system calls or a \
             static program.",
            amounts.join(" and ")
        ));
    }
    notes.extend(text::unseen_programs(&analysis.processes));
    if let rings @ 1.. = analysis.processes[Counter::UnseenRings] {
        let rings = counted(rings, "io_uring ring");
        notes.push(format!("Unseen I/O: what went through {rings} is wholly or partly missing."));
    }
    let mappings = analysis.lowest_totals()[Counter::Mmaps];
    if mappings > 0 && !analysis.layers.contains_key(&Layer::MMAP) {
        notes.push(format!(
            "This log has no page faults for its {} of files, so I/O through them is not in the \
             bytes above.",
            counted(mappings, "mapping")
        ));
    }
    notes
}

fn coarsened(profile: &Profile, analysis: &Analysis) -> Vec<String> {
    let mut notes = Vec::new();
    if !analysis.pooled.is_empty() {
        notes.push(format!(
            "IOLENS_MEMORY or the log's record budget was passed, so some files under {} are \
             pooled. Totals are exact, but those files are neither named nor counted as files.",
            some_of(analysis.pooled.iter().map(|folder| text::escape(folder)))
        ));
    }
    // The log then knows of no names, or not of all, that its pools stand for.
    if !analysis.pooled.is_empty() && (profile.folded.is_empty() || profile.folded.is_full()) {
        notes.push(
            "A file that is named there may have more calls in the pool, from other processes."
                .into(),
        );
    }
    if analysis.pooled_failures > 0 {
        notes.push(format!(
            "Only so many missing names are kept: the log counts {} by folder instead.",
            counted(analysis.pooled_failures, "failed call")
        ));
    }
    let dropped = analysis.layers.values().map(|layer| layer.totals[Counter::DroppedEvents]);
    if let dropped @ 1.. =
        dropped.fold(analysis.processes[Counter::DroppedEvents], u64::saturating_add)
    {
        let calls = counted(dropped, "call");
        notes.push(format!("The trace lacks {calls} for want of memory. The counters have them."));
    }
    if analysis.approximate > 0 {
        notes.push(format!(
            "Commonest sizes or strides are approximate in {} with over {} distinct values; their \
             counts are lower bounds.",
            counted(analysis.approximate, "record"),
            CommonValues::CAPACITY
        ));
    }
    notes
}
