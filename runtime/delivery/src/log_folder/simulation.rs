//! The protocol in a simulated log folder. A seed decides whose step comes next, whose listings and
//! names are out of date, who is delayed, and who is killed or given up, at any step.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::prelude::v1::*;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::{format, thread, vec};

use job::{Destination, FEW_NODES, Partial};
use logfile::{Counter, Layer, Part, Profile, Rank, RankProfile, Scheduler, WallTime};
use sys::dir::{Errno, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::address::Address;
use super::folder::{Contents, Entry, Folder, PART, SUM};
use super::join::Joiner;

const KEY: u64 = 7;
const NODES: usize = 5;
const REDUCTION: u64 = 1_000_001;

#[derive(Clone, PartialEq)]
enum Kind {
    File(Vec<u8>),
    Link(String),
    Folder,
}

/// The server, the clients' caches, and whose turn it is.
#[derive(Default)]
struct World {
    random: u64,
    /// Each with a number of its own, which a rename keeps.
    entries: BTreeMap<String, (u64, Kind)>,
    made: u64,
    listings: BTreeMap<(usize, String), Vec<String>>,
    /// What each client last found under a name.
    cached: BTreeMap<(usize, String), Option<(u64, Kind)>>,
    has_no_links: bool,
    /// One step in so many ends in a kill, if any does.
    steps_per_kill: u64,
    is_calm: bool,
    turn: usize,
    now: u64,
    /// The time from which each actor that has not ended may go on.
    wakes: BTreeMap<usize, u64>,
    /// The actors for whom nobody waits any more.
    given_up: BTreeSet<usize>,
    /// The nodes whose spools no longer have their data.
    acknowledged: BTreeSet<usize>,
    /// Those whose data `recover` has taken, so that a rank is no longer there to remove it.
    recovered: BTreeSet<usize>,
    kills: u64,
    sums: u64,
    broken_locks: u64,
    stale_files: u64,
}

impl World {
    fn below(&mut self, bound: u64) -> u64 {
        self.random = xxh3_64(&self.random.to_le_bytes());
        self.random % bound
    }

    fn pass_turn(&mut self) {
        self.now = self.wakes.values().min().map_or(0, |&first| first.max(self.now + 1));
        let ready = self.wakes.iter().filter(|(_, wake)| **wake <= self.now).map(|(&it, _)| it);
        let ready: Vec<usize> = ready.collect();
        if !ready.is_empty() && (!ready.contains(&self.turn) || self.below(3) == 0) {
            self.turn = ready[self.below(ready.len() as u64) as usize];
        }
    }

    fn inside(&self, folder: &str) -> Vec<String> {
        let names = self.entries.iter().filter_map(|(path, (number, _))| {
            let name = path.strip_prefix(folder)?.strip_prefix('/')?;
            (!name.contains('/')).then(|| (*number, name.into()))
        });
        names.collect::<BTreeMap<u64, String>>().into_values().collect()
    }

    fn add(&mut self, name: &str, kind: Kind) -> Result<u64> {
        self.check_parent(name)?;
        self.forget(name);
        if self.entries.contains_key(name) {
            return Err(Errno::EXIST);
        }
        self.made += 1;
        self.entries.insert(name.into(), (self.made, kind));
        Ok(self.made)
    }

    fn check_parent(&self, name: &str) -> Result<()> {
        let is_there = name.rsplit_once('/').is_none_or(|(it, _)| self.entries.contains_key(it));
        if is_there { Ok(()) } else { Err(Errno::NOENT) }
    }

    /// A client mostly remembers what it found: nothing, or a file that has been replaced since.
    fn look_up(&mut self, name: &str) -> Result<(u64, Kind)> {
        let (asked, current) = ((self.turn, String::from(name)), self.entries.get(name).cloned());
        let has_expired = self.is_calm || self.below(8) == 0;
        let found = match (self.cached.get(&asked).filter(|_| !has_expired), &current) {
            (Some(None), _) => None,
            (Some(Some(old @ (number, Kind::File(_)))), Some(new)) if *number != new.0 => {
                self.stale_files += 1;
                Some(old.clone())
            }
            _ => current,
        };
        self.cached.insert(asked, found.clone());
        found.ok_or(Errno::NOENT)
    }

    fn forget(&mut self, name: &str) {
        self.cached.remove(&(self.turn, name.into()));
    }

    fn rename(&mut self, name: &str, new_name: &str) -> Result<()> {
        self.entries.get(name).ok_or(Errno::NOENT)?;
        self.check_parent(new_name)?;
        if !self.inside(new_name).is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        self.sums += u64::from(new_name.ends_with(SUM));
        let moved = self.inside(name).into_iter().map(|it| format!("/{it}")).chain([String::new()]);
        for rest in moved {
            let entry = self.entries.remove(&format!("{name}{rest}")).unwrap();
            self.entries.insert(format!("{new_name}{rest}"), entry);
        }
        self.forget(new_name);
        Ok(())
    }
}

#[derive(Default)]
struct Simulation(Mutex<World>, Condvar);

/// One process on a node of its own.
struct Actor<'a> {
    simulation: &'a Simulation,
    number: usize,
    is_mortal: bool,
}

