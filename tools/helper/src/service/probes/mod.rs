//! Counting in the kernel, by a `bpftrace` that runs for as long as the service does.

mod script;

use std::io::{self, BufRead, BufReader, PipeReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::ptr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base::console;
use rustix::process::{Pid, Signal, kill_process, setpriority_process};

use crate::messages::Event;

const REFUSED: &str = "--ebpf cannot count in the kernel";
/// The wait before a `bpftrace` that has ended is started again.
const RETRY: Duration = Duration::from_secs(60);

/// It counts until this is dropped.
pub struct Probes {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Probes {
    /// Returns once the kernel counts. `tell` gets each event, with its user unless it is for all.
    pub fn start(tell: impl Fn(Option<u32>, Event) + Clone + Send + 'static) -> Result<Probes> {
        ensure!(sys::uid() == 0, "{REFUSED}: only root may load the probes");
        let first = Tracer::start(tell.clone()).context(REFUSED)?;
        console::warn("counting reads and writes in the kernel");
        let (stop, stopped) = mpsc::channel();
        let keep_running = move || {
            let goes_on = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
            let mut tracer = Some(first);
            while goes_on(if tracer.is_some() { Duration::from_secs(1) } else { RETRY }) {
                let complain = |error| console::warn(format_args!("{REFUSED}: {error:#}"));
                if tracer.is_none() {
                    tracer = Tracer::start(tell.clone()).map_err(complain).ok();
                } else if tracer
                    .take_if(|tracer| tracer.reader.is_finished())
                    .map(Tracer::stop)
                    .is_some()
                {
                    complain(anyhow::anyhow!(
                        "bpftrace has ended; trying again in {} s",
                        RETRY.as_secs()
                    ));
                }
                if tracer.is_none() {
                    tell(None, Event::Lost);
                }
            }
            tracer.into_iter().for_each(Tracer::stop);
        };
        Ok(Probes { stop: Some(stop), thread: Some(thread::Builder::new().spawn(keep_running)?) })
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// A `bpftrace` whose probes are attached.
struct Tracer {
    process: Child,
    reader: JoinHandle<()>,
}

impl Tracer {
    fn start(tell: impl Fn(Option<u32>, Event) + Send + 'static) -> Result<Tracer> {
        let (output, writer) = io::pipe()?;
        let mut process = match command(writer)?.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("bpftrace is not on the PATH; install it, or leave out --ebpf")
            }
            started => {
                started.context("the kernel refused to mount tracefs or to start bpftrace")?
            }
        };
        // It must empty each map within a second, also on a node whose cores are all busy.
        let _ = setpriority_process(Some(Pid::from_child(&process)), -10);
        let (mut lines, mut words) = (lines(output), Vec::new());
        loop {
            match lines.next() {
                Some(Ok(events)) if events.contains(&(None, Event::Tick)) => break,
                Some(Ok(_)) => {}
                // It says this wherever it cannot raise that limit, which no kernel with BTF needs.
                Some(Err(line)) if line.contains("RLIMIT_MEMLOCK") || line.is_empty() => {}
                Some(Err(line)) => words.push(line),
                None => {
                    let (status, errors) =
                        (process.wait()?, words.iter().filter(|it| it.contains("ERROR")));
                    let said = errors.chain(&words).next().map_or("nothing", |line| line);
                    bail!(
                        "the kernel or bpftrace refused the probes ({status}). bpftrace said: {said}\n\
                         It takes a kernel with BTF and system call tracepoints that is not locked \
                         down, and root's full rights outside any container. Mend that, or leave out --ebpf."
                    );
                }
            }
        }
        let pass_on = move || lines.flatten().flatten().for_each(|(uid, event)| tell(uid, event));
        Ok(Tracer { process, reader: thread::Builder::new().spawn(pass_on)? })
    }

    /// It prints its last counts as it ends.
    fn stop(mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::INT);
        let _ = (self.reader.join(), self.process.wait());
    }
}

/// The events of each line, or its text if it is a message.
fn lines(output: PipeReader) -> impl Iterator<Item = Result<Vec<(Option<u32>, Event)>, String>> {
    BufReader::new(output).split(b'\n').map_while(Result::ok).map(|line| {
        let second =
            sys::time::of_clock(libc::CLOCK_BOOTTIME).unwrap_or(0) / logfile::NANOS_PER_SECOND;
        let json =
            serde_json::from_slice(&line).map_err(|_| text::short_name(line.trim_ascii(), 300));
        json.map(|json| script::events(&json, second))
    })
}

/// If the service is killed, `bpftrace` ends at its next line, which nobody reads.
fn command(output: io::PipeWriter) -> io::Result<Command> {
    let mut command = Command::new("bpftrace");
    command.args(["-f", "json", "-B", "line", "-e", &script::text()]).process_group(0);
    // The first has this name up to its release 0.19.
    for name in ["BPFTRACE_MAP_KEYS_MAX", "BPFTRACE_MAX_MAP_KEYS"] {
        command.env(name, script::ENTRIES.to_string());
    }
    command
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output);
    if !Path::new("/sys/kernel/tracing/events").exists() {
        // SAFETY: the child makes only system calls, on constant C strings.
        unsafe {
            command.pre_exec(|| {
                let (none, tracefs) = (ptr::null(), c"tracefs".as_ptr());
                // As a slave it keeps no file system mounted that the node unmounts.
                let is_mounted = libc::unshare(libc::CLONE_NEWNS) == 0
                    && libc::mount(
                        none,
                        c"/".as_ptr(),
                        none,
                        libc::MS_REC | libc::MS_SLAVE,
                        none.cast(),
                    ) == 0
                    && libc::mount(
                        tracefs,
                        c"/sys/kernel/tracing".as_ptr(),
                        tracefs,
                        0,
                        none.cast(),
                    ) == 0;
                // That would pass for a missing bpftrace.
                let error = Some(io::Error::last_os_error())
                    .filter(|it| it.kind() != io::ErrorKind::NotFound);
                if is_mounted {
                    Ok(())
                } else {
                    Err(error.unwrap_or(io::Error::from_raw_os_error(libc::ENODEV)))
                }
            });
        }
    }
    Ok(command)
}
