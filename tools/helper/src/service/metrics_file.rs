//! The file for node_exporter's textfile collector.
//!
//! One bad line would cost the node all its series. So the service makes each label itself, from
//! text that it has checked, and adds up whatever comes to have the same labels.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base::console;
use job::naming;
use logfile::CallKind;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::peer::Report;
use crate::messages::{BUCKET_POWERS, Metric, Series, Value};

const PERIOD: Duration = Duration::from_secs(1);
/// The label of a mount that is not known, or is not one of the node's own.
const OTHER_MOUNT: &str = "other";

fn declaration(metric: Metric) -> (&'static str, MetricType, &'static str) {
    match metric {
        Metric::Processes => {
            ("iolens_processes", Gauge, "A job's running processes that count calls.")
        }
        Metric::Bytes => ("iolens_bytes", Counter, "Bytes that a job has read or written."),
        Metric::CallDuration => {
            ("iolens_call_duration_seconds", Histogram, "How long a job's file calls took.")
        }
        Metric::StuckCalls => {
            ("iolens_stuck_calls", Gauge, "File calls that have not returned for 10 s.")
        }
        Metric::StuckTime => {
            ("iolens_oldest_stuck_call_seconds", Gauge, "The age of the oldest of them.")
        }
        Metric::KernelCalls => {
            ("iolens_kernel_calls", Counter, "Reads and writes, as eBPF counts them.")
        }
        Metric::KernelBytes => {
            ("iolens_kernel_bytes", Counter, "Bytes read or written, as eBPF counts them.")
        }
        Metric::GpuSampled => {
            ("iolens_gpu_sampled_seconds", Counter, "GPU time that samples cover.")
        }
        Metric::GpuIdle => {
            ("iolens_gpu_idle_seconds", Counter, "Sampled GPU time in which no kernel ran.")
        }
        Metric::GpuLost => {
            ("iolens_gpu_lost_seconds", Counter, "Idle GPU time that is owed to I/O.")
        }
    }
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
struct Page {
    helpers: BTreeMap<String, bool>,
    series: BTreeMap<Metric, BTreeMap<Labels, Value>>,
}

impl Page {
    /// `mounts` are the node's mount points. No other path can become a label.
    fn of(reports: Vec<Report>, mounts: &BTreeSet<Vec<u8>>) -> Page {
        let mut page = Page::default();
        for Report { user, series } in reports {
            for (Series { metric, job, mount, operation }, value) in
                series.as_deref().unwrap_or(&[])
            {
                let mut labels =
                    vec![("job_id", naming::safe(job.as_bytes())), ("user", user.clone())];
                let name =
                    |path| mounts.get(path).map_or(OTHER_MOUNT.into(), |it| text::escape(it));
                labels.extend(mount.as_ref().map(|path| ("mount", name(path))));
                labels.extend(operation.map(|kind| ("operation", CallKind(kind).name().into())));
                let all = page.series.entry(*metric).or_default().entry(labels).or_default();
                let is_age = *metric == Metric::StuckTime;
                *all = all.with(*value, if is_age { u64::max } else { add });
            }
            page.helpers.insert(user, series.is_some());
        }
        page
    }

    /// In Prometheus's own text format, which node_exporter reads. It differs from OpenMetrics in
    /// that a counter is declared by its whole name.
    fn text(self) -> Result<String, fmt::Error> {
        let declared = self.series.keys().map(|&metric| declaration(metric));
        let counters: Vec<_> =
            declared.filter(|it| matches!(it.1, Counter)).map(|it| it.0).collect();
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        encode_registry(&mut text, &registry)?;
        for (word, name) in counters.iter().flat_map(|name| [("HELP", name), ("TYPE", name)]) {
            text =
                text.replace(&format!("\n# {word} {name} "), &format!("\n# {word} {name}_total "));
        }
        Ok(text)
    }
}

/// Stays so low that a histogram's buckets can still be added up.
fn add(one: u64, other: u64) -> u64 {
    one.saturating_add(other).min(1 << 60)
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Whether the helper that serves a user's jobs works.";
        let mut family = encoder.encode_descriptor("iolens_helper_up", help, None, Gauge)?;
        for (user, &is_up) in &self.helpers {
            family.encode_family(&[("user", user.as_str())])?.encode_gauge(&i64::from(is_up))?;
        }
        for (&metric, all) in &self.series {
            let (name, sort, help) = declaration(metric);
            let mut family = encoder.encode_descriptor(name, help, None, sort)?;
            let unit = if name.ends_with("_seconds") { 1e9 } else { 1.0 };
            for (labels, Value { amount, buckets }) in all {
                let (mut series, amount) = (family.encode_family(labels)?, *amount as f64 / unit);
                match sort {
                    Counter => series.encode_counter::<NoLabelSet, _, f64>(&amount, None)?,
                    Histogram => {
                        let ends = BUCKET_POWERS.map(|power| (1u64 << power) as f64 / unit);
                        let ends = ends.into_iter().chain([f64::INFINITY]);
                        let (count, buckets) =
                            (buckets.iter().sum(), Vec::from_iter(ends.zip(*buckets)));
                        series.encode_histogram::<NoLabelSet>(amount, count, &buckets, None)?;
                    }
                    _ => series.encode_gauge(&amount)?,
                }
            }
        }
        Ok(())
    }
}

