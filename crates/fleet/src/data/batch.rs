//! Rows that a program hands over itself.

use std::collections::BTreeMap;

use oarlock_data::Column;
use oarlock_wire::{MAX_BATCH_ROWS, MAX_KEYS};

use crate::{Error, Result};

/// Some rows in memory, as one column for each of a model's inputs. Other columns are not read.
#[derive(Debug, Clone)]
#[must_use]
pub struct Batch {
    pub(super) rows: usize,
    columns: BTreeMap<String, Column>,
    row_ids: Vec<String>,
}

impl Batch {
    /// A batch of this many rows, as yet without columns.
    pub fn new(rows: usize) -> Self {
        Self { rows, columns: BTreeMap::new(), row_ids: Vec::new() }
    }

    pub(crate) fn of(data: &oarlock_data::Dataset, read: oarlock_data::Batch) -> Self {
        let names = data.inputs().iter().map(|input| input.name.clone());
        Self { rows: read.rows, columns: names.zip(read.columns).collect(), row_ids: read.ids }
    }

    /// Each row's text in the data's `id_columns`.
    #[doc(hidden)]
    pub fn row_ids(&self) -> &[String] {
        &self.row_ids
    }

    /// The offsets and keys of an input of ids.
    #[doc(hidden)]
    pub fn keys(&self, name: &str) -> Option<(&[u32], &[u64])> {
        let Column::Ids { offsets, keys, .. } = self.columns.get(name)? else { return None };
        Some((offsets, keys))
    }

    /// A label or a dense input, row after row.
    pub fn floats(mut self, name: impl Into<String>, values: Vec<f32>) -> Self {
        self.columns.insert(name.into(), Column::Floats(values));
        self
    }

    /// An input of ids. Row `i` holds `keys[offsets[i]..offsets[i + 1]]`.
    pub fn ids(mut self, name: impl Into<String>, offsets: Vec<u32>, keys: Vec<u64>) -> Self {
        self.columns.insert(name.into(), Column::Ids { offsets, keys, weights: Vec::new() });
        self
    }

    /// Checks the columns, and puts them in the order of `inputs`: each a name, and its floats a row.
    pub(crate) fn arrange<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, Option<usize>)>,
    ) -> Result<oarlock_data::Batch> {
        let rows = self.rows;
        let keys = self
            .columns
            .values()
            .map(|column| if let Column::Ids { keys, .. } = column { keys.len() } else { 0 });
        if rows > MAX_BATCH_ROWS || keys.sum::<usize>() > MAX_KEYS {
            return Err(Error::usage(format!(
                "a batch holds at most {MAX_BATCH_ROWS} rows and {MAX_KEYS} ids; feed smaller ones"
            )));
        }
        let column = |(name, width)| {
            let column = self.columns.get(name);
            let column = column.ok_or_else(|| {
                Error::usage(format!("the model reads `{name}`, which the batch lacks"))
            })?;
            check(column, rows, width).map_err(|why| Error::usage(format!("`{name}` {why}")))?;
            Ok(column.clone())
        };
        Ok(oarlock_data::Batch {
            rows,
            columns: inputs.map(column).collect::<Result<_>>()?,
            ..Default::default()
        })
    }
}

fn check(column: &Column, rows: usize, width: Option<usize>) -> Result<(), String> {
    match (column, width) {
        (Column::Floats(values), Some(width)) if values.len() != rows * width => Err(format!(
            "has {} numbers, but {rows} rows of {width} need {}",
            values.len(),
            rows * width
        )),
        (Column::Floats(values), Some(width)) => {
            match values.iter().position(|value| !value.is_finite()) {
                Some(at) => {
                    Err(format!("is {} in row {}; numbers must be finite", values[at], at / width))
                }
                None => Ok(()),
            }
        }
        (Column::Ids { offsets, keys, .. }, None) => {
            let ends =
                offsets.first().zip(offsets.last()).map(|(&first, &last)| (first, last as usize));
            if offsets.len() == rows + 1 && ends == Some((0, keys.len())) && offsets.is_sorted() {
                return Ok(());
            }
            Err(format!("needs {} offsets that rise from 0 to its {} ids", rows + 1, keys.len()))
        }
        (Column::Floats(_), None) => {
            Err("is given as numbers, but the model reads it as ids".into())
        }
        (Column::Ids { .. }, Some(_)) => {
            Err("is given as ids, but the model reads it as numbers".into())
        }
    }
}
