use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;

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
    /// Validate on the latest rows by this column, instead of on random ones
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// A label value that means 1; by default the higher of two numbers, or the rarer of two words
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    positive: Vec<String>,
    /// The files' encoding, such as gbk, if it is not UTF-8
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
}

pub fn run(InitArgs { files, label, out, time, positive, encoding }: InitArgs) -> Result<()> {
    let unwritable = |why: &dyn std::fmt::Display| {
        Error::usage(format!("cannot write {}: {why}; give --out another path", out.display()))
    };
    if out.exists() {
        return Err(unwritable(&"it exists, and may hold your edits"));
    }
    let mut options = InitOptions::new(label);
    (options.path, options.time, options.positive) = (out.clone(), time, positive);
    options.encoding = encoding;
    let text = Job::suggest(files, &options)?;
    let folder = out.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder
        .and_then(|()| File::create_new(&out)?.write_all(text.as_bytes()))
        .map_err(|error| unwritable(&error))?;
    super::stdout::text(&text)?;
    tracing::info!("wrote {0}; check its columns, and then run: oarlock train {0}", out.display());
    Ok(())
}
