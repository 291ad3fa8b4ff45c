//! `export --compact`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use oarlock_storage::saved::{Compact, Saved};
use serde_json::json;

use super::{inspect, stdout};
use crate::{Error, Model, Result};

#[derive(Args)]
#[group(conflicts_with_all = ["onnx", "paddle", "vectors"])]
pub struct CompactArgs {
    /// How --compact writes a row's weights [default: int8]
    #[arg(long, value_enum, value_name = "TYPE", requires = "compact")]
    rows: Option<RowType>,
    /// Leave out of --compact the keys that were shown fewer times than this
    #[arg(long, value_name = "N", requires = "compact")]
    min_shows: Option<u32>,
    /// Score both models on these labelled files, and report the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "compact")]
    test: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RowType {
    /// A byte for each, and a scale for the row
    Int8,
    /// Half precision
    F16,
}

pub fn run(model: &Path, folder: &Path, args: CompactArgs) -> Result<()> {
    let compact = if args.rows == Some(RowType::F16) { Compact::F16 } else { Compact::Int8 };
    let saved = inspect::open(model)?;
    oarlock_trainer::Predictor::expect_model(saved.folder())?;
    if args.min_shows.is_some()
        && saved.manifest().tables.iter().any(|it| it.name == oarlock_graph::ITEM_TABLE)
    {
        return Err(Error::usage(
            "a retrieval model needs the row of every item that it may recommend; leave out --min-shows",
        ));
    }
    let score = |folder: &Path| {
        let scored = (!args.test.is_empty()).then(|| Model::open(folder)?.evaluate(&args.test));
        Ok::<_, Error>(scored.transpose()?.map(|report| report.score))
    };
    let (before, settings) =
        (score(saved.folder())?, (compact, args.min_shows.unwrap_or(0).into()));
    let (kept, after) = oarlock_convert::export_compact(&saved, folder, settings, score)?;
    let tables = (saved.manifest().tables.iter().zip(kept))
        .map(|(info, kept)| json!({ "name": info.name, "rows": kept.rows, "dropped_rows": kept.dropped }));
    let bytes = Saved::open(folder)?.bytes();
    let mut report = json!({
        "model": folder.display().to_string(),
        "rows": compact,
        "bytes": bytes,
        "original_bytes": saved.bytes(),
        "size_ratio": bytes as f64 / saved.bytes() as f64,
        "tables": Vec::from_iter(tables),
    });
    if let Some((before, after)) = before.zip(after) {
        report["auc_change"] =
            json!(after.auc.zip(before.auc).map(|(after, before)| after - before));
        (report["original_test"], report["test"]) = (json!(before), json!(after));
    }
    stdout::json(&report)
}
