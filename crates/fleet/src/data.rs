//! Describes and opens data files. `docs/data.md` gives each format's rules.

mod batch;
mod batches;
mod earlier;
mod format;
mod resumed;
mod s3;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_data::{Access, Encoding, Features, Files, Labels, Part};
use oarlock_wire::proto::DataRules;

pub use self::batch::Batch;
pub use self::batches::Batches;
pub use self::format::{Csv, Format, Holdout, Quoting, Slot, Task};
use self::resumed::{Making, Origin};
use crate::{Error, Result, signals};

/// Ends the fingerprint of data that has Parquet files read in place.
const IN_PLACE: &str = " in place";
const STREAMED: &str = " streamed";

/// How files are read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DataOptions {
    /// Decides the shuffle, and the sample that scaling is fitted on. Default 1.
    pub seed: u64,
    /// Rows that a pass may skip or, below 1, their fraction. Default 0.
    pub max_bad_rows: f64,
    /// The most bytes of temporary disk space for input that cannot be read in place, such as
    /// archives. Files that do not fit are streamed. Default 64 GiB.
    pub cache_limit: u64,
    /// The encoding of text that is not UTF-8, by its WHATWG label, such as `gbk`. It is saved with
    /// a model.
    pub encoding: Option<String>,
    /// Whether even many files go to the cache, as long as they fit.
    #[doc(hidden)]
    pub prefers_cache: bool,
    /// A shell command that gets each file, unpacked, on its standard input and prints the rows.
    /// It is not saved with a model.
    pub pipe_command: Option<String>,
    /// The shell command that lists a `hdfs:` path. Default `hadoop fs -ls`.
    pub hdfs_list: String,
    /// The shell command that prints a `hdfs:` file. Default `hadoop fs -cat`.
    pub hdfs_cat: String,
    /// How long a command, a pipe or an S3 server may be silent. Default 10 minutes.
    pub timeout: Duration,
    /// A model or checkpoint whose scaling and buckets are kept, for the columns that it has.
    pub init_from: Option<PathBuf>,
    /// The job's, if it may hold a run to resume.
    #[doc(hidden)]
    pub output: Option<PathBuf>,
    /// Where commands run, if not in the working directory.
    #[doc(hidden)]
    pub command_folder: Option<PathBuf>,
    /// The columns whose text names a row in its batch.
    #[doc(hidden)]
    pub id_columns: Vec<String>,
}

/// Files that are ready to be streamed, with the scaling and buckets fitted to them.
#[derive(Clone)]
pub struct Dataset {
    #[doc(hidden)]
    pub rows: Arc<oarlock_data::Dataset>,
    held_out: Option<Arc<oarlock_data::Dataset>>,
    pub(crate) features: Features,
    pub(crate) options: DataOptions,
    /// Counts towards the training time.
    pub(crate) opening: Duration,
    /// Whether all scaling and buckets are those of `init_from`.
    pub(crate) has_earlier_fit: bool,
    making: Arc<Making>,
}

impl Default for DataOptions {
    fn default() -> Self {
        let Access {
            cache_limit, pipe_command, hdfs_list, hdfs_cat, command_folder, timeout, ..
        } = Access::default();
        Self {
            seed: 1,
            max_bad_rows: 0.0,
            init_from: None,
            output: None,
            encoding: None,
            prefers_cache: false,
            cache_limit,
            pipe_command,
            hdfs_list,
            hdfs_cat,
            timeout,
            command_folder,
            id_columns: Vec::new(),
        }
    }
}

impl DataOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if !(self.max_bad_rows.is_finite() && self.max_bad_rows >= 0.0) {
            return Err(Error::usage(format!(
                "`max_bad_rows` is {}; it must be 0 or more",
                self.max_bad_rows
            )));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn access(&self) -> Result<Access> {
        let Self {
            cache_limit, pipe_command, hdfs_list, hdfs_cat, timeout, command_folder, ..
        } = self.clone();
        let s3 = Some(Arc::new(s3::S3Data(oarlock_s3::S3::new(timeout))) as _);
        let is_interrupted = || signals::received().is_some();
        Ok(Access {
            encoding: self.encoding.as_deref().map(Encoding::named).transpose()?,
            prefers_cache: self.prefers_cache,
            cache_limit,
            pipe_command,
            hdfs_list,
            hdfs_cat,
            command_folder,
            timeout,
            is_interrupted,
            s3,
        })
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
        options.check()?;
        let start = Instant::now();
        let prefers_cache = options.prefers_cache || format.0.needs_every_time();
        let files = open_files(files, &DataOptions { prefers_cache, ..options.clone() })?;
        if files.is_streamed() && format.0.needs_every_time() {
            return Err(Error::usage(
                "`data.validation.time` needs a sample from all of the rows, and these files are too large for `data.cache_limit`; raise it, or name the latest files in `data.validation`",
            ));
        }
        Self::fitted(format, files, options, DataRules::default(), start)
    }

