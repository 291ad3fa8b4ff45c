//! A job whose settings come as a function's arguments.

use std::path::PathBuf;

use serde_json::Value as Json;
use toml::{Table, Value};

use super::keys;
use super::source::Source;
use crate::{Error, Result};

const PLACE: &str = "the job's arguments";

/// A job file, settings over it, or both.
pub struct Arguments {
    /// The job file.
    pub file: Option<PathBuf>,
    /// What paths in the settings are relative to.
    pub folder: PathBuf,
    /// In order. A dotted key takes the whole value, as with `--set`. Under a plain key, an object
    /// is merged into the table that is there. Null removes a key.
    pub settings: Vec<(String, Json)>,
}

impl Arguments {
    pub(super) fn read(&self) -> Result<(Source, Table)> {
        let (path, mut table) = match &self.file {
            Some(file) => (file.clone(), Source::read(file, &[])?.1),
            None => Default::default(),
        };
        let mut overridden = Vec::new();
        for (key, value) in &self.settings {
            let mut set = |value: &Json| {
                let mut parts = key.rsplit('.');
                let last = parts.next().unwrap_or_default();
                let (name, value) = parts.fold((last, value.clone()), |(inner, value), outer| {
                    (outer, Json::from_iter([(inner, value)]))
                });
                merge(&mut table, "", name, &value, &mut overridden)
            };
            if key.matches('.').count() > 3 {
                return Err(Error::usage(format!("{PLACE}: no key has as many parts as `{key}`")));
            }
            if key.contains('.') {
                set(&Json::Null)?;
            }
            set(value)?;
        }
        Ok((Source { path, overridden, overrider: PLACE, folder: self.folder.clone() }, table))
    }
}

fn merge(
    table: &mut Table,
    within: &str,
    name: &str,
    value: &Json,
    overridden: &mut Vec<String>,
) -> Result<()> {
    let key = keys::join(within, name);
    match value {
        // A misspelt key stays, to be refused with the others.
        Json::Null if keys::of(within).is_some_and(|known| !known.contains(&name)) => {
            table.insert(name.into(), Table::new().into());
            overridden.push(key);
        }
        Json::Null => drop(table.remove(name)),
        Json::Object(entries) => {
            overridden.extend((!table.contains_key(name)).then(|| key.clone()));
            let Some(inner) =
                table.entry(name).or_insert_with(|| Table::new().into()).as_table_mut()
            else {
                return Err(Error::usage(format!(
                    "{PLACE}: `{key}` has no keys inside it; give the whole of it under the dotted key \"{key}\""
                )));
            };
            for (name, value) in entries {
                merge(inner, &key, name, value, overridden)?;
            }
        }
        _ => {
            let value = Value::try_from(value).map_err(|_| {
                Error::usage(format!("{PLACE}: `{key}` has None inside a list; leave it out"))
            })?;
            table.insert(name.into(), value);
            overridden.push(key);
        }
    }
    Ok(())
}