struct Killed;

impl Actor<'_> {
    /// Lets others go on for at least `delay` steps.
    fn wait(&self, delay: u64) -> MutexGuard<'_, World> {
        let Simulation(world, turned) = self.simulation;
        let mut world = world.lock().unwrap();
        let wake = world.now + delay;
        world.wakes.insert(self.number, wake);
        world.pass_turn();
        if world.turn != self.number {
            turned.notify_all();
        }
        turned.wait_while(world, |world| world.turn != self.number).unwrap()
    }

    fn step<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.wait(0);
        if world.is_calm {
            return act(&mut world);
        }
        let odds = world.steps_per_kill;
        let is_killed = self.is_mortal && odds > 0 && world.below(odds) == 0;
        // A call that was given up may take effect long after `recover` has begun.
        if world.below(if is_killed { 2 } else { 60 }) == 0 {
            world.given_up.extend(is_killed.then_some(self.number));
            let delay = world.below(2000);
            drop(world);
            world = self.wait(delay);
        }
        let result = act(&mut world);
        if is_killed {
            world.kills += 1;
            drop(world);
            resume_unwind(Box::new(Killed));
        }
        result
    }

    /// An open file is written in two steps, whatever becomes of its name.
    fn fill(&self, number: u64, offset: usize, contents: Contents<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        contents(&mut |piece| {
            bytes.extend(piece);
            Ok(())
        })?;
        for end in [bytes.len() / 2, bytes.len()].into_iter().filter(|&end| end > 0) {
            self.step(|world| {
                let file = world.entries.values_mut().find(|(its, _)| *its == number);
                if let Some((_, Kind::File(file))) = file {
                    file.resize(file.len().max(offset + end), 0);
                    file[offset..][..end].copy_from_slice(&bytes[..end]);
                }
            });
        }
        Ok(())
    }
}

