//! Reads one table of a job file key by key, and records what each setting resolved to.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytesize::ByteSize;
use oarlock_graph::GraphError;
use toml::{Table, Value};

use super::keys;
use super::source::Source;
use crate::{Error, Result};

pub(super) struct Section<'a> {
    source: &'a Source,
    /// As messages spell it, such as `data.slots[2]`.
    name: String,
    unread: Table,
    resolved: Table,
}

impl<'a> Section<'a> {
    pub fn root(source: &'a Source, table: Table) -> Result<Self> {
        Self::new(source, String::new(), table)
    }

    /// Unknown keys are refused first, since a misspelt one explains a missing one.
    fn new(source: &'a Source, name: String, unread: Table) -> Result<Self> {
        let section = Self { source, name, unread, resolved: Table::new() };
        let kind = section.name.split('[').next().unwrap_or_default();
        let Some(known) = keys::of(kind) else { return Ok(section) };
        match section.unread.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(section
                .error(key, format!("is not a key of a job file; {}", keys::advice(kind, key)))),
            None => Ok(section),
        }
    }

    /// Reads the table at `key`, which may be absent.
    pub fn section<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Section<'a>) -> Result<T>,
    ) -> Result<T> {
        let table =
            self.take(key, "a table", |value| value.as_table().cloned())?.unwrap_or_default();
        let mut section = Self::new(self.source, keys::join(&self.name, key), table)?;
        let value = read(&mut section)?;
        self.resolved.insert(key.into(), section.finish()?.into());
        Ok(value)
    }

    /// Reads a list of tables. A bare string stands for a table with that `name`.
    pub fn sections<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Section<'a>) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let entry = |value: &Value| match value {
            Value::Table(table) => Some(table.clone()),
            name => Some(Table::from_iter([("name".to_owned(), text_of(name)?.into())])),
        };
        let Some(tables) =
            self.take(key, "a list of names or tables", |value| list_of(value, entry))?
        else {
            return Ok(None);
        };
        let read = tables.into_iter().enumerate().map(|(at, table)| {
            let mut section =
                Self::new(self.source, format!("{}[{at}]", keys::join(&self.name, key)), table)?;
            let value = read(&mut section)?;
            section.finish().map(|_| value)
        });
        read.collect::<Result<_>>().map(Some)
    }

    /// Removes `key`, and records its value. `convert` gives `None` for one that is not `wanted`.
    pub fn take<T>(
        &mut self,
        key: &str,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.unread.remove(key) else { return Ok(None) };
        let converted = convert(&value).ok_or_else(|| {
            self.error(key, format!("is {:.100}; it must be {wanted}", value.to_string()))
        })?;
        self.resolved.insert(key.into(), value);
        Ok(Some(converted))
    }

    pub fn within<T: TryFrom<i64> + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        self.take(
            key,
            &format!("a whole number from {} to {}", range.start(), range.end()),
            |value| integer_of(value, &range),
        )
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.take(key, &wanted, |value| number_of(value).filter(|number| range.contains(number)))
    }

    /// In bytes.
    pub fn size(&mut self, key: &str) -> Result<Option<u64>> {
        self.take(key, "a size, such as \"20GiB\"", |value| match value {
            Value::String(text) => Some(text.parse::<ByteSize>().ok()?.0),
            number => number.as_integer()?.try_into().ok(),
        })
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.take(key, "true or false", Value::as_bool)
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, "a string", text_of)
    }

    /// A list of strings, or just one.
    pub fn texts(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        self.take(key, "a list of strings", |value| list_of(value, text_of))
    }

    pub fn choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&'static str, T)],
    ) -> Result<Option<(&'static str, T)>> {
        let names = || choices.iter().map(|(name, _)| *name);
        let near = self
            .unread
            .get(key)
            .and_then(Value::as_str)
            .and_then(|given| keys::nearest(given, names()));
        let hint = near.map(|near| format!(" (did you mean \"{near}\"?)")).unwrap_or_default();
        let wanted = format!("one of {}{hint}", names().collect::<Vec<_>>().join(", "));
        self.take(key, &wanted, |value| {
            choices.iter().copied().find(|(name, _)| value.as_str() == Some(name))
        })
    }

    /// The choice that was made, or else the first.
    pub fn choice_or_first<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&'static str, T)],
    ) -> Result<(&'static str, T)> {
        let chosen = self.choice(key, choices)?.unwrap_or(choices[0]);
        self.record(key, chosen.0);
        Ok(chosen)
    }

    pub fn path(&mut self, key: &str) -> Result<Option<PathBuf>> {
        let Some(given) = self.take(key, "a path", path_of)? else { return Ok(None) };
        if oarlock_data::is_remote(given.as_ref()) || oarlock_data::is_topic(given.as_ref()) {
            return Err(self.error(key, format!("is {given}; it must be a path on this machine")));
        }
        let path = self.resolve(key, &given)?;
        self.record(key, path.to_string_lossy().as_ref());
        Ok(Some(path))
    }

    /// A folder on this machine or in S3.
    pub fn place(&mut self, key: &str) -> Result<Option<PathBuf>> {
        let Some(given) = self.take(key, "a path", path_of)? else { return Ok(None) };
        let is_s3 = oarlock_storage::store::is_s3(given.as_ref());
        // A URL of another kind, or one in S3 that has lost a slash.
        if is_s3 != given.contains("://") || is_s3 != oarlock_data::is_remote(given.as_ref()) {
            let problem =
                format!("is {given}; it must be a path on this machine, or s3://BUCKET/FOLDER");
            return Err(self.error(key, problem));
        }
        let path = self.resolve(key, &given)?;
        self.record(key, path.to_string_lossy().as_ref());
        Ok(Some(path))
    }

    pub fn paths(&mut self, key: &str) -> Result<Option<Vec<PathBuf>>> {
        let Some(given) = self.take(key, "a list of paths", |value| list_of(value, path_of))?
        else {
            return Ok(None);
        };
        let paths: Vec<PathBuf> =
            given.iter().map(|given| self.resolve(key, given)).collect::<Result<_>>()?;
        self.record(
            key,
            paths.iter().map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>(),
        );
        Ok(Some(paths))
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.error(key, "is required"))
    }

    pub fn default<T: serde::Serialize>(&mut self, key: &str, value: Option<T>, default: T) -> T {
        value.unwrap_or_else(|| {
            self.resolved
                .extend(Value::try_from(&default).ok().map(|value| (key.to_owned(), value)));
            default
        })
    }

    pub fn record(&mut self, key: &str, value: impl Into<Value>) {
        self.resolved.insert(key.into(), value.into());
    }

    /// For a key that another setting leaves without effect. One file often serves several modes
    /// or models through `--set`, so this is said rather than refused.
    pub fn is_moot(&mut self, key: &str, setting: impl Display, is_given: bool) {
        self.resolved.remove(key);
        if is_given {
            self.note_moot(key, setting);
        }
    }

    /// Says the same of a key that stays in the resolved job.
    pub fn note_moot(&self, key: &str, setting: impl Display) {
        tracing::info!("note: `{}` has no effect with {setting}", keys::join(&self.name, key));
    }

    /// Names the setting that `error` is about as a key of this section.
    pub fn blame(&self, error: GraphError) -> Error {
        match error {
            // A schedule's own section says which it is by `kind`.
            GraphError::Setting { name, problem, .. }
                if name == "schedule" && self.name.ends_with(".schedule") =>
            {
                self.error("kind", problem)
            }
            GraphError::Setting { name, problem, .. } => self.error(&name, problem),
            error => error.into(),
        }
    }

    /// For a key whose type decides how it is read.
    pub fn peek(&self, key: &str) -> Option<&Value> {
        self.unread.get(key)
    }

    pub fn unread_keys(&self) -> Vec<String> {
        self.unread.keys().cloned().collect()
    }

    /// Refuses any key that has not been read.
    pub fn refuse_rest(&self, setting: impl Display) -> Result<()> {
        self.unread.keys().next().map_or(Ok(()), |key| {
            Err(self.error(key, format!("does not apply to {setting}; remove it")))
        })
    }

    pub fn finish(self) -> Result<Table> {
        self.refuse_rest("this job").map(|()| self.resolved)
    }

    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        let key = keys::join(&self.name, key);
        Error::usage(format!("{}: `{key}` {problem}", self.source.place_of(&key)))
    }

    /// The path `given`, as it would be if it were the value of `key`.
    pub fn resolve(&self, key: &str, given: &str) -> Result<PathBuf> {
        self.source
            .resolve(&keys::join(&self.name, key), given)
            .map_err(|error| self.error(key, format!("cannot be resolved: {error}")))
    }
}

pub(super) fn integer_of<T: TryFrom<i64> + PartialOrd>(
    value: &Value,
    range: &RangeInclusive<T>,
) -> Option<T> {
    T::try_from(value.as_integer()?).ok().filter(|integer| range.contains(integer))
}

pub(super) fn number_of(value: &Value) -> Option<f64> {
    value.as_float().or_else(|| value.as_integer().map(|integer| integer as f64))
}

/// One value stands for a list of one.
pub(super) fn list_of<T>(
    value: &Value,
    convert: impl FnMut(&Value) -> Option<T>,
) -> Option<Vec<T>> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(convert)
        .collect()
}

/// A column or a folder may well be called `1` or `2026-01-31`, which `--set` reads as TOML.
pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        Value::Datetime(date) => Some(date.to_string()),
        scalar => Some(scalar.to_string()),
    }
}

fn path_of(value: &Value) -> Option<String> {
    text_of(value).filter(|text| !text.is_empty())
}
