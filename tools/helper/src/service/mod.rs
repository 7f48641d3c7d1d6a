//! The root service (`docs/service.md`): it keeps a helper running for each user who has jobs on
//! the node, does for them what only root can, and writes their metrics.
//!
//! It opens nothing in a user's spool or log folder, and never waits for a helper. So whatever a
//! user does there can hold up or end only that user's helper.

mod metrics_file;
mod peer;
#[allow(unsafe_code)]
mod probes;
mod spools;
mod user;

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use job::settings::Settings;

use crate::messages::Event;
use crate::owners::Stamp;
use crate::system::System;
use metrics_file::MetricsFile;
use peer::Peer;
use probes::Probes;
use user::User;
pub use user::become_helper;

/// How often the helpers are looked after.
const ROUND: Duration = Duration::from_millis(200);
/// How long they get for their last saves.
const LAST_SAVES: Duration = Duration::from_secs(30);
/// The ids of people, as opposed to daemons and `nobody`.
fn is_person(uid: u32) -> bool {
    uid >= 1000 && uid != 65534
}

/// What the service is asked to do.
pub struct Options {
    pub system: System,
    /// The arguments of each helper's `iolens sample`.
    pub arguments: Vec<PathBuf>,
    pub metrics_file: Option<PathBuf>,
    pub ebpf: bool,
}

enum Notice {
    /// Who has a spool in the folder with this number.
    Spools(usize, BTreeMap<u32, Stamp>),
    /// An event of one user's, or for all.
    Kernel(Option<u32>, Event),
    Stop,
}

/// The running service.
pub struct Service {
    notices: SyncSender<Notice>,
    probes: Option<Probes>,
    thread: JoinHandle<()>,
}

impl Service {
    /// Starts it. The pipes are for the helper of this user's own jobs, which is the caller.
    pub fn start(
        options: Options,
        settings: &Settings,
    ) -> Result<(Service, PipeReader, PipeWriter)> {
        let metrics = options.metrics_file.clone().map(MetricsFile::create).transpose()?;
        let (notices, inbox) = mpsc::sync_channel(4096);
        let to_inbox = notices.clone();
        let tell = move |uid, event| _ = to_inbox.send(Notice::Kernel(uid, event));
        let probes = options.ebpf.then(|| Probes::start(tell)).transpose()?;
        if sys::uid() == 0 {
            let to_inbox = notices.clone();
            spools::watch(settings, move |at, found| {
                to_inbox.send(Notice::Spools(at, found)).is_ok()
            })?;
        }
        let ((input, to_helper), (from_helper, output)) = (io::pipe()?, io::pipe()?);
        let own = Peer::start(sys::uid(), to_helper, from_helper, options.system.clone())?;
        let (users, spools, lent) = Default::default();
        let supervisor = Supervisor { options, own, users, spools, lent, metrics };
        let thread = thread::Builder::new().spawn(move || supervisor.serve(inbox));
        let thread = thread.context("cannot start a thread")?;
        Ok((Service { notices, probes, thread }, input, output))
    }

    /// Hands on the kernel's last counts, and then tells all helpers to end.
    pub fn stop(&mut self) {
        drop(self.probes.take());
        let _ = self.notices.send(Notice::Stop);
    }

    /// Waits until they have.
    pub fn wait(self) {
        let _ = self.thread.join();
    }
}

struct Supervisor {
    options: Options,
    own: Peer,
    users: BTreeMap<u32, User>,
    spools: BTreeMap<usize, BTreeMap<u32, Stamp>>,
    lent: spools::Lent,
    metrics: Option<MetricsFile>,
}

impl Supervisor {
    fn serve(mut self, inbox: Receiver<Notice>) {
        let mut next_round = Instant::now();
        loop {
            match inbox.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
                Ok(Notice::Spools(at, found)) => {
                    self.spools.insert(at, found);
                    next_round = Instant::now();
                }
                Ok(Notice::Kernel(uid, event)) => self.pass_on(uid, event),
                Ok(Notice::Stop) => break,
                Err(_) => {}
            }
            if Instant::now() >= next_round {
                self.round();
                next_round = Instant::now() + ROUND;
            }
        }
        let Supervisor { own, mut users, metrics, .. } = self;
        drop((own, metrics, inbox));
        users.values_mut().for_each(User::dismiss);
        let deadline = Instant::now() + LAST_SAVES;
        users.into_values().for_each(|user| user.wait(deadline));
    }

    fn pass_on(&mut self, uid: Option<u32>, event: Event) {
        match uid {
            None => {
                self.own.tell(event.clone());
                self.users.values_mut().for_each(|user| user.tell(event.clone()));
            }
            Some(uid) if uid == sys::uid() => self.own.tell(event),
            Some(uid) => {
                // A job of static programs has no spool by which it would be noticed.
                if is_person(uid)
                    && matches!(event, Event::Executed { .. } | Event::Moved { .. })
                    && (self.users.contains_key(&uid) || !self.lent.has(uid))
                {
                    self.users.entry(uid).or_insert_with(|| User::new(uid)).wake(&self.options);
                }
                self.users.get_mut(&uid).into_iter().for_each(|user| user.tell(event.clone()));
            }
        }
    }

    fn round(&mut self) {
        for &uid in self.spools.values().flat_map(BTreeMap::keys) {
            self.users.entry(uid).or_insert_with(|| User::new(uid));
        }
        self.users.retain(|uid, user| {
            let stamps = self.spools.values().filter_map(|found| found.get(uid).copied());
            user.look_after(stamps.collect(), &self.options)
        });
        if let Some(file) = self.metrics.as_mut().filter(|file| file.is_due()) {
            let others = self.users.values().filter_map(User::report);
            file.write(self.own.report().into_iter().chain(others).collect());
        }
    }
}
