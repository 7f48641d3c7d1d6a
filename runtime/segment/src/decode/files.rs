//! The records of a segment's names, in the order of a log. There may be millions, so a usual one
//! allocates nothing.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::hint::black_box;

use logfile::{
    Counter, Counters, Kind, Layer, Layout, OTHER_PEERS, Rank, Record, Selections, TableBuilder,
};
use secrets::Secrets;
use sys::clock::Scale;

use super::mapped::Shares;
use super::{BATCH, POOL_BLOCK, Walker, record};
use crate::arena::Arena;
use crate::layout::{LAYOUT, MAPPED, Node, Ref, SPECIAL, rule};
use crate::names::name_of;
use crate::shapes;
use crate::tally::{self, MEMORY_ALIGNMENT};

/// A segment that has so many chunks has hundreds of records.
const MANY_CHUNKS: usize = 8;

/// All that a segment holds by name.
#[derive(Default)]
pub(super) struct Files {
    pub totals: BTreeMap<Layer, Counters>,
    pub records: TableBuilder<Record>,
    pub selections: TableBuilder<Selections>,
    pub layouts: TableBuilder<Layout>,
    /// Whether any name is still to be masked.
    pub has_secret: bool,
}

/// Depth first, with each folder sorted: the order of a log, without holding all names at once.
pub(super) fn read(
    walker: &Walker<'_>,
    scale: Scale,
    rank: Rank,
    leads: &[u32],
    secrets: &Secrets,
    shares: Shares,
) -> Files {
    let (arena, reader) = (walker.arena, record::Reader::new(walker.arena, scale, leads));
    let mut decoder =
        FileDecoder { walker, rank, reader, shares, drafts: Vec::new(), files: Files::default() };
    if arena.has_chunks(MANY_CHUNKS) {
        decoder.files.records = TableBuilder::frugal();
    }
    if let Some(excluded) = arena.follow(&arena.header().excluded) {
        decoder.decode(excluded, b"");
    }
    let Some(root) = arena.header().root.get() else { return decoder.files };
    if let Some(node) = arena.get(root) {
        decoder.decode(node, b"/");
    }
    let mut path = Vec::new();
    let mut folders = alloc::vec![(0, walker.children(root))];
    while let Some((len, children)) = folders.last_mut() {
        if children.len() % BATCH == 0 {
            children.last_chunk().inspect(|next| fetch(arena, next));
        }
        let Some(at) = children.pop() else {
            folders.pop();
            continue;
        };
        let (Some(node), Some(name)) = (arena.get(at), name_of(arena, at)) else { continue };
        // Most bytes are those of the name before, which has no secret.
        let previous = path.get(*len + 1..).unwrap_or_default();
        let shared = *len + previous.iter().zip(name).take_while(|(a, b)| a == b).count();
        path.truncate(*len);
        path.push(b'/');
        path.extend(name);
        decoder.files.has_secret = decoder.files.has_secret || secrets.is_in_name(&path, shared);
        decoder.decode(node, &path);
        if node.children.get().is_some() && at != root {
            folders.push((path.len(), walker.children(at)));
        }
    }
    decoder.decode_peers(secrets);
    decoder.files
}

/// Reads a word at each end of some names' counters. Files are seldom opened in the order of their
/// names, and in these short loops the misses of the cache overlap.
fn fetch(arena: &Arena, nodes: &[Ref<Node>; BATCH]) {
    let tallies = nodes.map(|at| arena.follow(&arena.get(at)?.tallies));
    for tally in tallies.into_iter().flatten() {
        black_box(tally.closed[1].get());
        for effort in tally.flows.iter().filter_map(|flow| arena.follow(flow)) {
            black_box((effort.time.get(), effort.extent.get()));
        }
    }
}

struct FileDecoder<'a> {
    walker: &'a Walker<'a>,
    rank: Rank,
    reader: record::Reader<'a>,
    shares: Shares,
    /// The records of one name, and spare ones.
    drafts: Vec<Record>,
    files: Files,
}

