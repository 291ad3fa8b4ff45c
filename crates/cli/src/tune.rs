//! `tune`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};

use super::init::write_job;
use crate::{Job, Result, TuneOptions};

#[derive(Args)]
pub struct TuneArgs {
    /// How long to search
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    time: u32,
    /// Stop after so many trials, even if there is time left
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    trials: Option<u32>,
    /// The job file to write, which must not exist yet; by default JOB's name with -tuned
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(
    job: &Path,
    overrides: &[String],
    TuneArgs { time, trials, out }: TuneArgs,
) -> Result<()> {
    let stem = job.file_stem().unwrap_or_default().to_string_lossy();
    let out = out.unwrap_or_else(|| job.with_file_name(format!("{stem}-tuned.toml")));
    let mut options = TuneOptions::new(Duration::from_secs(time.into()));
    options.trials = trials.map(|trials| trials as usize);
    let overrides = Vec::from_iter(overrides.iter().map(String::as_str));
    write_job(&out, || Job::tune(job, &overrides, &options))?;
    tracing::info!("wrote {0}; to train it, run: oarlock train {0}", out.display());
    Ok(())
}
