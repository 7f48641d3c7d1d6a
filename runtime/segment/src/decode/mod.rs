//! Turning a segment into a profile. The segment may be another process's, and damaged, so no link
//! is trusted: each is checked against the mapping, and the walk has a bounded number of steps.

mod children;
mod death;
mod files;
mod loads;
mod mapped;
mod record;
mod traces;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::Ordering::Acquire;

use job::{Destination, JobRank, Origin, Partial};
use logfile::{
    CallKind, Calls, Counter, Counters, DeviceRecord, Direction, Job, KilledProcess, Layer, Losses,
    Metric, Mount, Operation, Profile, Program, RANK_LIMIT, Rank, RankPhases, RankProfile, Rename,
    RenameKind, Renames, Resolution, Role, Spent, Timeline, UnfinishedCall, WallTime,
};
use secrets::Secrets;
use sys::clock::{Anchor, Scale, Ticks};

use self::files::Files;
use super::arena::Arena;
use super::layout::{Link, Node, Plain, Ref, ShardLog, flag, state};
use super::names::{Place, name_of};
use super::phases::Marker;
use super::{device, spent, tally};

/// What a pool's offsets are measured against: its files may have any block size.
pub const POOL_BLOCK: u32 = 4096;
/// No path that the kernel takes is longer.
const LONGEST_NAME: usize = 4096;
/// How many names are fetched into the cache at once.
const BATCH: usize = 16;

/// Whether the process that wrote a segment is the one reading it.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// It is, and so it can read the private chunks too.
    Owner,
    /// It is not, and the owner is dead.
    Survivor,
    /// It is not, and the owner is running.
    Onlooker,
}

/// The data of a segment, unless its description is damaged. Its own process's secrets are masked,
/// and so are the job's other `secrets`.
pub fn decode(arena: &Arena, reader: Reader, secrets: &Secrets) -> Option<Partial> {
    read(arena, reader, secrets, true)
}

/// The same without its traces, which take long to read.
pub fn decode_counts(arena: &Arena, reader: Reader, secrets: &Secrets) -> Option<Partial> {
    read(arena, reader, secrets, false)
}

/// Moves the counters that are cuFile's but no file's from a process's own to the layer's totals.
fn claim_for_cufile(process: &mut Counters, scale: &Scale, totals: &mut BTreeMap<Layer, Counters>) {
    use Counter::*;
    for counter in
        [BufferRegistrations, BytesRegistered, FailedRegistrations, RegistrationTime, DriverTime]
    {
        if let value @ 1.. = core::mem::take(&mut process[counter]) {
            let value =
                if counter.rule().is_duration() { scale.nanos(value).max(1) } else { value };
            totals.entry(Layer::CUFILE).or_default().add(counter, value);
        }
    }
}