impl FileDecoder<'_> {
    /// Adds the peers. Their names have no slash, and so follow all paths.
    fn decode_peers(&mut self, secrets: &Secrets) -> Option<()> {
        let (arena, all) = (self.walker.arena, self.walker.arena.header().peers.get()?);
        self.decode(arena.get(all)?, OTHER_PEERS);
        for at in self.walker.children(all).into_iter().rev() {
            let name = name_of(arena, at).filter(|&name| name > OTHER_PEERS)?;
            self.files.has_secret |= secrets.is_in_name(name, 0);
            self.decode(arena.get(at)?, name);
        }
        Some(())
    }

    /// Joins the shards' records of one name.
    fn decode(&mut self, node: &Node, name: &[u8]) {
        let (arena, mut layout, mut shapes) = (self.walker.arena, Layout::default(), Vec::new());
        let mut count = 0;
        for tally in self.walker.list(&node.tallies, |tally| &tally.next) {
            let (pooled, layer) = tally.subject();
            let kind = match node.kind.get() {
                _ if name.is_empty() || node.flags.get() & rule::EXCLUDED != 0 => Kind::EXCLUDED,
                _ if pooled => Kind::POOL,
                _ if layer == Layer::NETWORK => Kind::PEER,
                SPECIAL.. => Kind::UNEXAMINED,
                kind => Kind(kind),
            };
            if layer.kind_of_arrays() == Some(kind) {
                shapes.extend(shapes::read(arena, tally));
            }
            let text = tally::attachment(arena, tally, LAYOUT).and_then(|at| arena.text(at));
            if let Some(components) = text.and_then(|text| postcard::from_bytes(text).ok()) {
                layout.merge(&Layout { name: Vec::new(), components });
            }
            let at = self.draft(&mut count, name, kind, layer);
            if let Some(source) = self.reader.read(tally, &mut self.drafts[at]) {
                self.drafts[at].renamed_from = self.walker.path(source);
            }
            if layer == Layer::MMAP
                && let Some(file) = tally::attachment::<()>(arena, tally, MAPPED)
                && let Some(share) = self.shares.get(&file.0.get())
            {
                self.drafts[at].counters.merge(share);
            }
        }
        if !layout.components.is_empty() {
            self.files.layouts.push(&Layout { name: name.into(), ..layout });
        }
        if !shapes.is_empty() {
            self.files.selections.push(&Selections::new(name, shapes));
        }
        for record in self.drafts[..count].iter_mut().filter(|it| !it.counters.is_empty()) {
            if record.layer.follows_offsets() && record.kind != Kind::MISSING {
                let block = if record.kind.is_pooled() { POOL_BLOCK } else { node.block_size() };
                record.counters[Counter::MemoryAlignment] = MEMORY_ALIGNMENT as u64;
                record.counters[Counter::FileAlignment] = block.into();
            }
            if record.kind != Kind::EXCLUDED {
                self.files.totals.entry(record.layer).or_default().merge(&record.counters);
            }
            self.files.records.push(record);
        }
    }

    /// The place of a record among the first `count` drafts, which are in the order of a log. It is
    /// added if need be.
    fn draft(&mut self, count: &mut usize, name: &[u8], kind: Kind, layer: Layer) -> usize {
        let key = |record: &Record| (record.kind.is_pooled(), record.layer);
        let found = self.drafts[..*count].binary_search_by_key(&(kind.is_pooled(), layer), key);
        found.unwrap_or_else(|at| {
            if *count == self.drafts.len() {
                self.drafts.reserve_exact(1);
                self.drafts.push(Record::new([], kind, layer, self.rank));
            }
            (at..*count).rev().for_each(|at| self.drafts.swap(at, at + 1));
            *count += 1;
            self.drafts[at].reset(name, kind, layer);
            at
        })
    }
}
