//! Gathers lines into a [`Dump`]. Each host of `pdsh` has a stream of its own, since their lines
//! interleave. Any text may stand between two targets; within one, only Lustre's own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::mem::{replace, take};

use anyhow::{Context, Result, anyhow, bail};
use logfile::NANOS_PER_SECOND;
use text::counted;

use super::dump::{Dump, Entry, Kind, Name, Target};
use super::lines::Lines;
use super::syntax::{self, Aside, Counter, Line};

const COMMAND: &str = "`lctl get_param '*.*.job_stats'`";
const STRAY: &str = "it is among a target's jobs, and is no line of job_stats";
const TWICE: &str = "its entry has one already, so a line is lost or servers' lines are mixed";

/// Makes one dump of one or more files.
#[derive(Default)]
pub struct Parser {
    dump: Dump,
    named: BTreeMap<Name, usize>,
    ids: HashMap<Vec<u8>, usize>,
    /// The targets that had an id twice.
    repeated: BTreeSet<usize>,
    /// Why each file without a target has none.
    barren: Vec<String>,
}

/// Where one host's output has got to.
#[derive(Default)]
struct Stream {
    target: Option<usize>,
    /// Whether the target's name has come, and not yet its `job_stats:`.
    awaits_heading: bool,
    open: Option<Open>,
    /// How many counters the target's previous entry had.
    usual_counters: u32,
    /// A line of unknown text, which is wrong if the same target goes on after it.
    stray: Option<Excerpt>,
}

impl Stream {
    fn short_entry(&self) -> Option<&Open> {
        self.open.as_ref().filter(|open| open.seen.count_ones() < self.usual_counters)
    }
}

/// An entry that is being read.
struct Open {
    id: usize,
    excerpt: Excerpt,
    entry: Entry,
    /// A bit for each counter that has come.
    seen: u128,
}

#[derive(Clone)]
struct Excerpt {
    number: u64,
    text: Vec<u8>,
}

impl Excerpt {
    fn quoted(&self) -> String {
        let text = text::shorten(&text::escape(self.text.trim_ascii()), 100, " ... ");
        format!("line {} (`{text}`)", self.number)
    }
}

