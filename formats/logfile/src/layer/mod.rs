//! The layers, and all that follows from their declarations in `list.rs`. No other file keeps a
//! list of layers or their number.

mod declaration;
mod kind;
mod list;

use crate::{Counter, Spent};
pub use declaration::{Arrays, Beneath, Bypass, Declaration, Layer};
pub use kind::Kind;

/// The number of the first layer of devices. Layers of files are numbered from zero.
const FIRST_OF_DEVICES: u8 = 128;

const _: () = {
    let mut place = 0;
    while place < Layer::OF_CALLS.len() {
        let layer = Layer::KNOWN[place];
        assert!(
            layer.place() == place,
            "a new layer takes the next number, and is listed in order"
        );
        if let Some(beneath) = layer.beneath() {
            assert!(beneath.0 < layer.0, "a layer lies on an earlier one");
        }
        place += 1;
    }
};

impl Layer {
    /// The declared layers with records, and then those of devices, each at its [`Layer::place`].
    pub const OF_CALLS: &[Layer] = Layer::below(Layer::KERNEL.0);
    /// The declared layers of files and the network, each at the index of its number. They have records.
    pub const WITH_RECORDS: &[Layer] = Layer::below(FIRST_OF_DEVICES);
    /// The declared layers of files.
    pub const OF_FILES: &[Layer] = &{
        let (mut layers, mut at) = ([Layer::POSIX; Layer::WITH_RECORDS.len() - 1], 0);
        while at < layers.len() {
            layers[at] = Layer::WITH_RECORDS[at + (at >= Layer::NETWORK.0 as usize) as usize];
            at += 1;
        }
        layers
    };

