//! The `[data]` section.

use std::path::PathBuf;
use std::time::Duration;

use oarlock_data::{Input, MAX_CLASSES, Retrieval};
use toml::Value;

use super::columns::Embeddings;
use super::formats;
use super::section::{Section, integer_of, list_of, text_of};
use crate::Result;
use crate::data::{DataOptions, Dataset, Format, Holdout, Task};
use crate::fleet::{Fleet, Settings, fingerprint};

pub(super) struct DataSpec {
    pub format: Format,
    pub train: Vec<PathBuf>,
    /// Empty if validation rows are held out of `train`, or if there are none.
    validation: Vec<PathBuf>,
    pub test: Vec<PathBuf>,
    pub options: DataOptions,
    /// The label that the rows' click counters use, if not the first.
    pub click: Option<String>,
    pub embeddings: Embeddings,
}

pub(super) struct Opened {
    /// Without the rows that are held out.
    pub train: Dataset,
    pub validation: Option<Dataset>,
    pub test: Option<Dataset>,
}

impl DataSpec {
    pub fn read(section: &mut Section, seed: u64) -> Result<Self> {
        let train = section.paths("train")?.filter(|train| !train.is_empty());
        let (train, test) =
            (section.required("train", train)?, section.paths("test")?.unwrap_or_default());
        let mut embeddings = Embeddings::new();
        let (name, format) = formats::read(section, &mut embeddings)?;
        let format = extras(section, format)?;
        let (format, validation) = match holdout(section)? {
            Some(holdout) => (format.holdout(holdout), Vec::new()),
            None => (format, section.paths("validation")?.unwrap_or_default()),
        };

        let options = options(section, seed)?;
        let click = section.text("click")?;
        section.refuse_rest(format_args!("format {name}"))?;
        Ok(Self { format, train, validation, test, options, click, embeddings })
    }

    /// What batches will hold. It reads the head of the data only if the settings do not say.
    pub fn inputs(&self) -> Result<Vec<Input>> {
        Ok(self.format.0.inputs(&self.train, &self.options.access()?)?)
    }

    pub fn retrieval(&self) -> Option<&Retrieval> {
        self.format.0.extras.task.retrieval()
    }

    pub fn open(&self, fleet: &Fleet) -> Result<Opened> {
        let train = Dataset::open(&self.format, &self.train, self.options.clone())?;
        let train = fleet.as_resumed(&train)?;
        train.rows.check_labels_vary(self.options.max_bad_rows > 0.0)?;
        let open = |files: &[PathBuf]| {
            (!files.is_empty()).then(|| fleet.as_resumed(&train.with_files(files)?))
        };
        let validation = open(&self.validation).transpose()?.or_else(|| train.validation());
        Ok(Opened { validation, test: open(&self.test).transpose()?, train })
    }

    pub fn describe(
        &self,
        validation: Option<&Dataset>,
        test: Option<&Dataset>,
        settings: &mut Settings,
    ) {
        self.click.iter().for_each(|click| settings.fix("data.click", click));
        settings
            .fix("the fingerprint of the slots' tables and pooling", fingerprint(&self.embeddings));
        for (key, dataset) in [("validation", validation), ("test", test)] {
            if let Some(dataset) = dataset {
                settings.note(format!("the fingerprint of data.{key}"), dataset.fingerprint());
            }
        }
    }
}

fn options(section: &mut Section, seed: u64) -> Result<DataOptions> {
    let mut options = DataOptions::default();
    let max_bad_rows = section.number("max_bad_rows", 0.0..=1e18)?;
    let cache_limit = section.size("cache_limit")?;
    options.seed = seed;
    options.max_bad_rows = section.default("max_bad_rows", max_bad_rows, options.max_bad_rows);
    options.cache_limit = section.default("cache_limit", cache_limit, options.cache_limit);
    options.encoding = section.text("encoding")?;
    options.pipe_command = command(section, "pipe_command")?;
    let seconds = section.number("timeout_seconds", 0.1..=1e6)?;
    let seconds = section.default("timeout_seconds", seconds, options.timeout.as_secs_f64());
    options.timeout = Duration::from_secs_f64(seconds);
    if section.peek("hdfs").is_some() {
        section.section("hdfs", |hdfs| {
            for (key, setting) in [("list", &mut options.hdfs_list), ("cat", &mut options.hdfs_cat)]
            {
                let given = command(hdfs, key)?;
                *setting = hdfs.default(key, given, setting.clone());
            }
            Ok(())
        })?;
    }
    // A script that a command names is found as any other path in the job is.
    let key = if options.pipe_command.is_some() { "pipe_command" } else { "hdfs" };
    options.command_folder = Some(section.resolve(key, ".")?);
    Ok(options)
}

