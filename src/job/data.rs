//! The `[data]` section.

use std::path::PathBuf;

use bytesize::ByteSize;
use toml::Value;

use super::columns::{self, Embeddings};
use super::section::Section;
use crate::Result;
use crate::data::{Csv, DataOptions, Dataset, Format};
use crate::fleet::{Settings, fingerprint};

pub(super) const KEYS: &[&str] = &[
    "train",
    "test",
    "format",
    "max_bad_rows",
    "cache_limit",
    "click",
    "slots",
    "label",
    "positive",
    "columns",
    "dense",
    "sparse",
    "ignore",
    "delimiter",
];
pub(super) const SLOT_KEYS: &[&str] =
    &["name", "kind", "width", "count", "first", "table", "dim", "pooling", "padding_id"];
pub(super) const SPARSE_KEYS: &[&str] = &["name", "table", "dim", "pooling", "padding_id"];

pub(super) struct DataSpec {
    pub format: Format,
    pub train: Vec<PathBuf>,
    test: Vec<PathBuf>,
    pub options: DataOptions,
    /// The label that the rows' click counters use, if not the first.
    pub click: Option<String>,
    pub embeddings: Embeddings,
}

type ReadFormat = fn(&mut Section, &mut Embeddings) -> Result<Format>;

impl DataSpec {
    pub fn read(section: &mut Section, seed: u64) -> Result<Self> {
        let train = section.paths("train")?.filter(|train| !train.is_empty());
        let (train, test) =
            (section.required("train", train)?, section.paths("test")?.unwrap_or_default());
        let formats: [(&str, ReadFormat); 3] = [
            ("multislot", |section, embeddings| {
                columns::slots(section, embeddings).map(Format::multislot)
            }),
            ("csv", csv),
            ("criteo", |_, _| Ok(Format::criteo())),
        ];
        let chosen = section.choice("format", &formats)?;
        let ((name, read), mut embeddings) =
            (section.required("format", chosen)?, Embeddings::new());
        let format = read(section, &mut embeddings)?;

        let defaults = DataOptions::default();
        let max_bad_rows = section.number("max_bad_rows", 0.0..=1e18)?;
        let bytes = |value: &Value| {
            value.as_str().map_or_else(
                || value.as_integer()?.try_into().ok(),
                |text| Some(text.parse::<ByteSize>().ok()?.0),
            )
        };
        let cache_limit = section.take("cache_limit", "a size, such as \"20GiB\"", bytes)?;
        let options = DataOptions {
            seed,
            max_bad_rows: section.default("max_bad_rows", max_bad_rows, defaults.max_bad_rows),
            cache_limit: section.default("cache_limit", cache_limit, defaults.cache_limit),
        };
        let click = section.text("click")?;
        section.refuse_rest(format_args!("format {name}"))?;
        Ok(Self { format, train, test, options, click, embeddings })
    }

    /// The training data, and the test data if there is any.
    pub fn open(&self) -> Result<(Dataset, Option<Dataset>)> {
        let train = Dataset::open(&self.format, &self.train, self.options.clone())?;
        let test = (!self.test.is_empty()).then(|| train.with_files(&self.test)).transpose()?;
        Ok((train, test))
    }

    pub fn describe(&self, test: Option<&Dataset>, settings: &mut Settings) {
        self.click.iter().for_each(|click| settings.fix("data.click", click));
        settings
            .fix("the fingerprint of the slots' tables and pooling", fingerprint(&self.embeddings));
        test.iter().for_each(|test| {
            settings
                .note("the fingerprint of data.test", format!("{:016x}", test.rows.fingerprint()))
        });
    }
}

fn csv(section: &mut Section, embeddings: &mut Embeddings) -> Result<Format> {
    let labels = section.texts("label")?;
    let one_character = |value: &Value| match value.as_str()? {
        // What a shell makes of `--set data.delimiter='\t'`.
        "\\t" => Some('\t'),
        text => text.parse().ok(),
    };
    Ok(Format::csv(Csv {
        labels: section.required("label", labels)?,
        positive: section.texts("positive")?.unwrap_or_default(),
        columns: section.texts("columns")?,
        dense: section.texts("dense")?.unwrap_or_default(),
        sparse: columns::sparse_columns(section, embeddings)?,
        ignore: section.texts("ignore")?.unwrap_or_default(),
        delimiter: section.take("delimiter", "one character", one_character)?,
    }))
}
