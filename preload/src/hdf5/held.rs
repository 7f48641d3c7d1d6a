//! What is counted of a dataset, and holding that back while the dataset has no name.
//!
//! h5py's `file[name] = data` makes a dataset, writes it, and only then links it. So an anonymous
//! dataset's making and its first transfer wait for the link. Meanwhile the transfer is pending.

use logfile::{Counter, Direction, Shape};
use recorder::calls::handle::{Deposit, Effect, File};
use sys::clock::Span;
use sys::pid;
use sys::registry::Registry;

use super::library::Description;

const CHUNK: [Counter; Shape::DIMENSIONS] =
    [Counter::Chunk1, Counter::Chunk2, Counter::Chunk3, Counter::Chunk4, Counter::Chunk5];

static HELD: Registry<Held> = Registry::new();

#[derive(Clone, Copy)]
struct Held {
    /// A forked child inherits the note, but made none of the calls.
    owner: u32,
    made: Span,
    description: Description,
    first: Option<(Transfer, [Option<Deposit>; 2])>,
}

/// A read or write that succeeded.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub span: Span,
    pub direction: Direction,
    pub bytes: u64,
    /// The counter of its kind of selection.
    pub kind: Option<Counter>,
    pub shape: Option<Shape>,
    pub is_collective: bool,
}

impl Transfer {
    /// One of a raw chunk.
    pub fn plain(span: Span, direction: Direction, bytes: u64) -> Transfer {
        Transfer { span, direction, bytes, kind: None, shape: None, is_collective: false }
    }

    /// Counts it in the `record` of the dataset with `key`, or holds it back.
    pub fn count(self, key: u64, record: File) -> Option<()> {
        if let Some(held) = HELD.get(key).filter(|held| held.first.is_none() && held.owner == pid())
        {
            let pending = [(Counter::PendingTransfers, 1), (Counter::PendingBytes, self.bytes)]
                .map(|(counter, amount)| record.deposit(counter, amount));
            HELD.remove(key);
            return HELD.insert(key, Held { first: Some((self, pending)), ..held }).then_some(());
        }
        release(key, record);
        self.enter(record)
    }

    fn enter(self, record: File) -> Option<()> {
        let Transfer { span, direction, bytes, kind, shape, is_collective } = self;
        shape.inspect(|&shape| record.selected(&Shape { bytes, ..shape }));
        if is_collective {
            record.describe(&[(Counter::UsesCollective, 1)]);
        }
        record.count(span, Effect::Transferred(direction, bytes, kind, None))
    }
}

/// Records what a dataset is like.
pub fn describe(
    record: File,
    Description { element_size, dimensions, elements, chunk, .. }: Description,
) {
    use Counter::*;
    record.describe(&[(ElementSize, element_size), (Dimensions, dimensions), (Elements, elements)]);
    record.describe(&core::array::from_fn::<_, { Shape::DIMENSIONS }, _>(|n| (CHUNK[n], chunk[n])));
}

/// Holds back the making of an anonymous dataset, and tells whether there was room to.
pub fn hold(key: u64, made: Span, description: Description) -> bool {
    HELD.insert(key, Held { owner: pid(), made, description, first: None })
}

/// Counts in `record` what was held back for `key`.
pub fn release(key: u64, record: File) {
    let Some(Held { made, description, first, .. }) =
        HELD.remove(key).filter(|held| held.owner == pid())
    else {
        return;
    };
    describe(record, description);
    record.count(made, Effect::Opened(0, &[]));
    if let Some((transfer, pending)) = first {
        pending.into_iter().flatten().for_each(Deposit::withdraw);
        transfer.enter(record);
    }
}

/// The datasets that something is held back for.
pub fn keys() -> impl Iterator<Item = u64> {
    HELD.keys()
}
