//! The totals of copies to, from and within devices, and of the waits for those.

use std::collections::BTreeMap;

use logfile::{Activity, DeviceRecord, Figure, Figures, Layer, Profile};
use text::seconds;

/// All ranks' and devices' figures, by interface and activity.
#[derive(Default)]
pub struct Transfers(pub BTreeMap<Layer, BTreeMap<Activity, Figures>>);

impl Transfers {
    /// Adds up a profile's device records.
    pub fn of(profile: &Profile) -> Transfers {
        let mut totals = BTreeMap::<Layer, BTreeMap<Activity, Figures>>::new();
        for DeviceRecord { layer, activity, figures, .. } in profile.devices.iter() {
            totals.entry(layer).or_default().entry(activity).or_default().merge(&figures);
        }
        Transfers(totals)
    }

    /// The interfaces that may be added up. The runtime's calls end in the driver's, so they stand
    /// in only where those were not seen.
    pub fn shown(&self) -> impl Iterator<Item = (Layer, &BTreeMap<Activity, Figures>)> {
        let is_repeat = |layer| layer == Layer::CUDA_RUNTIME && self.0.contains_key(&Layer::CUDA);
        self.0.iter().map(|(&layer, used)| (layer, used)).filter(move |of| !is_repeat(of.0))
    }
}

/// Bytes a second of the copies that were done when their call returned.
pub fn bandwidth(figures: &Figures) -> Option<f64> {
    let moved = figures[Figure::BYTES].saturating_sub(figures[Figure::ASYNC_BYTES]);
    let time = (figures[Figure::TIME].saturating_sub(figures[Figure::ASYNC_TIME]))
        .saturating_sub(figures[Figure::FRUITLESS_TIME]);
    (moved > 0 && time > 0).then(|| moved as f64 / seconds(time))
}
