pub(super) mod online;
mod topic;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use oarlock_storage::store::is_s3;
use oarlock_wire::{MAX_BATCH_ROWS, MAX_LANES};

pub use self::online::{Late, OnlineOptions};
pub use self::topic::TopicOptions;
use super::Precision;
use crate::{Error, Place, Result};

/// Where a job keeps its results, and how its processes behave. `docs/job.md` has the same
/// settings as keys of a job file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FleetOptions {
    /// Receives the checkpoints, the model and the summary: a folder that every server sees, or
    /// `s3://BUCKET/FOLDER`.
    pub output: PathBuf,
    /// Sets an earlier run in `output` aside instead of resuming it.
    pub fresh: bool,
    /// Compute threads in each worker. Default: `CPU_NUM`, or else its share of the machine's cores.
    pub threads: Option<usize>,
    /// Where workers and heter workers compute. Default: the CPU, or for a heter worker what
    /// `HETER_DEVICE_TYPE` says.
    pub device: Place,
    /// Anything but the default needs a GPU.
    pub precision: Precision,
    /// Threads that each server applies updates on. Default: its share of the machine's cores.
    pub server_threads: Option<usize>,
    /// The longest time between two checkpoints. Default: five minutes.
    pub checkpoint_every: Duration,
    /// Also writes a checkpoint after every so many steps.
    pub checkpoint_every_steps: Option<u64>,
    /// How many checkpoints to keep, beside those that they build on. Default 2.
    pub keep_checkpoints: usize,
    /// How many servers hold each shard: 1, or 2 to go on through a server's death. Default 1.
    pub replicas: usize,
    /// The silence after which a peer counts as lost. Default: ten seconds.
    pub timeout: Duration,
    /// How long to wait for a peer to start or come back. Default: half an hour.
    pub recovery_timeout: Duration,
    /// The address that servers listen on, where that is not the one that they advertise.
    pub bind: Option<std::net::IpAddr>,
    /// Turns on mutual TLS.
    pub tls: Option<TlsFiles>,
    /// Sends sparse rows and their gradients as 16-bit floats, in sync and async.
    pub half_precision: bool,
    /// The most bytes of memory that a server uses.
    pub memory_limit: Option<u64>,
    /// What it does at that limit. Default: moves rows to disk.
    pub when_full: WhenFull,
    /// A folder for those rows, best on a local SSD. Default: `<output>/.disk`, or the system's
    /// temporary folder if `output` is in S3.
    pub disk: Option<PathBuf>,
    /// A model or checkpoint to start from, matched by name. Open the training data with the same
    /// [`DataOptions::init_from`](crate::data::DataOptions::init_from).
    pub init_from: Option<PathBuf>,
    /// Makes the job one for [`Fleet::train_online`](super::Fleet::train_online).
    pub online: Option<OnlineOptions>,
    /// Makes each collective call wait for worker 0 and for every worker that is alive. Set it if a
    /// worker saves or runs inference alone, lest the others go on and change the weights.
    pub keep_in_step: bool,
    /// The `HOST:PORT` at which the coordinator serves the status page. Default: `OARLOCK_STATUS`.
    pub status: Option<String>,
    /// Where this process offers its metrics and health check. Default: `OARLOCK_METRICS`.
    pub metrics: Option<String>,
}

/// The PEM files for mutual TLS.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub(super) authority: PathBuf,
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
}

/// How a data set is trained on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TrainOptions {
    /// Passes over the data. Default 1.
    pub epochs: u32,
    /// Rows in one lane's batch. Default: 512, halved down to 16 while an epoch has under 1,000
    /// batches. On more than 4 lanes it is halved further while an epoch has under 800 steps.
    pub batch_size: Option<usize>,
    /// Streams of batches, which the workers' threads host. Default: 4 in sync, and otherwise the
    /// workers' threads at the first start.
    pub lanes: Option<u32>,
    /// Whether rows are taken in a seeded random order. Default: true.
    pub shuffle: bool,
    /// Whether the learning rates fall to a fiftieth over the second half of each epoch. That makes
    /// the weights at its end depend less on the seed and on the last batches. Default: false.
    pub anneal: bool,
    /// Whether the learning rates grow with the root of an update's rows beyond 2,048, and fall for
    /// gradients that are over 8 updates old. Geo has its own rule. Default: false.
    pub adapt_rates: bool,
    /// Whether geo's `k_steps` is a default, which may be lowered along with the batch size.
    #[doc(hidden)]
    pub is_k_steps_free: bool,
}

/// What a server does when its rows reach the memory limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Moves the coldest to disk, from where they come back on use. Results do not change.
    #[default]
    Disk,
    /// Deletes the coldest. Results then depend on the cluster, and an online job publishes only
    /// bases.
    Evict,
    /// Writes a checkpoint, and fails the job.
    Stop,
}

