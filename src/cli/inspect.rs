use std::io::Write;
use std::path::Path;

use oarlock::{Error, ErrorKind, Result};
use oarlock_table::saved::{Row, Saved};
use serde::Serialize;
use serde_json::json;

use super::stdout;

#[derive(Serialize)]
struct RowLine<'a> {
    /// As a string, because JSON readers round integers above 2^53.
    key: String,
    show: u64,
    click: u64,
    weights: &'a [f32],
}

pub fn run(folder: &Path, table: Option<&str>) -> Result<()> {
    if !Saved::is_begun_in(folder) {
        let advice = "give <output>/model, or a folder in <output>/checkpoints";
        return Err(Error::new(
            ErrorKind::Usage,
            format!("{} holds no model or checkpoint; {advice}", folder.display()),
        ));
    }
    let saved = Saved::open(folder)?;
    let (manifest, contents) = (saved.manifest(), saved.contents()?);
    if let Some(table) = table {
        return print_rows(&saved, table);
    }
    let tables = manifest.tables.iter().zip(&contents.tables).map(|(info, totals)| {
        json!({ "name": info.name, "rows": totals.rows, "dim": info.dim, "shows": totals.shows, "clicks": totals.clicks })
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
        return Err(Error::new(
            ErrorKind::Usage,
            format!("--rows: there is no table `{name}`; the tables are {names:?}"),
        ));
    };
    stdout::stream(|out| {
        let mut written = Ok(());
        saved.for_each_row(index, |Row { key, show, click, floats }| {
            if written.is_ok() {
                let line = RowLine {
                    key: key.to_string(),
                    show,
                    click,
                    weights: &floats[..tables[index].dim],
                };
                written = serde_json::to_writer(&mut *out, &line)
                    .map_err(Into::into)
                    .and_then(|()| writeln!(out));
            }
        })?;
        Ok(written?)
    })
}
