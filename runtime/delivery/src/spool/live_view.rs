//! What a running job has counted on this node so far, for a live view or a save.
//!
//! It writes nothing, and takes no lock that a process of the job could want: it may be stopped at
//! any point. A compaction may therefore replace files under it, and then it starts again.

use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Losses, NANOS_PER_SECOND, Nanos, Profile, Table, UnfinishedCall, WallTime};
use secrets::Secrets;
use segment::arena::{self, Arena};
use segment::decode::{Reader, calls_in_progress, decode, decode_counts};
use segment::layout::{MAGIC, state};
use sys::clock::Anchor;
use sys::dir::{Dir, Locked, Result};
use sys::kernel::fs::OFlags;

use super::compact::{COMPACTED, FRESH};
use super::member::{StateCopy, job_name, rank_names};
use super::{Partial, SEGMENT, Spool, segment_file};

const ATTEMPTS: usize = 5;
/// A running process is always in some call. One that has taken this long is worth naming.
const STUCK: Nanos = 10 * NANOS_PER_SECOND;

/// One folder of a job, which as a rule is one rank's.
pub struct LiveView {
    /// The folder's name.
    pub folder: String,
    /// What its processes have counted, ended ones too. Only the job, the ranks' file layers, the
    /// records and the devices mean anything. None if there is nothing or it kept changing.
    pub profile: Option<Profile>,
    /// Its processes that are running.
    pub running: Vec<Running>,
}

/// A running process.
pub struct Running {
    /// The name of its segment's file, which it has mapped.
    pub segment: String,
    /// The calls that its threads are in.
    pub calls: Vec<UnfinishedCall>,
    /// When that was so.
    pub seen: WallTime,
}

/// The folders of the job with `key`, each read when it is asked for. The clock must be started.
pub fn live_view(spool: &Spool, key: u64) -> impl Iterator<Item = LiveView> + use<> {
    let job = spool.open().and_then(|user| user.enter(&job_name(key))).ok();
    let names = job.as_ref().and_then(|job| rank_names(job).ok());
    let secrets = job.as_ref().map(|job| StateCopy::at(job).secrets).unwrap_or_default();
    names.into_iter().flatten().filter_map(move |name| {
        let folder = job.as_ref()?.enter(&name).ok()?;
        let held =
            (0..ATTEMPTS).find_map(|_| Held::take(&folder, &secrets).ok()).unwrap_or_default();
        let counted = held
            .segments
            .iter()
            .filter_map(|(view, _)| decode_counts(view, Reader::Survivor, &secrets));
        let profiles = counted.chain(held.compacted).map(|partial| partial.profile);
        let profile =
            Profile::merge_all(profiles.map(|it| Profile { traces: Table::default(), ..it }));
        Some(LiveView { folder: name, profile, running: held.running })
    })
}

/// All that has been counted in a folder, as a log is to have it.
pub(super) fn so_far(folder: &Dir, secrets: &Secrets) -> Result<Vec<Partial>> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let Held { segments, compacted: mut partials, running } = Held::take(folder, secrets)?;
        let mut running = running.into_iter();
        for (view, is_running) in &segments {
            let Some(Running { mut calls, seen, .. }) =
                is_running.then(|| running.next()).flatten()
            else {
                partials.extend(decode(view, Reader::Survivor, secrets));
                continue;
            };
            calls.retain(|call| seen.since(call.start) > STUCK);
            partials.extend(decode(view, Reader::Onlooker, secrets).map(|mut partial| {
                partial.profile.prolong(seen);
                partial.profile.losses.merge(Losses { killed: Vec::new(), unfinished: calls });
                partial
            }));
        }
        // What a segment links to beyond the view is missed, and so is all that is linked from
        // there.
        let has_grown = |(view, _): &(Arena, bool)| {
            arena::extent(view.header().shared_chunks.load(Relaxed) as usize) > view.size()
        };
        if !segments.iter().any(has_grown) || attempts.next().is_none() {
            return Ok(partials);
        }
    }
}

/// A folder's contents at one time, which stay readable whatever becomes of their files.
#[derive(Default)]
struct Held {
    /// Each with whether its process is running.
    segments: Vec<(Arena, bool)>,
    compacted: Vec<Partial>,
    running: Vec<Running>,
}

impl Held {
    fn take(folder: &Dir, secrets: &Secrets) -> Result<Held> {
        let (mut held, mut names, mut compacted) =
            (Held::default(), folder.list(|_| true)?, Vec::new());
        if let Some(fresh) = names.iter().find(|name| name.ends_with(FRESH))
            && let Some((one, replaced)) = Partial::read_masked(&folder.read(fresh)?, secrets)
        {
            names.retain(|name| !replaced.contains(name));
            held.compacted.push(one);
        }
        for name in names {
            if name.ends_with(COMPACTED) {
                compacted.push(folder.read(&name)?);
            } else if name.ends_with(SEGMENT) {
                held.add_segment(folder, name, secrets)?;
            }
        }
        held.compacted.extend(
            compacted.iter().filter_map(|bytes| Some(Partial::read_masked(bytes, secrets)?.0)),
        );
        Ok(held)
    }

    fn add_segment(&mut self, folder: &Dir, name: String, secrets: &Secrets) -> Result<()> {
        let file = folder.file(&name, OFlags::RDONLY)?;
        let header = segment_file::peek(&file)?;
        // Without its magic it is being made, and trying its lock would keep its maker out.
        if header.magic != MAGIC {
            return Ok(());
        }
        let Some(view) = segment_file::sound_view(&file, header.chunks) else {
            return Ok(());
        };
        // The lock is free only once its process is dead.
        let is_running = header.state != state::ENDED && Locked::alone(&file).is_none();
        if is_running {
            let now = Anchor::now();
            let calls = calls_in_progress(&view, now, secrets);
            self.running.push(Running { segment: name, calls, seen: now.wall });
        }
        self.segments.push((view, is_running));
        Ok(())
    }
}
