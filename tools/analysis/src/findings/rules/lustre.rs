//! Files on too few of Lustre's targets, and targets that are slow or overloaded.

use std::collections::BTreeMap;

use logfile::{Direction, Layer, Layout};
use text::{bytes, counted, duration, exact_bytes, some_of};

use super::draft::{Draft, how_many, name};
use super::model::{LARGE_CALL, Side, both_ways};
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Stake};
use crate::{File, Target, TargetLoad};

/// A file gains from a further target for each so many bytes, up to so many targets.
const BYTES_PER_TARGET: u64 = 64 << 20;
const MOST_TARGETS: u64 = 16;

pub const NARROW_STRIPING: Rule =
    Rule { code: "narrow-striping", claim: too_narrow, conclude: narrow_striping };

/// Over how many targets the file's bytes lie in effect: the inverse of the largest share.
fn width(file: &File, layout: &Layout, way: Direction) -> Option<f64> {
    let mut shares = BTreeMap::<u32, f64>::new();
    file.deal(layout, way, |target, share| *shares.entry(target).or_default() += share);
    shares.into_values().reduce(f64::max).map(f64::recip)
}

fn wanted_width(file: &File) -> u64 {
    let size = file.extent();
    (size / BYTES_PER_TARGET).min(file.ranks().into()).min(MOST_TARGETS)
}

fn too_narrow(job: &Job, file: &File) -> Option<Claim> {
    let (layout, wanted) = (file.layout.as_ref()?, wanted_width(file) as f64);
    // Groups of ranks with a file each may already keep enough targets busy between them.
    let groups = f64::from(job.profile.job.ranks / file.ranks().max(1))
        .min(job.analysis.targets.len() as f64);
    let slowest = file.costliest_layer();
    // More targets do nothing for a rank that writes alone.
    if slowest.spread().slowest.bytes > slowest.counters.bytes() / 4 * 3 {
        return None;
    }
    both_ways(file, |side| {
        let width = width(file, layout, side.way)? * groups.max(1.0);
        let moving = side.time - side.overhead(side.calls);
        (wanted >= 2.0 * width).then(|| {
            Claim::on(side.record, side.calls, side.bytes)
                .with(side.way, moving * (1.0 - width / wanted))
        })
    })
}

fn narrow_striping(_: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) = stake.worst.first()?;
    let sentence = format!(
        "Ranks moved {} through {} on too few Lustre targets, whose speed was then the job's.",
        bytes(stake.bytes),
        how_many(stake).replace(" file", " shared file"),
    );
    let advice = format!(
        "Before the file is created, run `lfs setstripe -c {0} FOLDER`{1}. `lfs migrate -c {0} FILE` \
         restripes one that exists.",
        wanted_width(worst),
        match worst.layer(Layer::MPIIO) {
            Some(_) =>
                format!(", or pass the MPI-IO hint `striping_factor={}`", wanted_width(worst)),
            None => String::new(),
        }
    );
    Some(Draft::of(stake, sentence, advice).figure("advised_stripes", wanted_width(worst)).files(
        stake,
        |file, claim| {
            let components = file.layout.iter().flat_map(|layout| &layout.components);
            let widest = components.max_by_key(|of| of.targets.len());
            let (stripes, size) =
                widest.map_or((0, 0), |of| (of.targets.len() as u64, of.stripe_size));
            let (ranks, stripes) =
                (counted(file.ranks().into(), "rank"), counted(stripes, "stripe"));
            format!("{} by {ranks}, with {stripes} of {}", bytes(claim.bytes), exact_bytes(size))
        },
    ))
}

/// A target that stands out from the others of its file system.
pub struct Outlier<'a> {
    load: &'a TargetLoad,
    /// Its time for a byte over the median target's, if that is what stands out.
    slowness: Option<f64>,
    /// Its bytes over the median target's.
    excess: f64,
    peers: usize,
}

impl Outlier<'_> {
    fn factor(&self) -> f64 {
        self.slowness.unwrap_or(self.excess)
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// The targets that stand out, the worst first.
pub fn outliers(loads: &[TargetLoad]) -> Vec<Outlier<'_>> {
    let mut all: Vec<_> =
        loads.chunk_by(|a, b| a.target.mount == b.target.mount).flat_map(outliers_among).collect();
    all.sort_by(|a, b| b.factor().total_cmp(&a.factor()));
    all
}