/// The file, which is removed when this is dropped: what is in it would no longer be true.
pub struct MetricsFile {
    path: PathBuf,
    written: Instant,
    is_failing: bool,
}

impl MetricsFile {
    /// Writes it with no series, so that a bad path shows at once.
    pub fn create(path: PathBuf) -> Result<MetricsFile> {
        let is_file = fs::symlink_metadata(&path).map_or(true, |status| status.is_file());
        ensure!(
            is_file,
            "{} is not a regular file; name one with --metrics-file",
            text::path(&path)
        );
        replace(&path, Page::default())?;
        Ok(MetricsFile { path, written: Instant::now(), is_failing: false })
    }

    pub fn is_due(&self) -> bool {
        self.written.elapsed() >= PERIOD
    }

    pub fn write(&mut self, reports: Vec<Report>) {
        let has_series =
            reports.iter().any(|of| of.series.as_ref().is_some_and(|it| !it.is_empty()));
        let mounts = has_series.then(job::mounts).into_iter().flatten().map(|mount| mount.path);
        let result = replace(&self.path, Page::of(reports, &mounts.collect()));
        if let (Err(error), false) = (&result, self.is_failing) {
            console::warn(format_args!("{error:#}"));
        }
        (self.written, self.is_failing) = (Instant::now(), result.is_err());
    }
}

impl Drop for MetricsFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// By a rename, which follows no link that the folder's owner may have put there.
fn replace(path: &Path, page: Page) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().filter(|it| it != &Path::new("")).unwrap_or(Path::new("."));
        ensure!(fs::metadata(folder)?.is_dir(), "{} is no folder", text::path(folder));
        let mut draft = tempfile::Builder::new().prefix(".iolens-").tempfile_in(folder)?;
        draft.write_all(page.text()?.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(draft.persist(path).map(drop).map_err(|failure| failure.error)?)
    };
    write().with_context(|| format!("cannot write the metrics to {}", text::path(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(job: &str, mount: &[u8], amount: u64) -> (Series, Value) {
        let (mount, operation) = (Some(mount.into()), Some(CallKind::READ.0));
        (Series { metric: Metric::Bytes, job: job.into(), mount, operation }, Value::of(amount))
    }

    fn text_of(series: Vec<(Series, Value)>) -> String {
        let report = Report { user: "ada".into(), series: Some(series.into()) };
        Page::of(vec![report], &[b"/a \"b\"\n".to_vec()].into()).text().unwrap()
    }

    #[test]
    fn a_helper_can_add_no_label_no_path_and_no_second_series_of_one_name() {
        let text = text_of(vec![
            bytes("7\",user=\"root\n", b"/a \"b\"\n", 1),
            bytes("8", b"/home/ada/secret", 2),
            bytes("8", b"", 3),
        ]);
        let expected = [
            "# TYPE iolens_bytes_total counter",
            r#"iolens_bytes_total{job_id="7--user--root-",user="ada",mount="/a \"b\"\\x0a",operation="read"} 1.0"#,
            r#"iolens_bytes_total{job_id="8",user="ada",mount="other",operation="read"} 5.0"#,
        ];
        assert_eq!(text.lines().skip(4).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_largest_counts_overflow_nothing() {
        let series = Series { metric: Metric::CallDuration, ..bytes("7", b"", 0).0 };
        let text = text_of(vec![(series, Value { amount: u64::MAX, buckets: [u64::MAX; _] }); 2]);
        assert!(text.ends_with(&format!("}} {}\n", 8u64 << 60)), "{text}");
    }
}
