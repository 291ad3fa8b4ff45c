//! Describes and opens data files. `docs/data.md` gives each format's rules.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_data::{CsvOptions, Features, Files, Labels, SlotKind};

use crate::{Error, Result};

/// How a line of text becomes a model's named inputs.
#[derive(Debug, Clone)]
pub struct Format(pub(crate) oarlock_data::Format);

/// One entry of a multislot line.
#[derive(Debug, Clone)]
pub struct Slot(oarlock_data::Slot);

/// The columns of delimited text. Names match a header whatever their case.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Csv {
    /// The columns to predict.
    pub labels: Vec<String>,
    /// The label values that mean 1. If empty, labels are 0/1, yes/no or true/false.
    pub positive: Vec<String>,
    /// The names of all the columns, for files with no header.
    pub columns: Option<Vec<String>>,
    /// Columns of numbers. They are scaled into the input `dense`, and each is also bucketed into
    /// an input of ids under its own name.
    pub dense: Vec<String>,
    /// Columns of categories. By default, every column that no other list names.
    pub sparse: Option<Vec<String>>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// By default, detected in each file.
    pub delimiter: Option<char>,
}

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
    pub(crate) features: Features,
    pub(crate) options: DataOptions,
    /// Counts towards the training time.
    pub(crate) opening: Duration,
}

impl Format {
    /// Paddle's format: for each slot in turn, a count and then that many values.
    pub fn multislot(slots: impl IntoIterator<Item = Slot>) -> Self {
        Self(oarlock_data::Format::MultiSlot(slots.into_iter().map(|slot| slot.0).collect()))
    }

    /// Delimited text with named columns.
    pub fn csv(csv: Csv) -> Self {
        let Csv { labels, positive, columns, dense, sparse, ignore, delimiter } = csv;
        Self(oarlock_data::Format::Csv(CsvOptions {
            labels,
            positive,
            columns,
            dense,
            sparse,
            ignore,
            delimiter,
        }))
    }

    /// The raw Criteo log, as the inputs `label`, `dense` and `C1` to `C26`.
    pub fn criteo() -> Self {
        Self(oarlock_data::Format::Criteo)
    }
}

impl Slot {
    /// One value, 0 or 1.
    pub fn label(name: &str) -> Self {
        Self::new(name, SlotKind::Label)
    }

    /// `width` numbers.
    pub fn dense(name: &str, width: usize) -> Self {
        Self::new(name, SlotKind::Dense { width })
    }

    /// Any number of ids.
    pub fn sparse(name: &str) -> Self {
        Self::new(name, SlotKind::Sparse)
    }

    /// Values that are not used: `width` of them, or any number.
    pub fn ignore(name: &str, width: Option<usize>) -> Self {
        Self::new(name, SlotKind::Ignore { width })
    }

    fn new(name: &str, kind: SlotKind) -> Self {
        Self(oarlock_data::Slot { name: name.to_owned(), kind })
    }
}

impl Default for DataOptions {
    fn default() -> Self {
        Self { seed: 1, max_bad_rows: 0.0, cache_limit: 64 << 30 }
    }
}

impl Dataset {
    /// Opens training data: files, folders or globs. Every trainer opens all of it, and reads only
    /// its own lanes.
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
        Self::new(Features::fit(&format.0, &files, options.seed)?, files, options, start)
    }

    /// Opens other files, such as test data, with this data's format, scaling and buckets.
    pub fn with_files(&self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let start = Instant::now();
        Self::new(
            self.features.clone(),
            open_files(files, &self.options)?,
            self.options.clone(),
            start,
        )
    }

    fn new(features: Features, files: Files, options: DataOptions, start: Instant) -> Result<Self> {
        let rows = Arc::new(oarlock_data::Dataset::new(files, &features, Labels::Required)?);
        Ok(Self { rows, features, options, opening: start.elapsed() })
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