fn command(section: &mut Section, key: &str) -> Result<Option<String>> {
    section
        .take(key, "a shell command", |value| text_of(value).filter(|text| !text.trim().is_empty()))
}

/// The keys that apply to any format.
fn extras(section: &mut Section, format: Format) -> Result<Format> {
    let mut format = task(section, format)?;
    if let Some(column) = section.text("weight")? {
        format = format.weight(&column);
    }
    if let Some(column) = section.text("group")? {
        format = format.group(&column);
    }
    let lists = |value: &Value| {
        list_of(value, |cross| cross.as_array()?.iter().map(text_of).collect::<Option<Vec<_>>>())
    };
    let wanted = "a list of lists of columns, such as [[\"city\", \"hour\"]]";
    let crosses = section.take("crosses", wanted, lists)?.unwrap_or_default();
    Ok(crosses.into_iter().fold(format, Format::cross))
}

fn task(section: &mut Section, format: Format) -> Result<Format> {
    let tasks = [("binary", ()), ("regression", ()), ("multiclass", ()), ("retrieval", ())];
    let (name, ()) = section.choice_or_first("task", &tasks)?;
    let classes = |value: &Value| match value {
        Value::Array(names) => names.iter().map(text_of).collect(),
        count => integer_of(count, &(2..=MAX_CLASSES))
            .map(|count| (0..count).map(|class| class.to_string()).collect()),
    };
    let wanted = format!("a list of names, or a count from 2 to {MAX_CLASSES}");
    let task = match (name, section.take("classes", &wanted, classes)?) {
        ("multiclass", classes) => Task::Multiclass(section.required("classes", classes)?),
        (_, Some(_)) => return Err(section.error("classes", "needs `data.task = \"multiclass\"`")),
        ("retrieval", None) => return Ok(format.retrieval(retrieval(section)?)),
        ("regression", None) => Task::Regression,
        (_, None) => Task::Binary,
    };
    let keys = ["history", "item_columns", "repeats", "learn_history", "top"];
    match keys.into_iter().find(|key| section.peek(key).is_some()) {
        Some(key) => Err(section.error(key, "needs `data.task = \"retrieval\"`")),
        None => Ok(format.task(task)),
    }
}

fn retrieval(section: &mut Section) -> Result<Retrieval> {
    let history = section.text("history")?;
    let mut of_history = |key, default| match (section.flag(key)?, &history) {
        (Some(_), None) => Err(section.error(key, "needs `data.history`")),
        (flag, _) => Ok(flag.unwrap_or(default)),
    };
    let (repeats, learns_history) =
        (of_history("repeats", true)?, of_history("learn_history", false)?);
    let top = section.within("top", 1..=oarlock_trainer::MAX_TOP as u32)?;
    Ok(Retrieval {
        item_columns: section.texts("item_columns")?.unwrap_or_default(),
        top: section.default("top", top, 10),
        history,
        repeats,
        learns_history,
        catalogue: Default::default(),
    })
}

/// Leaves `validation` unread if it names files.
fn holdout(section: &mut Section) -> Result<Option<Holdout>> {
    match section.peek("validation") {
        Some(Value::Table(_)) => section.section("validation", |table| {
            let fraction = table.number("fraction", 0.0..=1.0)?;
            let fraction = table.required("fraction", fraction)?;
            Ok(Some(match table.text("time")? {
                Some(column) => Holdout::latest(fraction, &column),
                None => Holdout::random(fraction),
            }))
        }),
        Some(Value::Float(_) | Value::Integer(_)) => {
            Ok(section.number("validation", 0.0..=1.0)?.map(Holdout::random))
        }
        _ => Ok(None),
    }
}
