//! What a log holds, how two profiles merge, and the file format (`docs/format.md`).
//!
//! This crate also runs inside the profiled job, so it needs an allocator and nothing else: it
//! opens no file and reads no clock.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod allowance;
mod budget;
mod common;
pub mod container;
mod counters;
mod device;
mod error;
mod gap;
mod job;
mod layer;
mod layout;
mod load;
mod merge;
mod name_set;
mod node;
mod phase;
mod profile;
mod rank;
mod record;
mod rename;
mod sample;
mod selection;
mod series;
mod spread;
mod table;
mod threads;
mod trace;
mod units;
mod wire;

pub use allowance::Allowance;
pub use budget::RECORD_BUDGET;
pub use common::CommonValues;
pub use counters::{Counter, Counters, Rule, SIZE_BUCKET_LIMITS, size_bucket};
pub use device::{Activity, DeviceRecord, Figure, Figures};
pub use error::Error;
pub use gap::Gap;
pub use job::{
    Allocation, Command, Identity, Job, KilledProcess, Losses, Mount, Part, Program, Scheduler,
    UnfinishedCall,
};
pub use layer::{Arrays, Beneath, Bypass, Declaration, Kind, Layer};
pub use layout::{Component, Layout};
pub use load::{CallKind, CallSeries, Calls, Latencies, Load, Loads};
pub use merge::{KWayMerge, Progress};
pub use name_set::NameSet;
pub use node::{Level, Meter, NodeSamples, Rpcs};
pub use phase::{CodeLine, Doing, Phase, PhaseSource, RankPhases, Sample, SampledTime, Unread};
pub use profile::Profile;
pub use rank::RankProfile;
pub use record::{OTHER_PEERS, Owner, Record, compare_paths};
pub use rename::{Rename, RenameKind, Renames};
pub use sample::{Gauge, GpuSamples, Readings};
pub use selection::{Selections, Shape};
pub use series::{Channel, Metric, Resolution, Series, Timeline, bin_width, is_stall, shares};
pub use spread::{RankCost, Spread};
pub use table::{Row, Table, TableBuilder};
pub use threads::{Role, Spent, ThreadTimes};
pub use trace::{Event, TRACE_BUDGET, Trace};
pub use units::{Direction, NANOS_PER_SECOND, Nanos, Operation, RANK_LIMIT, Rank, WallTime};
