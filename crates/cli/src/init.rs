use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::{Error, InitOptions, Job, Result};

#[derive(Args)]
pub struct InitArgs {
    /// Files, folders or globs of training data, in any format that Oarlock reads
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The column to predict, by name or by its number from 1
    #[arg(long, value_name = "COLUMN", default_value = "label")]
    label: String,
    /// The job file to write, which must not exist yet
    #[arg(long, value_name = "JOB", default_value = "job.toml")]
    out: PathBuf,
    /// What the label is; by default its values tell whether it is yes or no, a quantity or a class
    #[arg(long, value_enum)]
    task: Option<Task>,
    /// Validate on the latest rows by this column; by default by one of times, if there is one
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// A label value that means 1; by default the higher of two numbers, or the rarer of two words
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    positive: Vec<String>,
    /// The files' encoding, such as gbk, if it is not UTF-8
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
}

#[derive(Clone, ValueEnum)]
enum Task {
    /// The item to find among all that the data names
    Retrieval,
}

pub fn run(InitArgs { files, label, out, task, time, positive, encoding }: InitArgs) -> Result<()> {
    let mut options = InitOptions::new(label);
    (options.path, options.time, options.positive) = (out.clone(), time, positive);
    (options.encoding, options.retrieval) = (encoding, matches!(task, Some(Task::Retrieval)));
    write_job(&out, || Job::suggest(files, &options))?;
    tracing::info!("wrote {0}; check its columns, and then run: oarlock train {0}", out.display());
    Ok(())
}

/// To a new file, and to standard output.
pub fn write_job(out: &Path, text: impl FnOnce() -> Result<String>) -> Result<()> {
    let unwritable = |why: &dyn std::fmt::Display| {
        Error::usage(format!("cannot write {}: {why}; give --out another path", out.display()))
    };
    if out.exists() {
        return Err(unwritable(&"it exists, and may hold your edits"));
    }
    let text = text()?;
    // First, so that a long search is not lost with the file.
    let shown = super::stdout::text(&text);
    let folder = out.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = folder.and_then(|()| File::create_new(out)?.write_all(text.as_bytes()));
    written.map_err(|error| unwritable(&error)).and(shown)
}
