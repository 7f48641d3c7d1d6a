//! Sorted rows, kept as the compressed blocks that the log stores. A million records then take
//! tens of megabytes, and every pass over them streams.

use alloc::vec::Vec;
use core::borrow::Borrow;
use core::cmp::Ordering;
use core::marker::PhantomData;
use core::{fmt, iter};

use zstd_safe::DCtx;

use crate::container::{Block, Packer, Tag};
use crate::wire::Context;
use crate::{Allowance, Error};

/// The size at which a block is closed, before compression.
const BLOCK_SIZE: usize = 256 << 10;
/// The same in [`TableBuilder::frugal`].
const FRUGAL_BLOCK_SIZE: usize = 64 << 10;
/// A block smaller than this is not worth keeping apart.
const SCRAP: u64 = 16 << 10;

/// A row of a [`Table`].
pub trait Row: Sized {
    /// The table's order. No two rows of a table are equal in it.
    fn order(&self, other: &Self) -> Ordering;
    /// What each of its bytes in a section costs a reader. A number may take one there, and eight
    /// in memory. It is zero for rows that have a budget of their own.
    const BYTE_WEIGHT: u64 = 8;
    /// What it costs a reader beyond its bytes in the section. See [`Allowance`].
    fn weight(&self) -> u64 {
        0
    }
    #[doc(hidden)]
    fn put(&self, out: &mut Vec<u8>, context: &mut Context);
    #[doc(hidden)]
    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error>;
}

/// Sorted rows.
#[derive(Clone)]
pub struct Table<R> {
    blocks: Vec<Block>,
    len: usize,
    row: PhantomData<R>,
}

