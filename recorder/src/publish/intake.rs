//! A reduction's log, written as it streams in, so that rank 0 needs no room for it.
//!
//! The file is a draft like any writer's. There can be no second attempt, so if it is overtaken the
//! ranks' data stays in their spools, and travels as parts.

use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Part, Profile, container};

use super::saves::{self, CLAIMED};
use super::writer::{DRAFT, Writer, new_stem};
use super::{Delivery, Failure, PART, deliver, nodes};
use crate::job::{self, Bundle, Destination};
use crate::reduce::{Collected, Sink};
use crate::sys::dir::{self, Dir, Errno, File};
use crate::sys::workshop;

/// The log of a reduction that is under way.
pub struct Intake<'a> {
    destination: &'a Destination,
    route: Route<'a>,
}

enum Route<'a> {
    Direct(Draft<'a>),
    /// The job has a log or parts already, and the sum is made as for any other part.
    Joining(Collected),
    Failed(Errno),
}

/// Dropped, it leaves nothing behind.
struct Draft<'a> {
    writer: Writer<'a>,
    hidden: Dir,
    name: String,
    file: Option<File>,
    length: u64,
    version: u32,
    /// The name of the log.
    target: String,
    /// What else was in the hidden folder.
    others: Vec<String>,
}

impl<'a> Intake<'a> {
    /// Begins the log of the reduction `id`. `head` has all that is in no table.
    pub fn begin(destination: &'a Destination, id: u64, mut head: Profile) -> Intake<'a> {
        head.parts = [Part { id, ..Part::default() }].into();
        head.job.mounts.append(&mut job::mounts());
        let route = match Draft::begin(destination, &head) {
            Ok(Some(draft)) => Route::Direct(draft),
            // The latter is the sign of another writer.
            Ok(None) | Err(Errno::NOENT | Errno::STALE) => Route::Joining(Collected::new(&head)),
            Err(error) => Route::Failed(error),
        };
        Intake { destination, route }
    }

    /// Puts the log in its place. It gives nothing if it was overtaken.
    pub fn finish(self) -> Option<Result<Delivery, Failure>> {
        let destination = self.destination.clone();
        let written = match self.route {
            Route::Direct(draft) => draft.finish(),
            Route::Joining(log) => {
                let profile = log.profile()?;
                let part = Bundle { profile, destination, owed: true, offered_to: None };
                return Some(deliver([part].into()));
            }
            Route::Failed(error) => Err(error),
        };
        match written {
            Ok(name) => Some(Ok(Delivery::Written(
                [&destination.folder, &b"/"[..], name.as_bytes()].concat(),
            ))),
            Err(Errno::NOENT | Errno::STALE) => None,
            Err(error) => Some(Err(Failure::Folder(destination.folder, error))),
        }
    }
}

impl Sink for Intake<'_> {
    fn append(&mut self, sections: &[u8]) {
        match &mut self.route {
            Route::Direct(draft) => {
                if let Err(error) = draft.append(sections) {
                    self.route = Route::Failed(error);
                }
            }
            Route::Joining(log) => log.append(sections),
            Route::Failed(_) => {}
        }
    }
}

impl<'a> Draft<'a> {
    /// None if there is something to add the reduction to.
    fn begin(destination: &'a Destination, head: &Profile) -> dir::Result<Option<Draft<'a>>> {
        let writer = Writer::new(destination.make_folder()?, destination, head.job.identity.key);
        let mut draft = Draft {
            hidden: writer.folder.make_private(&writer.hidden)?,
            writer,
            name: new_stem() + DRAFT,
            file: None,
            length: 0,
            version: head.version(),
            target: String::new(),
            others: Vec::new(),
        };
        let file = draft.hidden.create(&draft.name)?;
        destination.terms.sharing.open_to_group(&file);
        draft.file = Some(file);
        draft.others = draft.hidden.list(|name| name != draft.name)?;
        let is_news = |name: &String| [DRAFT, PART, CLAIMED].iter().any(|end| name.ends_with(end));
        // An error must not pass for there being no log, which would then be replaced.
        let has_log = draft
            .writer
            .log_name()?
            .is_some_and(|log| draft.writer.folder.size(&log) != Err(Errno::NOENT));
        if has_log || draft.others.iter().any(is_news) {
            return Ok(None);
        }
        draft.target = draft.writer.new_name(head)?;
        draft.append(&head.to_bytes())?;
        Ok(Some(draft))
    }

    fn append(&mut self, bytes: &[u8]) -> dir::Result<()> {
        dir::write_at(self.file.as_ref().ok_or(Errno::BADF)?, bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn finish(mut self) -> dir::Result<String> {
        let file = self.file.take().ok_or(Errno::BADF)?;
        dir::write_at(&file, &container::header_as(self.version, self.length), 0)?;
        file.close()?;
        self.writer.put_in_place(&self.hidden, &self.name, &self.target, true)?;
        nodes::remove_signpost(&self.hidden);
        // Of many nodes, each that delivers removes its own, and a reader the rest.
        if !self.writer.has_many_nodes() {
            saves::discard(&self.hidden, &self.others, [""].into_iter());
        }
        Ok(core::mem::take(&mut self.target))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // NFS keeps a file that is removed while it is open, under another name.
        self.file = None;
        let Draft { hidden, name, writer, .. } = &*self;
        workshop::run(|| {
            let _ = hidden.remove(name);
            writer.folder.prune(&writer.hidden);
        });
    }
}
