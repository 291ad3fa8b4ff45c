//! A job's text with its overrides, and which of the two each value came from.

use std::path::{self, Path, PathBuf};

use toml::{Table, Value};

use crate::{Error, Result};

/// Far above any job, and a guard against a data file given by mistake.
const MAX_JOB_BYTES: u64 = 16 << 20;

pub(super) struct Source {
    /// Empty if there is no file.
    pub path: PathBuf,
    pub overridden: Vec<String>,
    /// What messages call the overrides.
    pub overrider: &'static str,
    /// What paths in overrides are relative to. Empty for the working directory.
    pub folder: PathBuf,
}

impl Source {
    pub fn read(path: &Path, overrides: &[&str]) -> Result<(Self, Table)> {
        let mut table = parse(path).map_err(|why| {
            Error::usage(format!("cannot read the job file {}: {why}", path.display()))
        })?;
        let overridden = overrides.iter().map(|setting| {
            set(&mut table, setting).map_err(|why| Error::usage(format!("--set {setting}: {why}")))
        });
        let overridden = overridden.collect::<Result<_>>()?;
        let (path, folder) = (path.to_owned(), PathBuf::new());
        Ok((Self { path, overridden, overrider: "--set", folder }, table))
    }

    /// Where the value of the dotted `key` was written.
    pub fn place_of(&self, key: &str) -> String {
        if self.is_overridden(key) {
            self.overrider.into()
        } else {
            self.path.display().to_string()
        }
    }

    /// A path in the file is relative to the file; one in an override, to the working directory.
    pub fn resolve(&self, key: &str, given: &str) -> std::io::Result<PathBuf> {
        if oarlock_data::is_remote(given.as_ref()) || oarlock_data::is_topic(given.as_ref()) {
            return Ok(given.into());
        }
        let folder = self.path.parent().filter(|_| !self.is_overridden(key));
        path::absolute(folder.unwrap_or(&self.folder).join(given))
    }

    fn is_overridden(&self, key: &str) -> bool {
        let covers = |set: &String| {
            key.strip_prefix(set)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        self.path.as_os_str().is_empty() || self.overridden.iter().any(covers)
    }
}

fn parse(path: &Path) -> Result<Table, String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_JOB_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_JOB_BYTES {
        return Err("it is too large to be one".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    text.parse().map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let number = text.bytes().take(start).filter(|&byte| byte == b'\n').count();
        format!(
            "line {}: {}, in {:?}",
            number + 1,
            error.message(),
            format!("{:.100}", text.lines().nth(number).unwrap_or_default())
        )
    })
}

/// Gives the key that was set.
fn set(mut table: &mut Table, setting: &str) -> Result<String, String> {
    let (key, text) =
        setting.split_once('=').ok_or("write it as KEY=VALUE, such as train.epochs=3")?;
    let (key, text) = (key.trim(), text.trim());
    let value = text.parse().unwrap_or_else(|_| Value::String(text.to_owned()));
    let mut parts: Vec<&str> = key.split('.').collect();
    let last = parts.pop().unwrap_or_default();
    if parts.len() > 3 {
        return Err("no key has that many parts".into());
    }
    for part in parts {
        let inner = table.entry(part).or_insert_with(|| Table::new().into()).as_table_mut();
        table =
            inner.ok_or_else(|| format!("`{part}` has no keys inside it; set the whole of it"))?;
    }
    table.insert(last.to_owned(), value);
    Ok(key.to_owned())
}