fn outliers_among(loads: &[TargetLoad]) -> Vec<Outlier<'_>> {
    // One or two files cannot tell a slow target from a slow rank.
    let is_measured = |load: &&TargetLoad| load.samples >= 3;
    let measured = || loads.iter().filter(is_measured);
    let usual = [0, 1].map(|way| {
        let flows = measured().map(|load| load.bulk[way]).filter(|flow| flow.bytes > 0.0);
        median(flows.map(|flow| flow.time / flow.bytes))
    });
    let log_slowness = |load: &TargetLoad| {
        let [read, write] = load.bulk;
        let expected = read.bytes * usual[0] + write.bytes * usual[1];
        ((read.time + write.time).max(1.0) / expected.max(1.0)).ln()
    };
    let centre = median(measured().map(log_slowness));
    // The modified z-score of Iglewicz and Hoaglin, which the outliers themselves do not widen.
    let deviation = 1.4826 * median(measured().map(|load| (log_slowness(load) - centre).abs()));
    let fence =
        if measured().count() >= 4 { (3.5 * deviation).max(1.5f64.ln()) } else { f64::INFINITY };

    let figures = |of: &TargetLoad| [of.bytes(), of.time(), of.files].map(|figure| figure as f64);
    let typical = [0, 1, 2].map(|at| median(loads.iter().map(|load| figures(load)[at])).max(1.0));
    let judge = |load| {
        let distance = log_slowness(load) - centre;
        let slowness = (is_measured(&load) && distance > fence).then(|| distance.exp());
        // Placement at random alone puts a few standard deviations more files on some target.
        let [moved, time, files] = figures(load);
        let is_crowded = files > typical[2] + 3.5 * typical[2].sqrt()
            && moved >= 2.0 * typical[0]
            && time >= 2.0 * typical[1];
        let outlier = Outlier { load, slowness, excess: moved / typical[0], peers: loads.len() };
        (slowness.is_some() || is_crowded).then_some(outlier)
    };
    loads.iter().filter_map(judge).collect()
}

pub const OST_IMBALANCE: Rule =
    Rule { code: "ost-imbalance", claim: on_outliers, conclude: ost_imbalance };

fn on_outliers(job: &Job, file: &File) -> Option<Claim> {
    let layout = file.layout.as_ref().filter(|_| !job.outliers.is_empty())?;
    let mount = Target::mount_of(job.profile, &file.name);
    both_ways(file, |side: Side| {
        let mut extra = 0.0;
        file.deal(layout, side.way, |index, share| {
            let is_it =
                |of: &&Outlier| of.load.target.index == index && of.load.target.mount == mount;
            // One rank's files queue behind nobody's.
            let matters = |of: &&Outlier| of.slowness.is_some() || job.profile.job.ranks > 1;
            extra += job
                .outliers
                .iter()
                .find(is_it)
                .filter(matters)
                .map_or(0.0, |of| share * (of.factor() - 1.0));
        });
        let claim =
            Claim::on(side.record, side.calls, side.bytes).mild_if(side.mean_size() < LARGE_CALL);
        (extra > 0.0).then(|| claim.with(side.way, side.time * extra / (1.0 + extra)))
    })
}

fn ost_imbalance(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let worst = job.outliers.first().filter(|_| stake.files > 0)?;
    let (index, peers) = (worst.load.target.index, worst.peers);
    let (sentence, advice) = match worst.slowness {
        Some(slowness) => (
            format!(
                "Lustre target {index} took {slowness:.1} times as long for a byte as the median \
                 of the job's {peers} targets, and held up every rank with data on it."
            ),
            format!(
                "Tell the administrators that OST {index} (OST{index:04x}) was slow during this \
                 job. Until it is mended, keep new files off it with `lfs setstripe -o` or a \
                 pool."
            ),
        ),
        None => (
            format!(
                "Lustre target {index} carried {:.1} times the bytes of the median of the job's \
                 {peers} targets, so the ranks with data on it queued.",
                worst.excess
            ),
            "Let Lustre choose each file's first target (`lfs setstripe -i -1 FOLDER`), and spread \
             the files that exist with `lfs migrate`."
                .into(),
        ),
    };
    let describe = |of: &Outlier| {
        let TargetLoad { target: Target { mount, index }, files, .. } = of.load;
        let place = if mount.is_empty() { String::new() } else { format!(" of {}", name(mount)) };
        let (moved, time) = (bytes(of.load.bytes()), duration(of.load.time()));
        format!(
            "Target {index}{place}: {moved} of {} in {time}, added over the ranks.",
            counted(*files, "file")
        )
    };
    let usual = |figure: fn(&TargetLoad) -> u64| {
        let peers =
            job.analysis.targets.iter().filter(|of| of.target.mount == worst.load.target.mount);
        median(peers.map(|load| figure(load) as f64)) as u64
    };
    let others = job.outliers.iter().skip(1).map(|of| of.load.target.index.to_string());
    let mut draft = Draft::of(stake, sentence, advice)
        .figure("factor", worst.factor())
        .lines([describe(worst)])
        .lines([format!(
            "The median target: {} in {}.",
            bytes(usual(TargetLoad::bytes)),
            duration(usual(TargetLoad::time))
        )])
        .lines(
            (others.len() > 0)
                .then(|| format!("Other targets that stand out: {}.", some_of(others))),
        )
        .files(stake, |file, _| {
            format!("{} in {}", bytes(file.cost().bytes()), duration(file.cost().time()))
        });
    draft.evidence.targets = job.outliers.iter().map(|of| of.load.target.index).collect();
    Some(draft)
}
