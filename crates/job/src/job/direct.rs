//! The settings of direct servers, clients and tables, which are a job file's keys in JSON.

use oarlock_graph::TableOptions;
use toml::Table;

use super::section::Section;
use super::source::Source;
use super::{optimizer, settings, tables};
use crate::fleet::FleetOptions;
use crate::{Error, Result};

/// From `{"cluster": {...}, "table": {...}}`. Its `output` means nothing.
pub(crate) fn process(caller: &'static str, json: &str) -> Result<FleetOptions> {
    let mut options = FleetOptions::new(std::env::temp_dir());
    read(caller, json, |root| {
        root.section("cluster", |cluster| settings::cluster(cluster, &mut options))?;
        root.section("table", |table| tables::memory(table, &mut options))
    })?;
    Ok(options)
}

/// From `{"table": {...}}`. The result has an optimizer.
pub(crate) fn table(is_sparse: bool, json: &str) -> Result<TableOptions> {
    let one = |section: &mut Section| {
        let kind = |section: &mut Section| {
            if is_sparse { optimizer::sparse(section, false) } else { optimizer::dense(section) }
        };
        let mut options = TableOptions::default();
        options.optimizer = Some(section.section("optimizer", kind)?);
        tables::options(section, options, tables::Context::default())
    };
    read(if is_sparse { "create_sparse" } else { "create_dense" }, json, |root| {
        root.section("table", one)
    })
}

fn read<T>(
    caller: &'static str,
    json: &str,
    read: impl FnOnce(&mut Section) -> Result<T>,
) -> Result<T> {
    let table: Table = serde_json::from_str(json).map_err(|error| {
        Error::usage(format!("{caller}: a setting is not a number, text or flag ({error})"))
    })?;
    let source =
        Source { path: "".into(), overridden: Vec::new(), overrider: caller, folder: "".into() };
    let mut root = Section::root(&source, table)?;
    let value = read(&mut root)?;
    root.finish().map(|_| value)
}