    fn fitted(
        format: &Format,
        files: Files,
        options: DataOptions,
        rules: DataRules,
        start: Instant,
    ) -> Result<Self> {
        let mut recipe = format.0.clone();
        recipe.holdout.iter_mut().for_each(|holdout| holdout.parts_groups = rules.parts_groups);
        let mut features = recipe.fit(&files, options.seed)?;
        features.set_encoding(options.access()?.encoding);
        let has_earlier_fit = options.keep_earlier_fit(&mut features)?;
        if rules.keys_by_text {
            features.key_by_text();
        }
        let part = |part| oarlock_data::Dataset::part(files.clone(), &features, part);
        let rows = match &options.id_columns[..] {
            [] => part(Part::Training)?,
            ids => {
                oarlock_data::Dataset::with_ids(files.clone(), &features, Labels::Required, ids)?
            }
        };
        let rows = Arc::new(rows.for_training(&features));
        let held_out = features.has_split().then(|| part(Part::Validation)).transpose()?;
        let held_out = held_out.map(Arc::new);
        features.fit_profiles(&rows, options.seed)?;
        let making = Origin::Fitted(format.clone().into(), files).under(rules);
        Ok(Self {
            rows,
            held_out,
            features,
            options,
            opening: start.elapsed(),
            has_earlier_fit,
            making,
        })
    }

    /// All the rows of files whose opening began at `start`, read with these `features` or else
    /// with ones that are fitted to them.
    pub(crate) fn of_opened(
        (files, start): (Files, Instant),
        (format, features): (&Format, Option<&Features>),
        options: &DataOptions,
    ) -> Result<Self> {
        let (options, rules) = (options.clone(), DataRules::default());
        match features {
            Some(features) => Self::of_files(files, features, options, rules, start),
            None => Self::fitted(format, files, options, rules, start),
        }
    }

    fn of_files(
        files: Files,
        features: &Features,
        options: DataOptions,
        rules: DataRules,
        start: Instant,
    ) -> Result<Self> {
        let rows = oarlock_data::Dataset::new(files.clone(), features, Labels::Required)?.into();
        let (features, making) = (features.clone(), Origin::Files(files).under(rules));
        Ok(Self {
            rows,
            held_out: None,
            features,
            options,
            opening: start.elapsed(),
            has_earlier_fit: false,
            making,
        })
    }

    /// The rows that the format's [`Holdout`] left out of this data.
    pub fn validation(&self) -> Option<Self> {
        Some(self.with_rows(
            self.held_out.clone()?,
            Duration::ZERO,
            Origin::HeldOutOf(self.clone().into()),
        ))
    }

    /// This data, with the rows that were held out of it.
    pub(crate) fn with_held_out(&self) -> Result<Self> {
        let (start, files) = (Instant::now(), self.rows.files().clone());
        let rows = oarlock_data::Dataset::new(files.clone(), &self.features, Labels::Required)?;
        let origin = Origin::OtherFilesOf(self.clone().into(), files);
        Ok(self.with_rows(rows.for_training(&self.features).into(), start.elapsed(), origin))
    }

    /// Opens all of some other files, such as test data, with this data's format, scaling and
    /// buckets.
    pub fn with_files(&self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Self> {
        let start = Instant::now();
        self.with_opened(open_files(files, &self.options)?, start)
    }

    fn with_opened(&self, files: Files, start: Instant) -> Result<Self> {
        let rows = oarlock_data::Dataset::new(files.clone(), &self.features, Labels::Required)?;
        let origin = Origin::OtherFilesOf(self.clone().into(), files);
        Ok(self.with_rows(Arc::new(rows), start.elapsed(), origin))
    }

    /// As checkpoints record it.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> String {
        let reading = match (self.rows.is_streamed(), self.has_tables()) {
            (true, _) => STREAMED,
            (_, true) => IN_PLACE,
            _ => "",
        };
        format!("{:016x}{reading}", self.rows.fingerprint())
    }

    fn with_rows(
        &self,
        rows: Arc<oarlock_data::Dataset>,
        opening: Duration,
        origin: Origin,
    ) -> Self {
        Self { rows, held_out: None, opening, making: origin.under(self.rules()), ..self.clone() }
    }
}

#[doc(hidden)]
pub fn open_files(
    files: impl IntoIterator<Item = impl Into<PathBuf>>,
    options: &DataOptions,
) -> Result<Files> {
    let patterns: Vec<PathBuf> = files.into_iter().map(Into::into).collect();
    if patterns.is_empty() {
        return Err(Error::usage(
            "the list of data files is empty; name a file, a folder or a glob",
        ));
    }
    Ok(Files::open_with(&patterns, &options.access()?)?)
}
