//! Which files of one run answer to which of another.
//!
//! Names hold ranks, steps, dates and job ids, so those that differ only in their numbers are one
//! *group*. And each run may have a folder of its own, which shows in names that end alike.

use std::collections::BTreeMap;

use analysis::Cost;
use logfile::{Kind, Profile};

/// The most groups of a log. Past that, names lose their last component until they fit.
const LIMIT: usize = 100_000;
/// Stands for a number in a pattern, and for differing numbers in a group's name.
const ANY: u8 = b'*';
/// How many run folders are looked for, and how many of the costliest groups vote for them.
const FOLDERS: usize = 4;
const VOTERS: usize = 200;

/// Files whose names differ only in their numbers.
#[derive(Clone, Default)]
pub struct Group {
    /// Their name, with `*` for the numbers that differ.
    pub name: Vec<u8>,
    pub files: u64,
    pub cost: Cost,
}

impl Group {
    /// Adds a group whose name has the same pattern.
    pub fn add(&mut self, other: &Group) {
        let parts = parts(&self.name).zip(parts(&other.name));
        let common = parts.flat_map(|((a, _), (b, _))| if a == b { a } else { &[ANY] });
        let common: Vec<_> = common.copied().collect();
        self.name = if self.name.is_empty() { other.name.clone() } else { common };
        self.files += other.files;
        self.cost = self.cost + other.cost;
    }
}

/// Groups by their pattern.
pub type Groups = BTreeMap<Vec<u8>, Group>;

/// A name's parts, and whether each is a number: digits, or a word of eight or more hex digits.
fn parts(name: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == ANY;
    let is_digit = |byte: &u8| byte.is_ascii_digit() || *byte == ANY;
    name.chunk_by(move |a, b| is_word(a) == is_word(b)).flat_map(move |word| {
        let is_hash = word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
        let parts = word.chunk_by(move |a, b| is_hash || is_digit(a) == is_digit(b));
        parts.map(move |part| (part, is_hash || is_digit(&part[0])))
    })
}

fn pattern(name: &[u8]) -> Vec<u8> {
    parts(name)
        .flat_map(|(part, is_number)| if is_number { &[ANY] } else { part })
        .copied()
        .collect()
}

/// The folder that a name lies in, without the last slash.
fn parent(name: &[u8]) -> &[u8] {
    &name[..name.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

fn groups(profile: &Profile, dropped: usize) -> Option<Groups> {
    let mut groups = Groups::new();
    for file in analysis::files(profile) {
        let mut name = (0..dropped).fold(&file.name[..], |name, _| parent(name)).to_vec();
        if dropped > 0 || file.kind == Kind::POOL {
            name.extend(b"/...");
        }
        // An array's time is its file's too.
        if file.kind != Kind::EXCLUDED && !file.kind.is_array() {
            let group = Group { name, files: 1, cost: file.cost() };
            groups.entry(pattern(&group.name)).or_default().add(&group);
        }
        if groups.len() > LIMIT {
            return None;
        }
    }
    Some(groups)
}

/// The groups of two runs.
pub struct Matched {
    /// A group of the first run and its like in the second, either of which may be missing.
    pub pairs: Vec<[Option<Group>; 2]>,
    /// Folders of the first run and the second that were taken for the same.
    pub folders: Vec<[Vec<u8>; 2]>,
}

impl Matched {
    pub fn of([a, b]: [&Profile; 2]) -> Matched {
        let fitting = (0..).find_map(|dropped| Some([groups(a, dropped)?, groups(b, dropped)?]));
        let [mut a, mut b] = fitting.unwrap_or_default();
        let mut matched = Matched { pairs: Vec::new(), folders: Vec::new() };
        matched.pair_off(&mut a, &mut b, &[vec![], vec![]]);
        while matched.folders.len() < FOLDERS
            && let Some(prefixes) = run_folders(&a, &b)
        {
            let first = matched.pairs.len();
            matched.pair_off(&mut a, &mut b, &prefixes);
            matched.folders.push([0, 1].map(|side| {
                let depth = prefixes[side].split(|&byte| byte == b'/').count();
                let name = matched.pairs[first][side].as_ref().map_or(&[][..], |of| &of.name);
                name.split(|&byte| byte == b'/').take(depth).collect::<Vec<_>>().join(&b'/')
            }));
        }
        matched.pairs.extend(a.into_values().map(|group| [Some(group), None]));
        matched.pairs.extend(b.into_values().map(|group| [None, Some(group)]));
        matched
    }

    /// Takes out the groups whose patterns are the same after these starts.
    fn pair_off(&mut self, a: &mut Groups, b: &mut Groups, [ours, theirs]: &[Vec<u8>; 2]) {
        a.retain(|pattern, group| {
            let rest = pattern.strip_prefix(&ours[..]);
            let rest = rest.filter(|rest| ours.is_empty() || matches!(rest, [] | [b'/', ..]));
            let Some(like) = rest.and_then(|rest| b.remove(&[theirs, rest].concat())) else {
                return true;
            };
            self.pairs.push([Some(std::mem::take(group)), Some(like)]);
            false
        });
    }

    /// The groups added up by the folder that they lie in, where that has several. Two folders that
    /// hold a pair are the same folder.
    pub fn by_folder(&self) -> Vec<[Option<Group>; 2]> {
        let folder_of = |group: &Group| pattern(parent(&group.name));
        let whole = self.pairs.iter().filter_map(|[a, b]| Some((b.as_ref()?, a.as_ref()?)));
        let aliases: BTreeMap<_, _> = whole.map(|(b, a)| (folder_of(b), folder_of(a))).collect();
        let mut folders = BTreeMap::<Vec<u8>, (usize, [Option<Group>; 2])>::new();
        for pair in &self.pairs {
            let own = pair.iter().flatten().map(folder_of).next().unwrap_or_default();
            let key = aliases.get(&own).filter(|_| pair[0].is_none()).cloned().unwrap_or(own);
            let (count, sums) = folders.entry(key).or_default();
            *count += 1;
            for (sum, group) in sums.iter_mut().zip(pair) {
                let Some(group) = group else { continue };
                let name = [parent(&group.name), b"/"].concat();
                sum.get_or_insert_default().add(&Group { name, ..*group });
            }
        }
        folders.into_values().filter(|(count, _)| *count > 1).map(|(_, sums)| sums).collect()
    }
}

/// The two folders under which the most of the costliest groups have the same names.
fn run_folders(a: &Groups, b: &Groups) -> Option<[Vec<u8>; 2]> {
    fn voters(groups: &Groups) -> Vec<(&[u8], u64)> {
        let mut all: Vec<_> = groups.iter().map(|(name, of)| (&name[..], of.cost.time())).collect();
        all.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        all.truncate(VOTERS);
        all
    }
    let last = |name: &[u8]| name[parent(name).len()..].to_vec();
    let (theirs, mut votes) = (voters(b), BTreeMap::<[&[u8]; 2], (u32, u64)>::new());
    for (ours, time) in voters(a) {
        for &(theirs, _) in &theirs {
            let mut folders = [ours, theirs];
            while !folders[0].is_empty() && last(folders[0]) == last(folders[1]) {
                folders = folders.map(parent);
            }
            if folders[0] != ours {
                let vote = votes.entry(folders).or_default();
                *vote = (vote.0 + 1, vote.1.saturating_add(time));
            }
        }
    }
    votes.into_iter().max_by_key(|&(_, vote)| vote).map(|(folders, _)| folders.map(Vec::from))
}