impl Folder for Actor<'_> {
    fn entry(&self, name: &str) -> Result<Entry> {
        self.step(|world| {
            Ok(match world.look_up(name)?.1 {
                Kind::File(_) => Entry::File { modified: WallTime(0) },
                // The other nodes of a job that has many came before these.
                Kind::Folder => {
                    let folders = (world.inside(name).len() + FEW_NODES + 1 - NODES) as u64;
                    Entry::Folder { folders }
                }
                Kind::Link(_) => Entry::Foreign,
            })
        })
    }

    fn list(&self, name: &str, limit: usize) -> Result<Vec<String>> {
        self.step(|world| {
            world.entries.get(name).ok_or(Errno::NOENT)?;
            let (mut names, asked) = (world.inside(name), (self.number, String::from(name)));
            let earlier = world.listings.insert(asked, names.clone());
            match if world.is_calm { 2 } else { world.below(4) } {
                0 => names = earlier.unwrap_or_default(),
                1 => names.retain(|_| world.below(2) == 0),
                _ => {}
            }
            let first = world.below(names.len() as u64 + 1) as usize;
            names.rotate_left(first);
            names.truncate(limit);
            Ok(names)
        })
    }

    fn read(&self, name: &str, limit: usize) -> Result<Vec<u8>> {
        self.step(|world| match world.look_up(name)?.1 {
            Kind::File(bytes) => Ok(bytes[..limit.min(bytes.len())].into()),
            _ => Err(Errno::ISDIR),
        })
    }

    fn read_link(&self, name: &str) -> Result<String> {
        self.step(|world| match world.look_up(name)?.1 {
            Kind::Link(target) => Ok(target),
            _ => Err(Errno::INVAL),
        })
    }

    /// Half of the attempts to drop a cached name have no effect.
    fn refresh(&self, name: &str) -> Result<()> {
        self.step(|world| {
            if world.below(2) == 0 {
                world.forget(name);
            }
            match world.look_up(name) {
                Ok((number, _)) if world.entries[name].0 != number => Err(Errno::STALE),
                _ => Ok(()),
            }
        })
    }

    fn make_folder(&self, name: &str) -> Result<()> {
        self.step(|world| world.add(name, Kind::Folder)).map(drop)
    }

    fn create(&self, name: &str, contents: Contents<'_>) -> Result<()> {
        self.fill(self.step(|world| world.add(name, Kind::File(Vec::new())))?, 0, contents)
    }

    fn link(&self, name: &str, target: &str) -> Result<()> {
        self.step(|world| match world.has_no_links {
            true => Err(Errno::NOTSUP),
            false => world.add(name, Kind::Link(target.into())).map(drop),
        })
    }

    fn write(&self, name: &str, offset: u64, contents: Contents<'_>) -> Result<()> {
        self.fill(self.step(|world| world.look_up(name))?.0, offset as usize, contents)
    }

    fn rename(&self, name: &str, new_name: &str) -> Result<()> {
        self.step(|world| world.rename(name, new_name))
    }

    fn rename_to_free(&self, name: &str, new_name: &str) -> Result<()> {
        self.step(|world| match (world.has_no_links, world.entries.contains_key(new_name)) {
            (true, _) => Err(Errno::NOTSUP),
            (false, true) => Err(Errno::EXIST),
            (false, false) => world.rename(name, new_name),
        })
    }

    fn touch(&self, name: &str) -> Result<()> {
        self.entry(name).map(drop)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.step(|world| match world.entries.get(name).ok_or(Errno::NOENT)?.1.clone() {
            Kind::Folder => Err(Errno::ISDIR),
            kind => {
                let is_written = kind != Kind::File(Vec::new());
                world.broken_locks += u64::from(name.contains("/lock/") && is_written);
                world.entries.remove(name).map(drop).ok_or(Errno::NOENT)
            }
        })
    }

    fn prune(&self, name: &str) {
        self.step(|world| {
            let is_folder = matches!(world.entries.get(name), Some((_, Kind::Folder)));
            if is_folder && world.inside(name).is_empty() {
                world.entries.remove(name);
            }
        });
    }

    fn sleep(&self, _: u64) {
        drop(self.wait(10));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    Script,
    FewNodes,
    ManyNodes,
    Reduction,
}

impl Job {
    fn destination(self) -> Destination {
        let nodes = match self {
            Job::Script => 0,
            Job::ManyNodes => FEW_NODES + 1,
            Job::FewNodes | Job::Reduction => NODES,
        };
        Destination { nodes: nodes as u32, ..Destination::default() }
    }

