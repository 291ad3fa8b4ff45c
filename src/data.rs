//! Describes and opens data files. `docs/data.md` gives each format's rules.

mod format;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_data::{Features, Files, Labels, Part};

pub use self::format::{Csv, Format, Holdout, Slot, Task};
use crate::{Error, Result};

/// How files are read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DataOptions {
    /// Decides the shuffle, and the sample that scaling is fitted on. Default 1.
    pub seed: u64,
    /// Rows that a pass may skip or, below 1, their fraction. Default 0.
    pub max_bad_rows: f64,
    /// The most bytes of temporary disk space for unpacked archives and pipes. Default 64 GiB.
    pub cache_limit: u64,
}

/// Files that are ready to be streamed, with the scaling and buckets fitted to them.
#[derive(Clone)]
pub struct Dataset {
    pub(crate) rows: Arc<oarlock_data::Dataset>,
    held_out: Option<Arc<oarlock_data::Dataset>>,
    pub(crate) features: Features,
    pub(crate) options: DataOptions,
    /// Counts towards the training time.
    pub(crate) opening: Duration,
}

impl Default for DataOptions {
    fn default() -> Self {
        Self { seed: 1, max_bad_rows: 0.0, cache_limit: 64 << 30 }
    }
}

impl Dataset {
    /// Opens training data: files, folders or globs. Every trainer opens all of it, and reads only
    /// its own lanes. The rows of the format's [`Holdout`] are left out.
    pub fn open(
        format: &Format,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        options: DataOptions,
    ) -> Result<Self> {
        if !(options.max_bad_rows.is_finite() && options.max_bad_rows >= 0.0) {
            return Err(Error::usage(format!(
                "`max_bad_rows` is {}; it must be 0 or more",
                options.max_bad_rows
            )));
        }
        let start = Instant::now();
        let files = open_files(files, &options)?;
        let features = format.0.fit(&files, options.seed)?;
        let part = |part| oarlock_data::Dataset::part(files.clone(), &features, part).map(Arc::new);
        let rows = part(Part::Training)?;
        let held_out = features.has_split().then(|| part(Part::Validation)).transpose()?;
        Ok(Self { rows, held_out, features, options, opening: start.elapsed() })
    }

    /// The rows that the format's [`Holdout`] left out of this data.
    pub fn validation(&self) -> Option<Self> {
        Some(self.with_rows(self.held_out.clone()?, Duration::ZERO))
    }

    /// Opens all of some other files, such as test data, with this data's format, scaling and
    /// buckets.
    pub fn with_files(&self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let start = Instant::now();
        let files = open_files(files, &self.options)?;
        let rows = oarlock_data::Dataset::new(files, &self.features, Labels::Required)?;
        Ok(self.with_rows(Arc::new(rows), start.elapsed()))
    }

    fn with_rows(&self, rows: Arc<oarlock_data::Dataset>, opening: Duration) -> Self {
        Self { rows, held_out: None, opening, ..self.clone() }
    }
}

pub(crate) fn open_files(
    files: impl IntoIterator<Item = impl Into<PathBuf>>,
    options: &DataOptions,
) -> Result<Files> {
    let patterns: Vec<PathBuf> = files.into_iter().map(Into::into).collect();
    if patterns.is_empty() {
        return Err(Error::usage(
            "the list of data files is empty; name a file, a folder or a glob",
        ));
    }
    Ok(Files::open(&patterns, options.cache_limit)?)
}
