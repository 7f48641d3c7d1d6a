//! What a running job has counted on this node so far, for a live view or a save.
//!
//! It writes nothing, and takes no lock that a process of the job could want: it may be stopped at
//! any point. A fold may therefore replace files under it, and then it starts again.

use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Losses, NANOS_PER_SECOND, Nanos, Profile, Table, UnfinishedCall, WallTime};
use secrets::Secrets;

use super::fold::{FRESH, PIECE};
use super::member::{Glance, job_name, rank_names};
use super::{Bundle, SEGMENT, Spool, segment_file};
use crate::clock::Anchor;
use crate::segment::arena::{self, Arena};
use crate::segment::harvest::{Reader, calls_in_progress, harvest, harvest_counts};
use crate::segment::layout::{MAGIC, state};
use crate::sys::dir::{Dir, Locked, Result};
use crate::sys::kernel::fs::OFlags;

const ATTEMPTS: usize = 5;
/// A running process is always in some call. One that has taken this long is worth naming.
const STUCK: Nanos = 10 * NANOS_PER_SECOND;

/// One folder of a job, which as a rule is one rank's.
pub struct Glimpse {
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
pub fn glimpse(spool: &Spool, key: u64) -> impl Iterator<Item = Glimpse> + use<> {
    let job = spool.open().and_then(|user| user.enter(&job_name(key))).ok();
    let names = job.as_ref().and_then(|job| rank_names(job).ok());
    let secrets = job.as_ref().map(|job| Glance::at(job).secrets).unwrap_or_default();
    names.into_iter().flatten().filter_map(move |name| {
        let folder = job.as_ref()?.enter(&name).ok()?;
        let held =
            (0..ATTEMPTS).find_map(|_| Held::take(&folder, &secrets).ok()).unwrap_or_default();
        let counted = held
            .segments
            .iter()
            .filter_map(|(view, _)| harvest_counts(view, Reader::Survivor, &secrets));
        let profiles = counted.chain(held.pieces).map(|bundle| bundle.profile);
        let profile =
            Profile::merge_all(profiles.map(|it| Profile { traces: Table::default(), ..it }));
        Some(Glimpse { folder: name, profile, running: held.running })
    })
}

/// All that has been counted in a folder, as a log is to have it.
pub(super) fn so_far(folder: &Dir, secrets: &Secrets) -> Result<Vec<Bundle>> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let Held { segments, pieces: mut bundles, running } = Held::take(folder, secrets)?;
        let mut running = running.into_iter();
        for (view, is_running) in &segments {
            let Some(Running { mut calls, seen, .. }) =
                is_running.then(|| running.next()).flatten()
            else {
                bundles.extend(harvest(view, Reader::Survivor, secrets));
                continue;
            };
            calls.retain(|call| seen.since(call.start) > STUCK);
            bundles.extend(harvest(view, Reader::Onlooker, secrets).map(|mut bundle| {
                bundle.profile.job.end = bundle.profile.job.end.max(seen);
                bundle.profile.losses.merge(Losses { killed: Vec::new(), unfinished: calls });
                bundle
            }));
        }
        // What a segment links to beyond the view is missed, and so is all that is linked from there.
        let has_grown = |(view, _): &(Arena, bool)| {
            arena::extent(view.header().shared_chunks.load(Relaxed) as usize) > view.size()
        };
        if !segments.iter().any(has_grown) || attempts.next().is_none() {
            return Ok(bundles);
        }
    }
}

/// A folder's contents at one time, which stay readable whatever becomes of their files.
#[derive(Default)]
struct Held {
    /// Each with whether its process is running.
    segments: Vec<(Arena, bool)>,
    pieces: Vec<Bundle>,
    running: Vec<Running>,
}

impl Held {
    fn take(folder: &Dir, secrets: &Secrets) -> Result<Held> {
        let (mut held, mut names, mut pieces) =
            (Held::default(), folder.list(|_| true)?, Vec::new());
        if let Some(fresh) = names.iter().find(|name| name.ends_with(FRESH))
            && let Some((piece, replaced)) = Bundle::read_masked(&folder.read(fresh)?, secrets)
        {
            names.retain(|name| !replaced.contains(name));
            held.pieces.push(piece);
        }
        for name in names {
            if name.ends_with(PIECE) {
                pieces.push(folder.read(&name)?);
            } else if name.ends_with(SEGMENT) {
                held.add_segment(folder, name, secrets)?;
            }
        }
        held.pieces
            .extend(pieces.iter().filter_map(|bytes| Some(Bundle::read_masked(bytes, secrets)?.0)));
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
