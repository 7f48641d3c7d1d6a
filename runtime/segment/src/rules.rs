//! Which folders count. Each rule is a node in the tree of names, and holds for all below it.

use alloc::vec::Vec;

use crate::layout::{Node, rule};
use crate::links::{Origin, Question, Trust};
use crate::names::{Grow, Names, components};

/// Folders whose files are the system's, not the job's.
const SYSTEM_FOLDERS: [&str; 14] = [
    "/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/proc", "/run",
    "/sbin", "/sys", "/usr", "/var",
];
/// Folders inside those that do hold jobs' data. On image-based systems `/home` leads to `/var/home`.
const DATA_FOLDERS: [&str; 3] = ["/var/home", "/var/tmp", "/var/opt/cray/dws/mounts"];
/// Names that lead to some other file.
const ALIASES: [&str; 7] = [
    "/dev/fd",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/proc/self/cwd",
    "/proc/self/fd",
    "/proc/self/root",
];

/// The folders that count, and those that do not, besides the built-in ones.
pub struct Rules<'a> {
    /// Those that the user includes.
    pub include: &'a [Vec<u8>],
    /// Those that the user excludes.
    pub exclude: &'a [Vec<u8>],
    /// Those in which MPI keeps its own files, which it names as they are given here.
    pub runtime: &'a [Vec<u8>],
}

impl Names<'_> {
    /// Makes the root, and a node for each rule. The user's come last, and so win a tie.
    pub fn plant(self, rules: &Rules<'_>) -> Option<()> {
        let Rules { include, exclude, runtime } = *rules;
        let header = self.arena.header();
        header.root.set(self.slab.take(self.arena, 0)?.0);
        let (at, excluded) = self.slab.take::<Node>(self.arena, 0)?;
        excluded.flags.set(rule::EXCLUDED);
        header.excluded.set(at);

        let mut rules = Vec::new();
        rules.extend(SYSTEM_FOLDERS.map(|path| (path.as_bytes(), rule::EXCLUDED, Origin::BuiltIn)));
        rules.extend(DATA_FOLDERS.map(|path| (path.as_bytes(), 0, Origin::BuiltIn)));
        rules.extend(
            exclude.iter().chain(runtime).map(|path| (&path[..], rule::EXCLUDED, Origin::User)),
        );
        rules.extend(include.iter().map(|path| (&path[..], 0, Origin::User)));
        let alias = rule::EXCLUDED | rule::ALIAS;
        rules.extend(ALIASES.map(|path| (path.as_bytes(), alias, Origin::Kernel)));
        let plant = |path: &[u8]| self.node(self.walk(self.root()?, path, Grow::Always));
        // Outer rules first, since a node takes its parent's flags when it is made.
        let depths: Vec<_> = rules.iter().map(|it| components(it.0).count()).collect();
        for depth in 0..=*depths.iter().max()? {
            for (&(path, flags, origin), _) in rules.iter().zip(&depths).filter(|it| *it.1 == depth)
            {
                let node = plant(path)?;
                node.flags.set(flags);
                node.set_origin(origin);
            }
        }
        let shm = plant(b"/dev/shm")?;
        shm.flags.set(shm.flags.get() | rule::SHARED_MEMORY);
        [plant(b"/dev")?, shm].iter().for_each(|node| node.set_fixed());
        [plant(b"/proc")?, plant(b"/sys")?].iter().for_each(|node| node.set_origin(Origin::Kernel));

        // A rule that is given by a link's name holds for the true name too.
        for (count, rules) in header.rules.iter().zip([include, exclude]) {
            count.set(rules.len().min(u16::MAX.into()) as u16);
        }
        let mut buffer = Vec::new();
        for path in exclude.iter().chain(include) {
            buffer.resize(2 * libc::PATH_MAX as usize, 0);
            let (start, grow, trust) = (self.root()?, Grow::Always, Trust::Untried);
            let from = libc::AT_FDCWD;
            let question = Question { from, start, has_moved: false, path, file: 0, grow, trust };
            self.links().ask(&question, &mut buffer);
        }
        Some(())
    }
}
