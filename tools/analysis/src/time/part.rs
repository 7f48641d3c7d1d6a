//! The parts of a rank's run time.

use std::ops::{Index, IndexMut};

/// What a rank's lead thread, or a worker that it waited for, was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// On a core, or waiting for a library's threads that were.
    Compute,
    /// In copies to and from a GPU, and in waits for it.
    Gpu,
    /// In calls on files.
    Files,
    /// In page faults that went to storage.
    PageFaults,
    /// Waiting for peers on the network.
    Network,
    /// Waiting for other ranks.
    Peers,
    /// Waiting for its own workers.
    Workers,
    /// Ready to run, and waiting for a core.
    CpuQueue,
    /// Asleep, or not known.
    Other,
}

impl Part {
    /// All of them, in the order in which they are listed and stacked.
    pub const ALL: [Part; 9] = {
        use Part::*;
        [Compute, Gpu, Files, PageFaults, Network, Peers, Workers, CpuQueue, Other]
    };
    /// Those in which data is on its way to or from storage.
    pub const IO: [Part; 3] = [Part::Files, Part::PageFaults, Part::Network];
    /// Those that a rank loses by itself. Waiting for other ranks follows from what those lose.
    pub const LOSSES: [Part; 5] =
        [Part::Files, Part::PageFaults, Part::Network, Part::Workers, Part::CpuQueue];

    /// Its name in JSON and in tables, without the unit.
    pub fn key(self) -> &'static str {
        self.names().0
    }

    /// Its name for people.
    pub fn title(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Part::Compute => ("compute", "computing"),
            Part::Gpu => ("gpu", "waiting for the GPU"),
            Part::Files => ("files", "file calls"),
            Part::PageFaults => ("page_faults", "page faults"),
            Part::Network => ("network", "waiting for the network"),
            Part::Peers => ("peers", "waiting for other ranks"),
            Part::Workers => ("workers", "waiting for its workers"),
            Part::CpuQueue => ("cpu_queue", "waiting for a core"),
            Part::Other => ("other", "other"),
        }
    }
}

/// An amount for each [`Part`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts<T>(pub [T; Part::ALL.len()]);

impl<T: Copy> Parts<T> {
    /// What `amount` gives for each part.
    pub fn of(amount: impl FnMut(Part) -> T) -> Self {
        Parts(Part::ALL.map(amount))
    }

    /// Each part with its amount.
    pub fn iter(self) -> impl Iterator<Item = (Part, T)> {
        Part::ALL.into_iter().zip(self.0)
    }

    /// The sum of some parts.
    pub fn sum(&self, parts: &[Part]) -> T
    where
        T: std::iter::Sum,
    {
        parts.iter().map(|&part| self[part]).sum()
    }
}

impl Parts<f64> {
    /// The sum of all parts.
    pub fn total(&self) -> f64 {
        self.sum(&Part::ALL)
    }

    /// The same shares of another `total`, or nothing if it has nothing.
    pub fn scaled_to(self, total: f64) -> Self {
        let own = self.total();
        Parts::of(|part| if own > 0.0 { self[part] / own * total } else { 0.0 })
    }

    /// Adds `other`, times `weight`.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours += theirs * weight);
    }

    /// In whole nanoseconds that sum to `total`. What rounding leaves goes to the largest part.
    pub fn rounded_to(self, total: u64) -> Parts<u64> {
        let (scaled, mut left) = (self.scaled_to(total as f64), total);
        let mut whole = Parts::of(|part| {
            let amount = (scaled[part] as u64).min(left);
            left -= amount;
            amount
        });
        let largest = whole.iter().max_by_key(|of| of.1).map_or(Part::Other, |of| of.0);
        whole[largest] += left;
        whole
    }
}

impl<T> Index<Part> for Parts<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        &self.0[part as usize]
    }
}

impl<T> IndexMut<Part> for Parts<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        &mut self.0[part as usize]
    }
}
