//! The time account as a stacked chart: that of the rank that lost most, and the mean over ranks.

use analysis::Analysis;
use analysis::time::{self, Account, Part, Parts, Stretch};
use logfile::{Nanos, Profile, bin_width};
use serde_json::{Value, json};
use text::{count, duration, percent, seconds};

use super::Figure;
use super::bins::{Bins, pack};
use crate::time::{OF_WORKERS, capitalised, shares, stretches_of};

/// However many ranks a job has, the page holds two charts of so many bins.
const MOST_BINS: usize = 512;

/// The accounts of some ranks, added up.
struct Stack {
    bins: Bins,
    accounts: Vec<Account>,
    /// Each bin's nanoseconds by part, and those of the waiting for workers by what they did.
    amounts: Vec<[Parts<f64>; 2]>,
}

impl Stack {
    fn new(bins: Bins, accounts: Vec<Account>) -> Stack {
        Stack { bins, accounts, amounts: vec![Default::default(); bins.len()] }
    }

    fn add(&mut self, stretches: &[Stretch]) {
        for stretch in stretches {
            for (bin, share) in self.bins.shares(stretch.start, stretch.lived) {
                let [parts, workers] = &mut self.amounts[bin];
                parts.add(&stretch.parts, share);
                workers.add(&stretch.workers, share);
            }
        }
    }

    fn mean(&self, of: impl Fn(&Account) -> Nanos) -> Nanos {
        let sum: u128 = self.accounts.iter().map(|account| u128::from(of(account))).sum();
        (sum / self.accounts.len() as u128) as Nanos
    }

    /// A part's entry in the legend, and its share of each bin. Nothing if it took no time.
    fn band(&self, part: Part, label: String, of_workers: bool) -> Option<Value> {
        let time = self.mean(|of| if of_workers { of.workers[part] } else { of.parts[part] });
        let shares = self.amounts.iter().enumerate().map(|(bin, amounts)| {
            let whole = self.bins.seconds(bin) * self.accounts.len() as f64;
            amounts[usize::from(of_workers)][part] * seconds(1) / whole
        });
        (time > 0).then(|| {
            json!({
                "key": part.key(),
                "label": label,
                "time_s": seconds(time),
                "time": duration(time),
                "share": percent(time as f64, self.mean(|of| of.total) as f64),
                "values": pack(shares),
            })
        })
    }

    fn json(&self, label: String) -> Value {
        let bands = |all: &mut dyn Iterator<Item = (Part, &str)>, of_workers| {
            Value::from_iter(
                all.filter_map(|(part, label)| self.band(part, capitalised(label), of_workers)),
            )
        };
        json!({
            "label": label,
            "parts": bands(&mut Part::ALL.into_iter().map(|part| (part, part.title())), false),
            "workers": bands(&mut OF_WORKERS.into_iter(), true),
        })
    }
}

/// The chart, with the account in words as its caption. Nothing if the log has no account.
pub fn chart(profile: &Profile, analysis: &Analysis) -> Option<Figure> {
    let (rank, account) = analysis.time().filter(|(_, account)| account.total > 0)?;
    let stretches = stretches_of(profile, rank);
    let longest = stretches.iter().map(|stretch| stretch.lived as Nanos).max()?;
    let width = longest.div_ceil(bin_width(0)).next_power_of_two().saturating_mul(bin_width(0));
    let bins = Bins::of(&profile.job, width, MOST_BINS);

    let mut one = Stack::new(bins, vec![account]);
    one.add(&stretches);
    let mut views = vec![one.json(format!("Rank {rank}, which lost most"))];
    let mut all = Stack::new(bins, analysis.ranks.iter().filter_map(|of| of.time).collect());
    let mut whose = "Its time".into();
    if all.accounts.len() > 1 {
        time::ranks(profile).for_each(|rank| all.add(&rank.stretches));
        views.push(all.json(format!("Mean of {} ranks", count(all.accounts.len() as u64))));
        whose = format!("The time of rank {rank}, which lost most");
    }
    let caption = format!("{whose}: {}.", shares(account.parts));
    Some(Figure { json: json!({"bins": bins.json(), "views": views}), caption })
}
