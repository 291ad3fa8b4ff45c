//! Fits a recipe to its files.

use std::sync::Arc;

use crate::csv::{CsvSchema, Head, RowKind, Syntax};
use crate::error::excerpt;
use crate::features::{Saved, Schema};
use crate::files::Form;
use crate::parser::{FormatParser, Scratch};
use crate::split::Split;
use crate::vw::VwSchema;
use crate::{
    DataError, Dataset, Features, Files, Format, Holdout, Labels, LaneReader, Part, Recipe, Task,
    label_survey, slot_tokens,
};

impl Recipe {
    /// `None` for a format that has anything to learn from its files.
    pub fn without_files(&self) -> Result<Option<Features>, DataError> {
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, reversed } => {
                Schema::Slot { slots: slots.clone(), reversed: reversed.unwrap_or(false) }
            }
            &Format::Libsvm { dialect, fields: Some(fields) } => Schema::Libsvm { dialect, fields },
            Format::Criteo => Schema::Criteo,
            _ => return Ok(None),
        };
        self.unfitted(schema).map(Some)
    }

    fn unfitted(&self, schema: Schema) -> Result<Features, DataError> {
        let (split, label_scales, profiles, encoding) = Default::default();
        let extras = self.extras.clone();
        Features::try_from(Saved { schema, extras, split, label_scales, profiles, encoding })
    }

    fn check_kind(&self, files: &Files) -> Result<(), DataError> {
        let mut sources = files.sources.iter().filter(|source| source.len > 0);
        let (other, problem) = match self.format {
            Format::Parquet(_) => (
                sources
                    .find(|source| source.form != Form::Parquet)
                    .map(|source| source.path.clone()),
                "is not a Parquet file; for text, set `data.format = \"csv\"`",
            ),
            Format::Objects(_) if !files.are_messages() => (
                Head::first(files.texts(), &Syntax::default())?
                    .and_then(|head| (head.kind != RowKind::Object).then_some(head.path)),
                "is neither JSON lines nor TFRecord; `oarlock init` tells a file's format",
            ),
            _ => return Ok(()),
        };
        other.map_or(Ok(()), |path| Err(DataError::unreadable(&path, problem)))
    }

    /// Fits on a bounded sample drawn from across the training rows of `files`. The result depends
    /// only on the arguments, so every process of a job may fit for itself.
    pub fn fit(&self, files: &Files, seed: u64) -> Result<Features, DataError> {
        let sampled = &files.sampled();
        self.check_kind(sampled)?;
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, reversed } => {
                let detect = || slot_tokens::is_reversed(slots, files.texts());
                Schema::Slot { slots: slots.clone(), reversed: reversed.map_or_else(detect, Ok)? }
            }
            &Format::Libsvm { dialect, fields } => {
                let count = || dialect.count_fields(files.texts(), &self.extras);
                Schema::Libsvm { dialect, fields: fields.map_or_else(count, Ok)? }
            }
            Format::Csv(options) | Format::Parquet(options) | Format::Objects(options) => {
                Schema::Csv(CsvSchema::of_files(options, &self.not_features(), files)?)
            }
            Format::Criteo => Schema::Criteo,
            Format::Vw { namespaces, ignore } => {
                Schema::Vw(VwSchema::new(namespaces.as_deref(), ignore, || Ok(files.texts()))?)
            }
        };
        let mut features = self.unfitted(schema)?;
        features.find_catalogue(files)?;
        if let Some(holdout) = &self.holdout {
            features.saved.split = Some(holdout.fit(sampled, &features, seed)?);
        }
        let is_regression = self.extras.task == Task::Regression;
        if is_regression || features.saved.schema.needs_sample() {
            let training = Arc::new(Dataset::part(sampled.clone(), &features, Part::Training)?);
            match (&mut features.saved.schema, &training.parser.format) {
                (Schema::Csv(schema), FormatParser::Csv(parser)) => {
                    schema.fit(parser, &|visit| training.sample(seed, visit))?;
                }
                (_, FormatParser::Slot(parser)) => {
                    let has_rows = training.estimated_rows() > 0;
                    parser.warn_of_mismatches(&|visit| training.sample(0, visit), has_rows)?;
                }
                _ => {}
            }
            if is_regression {
                features.saved.label_scales = label_survey::scales(training, seed)?;
            }
        }
        Ok(features)
    }
}

impl Features {
    /// [`Recipe::fit`] for a format with no other settings.
    pub fn fit(format: &Format, files: &Files, seed: u64) -> Result<Features, DataError> {
        Recipe::from(format.clone()).fit(files, seed)
    }

    fn find_catalogue(&mut self, files: &Files) -> Result<(), DataError> {
        let Task::Retrieval(mut task) = self.task().clone() else { return Ok(()) };
        let separator = task.history.as_ref().and_then(|history| self.separator(history));
        task.catalogue = task.survey(&self.inputs()[0].name, separator, &|columns, visit| {
            let dataset = Dataset::with_ids(files.clone(), self, Labels::Unused, columns)?;
            let (dataset, mut scratch) = (Arc::new(dataset), Scratch::default());
            let mut cells = vec![Vec::new(); columns.len()];
            // The lanes report bad rows.
            LaneReader::scan(&dataset, |row| {
                if dataset.parser.copy_ids(row, &mut scratch, &mut cells).is_ok() {
                    visit(&cells);
                }
            })
        })?;
        self.saved.extras.task = Task::Retrieval(task);
        Ok(())
    }
}

impl Schema {
    fn needs_sample(&self) -> bool {
        match self {
            Schema::Csv(schema) => schema.needs_fit(),
            other => matches!(other, Schema::Slot { .. }),
        }
    }
}

impl Holdout {
    fn fit(&self, files: &Files, features: &Features, seed: u64) -> Result<Split, DataError> {
        self.check()?;
        let Some(column) = self.time.clone() else {
            let group = features.saved.extras.group.clone().filter(|_| !self.parts_groups);
            return Ok(Split::Chance { fraction: self.fraction, seed, group });
        };
        let dataset = Dataset::timed(files.clone(), features, &column)?;
        let (mut times, mut scratch, mut problem) = (Vec::new(), Scratch::default(), None);
        dataset.sample(seed, |row| {
            let time = dataset.parser.time(row, &mut scratch);
            time.map(|time| times.push(time)).map_err(|why| problem = Some(why)).is_ok()
        })?;
        times.sort_unstable_by(f64::total_cmp);

        // Rows of one time stay together, so the share is the nearest that the data allows.
        let wanted = times.len() as f64 * (1.0 - self.fraction);
        let distance = |at: usize| (at as f64 - wanted).abs();
        let changes = (1..times.len()).filter(|&at| times[at - 1] < times[at]);
        let Some(first) = changes.min_by(|&a, &b| distance(a).total_cmp(&distance(b))) else {
            let why = problem.unwrap_or_else(|| "it holds fewer than two different times".into());
            let problem = format!("cannot split by {}: {why}", excerpt(column.as_bytes()));
            return Err(DataError::setting("validation", problem));
        };
        let share = 1.0 - first as f64 / times.len() as f64;
        if (share - self.fraction).abs() > self.fraction / 4.0 {
            tracing::info!(
                "note: `{column}` has few distinct times, so {:.1}% of the rows are held out",
                100.0 * share
            );
        }
        Ok(Split::Time { column, from: times[first] })
    }
}