impl FleetOptions {
    #[doc(hidden)]
    pub const THREADS: RangeInclusive<usize> = 1..=MAX_LANES as usize;
    #[doc(hidden)]
    pub const REPLICAS: RangeInclusive<usize> = 1..=2;
    #[doc(hidden)]
    pub const SECONDS: RangeInclusive<f64> = 0.001..=1e9;

    /// The defaults, with this `output`.
    pub fn new(output: impl Into<PathBuf>) -> Self {
        Self {
            output: output.into(),
            fresh: false,
            threads: None,
            device: Place::Cpu,
            precision: Precision::F32,
            server_threads: None,
            checkpoint_every: Duration::from_secs(300),
            checkpoint_every_steps: None,
            keep_checkpoints: 2,
            replicas: 1,
            timeout: Duration::from_secs(10),
            recovery_timeout: Duration::from_secs(1800),
            bind: None,
            tls: None,
            half_precision: false,
            memory_limit: None,
            when_full: WhenFull::Disk,
            disk: None,
            init_from: None,
            online: None,
            keep_in_step: false,
            status: None,
            metrics: None,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.output.as_os_str().is_empty() {
            return Err(Error::usage("`output` is empty; name a folder"));
        }
        if self.output.to_str().is_some_and(|text| text.contains("://")) && !is_s3(&self.output) {
            let output = self.output.display();
            return Err(Error::usage(format!(
                "`output` is {output}; name a folder, or s3://BUCKET/FOLDER"
            )));
        }
        let resolved = |path: &PathBuf| {
            if is_s3(path) { Some(path.clone()) } else { path.canonicalize().ok() }
        };
        // `output` is not looked up without need, as NFS would remember that it is absent.
        if let Some(start) = self.init_from.as_ref().and_then(resolved)
            && resolved(&self.output).is_some_and(|output| start.starts_with(output))
        {
            return Err(Error::usage(
                "`init_from` lies in `output`, which the new run would change; choose another `output`",
            ));
        }
        if self.memory_limit.is_none() && (self.disk.is_some() || self.when_full != WhenFull::Disk)
        {
            return Err(Error::usage("`when_full` and `disk` need a `memory_limit`; set one"));
        }
        if self.disk.is_some() && self.when_full != WhenFull::Disk {
            return Err(Error::usage(
                "`disk` is unused unless `when_full` is `Disk`; leave it out",
            ));
        }
        self.online.iter().try_for_each(OnlineOptions::check)?;
        check("replicas", Some(self.replicas), Self::REPLICAS)?;
        check("threads", self.threads, Self::THREADS)?;
        check("server_threads", self.server_threads, Self::THREADS)?;
        check("checkpoint_every_steps", self.checkpoint_every_steps, 1..=u64::MAX)?;
        check("keep_checkpoints", Some(self.keep_checkpoints), 1..=usize::MAX)?;
        let times = [
            ("checkpoint_every", self.checkpoint_every),
            ("timeout", self.timeout),
            ("recovery_timeout", self.recovery_timeout),
        ];
        times
            .into_iter()
            .try_for_each(|(name, time)| check(name, Some(time.as_secs_f64()), Self::SECONDS))
    }
}

impl TlsFiles {
    /// `certificate` names this process's host, and `authority` signed every process's.
    pub fn new(
        authority: impl Into<PathBuf>,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self { authority: authority.into(), certificate: certificate.into(), key: key.into() }
    }
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            epochs: 1,
            batch_size: None,
            lanes: None,
            shuffle: true,
            anneal: false,
            adapt_rates: false,
            is_k_steps_free: false,
        }
    }
}

impl TrainOptions {
    #[doc(hidden)]
    pub const EPOCHS: RangeInclusive<u32> = 1..=1_000_000_000;
    #[doc(hidden)]
    pub const BATCH_SIZES: RangeInclusive<usize> = 1..=MAX_BATCH_ROWS;
    #[doc(hidden)]
    pub const LANES: RangeInclusive<u32> = 1..=MAX_LANES;

    pub(super) fn check(&self) -> Result<()> {
        check("epochs", Some(self.epochs), Self::EPOCHS)?;
        check("batch_size", self.batch_size, Self::BATCH_SIZES)?;
        check("lanes", self.lanes, Self::LANES)
    }

    /// Small data needs small batches to get enough updates.
    #[doc(hidden)]
    pub fn batch_size_for(&self, rows: u64) -> usize {
        let fits = |&size: &usize| rows / size as u64 >= 1000;
        self.batch_size
            .unwrap_or_else(|| [512, 256, 128, 64, 32].into_iter().find(fits).unwrap_or(16))
    }
}

#[doc(hidden)]
pub fn check<T: PartialOrd + Debug>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => Err(Error::usage(format!(
            "`{name}` is {value:?}; it must be from {:?} to {:?}",
            range.start(),
            range.end()
        ))),
        None => Ok(()),
    }
}