fn read(arena: &Arena, reader: Reader, secrets: &Secrets, with_traces: bool) -> Option<Partial> {
    let (header, origin) = (arena.header(), origin_of(arena)?);
    let mut secrets = secrets.clone();
    secrets.extend(origin.secrets.iter().copied());
    let has_news = secrets.digests().len() > origin.secrets.len();
    let flags = header.flags.load(Acquire);
    let (rank, pid) = (Rank(header.world[0].get()), header.pid.get());

    let walker = Walker::new(arena);
    let shards: Vec<&ShardLog> = walker.list(&header.shards, |shard| &shard.next).collect();
    let anchors = shards.iter().flat_map(|shard| &shard.anchors).chain([&header.last_anchor]);
    let latest = anchors.map(|anchor| anchor.get()).max()?;
    let scale = Scale::new(header.first_anchor.get(), latest);

    let leads = shards.iter().filter(|shard| shard.role(arena) == Role::LEAD);
    let leads: Vec<u32> = leads.map(|shard| shard.number.get()).collect();
    let visible = origin.visible_devices.as_deref();
    let mut devices = device::Reading { rank, visible, records: BTreeMap::new() };
    let mut times = spent::Reading::default();
    let timeline = walker.timeline(&scale, &shards, &mut devices, &mut times);
    shards.iter().for_each(|shard| times.add_unposted(arena, shard, &scale));
    let devices = devices.finish();
    // A damaged list uses up its walker's steps, and must not cost the records too.
    let read_files = |is_last_try: bool| {
        let (moves, shares) =
            (header.moves.0.load(Acquire), mapped::read(&Walker::new(arena), &timeline));
        let files = files::read(&Walker::new(arena), scale, rank, &leads, &secrets, shares);
        // A record that a running process moves meanwhile may be seen twice, or not at all.
        (is_last_try || header.moves.0.load(Acquire) == moves).then_some(files)
    };
    let Files { mut totals, records, selections, layouts, has_secret } =
        [false, false, true].into_iter().find_map(read_files)?;

    let mut process: Counters = tally::extras(arena, &header.counters)
        .filter_map(|(id, value)| Some((*Counter::ALL.get(id as usize)?, value)))
        .collect();
    claim_for_cufile(&mut process, &scale, &mut totals);
    process[Counter::Processes] = u64::from(flags & flag::SEQUEL == 0);
    process.add(Counter::LostCalls, header.lost_calls.get());
    for shard in &shards {
        process.add(Counter::OtherBytesRead, shard.other[0].get());
        process.add(Counter::OtherBytesWritten, shard.other[1].get());
        process.add(Counter::DroppedEvents, shard.dropped_events.get());
    }
    if reader != Reader::Owner && flags & flag::SPILLED != 0 {
        process[Counter::PartialSegments] = 1;
        process.add(Counter::LostCalls, 1);
    }

    let mut losses = Losses::default();
    let is_open = header.state.get() == state::RUNNING;
    if is_open && reader != Reader::Onlooker {
        let unfinished: Vec<_> =
            shards.iter().flat_map(|shard| walker.unfinished(shard, &scale, rank, pid)).collect();
        process[Counter::KilledProcesses] = 1;
        process[Counter::StoppedProcesses] =
            death::was_harmless(arena, &origin.job, &shards, &totals).into();
        process[Counter::UnfinishedCalls] = unfinished.len() as u64;
        let program = origin.command.arguments.first().cloned().unwrap_or_default();
        let killed = alloc::vec![KilledProcess { rank, host: origin.host.clone(), pid, program }];
        losses.merge(Losses { killed, unfinished });
    }

    let start = WallTime(header.start.get());
    let moments = totals.values().flat_map(Counters::nonzero).filter(|(c, _)| c.rule().is_moment());
    let end = (moments.map(|(_, moment)| WallTime(moment)))
        .chain(losses.unfinished.iter().map(|call| call.start))
        .fold(latest.wall.max(start), WallTime::max);
    // A process that was merely stopped may have ended long before its job.
    let may_go_on = is_open && process[Counter::StoppedProcesses] == 0;
    let mut phases = RankPhases { rank, ..RankPhases::default() };
    for shard in &shards {
        Marker { arena, shard }.read(&mut phases, &scale, end, may_go_on);
    }
    let phases = phases.has_marks().then(|| {
        phases.bytes_of_markers = Direction::BOTH.map(|way| timeline.of_files(way.into()));
        phases.fit();
        phases
    });
    totals.insert(Layer::PROCESS, process);
    let mut of_rank =
        RankProfile { rank, hosts: [origin.host].into(), start, end, totals, ..<_>::default() };
    of_rank.timeline.merge(&timeline, Resolution::Rank);
    let times = times.finish(&of_rank, &timeline);

    let command = logfile::Command { without_mpi: flags & flag::MPI == 0, rank, ..origin.command };
    // One damaged segment must not make the whole job's log unreadable.
    let ranks =
        Some(header.world[1].get()).filter(|&ranks| ranks <= RANK_LIMIT).unwrap_or(1).max(1);
    let on_core = |spent| Some(times.as_ref()?.series.get(&(Role::LEAD, spent))?.total());
    let own = [Spent::USER, Spent::SYSTEM].into_iter().filter_map(on_core);
    let time = (own.fold(0, u64::saturating_add), header.childrens_time.get());
    // Of MPI programs, the first is named.
    let work = command.without_mpi.then(|| job::work(&command.arguments, time, &of_rank.totals));
    let program = Program::with_work(work.unwrap_or(0));
    let JobRank { identity, allocation, .. } = origin.job;
    let job = Job { identity, command, ranks, start, end, allocation, program, ..<_>::default() };
    let ranks = [of_rank].into_iter().collect();
    let mut profile = Profile {
        secrets,
        job,
        losses,
        timeline,
        loads: loads::read(&Walker::new(arena), start),
        renames: Walker::new(arena).renames(&scale),
        ranks,
        records: records.finish(),
        devices,
        phases: phases.into_iter().collect(),
        threads: times.into_iter().collect(),
        layouts: layouts.finish(),
        selections: selections.finish(),
        traces: if with_traces { traces::read(&walker, &scale, rank, pid) } else { <_>::default() },
        ..<_>::default()
    };
    // The command was masked when its process started.
    if has_news || !profile.losses.unfinished.is_empty() {
        profile.mask_head();
    }
    profile.mask_paths();
    profile.mask_phases();
    if has_secret {
        profile.mask_tables();
    }
    Some(Partial {
        profile,
        destination: origin.job.destination,
        // Without word of a killed rank, the log would wait for it for good.
        owed: flags & flag::OWED != 0 || (is_open && !origin.job.one_node),
        offered_to: None,
    })
}

