//! The costliest folders. A folder's contents follow it directly in a log, so only the folders
//! above the current file are open at any time.

use logfile::{Kind, Nanos};

use super::{Cost, File, Top};

/// A folder, with all that lies below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Folder {
    /// Its absolute path.
    pub name: Vec<u8>,
    /// How many files below it were used, pooled ones apart.
    pub files: u64,
    /// The cost of all names below it, and its own.
    pub cost: Cost,
}

#[derive(Default)]
struct Open {
    /// The length of its name, which starts [`Folders::path`].
    length: usize,
    files: u64,
    cost: Cost,
    /// The time of its costliest subfolder, if it has any.
    costliest_child: Option<Nanos>,
}

/// Adds up files, which come in a log's order, by folder.
pub struct Folders {
    path: Vec<u8>,
    open: Vec<Open>,
    costliest: Top<Folder>,
}

impl Folders {
    /// Keeps the `limit` costliest.
    pub fn new(limit: usize) -> Self {
        Folders { path: Vec::new(), open: Vec::new(), costliest: Top::new(limit) }
    }

    /// Charges `cost` to the folders above `file`.
    pub fn add(&mut self, file: &File, cost: Cost) {
        let is_folder = matches!(file.kind, Kind::DIRECTORY | Kind::POOL);
        let rest = file.name.strip_prefix(&self.path[..]);
        let is_beside_the_last = matches!(rest, Some([b'/', name @ ..]) if !name.contains(&b'/'));
        if is_folder {
            self.enter(&file.name);
        } else if !is_beside_the_last {
            self.enter(&file.name[..file.name.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]);
        }
        if let Some(open) = self.open.last_mut() {
            open.files += u64::from(matches!(file.kind, Kind::FILE | Kind::BLOCK_DEVICE));
            open.cost = open.cost + cost;
        }
    }

    /// The costliest folders, the costliest first. One that owes nine tenths of its time to one
    /// subfolder says nothing new, and is left out.
    pub fn finish(mut self) -> Vec<Folder> {
        while !self.open.is_empty() {
            self.close();
        }
        self.costliest.finish()
    }

    fn enter(&mut self, folder: &[u8]) {
        let holds = |path: &[u8]| {
            folder.strip_prefix(path).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
        };
        while self.open.last().is_some_and(|open| !holds(&self.path[..open.length])) {
            self.close();
        }
        let known = self.open.last().map_or(0, |open| open.length);
        let ends =
            (known + 1..=folder.len()).filter(|&at| matches!(folder.get(at), None | Some(b'/')));
        self.open.extend(ends.map(|length| Open { length, ..Open::default() }));
        folder.clone_into(&mut self.path);
    }

    fn close(&mut self) {
        let Some(Open { length, files, cost, costliest_child }) = self.open.pop() else { return };
        let time = cost.time();
        if costliest_child.is_none_or(|child| child < time - time / 10) {
            let folder = || Folder { name: self.path[..length].into(), files, cost };
            self.costliest.offer((time, cost.bytes()), folder);
        }
        if let Some(parent) = self.open.last_mut() {
            parent.files += files;
            parent.cost = parent.cost + cost;
            parent.costliest_child = parent.costliest_child.max(Some(time));
        }
    }
}