    const fn below(limit: u8) -> &'static [Layer] {
        let mut count = 0;
        while Layer::KNOWN[count].0 < limit {
            count += 1;
        }
        Layer::KNOWN.split_at(count).0
    }

    /// Its index in [`Layer::OF_CALLS`].
    #[inline(always)]
    pub const fn place(self) -> usize {
        match self.0.checked_sub(FIRST_OF_DEVICES) {
            Some(nth) => Layer::WITH_RECORDS.len() + nth as usize,
            None => self.0 as usize,
        }
    }

    /// Whether this release declares it. A later release's log may have others.
    pub fn is_known(self) -> bool {
        Layer::KNOWN.contains(&self)
    }

    /// Whether its calls are on files.
    pub const fn is_of_files(self) -> bool {
        self.0 < FIRST_OF_DEVICES && self.0 != Layer::NETWORK.0
    }

    /// Whether its figures are those of file calls. A page fault is in no call, so the time of mapped
    /// files is never added to theirs.
    pub const fn is_of_file_calls(self) -> bool {
        self.is_of_files() && self.0 != Layer::MMAP.0
    }

    /// Whether its calls are on accelerators.
    pub const fn is_of_devices(self) -> bool {
        self.0 >= FIRST_OF_DEVICES && self.0 < Layer::KERNEL.0
    }

    /// As [`Declaration::follows_offsets`]. The library asks this, and so links no declaration.
    #[inline]
    pub fn follows_offsets(self) -> bool {
        const ANSWERS: [bool; Layer::WITH_RECORDS.len()] = {
            let (mut answers, mut at) = ([false; _], 0);
            while at < Layer::WITH_RECORDS.len() {
                answers[at] = Layer::WITH_RECORDS[at].declaration().follows_offsets;
                at += 1;
            }
            answers
        };
        ANSWERS.get(usize::from(self.0)) == Some(&true)
    }

    /// The kind of its [`Arrays`], if it has any. The library asks this too.
    #[inline]
    pub fn kind_of_arrays(self) -> Option<Kind> {
        const KINDS: [Option<Kind>; Layer::WITH_RECORDS.len()] = {
            let (mut kinds, mut at) = ([None; _], 0);
            while at < Layer::WITH_RECORDS.len() {
                if let Some(arrays) = &Layer::WITH_RECORDS[at].declaration().arrays {
                    kinds[at] = Some(arrays.kind);
                }
                at += 1;
            }
            kinds
        };
        *KINDS.get(usize::from(self.0))?
    }

    /// The next layer that its calls may pass.
    pub const fn beneath(self) -> Option<Layer> {
        match self.declaration().beneath {
            Beneath::Layer(layer) | Beneath::Fallback(layer) => Some(layer),
            Beneath::Kernel | Beneath::Nothing => None,
        }
    }

    /// Itself, and each layer that its calls may pass, from the top down.
    fn stack(self) -> impl Iterator<Item = Layer> {
        core::iter::successors(Some(self), |layer| layer.beneath())
    }

    /// The lowest layer that its calls may pass. Layers with one base see the same calls, so their
    /// figures are never added. Those of different bases are.
    pub fn base(self) -> Layer {
        // The library asks this, and so links no declaration.
        const BASES: [Layer; Layer::OF_CALLS.len()] = {
            let (mut bases, mut at) = ([Layer::POSIX; _], 0);
            while at < Layer::OF_CALLS.len() {
                let layer = Layer::OF_CALLS[at];
                bases[at] = if let Some(it) = layer.beneath() { bases[it.place()] } else { layer };
                at += 1;
            }
            bases
        };
        match self {
            Layer::KERNEL | Layer::PROCESS => self,
            _ if self.is_known() => BASES[self.place()],
            _ => Layer::POSIX,
        }
    }

    /// What the time in its calls is spent on.
    pub fn spends(self) -> Spent {
        match self {
            Layer::MMAP => Spent::MSYNC,
            _ if self.is_of_files() => Spent::FILES,
            _ if self.is_of_devices() => Spent::GPU,
            _ => Spent::NETWORK,
        }
    }

    /// Whether its calls are the kernel's own reads, writes and metadata calls.
    pub fn reaches_kernel(self) -> bool {
        self.declaration().beneath == Beneath::Kernel
    }

    /// The layers of which that is so.
    pub fn reaching_kernel() -> impl Iterator<Item = Layer> {
        Layer::OF_FILES.iter().copied().filter(|layer| layer.reaches_kernel())
    }

    /// Whether a lower layer sees all of its I/O again.
    pub fn is_upper(self) -> bool {
        matches!(self.declaration().beneath, Beneath::Layer(_))
    }

    /// Whether its calls may be collective, and so also wait for other ranks' computing.
    pub fn may_be_collective(self) -> bool {
        self.stack().any(|layer| layer == Layer::MPIIO)
    }

    /// Whether it is declared to count this.
    pub fn keeps(self, counter: Counter) -> bool {
        self.declaration().counters.iter().any(|group| group.contains(&counter))
    }

    /// The layer that bypasses a type of FUSE mount, with what is declared of that.
    pub fn bypassing(mount_type: &str) -> Option<(Layer, &'static Bypass)> {
        let bypass = |&layer: &Layer| Some((layer, layer.declaration().bypasses.as_ref()?));
        Layer::OF_FILES.iter().filter_map(bypass).find(|(_, of)| of.mount_type == mount_type)
    }
}

impl Kind {
    /// The layer whose [`Arrays`] are of this kind, if it is such a kind.
    #[inline]
    pub fn layer(self) -> Option<Layer> {
        Layer::OF_FILES.iter().copied().find(|layer| layer.kind_of_arrays() == Some(self))
    }

    /// Whether the record is of an array within a file. Its time holds some of its file's.
    #[inline]
    pub fn is_array(self) -> bool {
        self.layer().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_added_only_across_bases() {
        let on_posix = [Layer::POSIX, Layer::MPIIO, Layer::CUFILE, Layer::HDF5, Layer(100)];
        assert_eq!(on_posix.map(Layer::base), [Layer::POSIX; 5]);
        assert_eq!([Layer::STDIO, Layer::USRBIO].map(Layer::base), [Layer::STDIO, Layer::USRBIO]);
    }

    #[test]
    fn no_two_layers_share_a_name_or_a_kind_of_array() {
        for &layer in Layer::KNOWN {
            assert_eq!(Layer::KNOWN.iter().find(|of| of.name() == layer.name()), Some(&layer));
            assert!(layer.kind_of_arrays().is_none_or(|kind| kind.layer() == Some(layer)));
        }
    }
}