impl<R: Row> Table<R> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes of its rows before compression.
    pub fn size(&self) -> u64 {
        self.blocks.iter().map(Block::size).sum()
    }

    /// The rows, in order. Each pass decodes them anew.
    pub fn iter(&self) -> impl Iterator<Item = R> {
        Rows::of(self.blocks.iter())
    }

    /// The rows, in order, with each block freed once it is read.
    pub fn into_rows(self) -> impl Iterator<Item = R> {
        Rows::of(self.blocks.into_iter())
    }

    pub(crate) fn sections(&self, tag: Tag) -> impl Iterator<Item = (Tag, &Block)> {
        self.blocks.iter().map(move |block| (tag, block))
    }

    pub(crate) fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.blocks.into_iter()
    }

    /// Adds the rows of `other`, where `combine` joins two that are equal in the order.
    pub fn merge(&mut self, other: Self, combine: impl Fn(&mut R, &R)) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            *self = core::mem::take(self).interleave(other, combine).collect();
        }
    }

    /// What `merge` makes of both tables. It must only join rows that have the same `place`, which
    /// is a coarser order. So where one table is small, most blocks of the other stay as they are.
    pub(crate) fn splice(
        self,
        other: Self,
        place: fn(&R, &R) -> Ordering,
        merge: impl Fn(Self, Self) -> Self,
    ) -> Self {
        let is_larger = self.len >= other.len;
        let (large, small) = if is_larger { (self, other) } else { (other, self) };
        let merge =
            |large, small| if is_larger { merge(large, small) } else { merge(small, large) };
        if small.is_empty() {
            return large;
        }
        let Some(touched) = large.touched_by(&small, place) else { return merge(large, small) };
        let (mut sum, mut rows) =
            (Table { len: large.len, ..Table::default() }, small.into_rows().peekable());
        let mut blocks = large.blocks.into_iter().zip(touched).peekable();
        while let Some((block, is_touched)) = blocks.next() {
            if !is_touched {
                sum.blocks.push(block);
                continue;
            }
            // A full block that gains a row leaves a scrap, and those must not pile up.
            let joins = |(next, is_touched): &(Block, bool)| *is_touched || next.size() < SCRAP;
            let rest = iter::from_fn(|| blocks.next_if(joins)).map(|(block, _)| block);
            let mut run =
                Table { blocks: iter::once(block).chain(rest).collect(), ..Table::default() };
            run.len = run.iter().count();
            sum.len -= run.len;
            let end = blocks.peek().and_then(|(next, _)| Rows::<R, _>::of(iter::once(next)).next());
            let is_inside = |row: &R| end.as_ref().is_none_or(|end| place(row, end).is_lt());
            let mut merged = merge(run, iter::from_fn(|| rows.next_if(is_inside)).collect());
            sum.len += merged.len;
            sum.blocks.append(&mut merged.blocks);
        }
        sum
    }

    /// For each block, whether a row of `small` may lie in it or have the place of one of its own.
    /// None if that holds of most.
    fn touched_by(&self, small: &Self, place: fn(&R, &R) -> Ordering) -> Option<Vec<bool>> {
        if self.blocks.len() < 2 || small.len > self.len / 16 {
            return None;
        }
        let mut touched = alloc::vec![false; self.blocks.len()];
        let mut rows = small.iter().peekable();
        let mut later = Rows::<R, _>::of(self.blocks[1..].iter());
        for is_touched in &mut touched[..self.blocks.len() - 1] {
            later.open_next().ok()?;
            let end = later.decode().ok()?;
            while rows.next_if(|row| place(row, &end).is_lt()).is_some() {
                *is_touched = true;
            }
            *is_touched |= rows.peek().is_some_and(|row| place(row, &end).is_eq());
        }
        *touched.last_mut()? = rows.peek().is_some();
        (3 * touched.iter().filter(|&&it| it).count() <= 2 * touched.len()).then_some(touched)
    }

    /// Lets `change` alter the rows and say whether it did. Those that it alters may take any place
    /// in the order: `combine` joins two that become equal, and `merge` two tables. A block with no
    /// such row stays as it is.
    pub(crate) fn reorder(
        self,
        change: impl Fn(&mut R) -> bool,
        combine: impl Fn(&mut R, &R),
        merge: impl Fn(Self, Self) -> Self,
    ) -> Self {
        // Tables of like size are merged, so that each row is rewritten only a few times.
        let (mut kept, mut runs) = (Table::default(), Vec::<Self>::new());
        for block in self.blocks {
            let (mut unchanged, mut changed) = (Vec::new(), Vec::new());
            for mut row in Rows::<R, _>::of(iter::once(&block)) {
                if change(&mut row) { &mut changed } else { &mut unchanged }.push(row);
            }
            kept.len += unchanged.len();
            if changed.is_empty() {
                kept.blocks.push(block);
                continue;
            }
            kept.blocks.extend(Table::from_iter(unchanged).blocks);
            changed.sort_unstable_by(R::order);
            changed.dedup_by(|row, first| {
                first.order(row).is_eq().then(|| combine(first, row)).is_some()
            });
            let mut run = Table::from_iter(changed);
            while let Some(earlier) = runs.pop_if(|earlier| earlier.len <= run.len) {
                run = merge(earlier, run);
            }
            runs.push(run);
        }
        match runs.into_iter().rev().reduce(&merge) {
            Some(changed) => merge(kept, changed),
            None => kept,
        }
    }

    /// Checks every row once, so that no later pass can fail.
    pub(crate) fn from_blocks(
        blocks: Vec<Block>,
        allowance: &mut Allowance,
    ) -> Result<Self, Error> {
        Table::from_blocks_with(blocks, allowance, |_, _| {})
    }

    /// The same, where `visit` sees each row with the one before it.
    pub(crate) fn from_blocks_with(
        blocks: Vec<Block>,
        allowance: &mut Allowance,
        mut visit: impl FnMut(&R, Option<&R>),
    ) -> Result<Self, Error> {
        blocks.iter().try_for_each(|block| allowance.charge_rows(block, R::BYTE_WEIGHT))?;
        let (mut rows, mut len) = (Rows::of(blocks.iter()), 0);
        let mut previous: Option<R> = None;
        while rows.advance()? {
            let row: R = rows.decode()?;
            allowance.charge_row(row.weight())?;
            if previous.as_ref().is_some_and(|previous| previous.order(&row).is_ge()) {
                return Err(Error::Damaged("its rows are out of order"));
            }
            visit(&row, previous.as_ref());
            previous = Some(row);
            len += 1;
        }
        Ok(Table { blocks, len, row: PhantomData })
    }

    /// The rows of both tables in order, where `combine` joins two that are equal in it.
    pub(crate) fn interleave(
        self,
        other: Self,
        combine: impl Fn(&mut R, &R),
    ) -> impl Iterator<Item = R> {
        let (mut ours, mut theirs) = (self.into_rows().peekable(), other.into_rows().peekable());
        iter::from_fn(move || match (ours.peek(), theirs.peek()) {
            (Some(a), Some(b)) => match a.order(b) {
                Ordering::Less => ours.next(),
                Ordering::Greater => theirs.next(),
                Ordering::Equal => {
                    let mut row = ours.next()?;
                    combine(&mut row, &theirs.next()?);
                    Some(row)
                }
            },
            (Some(_), None) => ours.next(),
            (None, _) => theirs.next(),
        })
    }
}