/// The line to blame, if it is not the current one, and what is wrong with it.
type Fault = (Option<Excerpt>, &'static str);

/// What one file has shown so far.
#[derive(Default)]
struct File {
    streams: BTreeMap<Vec<u8>, Stream>,
    first_line: Option<Excerpt>,
    failure: Option<Excerpt>,
    failures: u64,
}

impl Parser {
    /// Adds one file, which messages call `name`.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<()> {
        let unreadable = || format!("cannot read {name}");
        let wrong = |excerpt: Excerpt, why: &str| anyhow!("{name}, {}: {why}", excerpt.quoted());
        let (mut lines, mut file) = (Lines::new(input).with_context(unreadable)?, File::default());
        let mut number = 0;
        while let Some(line) = lines.next().with_context(unreadable)? {
            number += 1;
            let here = || Excerpt { number, text: line.text.into() };
            if let Some(why) = line.fault {
                bail!("{name}, line {number}: {why}; save the output of {COMMAND} as UTF-8 text");
            }
            self.take_line(&mut file, line.text, line.is_whole, &here)
                .map_err(|(excerpt, why)| wrong(excerpt.unwrap_or_else(here), why))?;
        }
        if file.streams.is_empty() {
            self.barren.push(match (&file.failure, &file.first_line) {
                (Some(excerpt), _) => format!("{name} has only an error, on {}", excerpt.quoted()),
                (_, Some(excerpt)) => {
                    format!("{name} has no job_stats from {} on", excerpt.quoted())
                }
                _ => format!("{name} is empty"),
            });
        } else if let Some(excerpt) = &file.failure {
            self.dump.remarks.push(format!(
                "Targets may be missing: {name} reports {}, starting on {}.",
                counted(file.failures, "error"),
                excerpt.quoted()
            ));
        }
        for mut stream in file.streams.into_values() {
            if let Some(open) = stream.short_entry() {
                self.dump.remarks.push(format!(
                    "{name} may be cut short: its last entry, on {}, lacks some counters.",
                    open.excerpt.quoted()
                ));
            }
            self.close(&mut stream).map_err(|(excerpt, why)| wrong(excerpt, why))?;
        }
        Ok(())
    }

    /// All that was read. It fails if that holds no entry.
    pub fn finish(mut self) -> Result<Dump> {
        if self.dump.targets.is_empty() {
            bail!(
                "{}; save the output of {COMMAND} on Lustre's servers, not on a client",
                self.barren.join(", and ")
            );
        }
        self.dump.remarks.extend(self.barren.iter().map(|why| format!("Passed over: {why}.")));
        if !self.repeated.is_empty() {
            self.dump.remarks.push(format!(
                "{} came more than once; of each job's entries there, only the latest counts.",
                counted(self.repeated.len() as u64, "target")
            ));
        }
        if self.dump.targets.iter().any(|of| of.name.is_none() && !of.entries.is_empty()) {
            self.dump.remarks.push(
                "Some targets have no name, as with `lctl get_param -n`: they cannot be set beside \
                 ours, and one that was saved twice counts twice."
                    .into(),
            );
        }
        self.dump.ids = vec![Vec::new(); self.ids.len()];
        self.ids.into_iter().for_each(|(id, index)| self.dump.ids[index] = id);
        Ok(self.dump)
    }

    fn take_line(
        &mut self,
        file: &mut File,
        text: &[u8],
        is_whole: bool,
        here: &dyn Fn() -> Excerpt,
    ) -> Result<(), Fault> {
        let (host, line) = syntax::parse(text).map_err(|why| (None, why))?;
        if matches!(line, Line::Other) {
            return file.take_aside(host, text, is_whole, here);
        }
        match file.streams.get_mut(host) {
            Some(stream) => self.take(stream, line, here),
            None => self.take(file.streams.entry(host.into()).or_default(), line, here),
        }
    }

    fn take(
        &mut self,
        stream: &mut Stream,
        line: Line<'_>,
        here: &dyn Fn() -> Excerpt,
    ) -> Result<(), Fault> {
        const NO_JOB: Fault = (None, "no `- job_id:` line comes before it");
        let elsewhere = |(excerpt, why)| (Some(excerpt), why);
        let stray = stream.stray.take();
        // Text instead of an entry's last counters is no title of the next server's.
        if stray.is_some() && stream.short_entry().is_some() {
            return Err((stray, STRAY));
        }
        match line {
            Line::Parameter(name, rest) => {
                let rest = syntax::line(rest).map_err(|why| (None, why))?;
                let target = self.target(Some(name));
                // `lctl get_param -H` puts the name before every line.
                if matches!(rest, Line::Heading | Line::Other) || stream.target != Some(target) {
                    self.close(stream).map_err(elsewhere)?;
                    *stream =
                        Stream { target: Some(target), awaits_heading: true, ..Stream::default() };
                }
                match rest {
                    Line::Parameter(..) => return Err((None, "it names two targets")),
                    rest => self.take(stream, rest, here)?,
                }
            }
            Line::Heading if take(&mut stream.awaits_heading) => {}
            Line::Heading => {
                self.close(stream).map_err(elsewhere)?;
                *stream = Stream { target: Some(self.target(None)), ..Stream::default() };
            }
            Line::Other => {}
            _ if stray.is_some() => return Err((stray, STRAY)),
            Line::Job(_) if stream.target.is_none() => {
                return Err((
                    None,
                    "no `job_stats:` line comes before it, so the start is missing",
                ));
            }
            Line::Job(id) => {
                self.close(stream).map_err(elsewhere)?;
                let next = self.ids.len();
                let id = *self.ids.entry(id).or_insert(next);
                stream.awaits_heading = false;
                stream.open = Some(Open { id, excerpt: here(), entry: Entry::default(), seen: 0 });
            }
            Line::Stamp(key, stamp) => {
                let entry = &mut stream.open.as_mut().ok_or(NO_JOB)?.entry;
                match key {
                    b"start_time" => entry.first = Some(stamp.time),
                    b"snapshot_time" if entry.last.is_some() => return Err((None, TWICE)),
                    b"snapshot_time" => {
                        entry.last = Some(stamp.time);
                        entry.slack = if stamp.has_fraction { 0 } else { NANOS_PER_SECOND };
                    }
                    _ => {}
                }
            }
            Line::Counter(counter) => {
                let open = stream.open.as_mut().ok_or(NO_JOB)?;
                self.count(open, &counter).map_err(|why| (None, why))?;
                // Only its counters tell what a target without a name is.
                if let (b"open", Some(target)) = (counter.name, stream.target) {
                    let target = &mut self.dump.targets[target];
                    target.kind = target.name.as_ref().map_or(Kind::Metadata, |name| name.kind);
                }
            }
        }
        Ok(())
    }

    fn target(&mut self, name: Option<Name>) -> usize {
        let next = self.dump.targets.len();
        let index = name.clone().map_or(next, |name| *self.named.entry(name).or_insert(next));
        if index == next {
            let kind = name.as_ref().map_or(Kind::Object, |name| name.kind);
            self.dump.targets.push(Target { name, kind, entries: BTreeMap::new() });
        }
        index
    }

    fn count(&mut self, open: &mut Open, counter: &Counter<'_>) -> Result<(), &'static str> {
        let &Counter { name, samples, unit, sum } = counter;
        let names = &mut self.dump.counters;
        let index = names.iter().position(|known| known.as_bytes() == name).unwrap_or_else(|| {
            names.push(text::escape(name));
            names.len() - 1
        });
        let bit =
            1u128.checked_shl(index as u32).ok_or("no Lustre has so many kinds of counter")?;
        let seen = open.seen | bit;
        if replace(&mut open.seen, seen) == seen {
            return Err(TWICE);
        }
        let data = &mut open.entry.data;
        let way = usize::from(name.starts_with(b"write"));
        match name {
            _ if samples == 0 => {}
            b"read" | b"write" | b"read_bytes" | b"write_bytes" => {
                let sum = sum.ok_or("it has no sum")?;
                // Before 2.14 `read` is in bytes, and the MDTs of 2.12 call their bytes `reqs`.
                if unit.starts_with(b"usec") {
                    data.service_time = data.service_time.saturating_add(sum.saturating_mul(1000));
                    data.timed_requests = data.timed_requests.saturating_add(samples);
                } else if unit == b"bytes" || name.ends_with(b"_bytes") {
                    (data.bytes[way], data.requests[way]) = (sum, samples);
                } else {
                    return Err("its unit is neither bytes nor usecs");
                }
            }
            // These divide up the renames, which are counted already.
            _ if name != b"rename" && name.windows(6).any(|part| part == b"rename") => {}
            _ => open.entry.operations.push((index as u8, samples)),
        }
        Ok(())
    }

    /// Files the open entry. Counters only grow, so of two for one id the later stands for both.
    fn close(&mut self, stream: &mut Stream) -> Result<(), (Excerpt, &'static str)> {
        let (Some(open), Some(index)) = (stream.open.take(), stream.target) else { return Ok(()) };
        if open.seen == 0 {
            return Err((open.excerpt, "no counters follow it, so the output was cut short"));
        }
        stream.usual_counters = open.seen.count_ones();
        let target = &mut self.dump.targets[index];
        let age = |entry: &Entry| (entry.last, entry.usage(Kind::Object).weight());
        let known = target.entries.get(&open.id);
        if known.is_some() {
            self.repeated.insert(index);
        }
        if known.is_none_or(|known| age(known) < age(&open.entry)) {
            target.entries.insert(open.id, open.entry);
        }
        Ok(())
    }
}

impl File {
    fn take_aside(
        &mut self,
        host: &[u8],
        text: &[u8],
        is_whole: bool,
        here: &dyn Fn() -> Excerpt,
    ) -> Result<(), Fault> {
        if self.first_line.is_none() && !text.is_empty() {
            self.first_line = Some(here());
        }
        // A word before a colon is a host's name only if that host has said something of Lustre's.
        let (host, own) = match self.streams.contains_key(host) && !host.is_empty() {
            true => (host, text.trim_ascii_start().get(host.len() + 2..).unwrap_or_default()),
            false => (&b""[..], text),
        };
        match (syntax::aside(own), self.streams.get_mut(host)) {
            (Aside::Damaged, _) => return Err((None, "it is no whole line of job_stats")),
            (Aside::Failure, _) => {
                self.failures += 1;
                self.failure.get_or_insert_with(here);
            }
            (Aside::Unknown, Some(stream)) if stream.stray.is_none() => {
                let key = own.trim_ascii_start().split(|&byte| byte == b':').next();
                let is_field = own.starts_with(b" ") && key.is_some_and(syntax::is_key);
                if stream.open.is_some() && (is_field || own.starts_with(b"- j")) {
                    let why = "it is neither a time nor a counter in braces";
                    return Err((None, if is_whole { why } else { "the file is cut short here" }));
                }
                stream.stray = Some(here());
            }
            _ => {}
        }
        Ok(())
    }
}
