//! The node's GPUs, as NVIDIA's management library knows them. It is loaded at run time, and a
//! query that it lacks or refuses is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use logfile::{Gauge, NANOS_PER_SECOND, Nanos};
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Each query of PCIe traffic blocks for 20 ms. So a round asks one GPU, and none more often than
/// this.
const PCIE_PERIOD: Duration = Duration::from_secs(1);
/// The time that such a query measures.
pub const PCIE_WINDOW: Nanos = NANOS_PER_SECOND / 50;

/// The values of one round, by the GPU's number.
pub type Round = BTreeMap<u32, Vec<(Gauge, u64)>>;

/// Starts the library; none if it or its driver is not there.
pub fn start() -> Result<Option<Nvml>> {
    match Nvml::builder().lib_path(LIBRARY.as_ref()).init() {
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) => Ok(None),
        started => started.map(Some).context("cannot start NVML, so no GPU is sampled"),
    }
}

struct Gpu<'a> {
    device: Device<'a>,
    uuid: String,
    /// When it was last asked for its PCIe traffic.
    asked: Option<Instant>,
}

/// The GPUs that this user may see, by number.
pub struct Gpus<'a>(BTreeMap<u32, Gpu<'a>>);

impl<'a> Gpus<'a> {
    pub fn of(library: &'a Nvml) -> Self {
        let gpu = |index| {
            let device = library.device_by_index(index).ok()?;
            let uuid = device.uuid().unwrap_or_default();
            Some((index, Gpu { device, uuid, asked: None }))
        };
        Gpus((0..library.device_count().unwrap_or(0)).filter_map(gpu).collect())
    }

    /// The number and UUID of the GPU with this name: a number, or as much of a UUID as tells it
    /// from the others.
    pub fn find(&self, name: &str) -> Option<(u32, &str)> {
        let number = name.parse().ok();
        let mut named = self.0.iter().filter(|&(&index, gpu)| {
            number == Some(index) || (name.starts_with("GPU-") && gpu.uuid.starts_with(name))
        });
        named.next().filter(|_| named.next().is_none()).map(|(&index, gpu)| (index, &*gpu.uuid))
    }

    /// Reads the `wanted` GPUs, and asks nothing of the others.
    pub fn read(&mut self, wanted: &BTreeSet<u32>) -> Round {
        let gpus: Vec<_> = self.0.iter_mut().filter(|gpu| wanted.contains(gpu.0)).collect();
        let mut round: Round = gpus.iter().map(|(index, gpu)| (**index, gpu.values())).collect();
        if let Some((&index, gpu)) = gpus.into_iter().min_by_key(|(_, gpu)| gpu.asked)
            && gpu.asked.is_none_or(|asked| asked.elapsed() >= PCIE_PERIOD)
        {
            gpu.asked = Some(Instant::now());
            round.entry(index).or_default().extend(gpu.traffic());
        }
        round
    }
}

impl Gpu<'_> {
    fn traffic(&self) -> Vec<(Gauge, u64)> {
        let ways = [
            (Gauge::PCIE_RECEIVED, PcieUtilCounter::Receive),
            (Gauge::PCIE_SENT, PcieUtilCounter::Send),
        ];
        let ask =
            |(gauge, way)| Some((gauge, u64::from(self.device.pcie_throughput(way).ok()?) << 10));
        ways.into_iter().filter_map(ask).collect()
    }

    fn values(&self) -> Vec<(Gauge, u64)> {
        let percent = self.device.utilization_rates().map(|rates| u64::from(rates.gpu.min(100)));
        let busy = percent.map(|percent| (Gauge::UTILIZATION, percent * NANOS_PER_SECOND / 100));
        let memory = self.device.memory_info().map(|memory| (Gauge::MEMORY, memory.used));
        busy.into_iter().chain(memory).collect()
    }
}
