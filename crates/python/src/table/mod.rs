//! Tables in memory, as `_columns.py` lays them out. They reach the ordinary readers as a Parquet
//! file or as requests, so a value means what it means in a file.

mod parquet;
mod request;

use std::ops::Range;
use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

pub use self::request::write_request;
use crate::blocking::blocking;
use crate::errors::misuse;

#[derive(FromPyObject)]
pub struct Column<'py> {
    name: String,
    kind: String,
    values: Array<'py>,
    /// For text: where each item begins in `values`, and where the last ends.
    text_offsets: Option<PyReadonlyArray1<'py, i64>>,
    /// For each item.
    is_null: Option<PyReadonlyArray1<'py, bool>>,
    /// For lists: each row's first item, and the number of items.
    list_offsets: Option<PyReadonlyArray1<'py, i64>>,
}

#[derive(FromPyObject)]
enum Array<'py> {
    Bytes(PyReadonlyArray1<'py, u8>),
    Whole(PyReadonlyArray1<'py, i64>),
    Single(PyReadonlyArray1<'py, f32>),
    Double(PyReadonlyArray1<'py, f64>),
}

/// Checked, and readable without the GIL.
pub struct Table<'a> {
    fields: Vec<Field<'a>>,
    pub rows: usize,
}

struct Field<'a> {
    name: &'a str,
    items: Items<'a>,
    is_null: Option<&'a [bool]>,
    lists: Option<&'a [i64]>,
}

#[derive(Clone, Copy)]
enum Items<'a> {
    Flags(&'a [u8]),
    Text(&'a [u8], &'a [i64]),
    Signed(&'a [i64]),
    Unsigned(&'a [i64]),
    Micros(&'a [i64]),
    Nanos(&'a [i64]),
    Single(&'a [f32]),
    Double(&'a [f64]),
}

#[pyfunction]
pub fn write_parquet(py: Python, columns: Vec<Column>, path: PathBuf) -> PyResult<()> {
    let table = Table::new(&columns)?;
    blocking(py, || parquet::write(&table, &path))
}

impl<'a> Table<'a> {
    pub fn new(columns: &'a [Column]) -> PyResult<Self> {
        let (mut fields, mut first) = (Vec::new(), None);
        for column in columns {
            let name = &column.name;
            let (field, rows) = Field::new(column).ok_or_else(|| {
                misuse(format!("the arrays of column `{name}` do not fit together"))
            })?;
            let (other, wanted) = *first.get_or_insert((name, rows));
            if rows != wanted {
                return Err(misuse(format!(
                    "column `{name}` has {rows} rows and `{other}` has {wanted}; give columns of one length"
                )));
            }
            fields.push(field);
        }
        let (_, rows) = first.ok_or_else(|| misuse("the table has no columns"))?;
        Ok(Self { fields, rows })
    }
}

impl<'a> Field<'a> {
    /// With its number of rows.
    fn new(column: &'a Column) -> Option<(Self, usize)> {
        let items = match (column.kind.as_str(), &column.values) {
            ("bool", Array::Bytes(flags)) => Items::Flags(flags.as_slice().ok()?),
            ("text", Array::Bytes(bytes)) => Items::Text(
                bytes.as_slice().ok()?,
                offsets(column.text_offsets.as_ref()?, bytes.len().ok()?)?,
            ),
            ("int", Array::Whole(values)) => Items::Signed(values.as_slice().ok()?),
            ("uint", Array::Whole(values)) => Items::Unsigned(values.as_slice().ok()?),
            ("us", Array::Whole(values)) => Items::Micros(values.as_slice().ok()?),
            ("ns", Array::Whole(values)) => Items::Nanos(values.as_slice().ok()?),
            ("float", Array::Single(values)) => Items::Single(values.as_slice().ok()?),
            ("float", Array::Double(values)) => Items::Double(values.as_slice().ok()?),
            _ => return None,
        };
        let count = items.len();
        let is_null = match &column.is_null {
            Some(flags) => Some(flags.as_slice().ok().filter(|flags| flags.len() == count)?),
            None => None,
        };
        let lists = match &column.list_offsets {
            Some(lists) => Some(offsets(lists, count)?),
            None => None,
        };
        let rows = lists.map_or(count, |lists| lists.len() - 1);
        Some((Self { name: &column.name, items, is_null, lists }, rows))
    }

    /// The positions of the row's items that are not null.
    fn items_of(&self, row: usize) -> impl Iterator<Item = usize> {
        let all = self.lists.map_or(row..row + 1, |lists| span(lists, row));
        all.filter(|&at| self.is_null.is_none_or(|is_null| !is_null[at]))
    }
}

impl Items<'_> {
    fn len(self) -> usize {
        match self {
            Self::Flags(flags) => flags.len(),
            Self::Text(_, offsets) => offsets.len() - 1,
            Self::Signed(all) | Self::Unsigned(all) | Self::Micros(all) | Self::Nanos(all) => {
                all.len()
            }
            Self::Single(all) => all.len(),
            Self::Double(all) => all.len(),
        }
    }
}

/// If they rise, from 0 or more to at most `limit`.
fn offsets<'a>(array: &'a PyReadonlyArray1<i64>, limit: usize) -> Option<&'a [i64]> {
    let offsets = array.as_slice().ok()?;
    (*offsets.first()? >= 0 && offsets.is_sorted() && *offsets.last()? as usize <= limit)
        .then_some(offsets)
}

fn span(offsets: &[i64], at: usize) -> Range<usize> {
    offsets[at] as usize..offsets[at + 1] as usize
}