    /// Each node's writes are a hexadecimal digit of their own in the total.
    fn part(self, node: usize) -> Partial {
        let (mut profile, is_script) = (Profile::default(), self == Job::Script);
        let totals = [(Layer::POSIX, [(Counter::Writes, 1 << (4 * node))].into_iter().collect())];
        let rank = Rank(if is_script { 0 } else { node as u32 });
        let row = RankProfile { rank, totals: totals.into(), ..RankProfile::default() };
        profile.ranks = [row].into_iter().collect();
        profile.job.identity.key = KEY;
        profile.job.identity.scheduler = Some(Scheduler::default());
        profile.job.ranks = if is_script { 1 } else { NODES as u32 };
        profile.job.command.without_mpi = true;
        // Each node would give the log another name.
        profile.job.command.arguments = vec![format!("program{node}").into()];
        profile.job.mounts.extend(job::mounts().into_iter().take(1));
        // Every command joins but the last, and the first makes the log large.
        let id = super::routes::COMMANDS_PER_JOIN * 2 * node as u64 + 1 + 2 * u64::from(node == 4);
        let noise =
            (0..5000 * u64::from(is_script && node == 0)).map(|it| xxh3_64(&it.to_le_bytes()));
        profile.losses.killed.extend([logfile::KilledProcess {
            program: noise.flat_map(u64::to_le_bytes).collect(),
            rank,
            host: String::new(),
            pid: node as u32,
        }]);
        profile.parts = [Part { id, host: format!("node{node}"), followed_by: None }].into();
        let offered_to = (self == Job::Reduction).then_some(REDUCTION);
        Partial { profile, destination: self.destination(), owed: true, offered_to }
    }

    /// What a node's last process does. It returns the nodes that may then empty their spools.
    fn end(self, address: &Address<'_>, node: usize) -> Vec<usize> {
        if self != Job::Reduction {
            let sender = if self == Job::Script { Joiner::Command } else { Joiner::Node };
            return address.deliver(&[self.part(node)], sender).map_or(vec![], |_| vec![node]);
        } else if node > 0 {
            return vec![];
        }
        let mut log = Profile::merge_all((0..NODES).map(|node| self.part(node).profile)).unwrap();
        log.parts = [Part { id: REDUCTION, ..Part::default() }].into();
        let draft = address.draft(REDUCTION);
        address.folder.create(&draft, &|sink| log.write(&[], sink)).unwrap();
        match address.deliver_reduction(&draft, REDUCTION, &log.job) {
            Ok(Some(_)) => (0..NODES).collect(),
            _ => vec![],
        }
    }
}

fn writes(profile: &Profile) -> u64 {
    profile.totals()[&Layer::POSIX][Counter::Writes]
}

impl Simulation {
    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn logs(&self) -> Vec<Profile> {
        let world = self.world();
        let logs = world.entries.iter().filter(|(name, _)| name.ends_with(".iolens"));
        let logs = logs.filter(|(_, (_, kind))| *kind != Kind::File(Vec::new()));
        let read = |(_, (_, kind)): (_, &(_, Kind))| match kind {
            Kind::File(bytes) => Profile::from_bytes(bytes).unwrap(),
            _ => unreachable!(),
        };
        logs.map(read).collect()
    }

    /// Actors are a node's last process, then its `recover` that may be killed too, and a reader.
    fn act(&self, job: Job, number: usize) {
        let (node, destination) = (number % NODES, job.destination());
        let actor = Actor { simulation: self, number, is_mortal: number < 2 * NODES };
        let address = || Address::find(&actor, &destination, KEY).unwrap();
        let is_over =
            |world: &World| !world.wakes.contains_key(&node) || world.given_up.contains(&node);
        drop(self.1.wait_while(self.world(), |world| world.turn != number));
        let outcome = catch_unwind(AssertUnwindSafe(|| match number / NODES {
            0 => {
                let delay = self.world().below(if job == Job::Script { 200 } else { 30 });
                // An earlier process on the node has filled its cache.
                drop(actor.wait(delay * node as u64 / 2));
                address().view();
                drop(actor.wait(delay * node as u64 / 2));
                let delivered = job.end(&address(), node);
                let World { acknowledged, recovered, .. } = &mut *self.world();
                acknowledged.extend(delivered.iter().filter(|node| !recovered.contains(node)));
            }
            1 => {
                while !is_over(&actor.wait(20)) {}
                let is_left = !self.world().acknowledged.contains(&node);
                self.world().recovered.insert(node);
                if is_left && address().deliver(&[job.part(node)], Joiner::Tool).is_ok() {
                    self.world().acknowledged.insert(node);
                }
            }
            _ => {
                for _ in 0..3 {
                    drop(actor.wait(60));
                    let seen = address().view().0.map_or(0, |total| writes(&total.profile));
                    assert_eq!(seen & !0x11111, 0, "a reader counted a part twice");
                }
            }
        }));
        let mut world = self.world();
        world.wakes.remove(&number);
        world.pass_turn();
        drop(world);
        self.1.notify_all();
        outcome.or_else(|it| if it.is::<Killed>() { Ok(()) } else { Err(it) }).unwrap();
    }

