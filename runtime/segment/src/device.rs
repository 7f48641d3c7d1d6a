//! A shard's records of accelerators: finding one, and reading them all back.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{
    Activity, DeviceRecord, Figure, Figures, Layer, Rank, Resolution, Row, Series, Table, Timeline,
};
use sys::clock::Scale;

use super::arena::{Arena, Slab};
use super::layout::{DeviceTally, Link};

/// Set in every key, which tells a device's [`Page`](super::layout::Page) from a layer's.
pub const MARK: u32 = 1 << 31;
/// Stands for a device without a number. Every number that a record can hold is below it.
pub const UNKNOWN_DEVICE: u16 = 0x7fff;

/// The [`DeviceTally::key`] of a record.
#[inline]
pub fn key(layer: Layer, device: Option<u16>, activity: Activity) -> u32 {
    let device = device.map_or(UNKNOWN_DEVICE, |number| number.min(UNKNOWN_DEVICE));
    MARK | u32::from(device) << 16 | u32::from(layer.0) << 8 | u32::from(activity.0)
}

/// The record with `key` in a shard's list, made if need be.
#[inline]
pub fn find<'a>(
    arena: &'a Arena,
    slab: &Slab,
    mut link: &'a Link<DeviceTally>,
    key: u32,
    uuid: [u64; 2],
) -> Option<&'a DeviceTally> {
    while let Some(tally) = arena.follow(link) {
        if tally.key.get() == key {
            return Some(tally);
        }
        link = &tally.next;
    }
    let (at, tally) = slab.take::<DeviceTally>(arena, 0)?;
    tally.key.set(key);
    tally.uuid.iter().zip(uuid).for_each(|(cell, half)| cell.set(half));
    link.set(at);
    Some(tally)
}

/// A process's device records while they are being read.
pub struct Reading<'a> {
    /// The process's rank.
    pub rank: Rank,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<&'a str>,
    /// The records by key.
    pub records: BTreeMap<u32, DeviceRecord>,
}

impl Reading<'_> {
    /// Adds one shard's record.
    pub fn add(&mut self, tally: &DeviceTally, scale: &Scale) {
        let [activity, layer, ..] = tally.key.get().to_le_bytes();
        let device = Some((tally.key.get() >> 16) as u16 & UNKNOWN_DEVICE)
            .filter(|&number| number != UNKNOWN_DEVICE);
        let value = |at: usize| match tally.figures[at].get() {
            ticks if Figure(at as u8).is_duration() => scale.nanos(ticks),
            count => count,
        };
        let (layer, activity) = (Layer(layer), Activity(activity));
        // OpenCL's numbers are not CUDA's, so only a UUID tells which device one is.
        let is_known = layer != Layer::OPENCL || tally.uuid.iter().any(|half| half.get() != 0);
        let identity = device.filter(|_| is_known).map(|number| self.identity(tally, number));
        let (identity, figures) =
            (identity.unwrap_or_default(), Figures(core::array::from_fn(value)));
        let record = DeviceRecord {
            rank: self.rank,
            layer,
            device,
            activity,
            identity,
            figures,
            bytes: Series::default(),
        };
        self.records
            .entry(key(layer, device, activity))
            .and_modify(|known| known.merge(&record))
            .or_insert(record);
    }

    fn identity(&self, tally: &DeviceTally, number: u16) -> String {
        let [high, low] = [0, 1].map(|half| tally.uuid[half].get());
        if (high, low) != (0, 0) {
            let (a, b, c) = (high >> 32, high >> 16 & 0xffff, high & 0xffff);
            return format!(
                "GPU-{a:08x}-{b:04x}-{c:04x}-{:04x}-{:012x}",
                low >> 48,
                low & 0xffff_ffff_ffff
            );
        }
        let listed = self.visible.and_then(|list| list.split(',').nth(number.into()));
        listed.map_or_else(|| format!("{number}"), |name| name.trim().into())
    }

    /// Adds bytes to a bin of the record with `key`, and of the process's timeline.
    pub fn chart(&mut self, key: u32, bin: u64, bytes: u64, timeline: &mut Timeline) {
        if let Some(record) = self.records.get_mut(&key).filter(|_| bytes != 0)
            && let Some(metric) = record.activity.metric()
        {
            record.bytes.add(bin as u8, bin >> 8, bytes, Resolution::Rank);
            timeline.0.entry((record.layer, metric)).or_default().add(
                bin as u8,
                bin >> 8,
                bytes,
                Resolution::Job,
            );
        }
    }

    /// The records, in a log's order.
    pub fn finish(self) -> Table<DeviceRecord> {
        let mut records: Vec<_> = self.records.into_values().collect();
        records.sort_unstable_by(Row::order);
        records.into_iter().collect()
    }
}
