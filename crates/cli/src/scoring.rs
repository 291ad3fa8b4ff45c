//! `predict`, `recommend` and `eval`, which run a saved model on files.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::stdout;
use crate::{EvalOptions, Model, Place, Result};

#[derive(Args)]
pub struct Reading {
    /// An <output>/model folder, a published version, or <output>/published for its newest
    model: PathBuf,
    /// Files, folders or globs, in the format that the model was trained on
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The files' encoding, such as utf-8; by default that of the training files
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// Where to compute: cpu, gpu, or gpu:N for a GPU by its number
    #[arg(long, default_value_t)]
    device: Place,
}

#[derive(Args)]
pub struct PredictArgs {
    #[command(flatten)]
    reading: Reading,
    /// Begin each line with the row's text in this column
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
}

#[derive(Args)]
pub struct RecommendArgs {
    #[command(flatten)]
    reading: Reading,
    /// How many items to give for a row, best first
    #[arg(long, value_name = "K", default_value_t = 10)]
    top: usize,
    /// Leave out the items that the row has in this column, such as its history
    #[arg(long, value_name = "COLUMN")]
    exclude: Option<String>,
}

#[derive(Args)]
pub struct EvalArgs {
    #[command(flatten)]
    reading: Reading,
    /// Also score the rows of each of this column's values
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
    /// Also measure how much worse the model is with each column shuffled
    #[arg(long)]
    importance: bool,
    /// For retrieval, how many items recall and NDCG look at; by default the job's data.top
    #[arg(long, value_name = "K")]
    top: Option<u32>,
}

impl Reading {
    fn run(self, read: impl FnOnce(&Model, Vec<PathBuf>) -> Result<()>) -> Result<()> {
        let model = Model::open_on(self.model, self.device)?;
        let model = self.encoding.iter().fold(model, |model, it| model.with_encoding(it));
        read(&model, self.files).map(|()| model.log_coverage())
    }
}

pub fn predict(PredictArgs { reading, id }: PredictArgs) -> Result<()> {
    reading.run(|model, files| {
        stdout::stream(|out| match &id {
            Some(column) => model
                .predict_with_ids(files, column, |id, values| Ok(write_named(out, id, values)?)),
            None => model.predict(files, |values| Ok(write_line(out, values)?)),
        })
    })
}

pub fn recommend(RecommendArgs { reading, top, exclude }: RecommendArgs) -> Result<()> {
    reading.run(|model, files| {
        stdout::stream(|out| {
            model.recommend(files, top, exclude.as_deref(), |best| {
                Ok(write_line(out, best.iter().map(|(item, _)| tab_separable(item)))?)
            })
        })
    })
}

pub fn eval(EvalArgs { reading, by, importance, top }: EvalArgs) -> Result<()> {
    let mut options = EvalOptions::default();
    (options.by, options.importance, options.top) = (by, importance, top);
    reading.run(|model, files| stdout::json(&model.evaluate_with(files, &options)?))
}

/// One line, parted by tabs.
pub fn write_named(out: &mut impl Write, name: &str, values: &[f32]) -> io::Result<()> {
    write!(out, "{}\t", tab_separable(name))?;
    write_line(out, values)
}

fn write_line(out: &mut impl Write, cells: impl IntoIterator<Item: Display>) -> io::Result<()> {
    for (at, cell) in cells.into_iter().enumerate() {
        write!(out, "{}{cell}", if at == 0 { "" } else { "\t" })?;
    }
    writeln!(out)
}

/// Users' text must not add a column or a line.
fn tab_separable(text: &str) -> String {
    text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r")
}
