//! A process's figures, as Prometheus scrapes them.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::{Phase, State, Status};

pub const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, to which `oarlock_` is prefixed, its meaning and its value.
#[derive(Debug, Clone)]
pub enum Figure {
    Counter(&'static str, &'static str, f64),
    Gauge(&'static str, &'static str, f64),
    /// A gauge with a value for each of the data's columns.
    ByColumn(&'static str, &'static str, Vec<(String, f64)>),
}

/// With the figures that every process has.
pub fn exposition(role: &str, index: usize, figures: impl IntoIterator<Item = Figure>) -> String {
    let mut registry = Registry::with_prefix("oarlock");
    let labels = [
        ("role", role.to_owned()),
        ("index", index.to_string()),
        ("version", env!("CARGO_PKG_VERSION").into()),
    ];
    registry.register("process", "What this process is", Info::new(labels.to_vec()));
    let memory = resident_bytes()
        .map(|bytes| Figure::Gauge("resident_bytes", "The memory that it holds", bytes as f64));
    for figure in memory.into_iter().chain(figures) {
        match figure {
            Figure::Counter(name, help, value) => {
                registry.register(name, help, ConstCounter::new(value))
            }
            Figure::Gauge(name, help, value) => {
                registry.register(name, help, ConstGauge::new(value))
            }
            Figure::ByColumn(name, help, values) => {
                let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
                for (column, value) in values {
                    // The library writes a label as it is given.
                    let column =
                        column.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                    family.get_or_create(&[("column", column)]).set(value);
                }
                registry.register(name, help, family)
            }
        }
    }
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = encode(&mut text, &registry);
    text
}

/// Only Linux tells.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

impl Status {
    /// While it trains. Unlike the curve's last point, this falls when the job stands still.
    pub(crate) fn present_rate(&self) -> Option<f64> {
        let rates = self.processes.iter().filter_map(|process| process.examples_per_second);
        rates.reduce(|sum, rate| sum + rate).filter(|_| self.phase == Phase::Training)
    }

    /// A rollback lowers the totals, so all are gauges.
    pub(crate) fn figures(&self) -> impl Iterator<Item = Figure> {
        let (train, last) = (self.summary.train, self.curve.last());
        let absent = self
            .processes
            .iter()
            .filter(|process| matches!(process.state, State::Missing | State::Silent));
        let rate = self.present_rate().unwrap_or(0.0);
        let figures = [
            ("job_examples", "Examples trained on", Some(train.examples as f64)),
            ("job_steps", "Steps taken", Some(train.steps as f64)),
            ("job_skipped_rows", "Bad rows passed over", Some(train.skipped_rows as f64)),
            ("job_examples_per_second", "The speed of the last seconds", Some(rate)),
            ("job_lag", "Messages of the topic not yet trained on", self.lag.map(|it| it as f64)),
            ("job_loss", "The latest training loss", last.map(|point| point.loss)),
            ("job_auc", "The latest training AUC", last.and_then(|point| point.auc)),
            (
                "job_validation_auc",
                "The latest validation AUC",
                self.validation_auc.last().map(|last| last.1),
            ),
            (
                "job_staleness",
                "Mean updates between a batch's pull and its own",
                Some(self.staleness.mean),
            ),
            (
                "job_restarts",
                "Processes that came back, and resumptions",
                Some(self.summary.restarts as f64),
            ),
            (
                "job_absent_processes",
                "Processes that are missing or silent",
                Some(absent.count() as f64),
            ),
            (
                "job_rollbacks",
                "Times that the servers went back to a checkpoint",
                Some(self.summary.rollbacks as f64),
            ),
            ("job_servers", "Servers that hold shards", Some(self.placement.holders.len() as f64)),
            (
                "job_shards_with_one_holder",
                "Shards that one death would lose",
                Some(self.placement.shards_with_one_holder.into()),
            ),
            (
                "job_shards_moving",
                "Shards that are being copied to another server",
                Some(self.placement.shards_moving.into()),
            ),
            (
                "job_failed_saves",
                "Attempts at a checkpoint or model that failed or stalled",
                Some(self.failed_saves as f64),
            ),
            (
                "job_checkpoint_age_seconds",
                "Since the last checkpoint",
                self.checkpoints.last().map(|last| last.age_seconds),
            ),
        ];
        figures
            .into_iter()
            .filter_map(|(name, help, value)| Some(Figure::Gauge(name, help, value?)))
    }
}
