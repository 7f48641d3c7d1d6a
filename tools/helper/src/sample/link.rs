//! A helper's end of the pipes to the service.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::messages::{self, Event, ToHelper, ToService};

/// How long the service may take to answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Link {
    output: Mutex<Box<dyn Write + Send>>,
    lustre: Mutex<Receiver<Vec<(String, String)>>>,
}

impl Link {
    /// Returns the kernel's events too, which end when the service hangs up.
    pub fn open(
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
    ) -> io::Result<(Link, Receiver<Event>)> {
        let ((to_lustre, lustre), (to_events, events)) =
            (mpsc::channel(), mpsc::sync_channel(1 << 15));
        thread::Builder::new().spawn(move || {
            for line in BufReader::new(input).split(b'\n').map_while(Result::ok) {
                match serde_json::from_slice(&line) {
                    Ok(ToHelper::Lustre(devices)) => _ = to_lustre.send(devices),
                    Ok(ToHelper::Kernel(event)) => _ = to_events.send(event),
                    Err(_) => {}
                }
            }
        })?;
        Ok((Link { output: Mutex::new(Box::new(output)), lustre: Mutex::new(lustre) }, events))
    }

    /// Tells whether the service still listens.
    pub fn send(&self, message: &ToService) -> bool {
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        output.write_all(&messages::line(message)).is_ok()
    }

    /// Lustre's counters, as the service reads them now.
    pub fn lustre_stats(&self) -> Option<Vec<(String, String)>> {
        let answers = self.lustre.lock().ok()?;
        answers.try_iter().for_each(drop);
        self.send(&ToService::WantsLustre).then(|| answers.recv_timeout(PATIENCE).ok())?
    }
}