/// What an onlooker learns of a running process.
#[derive(Clone)]
pub struct LiveProcess {
    /// Its job, so told that merging it into the job's log changes nothing there. The command has
    /// the process's rank.
    pub job: Job,
    /// The job's log.
    pub destination: Destination,
    /// The job's number of ranks.
    pub ranks: u32,
    /// Whether all of them are known to be on this node.
    pub one_node: bool,
    /// Its node.
    pub host: String,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
    /// What it has done with accelerators so far.
    pub devices: Vec<DeviceRecord>,
    /// Its id, in its own PID namespace.
    pub pid: u32,
    /// The id of its lead thread, unless it is a worker.
    pub lead: Option<u32>,
    /// Whether that thread has started a GPU or MPI.
    pub is_driver: bool,
    /// The inode of its segment.
    pub inode: u64,
    /// Its segment, for as long as the onlooker keeps that mapped.
    pub segment: Weak<Arena>,
}

/// Looks at a running process's segment. It reads no file's record, so it is quick.
pub fn describe(arena: &Arc<Arena>, secrets: &Secrets) -> Option<LiveProcess> {
    let Origin { job: rank, host, visible_devices, command, .. } = origin_of(arena)?;
    let JobRank { identity, allocation, destination, ranks, one_node, .. } = rank;
    let (start, pid) = (WallTime(arena.header().start.get()), arena.header().pid.get());
    let command = logfile::Command { without_mpi: true, ..command };
    let mut job =
        Job { identity, command, ranks: 1, start, end: start, allocation, ..<_>::default() };
    job.mask(&mut secrets.clone());
    let (devices, lead, is_driver, inode, segment) = Default::default();
    let mut process = LiveProcess {
        job,
        destination,
        ranks,
        one_node,
        host,
        visible_devices,
        devices,
        pid,
        lead,
        is_driver,
        inode,
        segment,
    };
    process.refresh(arena);
    Some(process)
}

impl LiveProcess {
    /// Reads anew what changes as the process runs.
    pub fn refresh(&mut self, arena: &Arc<Arena>) {
        let header = arena.header();
        let (rank, walker) = (Rank(header.world[0].get()), Walker::new(arena));
        let scale = Scale::new(header.first_anchor.get(), header.last_anchor.get());
        let visible = self.visible_devices.as_deref();
        let mut devices = device::Reading { rank, visible, records: BTreeMap::new() };
        for shard in walker.list(&header.shards, |shard| &shard.next) {
            walker.list(&shard.devices, |tally| &tally.next).for_each(|of| devices.add(of, &scale));
        }
        self.devices = devices.records.into_values().collect();
        self.job.command.rank = rank;
        self.lead = Some(header.lead.get()).filter(|&tid| tid != 0);
        self.is_driver = header.flags.load(Acquire) & flag::DRIVER != 0;
        self.segment = Arc::downgrade(arena);
    }

    fn of_thread<T>(&self, tid: u32, ask: impl Fn(&ShardLog) -> Option<T>) -> Option<T> {
        let arena = self.segment.upgrade()?;
        let walker = Walker::new(&arena);
        let shards = walker.list(&arena.header().shards, |shard| &shard.next);
        shards.filter(|shard| shard.thread.get() == tid).find_map(ask)
    }

