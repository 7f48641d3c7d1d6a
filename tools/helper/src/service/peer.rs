//! The service's end of the pipes to one helper. Each pipe has a thread of its own, and all that
//! comes in is bounded in size and in rate.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use base::console;

use crate::messages::{self, Event, Series, ToHelper, ToService, Value};
use crate::owners::Account;
use crate::system::System;

const LONGEST_LINE: u64 = 8 << 20;
/// The most series of one user on one node.
const SERIES: usize = 10_000;
/// The most events that wait for one helper.
const BACKLOG: usize = 1 << 15;
/// A helper reports at least once a minute, unless it is stuck.
const SILENCE: Duration = Duration::from_secs(150);
/// Listening rests for so many times as long as a line took.
const THRIFT: u32 = 10;
/// A helper's warnings reach the journal at this pace, after so many at once.
const WARNINGS: (Duration, u32) = (Duration::from_secs(10), 20);

/// What a helper last said of its user's jobs.
#[derive(Clone, Debug)]
pub struct Report {
    /// The user's name, or else the id.
    pub user: String,
    /// None if the helper has failed.
    pub series: Option<Arc<[(Series, Value)]>>,
}

#[derive(Default)]
struct Shared {
    /// None once the service has hung up.
    outbox: Option<SyncSender<Outgoing>>,
    /// The answer that waits to be sent. There is only one, however often a helper asks.
    answer: Option<ToHelper>,
    report: Option<(Instant, Report)>,
}

enum Outgoing {
    Event(Event),
    Answer,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Peer {
    shared: Arc<Mutex<Shared>>,
    /// Whether an event was dropped, and the helper has not been told.
    has_dropped: bool,
}

impl Peer {
    pub fn start(
        uid: u32,
        mut to: PipeWriter,
        from: PipeReader,
        system: System,
    ) -> io::Result<Peer> {
        let (outbox, queue) = mpsc::sync_channel(BACKLOG);
        let shared = Arc::new(Mutex::new(Shared { outbox: Some(outbox), ..Shared::default() }));
        let (of_writer, of_reader) = (Arc::clone(&shared), Arc::clone(&shared));
        let peer = Peer { shared, has_dropped: false };
        thread::Builder::new().spawn(move || {
            let messages = queue.iter().filter_map(|outgoing| match outgoing {
                Outgoing::Event(event) => Some(ToHelper::Kernel(event)),
                Outgoing::Answer => lock(&of_writer).answer.take(),
            });
            messages.map(|it| messages::line(&it)).try_for_each(|line| to.write_all(&line))
        })?;
        thread::Builder::new().spawn(move || listen(uid, from, &system, &of_reader))?;
        Ok(peer)
    }

    /// Sends an event, unless the helper is too far behind.
    pub fn tell(&mut self, event: Event) {
        let Some(outbox) = &lock(&self.shared).outbox else { return };
        let send = |event| outbox.try_send(Outgoing::Event(event)).is_ok();
        self.has_dropped = (self.has_dropped && !send(Event::Lost)) || !send(event);
    }

    /// Closes the helper's input, once all that waits is sent.
    pub fn hang_up(&mut self) {
        lock(&self.shared).outbox = None;
    }

    /// None until the user's name is known.
    pub fn report(&self) -> Option<Report> {
        let (heard, report) = lock(&self.shared).report.clone()?;
        Some(Report { series: report.series.filter(|_| heard.elapsed() < SILENCE), ..report })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.hang_up();
    }
}

fn listen(uid: u32, from: PipeReader, system: &System, shared: &Mutex<Shared>) {
    let user = Account::of(uid).map_or(uid.to_string(), |it| text::escape(it.name.to_bytes()));
    let note = |series: Vec<_>| {
        let report = Report { user: user.clone(), series: Some(series.into()) };
        lock(shared).report = Some((Instant::now(), report));
    };
    note(Vec::new());
    let (mut from, mut quiet_until) = (BufReader::new(from), Instant::now());
    loop {
        let mut line = Vec::new();
        if !matches!(from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line), Ok(1..)) {
            return;
        }
        let start = Instant::now();
        match serde_json::from_slice(&line) {
            Ok(ToService::WantsLustre) => {
                let (answer, mut shared) = (ToHelper::Lustre(system.lustre_stats()), lock(shared));
                shared.answer = Some(answer);
                shared.outbox.iter().for_each(|outbox| _ = outbox.try_send(Outgoing::Answer));
            }
            Ok(ToService::Metrics(mut series)) => {
                series.truncate(SERIES);
                note(series);
            }
            Err(_) if quiet_until < start + WARNINGS.0 * WARNINGS.1 => {
                quiet_until = quiet_until.max(start) + WARNINGS.0;
                let words = line.trim_ascii_end();
                let words = words.strip_prefix(b"iolens: ").unwrap_or(words);
                let words = text::escape(&words[..words.len().min(1000)]);
                console::warn(format_args!("user {uid}: {words}"));
            }
            Err(_) => {}
        }
        thread::sleep(
            (start.elapsed() * THRIFT).clamp(Duration::from_millis(5), Duration::from_secs(1)),
        );
    }
}