/// The rows of some blocks.
pub(crate) struct Rows<R, I> {
    blocks: I,
    /// The current block, and how much of it has been read.
    bytes: Vec<u8>,
    at: usize,
    context: Context,
    zstd: Option<DCtx<'static>>,
    row: PhantomData<R>,
}

impl<R: Row, I: Iterator<Item: Borrow<Block>>> Rows<R, I> {
    pub fn of(blocks: I) -> Self {
        Rows {
            blocks,
            bytes: Vec::new(),
            at: 0,
            context: Context::default(),
            zstd: None,
            row: PhantomData,
        }
    }

    /// Goes to the block of the next row, and tells whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Error> {
        while self.at == self.bytes.len() {
            if !self.open_next()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Goes to the next block, in the memory of the last, and tells whether there is one.
    fn open_next(&mut self) -> Result<bool, Error> {
        let Some(block) = self.blocks.next() else { return Ok(false) };
        (self.at, self.context) = (0, Context::default());
        block.borrow().unpack(&mut self.bytes, &mut self.zstd)?;
        if self.blocks.size_hint().1 == Some(0) {
            self.zstd = None;
        }
        Ok(true)
    }

    #[inline]
    pub fn decode(&mut self) -> Result<R, Error> {
        let mut input = &self.bytes[self.at..];
        let row = R::take(&mut input, &mut self.context);
        self.at = self.bytes.len() - input.len();
        row
    }
}

impl<R: Row, I: Iterator<Item: Borrow<Block>>> Iterator for Rows<R, I> {
    type Item = R;

    #[inline]
    fn next(&mut self) -> Option<R> {
        if self.advance().ok()? { self.decode().ok() } else { None }
    }
}

/// Makes a [`Table`] of rows that come in order.
pub struct TableBuilder<R> {
    table: Table<R>,
    open: Vec<u8>,
    context: Context,
    block_size: usize,
    packer: Packer,
}

impl<R: Row> TableBuilder<R> {
    /// One for many rows, which touches a third of the memory, and packs up to 3% worse.
    pub fn frugal() -> Self {
        let open = Vec::with_capacity(2 * FRUGAL_BLOCK_SIZE);
        // zstd takes fresh memory for a block that is longer than all before, so the first one is.
        TableBuilder { open, block_size: FRUGAL_BLOCK_SIZE + 2048, ..Self::default() }
    }

    /// One whose rows are dense, if they are of a kind that can be.
    pub(crate) fn dense() -> Self {
        TableBuilder { context: Context::new(true), ..Self::default() }
    }

    /// Appends a row, which must come after the one before in [`Row::order`].
    pub fn push(&mut self, row: &R) {
        row.put(&mut self.open, &mut self.context);
        self.table.len += 1;
        if self.open.len() >= self.block_size {
            self.close_block();
        }
    }

    /// The table.
    pub fn finish(mut self) -> Table<R> {
        if !self.open.is_empty() {
            self.close_block();
        }
        self.table
    }

    /// Gives up the block that the last row has closed, to a caller that asks after each.
    pub(crate) fn take_block(&mut self) -> Option<Block> {
        self.table.blocks.pop()
    }

    fn close_block(&mut self) {
        self.table.blocks.push(self.packer.pack(&self.open));
        self.open.clear();
        if self.block_size < BLOCK_SIZE {
            self.block_size = FRUGAL_BLOCK_SIZE;
        }
        self.context = Context::new(self.context.is_dense);
    }
}

impl<R> Default for TableBuilder<R> {
    fn default() -> Self {
        TableBuilder {
            table: Table::default(),
            open: Vec::new(),
            context: Context::default(),
            block_size: BLOCK_SIZE,
            packer: Packer::default(),
        }
    }
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Table { blocks: Vec::new(), len: 0, row: PhantomData }
    }
}

/// The rows must come in [`Row::order`].
impl<R: Row> FromIterator<R> for Table<R> {
    fn from_iter<I: IntoIterator<Item = R>>(rows: I) -> Self {
        let mut builder = TableBuilder::default();
        rows.into_iter().for_each(|row| builder.push(&row));
        builder.finish()
    }
}

impl<R: Row + PartialEq> PartialEq for Table<R> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<R: Row + fmt::Debug> fmt::Debug for Table<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