    /// The kind of counted call that a thread is in just now, with a number that tells it from the next.
    pub fn call_of(&self, tid: u32) -> Option<(Spent, u64)> {
        self.of_thread(tid, ShardLog::call).map(|(spent, start)| (spent, start.0))
    }

    /// The innermost call on a file, a peer or a device that a thread is in just now, with the name of
    /// what it is on. That is not masked.
    pub fn noted_call_of(&self, tid: u32) -> Option<(Layer, Operation, Vec<u8>)> {
        let (layer, (_, place, operation)) = self.of_thread(tid, |shard| {
            let notes = Layer::OF_CALLS.iter().zip(&shard.notes);
            let calls = notes.filter_map(|(&layer, note)| Some((layer, note.call()?)));
            calls.max_by_key(|(_, (start, ..))| *start)
        })?;
        let arena = self.segment.upgrade()?;
        let name = Place::from_bits(place).map(|at| Walker::new(&arena).place(at));
        Some((layer, operation, name.unwrap_or_default()))
    }

    /// Its calls on each file system since its segment began. No figure ever decreases. It reads no
    /// file's record, so it is quick.
    pub fn loads(&self) -> BTreeMap<(Mount, CallKind), Calls> {
        let mut masked = BTreeMap::<_, Calls>::new();
        let Some(arena) = self.segment.upgrade() else { return masked };
        let secrets: Secrets = origin_of(&arena).into_iter().flat_map(|it| it.secrets).collect();
        for ((mut mount, kind), calls) in loads::totals(&Walker::new(&arena)) {
            secrets.mask_name(&mut mount.path);
            masked.entry((mount, kind)).or_default().merge(&calls);
        }
        masked
    }

    /// Whether a thread has read from any counted file or peer.
    pub fn has_read(&self, tid: u32) -> bool {
        self.of_thread(tid, |shard| shard.has_read().then_some(())).is_some()
    }
}

/// The calls that a running process is in, with their starts by the clock that read `now`.
///
/// The process's own anchors may be close together and long past, so its rate serves only where its
/// ticks are not the onlooker's, as in a container that hides the clock source.
pub fn calls_in_progress(arena: &Arena, now: Anchor, secrets: &Secrets) -> Vec<UnfinishedCall> {
    let (header, walker) = (arena.header(), Walker::new(arena));
    let shards: Vec<&ShardLog> = walker.list(&header.shards, |shard| &shard.next).collect();
    let anchors = shards.iter().flat_map(|shard| &shard.anchors).map(|anchor| anchor.get());
    let (first, latest) =
        (header.first_anchor.get(), anchors.fold(header.last_anchor.get(), Ord::max));
    let [own, ours] = [latest, now].map(|later| Scale::new(first, later));
    let [slower, faster] =
        [Ord::max, Ord::min].map(|of| of(own.nanos(1 << 20), ours.nanos(1 << 20)));
    let scale = if slower < faster + faster / 4 { ours } else { own };
    let (rank, pid) = (Rank(header.world[0].get()), header.pid.get());
    let mut secrets = secrets.clone();
    secrets.extend(origin_of(arena).into_iter().flat_map(|origin| origin.secrets));
    let masked = |mut call: UnfinishedCall| {
        secrets.mask_name(&mut call.file);
        call
    };
    shards
        .iter()
        .flat_map(|shard| walker.unfinished(shard, &scale, rank, pid))
        .map(masked)
        .collect()
}

fn origin_of(arena: &Arena) -> Option<Origin> {
    let header = arena.header();
    let (at, len) = (header.origin.get()?.cast::<()>(), header.origin_len.get() as usize);
    postcard::from_bytes(arena.bytes_after(at, len)?).ok()
}

struct Walker<'a> {
    arena: &'a Arena,
    steps: Cell<u64>,
}

impl<'a> Walker<'a> {
    fn new(arena: &'a Arena) -> Self {
        // No sound segment has more objects than this, and none is visited more than twice.
        Walker { arena, steps: Cell::new(arena.size() / 8) }
    }