    /// Once all is calm, every part is there once: for a reader, and after a join in the log alone.
    fn check(&self, job: Job) {
        let (actor, destination) =
            (Actor { simulation: self, number: 99, is_mortal: false }, job.destination());
        (self.world().is_calm, self.world().turn) = (true, 99);
        let address = || Address::find(&actor, &destination, KEY).unwrap();
        let acknowledged = self.world().acknowledged.clone();
        for node in (0..NODES).filter(|node| !acknowledged.contains(node)) {
            address().deliver(&[job.part(node)], Joiner::Tool).unwrap();
        }
        let seen = address().view().0.map(|total| total.profile).or_else(|| self.logs().pop());
        assert_eq!(seen.as_ref().map(writes), Some(0x11111), "a reader's total");
        address().join(Joiner::Tool, &[]).unwrap();
        assert_eq!(
            self.logs().iter().map(writes).collect::<Vec<_>>(),
            [0x11111],
            "the logs' totals"
        );
        let waits = |name: &&String| name.ends_with(PART) || name.ends_with(SUM);
        assert_eq!(self.world().entries.keys().find(waits), None);
    }
}

/// Runs `job` under so many seeds, and returns how many kills, sums, broken locks and look-ups of a
/// replaced file there were.
fn simulate(job: Job, seeds: u64) -> [u64; 4] {
    let mut seen = [0; 4];
    for seed in 0..seeds {
        let simulation = Simulation::default();
        *simulation.world() = World {
            random: seed,
            has_no_links: seed % 5 == 0,
            steps_per_kill: [0, 10, 40, 150][seed as usize % 4],
            wakes: (0..=2 * NODES).map(|number| (number, 0)).collect(),
            ..World::default()
        };
        let run = || {
            let simulation = &simulation;
            thread::scope(|scope| {
                (0..=2 * NODES).for_each(|it| drop(scope.spawn(move || simulation.act(job, it))));
            });
            simulation.check(job);
        };
        assert!(catch_unwind(AssertUnwindSafe(run)).is_ok(), "{job:?} fails with seed {seed}");
        let world = simulation.world();
        let counts = [world.kills, world.sums, world.broken_locks, world.stale_files];
        seen = core::array::from_fn(|at| seen[at] + counts[at]);
    }
    seen
}

#[test]
fn a_batch_scripts_commands_are_each_counted_once() {
    let seen = simulate(Job::Script, 150);
    assert!(seen.iter().all(|&count| count > 0), "{seen:?}");
}

#[test]
fn nodes_are_each_counted_once() {
    for job in [Job::FewNodes, Job::ManyNodes] {
        let [kills, _, _, stale_files] = simulate(job, 150);
        assert!(kills > 100 && stale_files > 0);
    }
}

#[test]
fn a_reduction_and_the_parts_that_were_offered_to_it_are_not_both_counted() {
    assert!(simulate(Job::Reduction, 150)[0] > 100);
}

#[test]
#[ignore = "slow; `make test-release` runs it"]
fn each_part_is_counted_once_under_many_more_seeds() {
    for job in [Job::Script, Job::FewNodes, Job::ManyNodes, Job::Reduction] {
        simulate(job, 5000);
    }
}
