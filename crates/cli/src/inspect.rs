use std::io::Write;
use std::path::Path;

use oarlock_storage::saved::{Saved, Stage};
use serde::Serialize;
use serde_json::{Number, json};

use super::stdout;
use crate::{Error, Result};

#[derive(Serialize)]
struct RowLine<'a> {
    /// As a string, because JSON readers round integers above 2^53.
    key: String,
    show: Number,
    click: Number,
    weights: &'a [f32],
    /// The rest are for a managed table.
    #[serde(skip_serializing_if = "Option::is_none")]
    unseen_days: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_narrow: Option<bool>,
}

/// Any kind of saved folder, or the newest in a `published` one.
pub fn open(folder: &Path) -> Result<Saved> {
    let folder = &Saved::newest_in(folder)?;
    if !Saved::is_begun_in(folder) {
        let advice = "give <output>/model, <output>/published, or a folder in <output>/checkpoints";
        return Err(Error::usage(format!(
            "{} holds no model or checkpoint; {advice}",
            folder.display()
        )));
    }
    Ok(Saved::open(folder)?)
}

pub fn run(folder: &Path, table: Option<&str>) -> Result<()> {
    let saved = open(folder)?;
    let (manifest, contents) = (saved.manifest(), saved.contents()?);
    if let Some(table) = table {
        return print_rows(&saved, table);
    }
    let tables = manifest.tables.iter().zip(&contents.tables).map(|(info, totals)| {
        let mut table = json!({ "name": info.name, "rows": totals.rows, "dim": info.dim, "shows": totals.shows, "clicks": totals.clicks });
        if info.managed.is_some() {
            (table["narrow_rows"], table["candidates"]) = (totals.narrow_rows.into(), totals.candidates.into());
        }
        table
    });
    stdout::json(&json!({
        "digest": format!("{:032x}", contents.digest),
        "parameters": manifest.parameters,
        "tables": tables.collect::<Vec<_>>(),
    }))
}

fn print_rows(saved: &Saved, name: &str) -> Result<()> {
    let tables = &saved.manifest().tables;
    let Some(index) = tables.iter().position(|table| table.name == name) else {
        let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
        return Err(Error::usage(format!(
            "--rows: there is no table `{name}`; the tables are {names:?}"
        )));
    };
    stdout::stream(|out| {
        let (mut written, mut weights) = (Ok(()), vec![0.0; tables[index].dim]);
        saved.for_each_row(index, |row| {
            if written.is_ok() && row.stage != Stage::Bare {
                row.fill(&mut weights);
                let is_managed = tables[index].managed.is_some();
                let line = RowLine {
                    key: row.head.key.to_string(),
                    show: count(row.head.show),
                    click: count(row.head.click),
                    weights: &weights,
                    unseen_days: is_managed.then_some(row.head.unseen_days),
                    is_narrow: is_managed.then_some(row.stage == Stage::Narrow),
                };
                written = serde_json::to_writer(&mut *out, &line)
                    .map_err(Into::into)
                    .and_then(|()| writeln!(out));
            }
        })?;
        Ok(written?)
    })
}

/// A whole number, unless it has decayed.
fn count(value: f64) -> Number {
    Number::from_f64(value).filter(|_| value.fract() != 0.0).unwrap_or((value as u64).into())
}