    fn visit<T: Plain>(&self, at: Ref<T>) -> Option<&'a T> {
        self.steps.set(self.steps.get().checked_sub(1)?);
        self.arena.get(at)
    }

    fn list<T: Plain>(
        &self,
        head: &Link<T>,
        next: fn(&T) -> &Link<T>,
    ) -> impl Iterator<Item = &'a T> + use<'a, '_, T> {
        let first = head.get().and_then(|at| self.visit(at));
        core::iter::successors(first, move |&item| self.visit(next(item).get()?))
    }

    fn path(&self, at: Ref<Node>) -> Vec<u8> {
        let ancestors = core::iter::successors(Some(at), |&at| self.arena.get(at)?.parent.get());
        let names: Vec<_> = ancestors.take(4096).filter_map(|at| name_of(self.arena, at)).collect();
        let mut path = Vec::new();
        for name in names.iter().rev().filter(|name| !name.is_empty()) {
            path.push(b'/');
            path.extend(*name);
        }
        path
    }

    /// The name of a place. One that has no node is its folder's and three dots.
    fn place(&self, place: Place) -> Vec<u8> {
        let mut path = self.path(place.node());
        if place.below() > 0 && !path.is_empty() {
            path.extend(b"/...");
        }
        path
    }

    fn renames(&self, scale: &Scale) -> Renames {
        let mut renames = Renames::default();
        let path =
            |at: &Link<Node>| Some(self.path(at.get()?)).filter(|it| it.len() <= LONGEST_NAME);
        for noted in self.list(&self.arena.header().renames, |it| &it.next).take(Renames::LIMIT) {
            if let Some((from, to)) = path(&noted.from).zip(path(&noted.to)) {
                let rename = Rename { kind: RenameKind(noted.kind.get()), from, to };
                renames.add(rename, scale.wall(Ticks(noted.at.get())));
            }
        }
        renames
    }

    fn unfinished(
        &self,
        shard: &ShardLog,
        scale: &Scale,
        rank: Rank,
        pid: u32,
    ) -> Vec<UnfinishedCall> {
        let notes = (Layer::OF_CALLS.iter().copied())
            .zip(&shard.notes)
            .filter_map(|(layer, note)| Some((layer, note.call()?)));
        let calls = notes.map(|(layer, (start, place, operation))| {
            let peer = |at: Place| name_of(self.arena, at.node()).unwrap_or_default().into();
            let name = |at| if layer == Layer::NETWORK { peer(at) } else { self.place(at) };
            let file = Place::from_bits(place).map(name).unwrap_or_default();
            UnfinishedCall { start: scale.wall(start), rank, pid, layer, operation, file }
        });
        calls.collect()
    }

    /// The time series, and the device records, which share the pages with them.
    fn timeline(
        &self,
        scale: &Scale,
        shards: &[&ShardLog],
        devices: &mut device::Reading<'_>,
        times: &mut spent::Reading,
    ) -> Timeline {
        let copies = shards.iter().flat_map(|shard| self.list(&shard.devices, |tally| &tally.next));
        let copies: Vec<_> = copies.inspect(|tally| devices.add(tally, scale)).collect();
        let mut timeline = Timeline::default();
        let mut add = |channel: u32, bin: u64, amount: u64| {
            let [metric, layer, ..] = channel.to_le_bytes();
            if channel & device::MARK != 0 {
                devices.chart(channel, bin, amount, &mut timeline);
            } else if amount != 0 && !times.take(channel, bin, amount, scale) {
                let in_ticks = matches!(Metric(metric), Metric::BUSY | Metric::WRITERS_BUSY);
                let amount = if in_ticks { scale.nanos(amount) } else { amount };
                let series = timeline.0.entry((Layer(layer), Metric(metric))).or_default();
                series.add(bin as u8, bin >> 8, amount, Resolution::Job);
            }
        };
        let pages: Vec<_> = self.list(&self.arena.header().pages, |page| &page.next).collect();
        for page in pages.into_iter().rev() {
            for (index, amount) in (0u64..).zip(&page.amounts) {
                add(page.channel.get(), page.first.get().wrapping_add(index << 8), amount.get());
            }
        }
        for shard in shards {
            for (layer, amounts) in (0..).zip(shard.rows()) {
                for (metric, amount) in (0..).zip(amounts) {
                    add(layer << 8 | metric, shard.bin.get(), amount.get());
                }
            }
        }
        copies.iter().for_each(|tally| add(tally.key.get(), tally.bin.get(), tally.unposted.get()));
        timeline
    }
}

