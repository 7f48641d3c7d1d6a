//! A file that is opened again for each record.

use logfile::{Counter, Direction, Kind, Layer, Phase};
use text::{bytes, count, counted};

use super::advice::{Fault, for_worst};
use super::draft::{Draft, how_many};
use super::model::{MANY, Side, metadata_time};
use super::program::Language;
use super::{Found, Job, Rule};
use crate::File;
use crate::findings::tally::{Claim, Part, Stake};

pub const FREQUENT_REOPEN: Rule = Rule { code: "frequent-reopen", claim, conclude };

/// From so many opens on each rank, a file is opened for its parts and not for passes over it.
const SEVERAL: u64 = 8;
/// With more reads and writes than this between an open and its close, those are the matter.
const FEW_CALLS: u64 = 32;

/// Whether the file is opened again and again, for a few calls each time.
pub fn is_reopened(file: &File) -> bool {
    let opens = file.opens();
    if opens < SEVERAL {
        return false;
    }
    let cost = file.lowest_cost();
    let each = opens / u64::from(file.ranks().max(1));
    let is_for_parts = cost.bytes() / opens <= file.extent() / 4;
    // A journal or a lock file is a new one each time.
    let replaced = [Counter::Unlinks, Counter::RenameSources, Counter::RenameTargets];
    let is_the_same = replaced.iter().all(|&calls| file.most(calls) < opens / 2);
    (file.kind == Kind::FILE || file.kind == Kind::DATASET)
        && (each >= MANY || each >= SEVERAL && is_for_parts && cost.bytes() > 0)
        && cost.calls / opens <= FEW_CALLS
        && is_the_same
}

fn claim(_: &Job, file: &File) -> Option<Claim> {
    let record = is_reopened(file).then(|| file.costliest_layer())?;
    let claim = Claim::on(record, file.opens(), file.lowest_cost().bytes());
    let claim = claim.with(Part::Meta, metadata_time(file, record)? as f64);
    // A file that stays open also keeps its buffer, which joins the records.
    let sides = Direction::BOTH.into_iter().filter_map(|way| Side::of(record, way));
    let buffered = sides.filter(|_| !record.layer.is_upper());
    Some(buffered.fold(claim, |claim, side| claim.with(side.way, side.overhead(side.calls))))
}

fn conclude(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) = stake.worst.first().filter(|_| stake.calls >= MANY)?;
    let sentence = format!(
        "{} {} opened {} times, for {} each time, so the time went on opening and closing.",
        how_many(stake),
        if stake.files == 1 { "was" } else { "were" },
        count(stake.calls),
        bytes(stake.bytes / stake.calls),
    );
    let general = match job.language {
        _ if worst.most(Counter::BytesWritten) == 0 => {
            "Open the file once and keep it open, or keep what was read from it in memory."
        }
        Language::R => {
            "Open one connection with `file(path, \"a\")` and pass that to `writeLines`, or \
             collect the lines and write them at once. `append = TRUE` with a name opens the file \
             for each call."
        }
        Language::Python => {
            "Move the `with open(...)` outside the loop, and pass the open file to what writes the \
             records, or collect them and write them at once."
        }
        Language::Shell => "Redirect the whole loop once (`done >>FILE`), not each command in it.",
        Language::Unknown => {
            "Open the file once before the loop, and close it after the last record."
        }
    };
    let advice = for_worst(Fault::Reopens, stake).unwrap_or(general);
    let mut draft = Draft::of(stake, sentence, advice);
    if worst.layer(Layer::HDF5).is_some() {
        let is_like = |file: &File| file.kind == worst.kind && file.layer(Layer::HDF5).is_some();
        let share =
            || job.share_of(stake.calls, |file| if is_like(file) { file.opens() } else { 0 });
        draft = draft.with_library(job, Phase::HDF5_OPENING, share, "open");
    }
    Some(draft.files(stake, |file, claim| {
        let calls = counted(file.lowest_cost().calls, "read or write call");
        format!("{} for {calls}", counted(claim.calls, "open"))
    }))
}
