//! A watched job's running processes. Their segments stay mapped from one look to the next, and the
//! spool is listed only when the job has made a new one. They are mapped for writing, since the helper
//! adds page faults to them.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use secrets::Secrets;
use segment::arena::{self, Arena};
use segment::decode::{LiveProcess, describe};
use segment::layout::{MAGIC, state};
use sys::dir::{Dir, File, Locked};
use sys::kernel::fs::{self, OFlags};

use super::member::{StateCopy, rank_names};
use super::{SEGMENT, segment_file};

/// The spool is listed at least at one look in so many, since not every new segment is announced.
const LIST_EVERY: u32 = 16;

struct Held {
    file: File,
    view: Arc<Arena>,
    process: LiveProcess,
}

impl Held {
    fn open(folder: &Dir, name: &str, secrets: &Secrets) -> Option<Held> {
        let file = folder.file(name, OFlags::RDWR).ok()?;
        let header = segment_file::peek(&file).ok()?;
        // Without its magic it is being made, and trying its lock would keep its maker out.
        if header.magic != MAGIC || header.state == state::ENDED {
            return None;
        }
        let view = Arc::new(segment_file::writable_view(&file, header.chunks)?);
        let process =
            LiveProcess { inode: fs::fstat(&file).ok()?.st_ino, ..describe(&view, secrets)? };
        Some(Held { file, view, process })
    }

    /// Brings it up to date, and tells whether its process still counts in it.
    fn refresh(&mut self) -> bool {
        let header = self.view.header();
        if header.state.get() == state::ENDED || Locked::alone(&self.file).is_some() {
            return false;
        }
        let chunks = header.shared_chunks.load(Relaxed) as usize;
        if arena::extent(chunks) > self.view.size()
            && let Some(view) = segment_file::writable_view(&self.file, chunks)
        {
            self.view = Arc::new(view);
        }
        self.process.refresh(&self.view);
        true
    }
}

/// The processes of one job.
#[derive(Default)]
pub(super) struct Processes {
    /// By the names of their rank's folder and of their segment.
    held: BTreeMap<(String, String), Held>,
    /// The job's count of segments at the last listing, and the looks since.
    listed: Option<(u32, u32)>,
}

impl Processes {
    /// Those that are running and counting in the folder `job`.
    pub fn look(&mut self, job: &Dir) -> Vec<LiveProcess> {
        let (state, before) = (StateCopy::at(job), self.held.len());
        self.held.retain(|_, held| held.refresh());
        match &mut self.listed {
            Some((segments, looks))
                if *segments == state.segments
                    && *looks < LIST_EVERY
                    && self.held.len() == before.max(1) =>
            {
                *looks += 1;
            }
            _ => {
                self.listed = Some((state.segments, 0));
                self.list(job, &state.secrets);
            }
        }
        self.held.values().map(|held| held.process.clone()).collect()
    }

    fn list(&mut self, job: &Dir, secrets: &Secrets) {
        for rank in rank_names(job).unwrap_or_default() {
            let Ok(folder) = job.enter(&rank) else { continue };
            for name in folder.list(|name| name.ends_with(SEGMENT)).unwrap_or_default() {
                let key = (rank.clone(), name);
                if !self.held.contains_key(&key)
                    && let Some(mut held) = Held::open(&folder, &key.1, secrets)
                    && held.refresh()
                {
                    self.held.insert(key, held);
                }
            }
        }
    }
}