#[cfg(test)]
mod tests {
    use logfile::{Kind, bin_width};

    use super::*;
    use crate::fixture::{Fixture, START, span};
    use crate::layout::Page;
    use crate::trace::{Step, Subject, Tracer};

    #[test]
    fn excluded_files_share_a_record_and_files_past_the_budget_share_their_folders() {
        let segment = Fixture::new();
        let stat = |path| segment.writer(1, path).add(Counter::Stats, 1);
        ["/data/a", "/usr/lib/b", "/etc/c"].into_iter().for_each(stat);
        segment.spend_budget();
        ["/data/a", "/data/d", "/data/e", "/data/f/g"].into_iter().for_each(stat);
        let records = segment.profile(Reader::Owner).records.into_rows();
        let found: Vec<_> =
            records.map(|it| (it.counters[Counter::Stats], it.name, it.kind)).collect();
        let [(2, _, Kind::EXCLUDED), (3, pool, Kind::POOL), (2, file, _)] = &found[..] else {
            panic!("{found:?}")
        };
        assert_eq!([&pool[..], file], [&b"/data"[..], b"/data/a"]);
    }

    #[test]
    fn only_an_open_segment_whose_process_is_gone_counts_as_killed() {
        let segment = Fixture::new();
        let killed = |reader| segment.profile(reader).losses.killed.len();
        assert_eq!(killed(Reader::Survivor), 0);
        segment.names.arena.header().state.set(state::RUNNING);
        assert_eq!([Reader::Survivor, Reader::Onlooker].map(killed), [1, 0]);
    }

    #[test]
    fn a_list_that_was_damaged_into_a_circle_is_read_to_an_end() {
        let segment = Fixture::new();
        let arena = segment.names.arena;
        let (at, page) = segment.names.slab.take::<Page>(arena, 0).unwrap();
        page.next.set(at);
        arena.header().pages.set(at);
        segment.writer(1, "/data/a").add(Counter::Stats, 4);
        assert_eq!(segment.record().counters[Counter::Stats], 4);
    }

    #[test]
    fn pages_become_series_of_bytes_and_of_nanoseconds() {
        let segment = Fixture::new();
        let (arena, width) = (segment.names.arena, bin_width(0));
        for metric in [Metric::BYTES_READ, Metric::BUSY] {
            let (at, page) = segment.names.slab.take::<Page>(arena, 0).unwrap();
            page.channel.set(u32::from(Layer::STDIO.0) << 8 | u32::from(metric.0));
            page.first.set((START / width) << 8);
            page.amounts[0].set(5);
            page.amounts[3].set(7);
            arena.header().pages.push(at, &page.next);
        }
        let timeline = segment.profile(Reader::Owner).timeline;
        for (metric, factor) in [(Metric::BYTES_READ, 1), (Metric::BUSY, 2)] {
            let bins = timeline.get(Layer::STDIO, metric).unwrap().bins().filter(|bin| bin.1 > 0);
            let bins: Vec<_> = bins.map(|(start, amount)| (start.0 - START, amount)).collect();
            assert_eq!(bins, [(0, 5 * factor), (3 * width, 7 * factor)]);
        }
    }

    #[test]
    fn a_trace_over_many_blocks_has_each_files_events_in_order() {
        let (segment, tracer) = (Fixture::new(), Tracer::default());
        let paths = ["/data/even", "/data/odd"];
        let expected = |n: u64| (START + 20 * n, 6, Some(n * 100), n + 1);
        for n in 0..2000 {
            let step = Step {
                subject: Subject::file(Layer::POSIX, segment.place(paths[n as usize % 2])),
                metric: Metric::BYTES_WRITTEN,
                offset: Some(n * 100),
                length: n + 1,
                span: Some(span(10 * n, 10 * n + 3)),
            };
            tracer.append(segment.names.arena, step).unwrap();
        }
        let traces = segment.profile(Reader::Owner).traces;
        for (first, path) in (0..).zip(paths) {
            let events =
                traces.iter().filter(|it| it.name == path.as_bytes()).flat_map(|it| it.events);
            let found: Vec<_> =
                events.map(|it| (it.start.0, it.duration, it.offset, it.length)).collect();
            assert_eq!(found, (first..2000).step_by(2).map(expected).collect::<Vec<_>>());
        }
    }
}
