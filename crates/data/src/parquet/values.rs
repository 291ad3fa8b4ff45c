//! Some rows of one column, as Arrow has decoded them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray};
use arrow_buffer::{NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use parquet::errors::Result;

use super::guard::inconsistent;
use super::spelling::{Meaning, WriteText, as_written};
use crate::text::{LIST_SEPARATOR, MAX_LINE_BYTES};

pub(crate) struct Values {
    rows: usize,
    /// For a list, where each row's items begin and the last one's end. Inner lists are flattened.
    offsets: Option<Vec<usize>>,
    items: Items,
    nulls: Option<NullBuffer>,
    meaning: Meaning,
}

enum Items {
    Bool(BooleanArray),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Bytes(BinaryViewArray),
    FixedBytes(FixedSizeBinaryArray),
}

pub(crate) enum Scalars<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float64(&'a [f64]),
    Text(&'a BinaryViewArray),
}

impl Values {
    pub(super) fn new(mut array: &ArrayRef, mut meaning: Meaning) -> Result<Values> {
        let (rows, mut offsets) = (array.len(), None::<Vec<usize>>);
        let items = loop {
            array = match array.data_type() {
                DataType::Struct(_) => array.as_struct().column(0),
                DataType::List(_) => {
                    let list = array.as_list::<i32>();
                    let offsets = offsets.get_or_insert_with(|| (0..=rows).collect());
                    offsets.iter_mut().for_each(|at| *at = list.value_offsets()[*at] as usize);
                    list.values()
                }
                DataType::Boolean => break Items::Bool(array.as_boolean().clone()),
                DataType::Int32 => break Items::Int32(numbers::<Int32Type>(array)),
                DataType::Int64 => break Items::Int64(numbers::<Int64Type>(array)),
                DataType::Float32 => break Items::Float32(numbers::<Float32Type>(array)),
                DataType::Float64 => break Items::Float64(numbers::<Float64Type>(array)),
                DataType::BinaryView => break Items::Bytes(array.as_binary_view().clone()),
                DataType::FixedSizeBinary(_) => {
                    break Items::FixedBytes(array.as_fixed_size_binary().clone());
                }
                // Spark's and Impala's INT96.
                DataType::Timestamp(..) => {
                    meaning = Meaning::Timestamp { per_second: 1_000_000 };
                    break Items::Int64(numbers::<TimestampMicrosecondType>(array));
                }
                _ => return Err(inconsistent("a column has a type that Parquet lacks")),
            };
        };
        Ok(Values { rows, offsets, items, nulls: array.nulls().cloned(), meaning })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_list(&self) -> bool {
        self.offsets.is_some()
    }

    #[inline]
    pub fn items(&self, row: usize) -> Range<usize> {
        self.offsets.as_ref().map_or(row..row + 1, |offsets| offsets[row]..offsets[row + 1])
    }

    #[inline]
    pub fn is_null(&self, item: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(item))
    }

    /// The items that are.
    pub fn nulls(&self) -> impl Iterator<Item = usize> {
        let nulls = self.nulls.as_ref().map(|nulls| !nulls.inner());
        nulls.map(|nulls| Vec::from_iter(nulls.set_indices())).into_iter().flatten()
    }

    /// What the item's text would be read as, if it is a plain number and finite as an `f32`.
    #[inline]
    pub fn number(&self, item: usize) -> Option<f64> {
        let number = match (&self.items, self.meaning) {
            _ if self.is_null(item) => return None,
            (Items::Int32(items), Meaning::Plain) => items[item].into(),
            (Items::Int64(items), Meaning::Plain) => items[item] as f64,
            (Items::Float32(items), _) => as_written(items[item])?,
            (Items::Float64(items), _) => items[item],
            _ => return None,
        };
        (number.abs() <= f32::MAX.into()).then_some(number)
    }

    /// One value a row, unless it is a list or means more than it shows. A null's is any.
    pub fn scalars(&self) -> Option<Scalars<'_>> {
        match (&self.items, self.meaning) {
            _ if self.is_list() => None,
            (Items::Int32(items), Meaning::Plain) => Some(Scalars::Int32(items)),
            (Items::Int64(items), Meaning::Plain) => Some(Scalars::Int64(items)),
            (Items::Float64(items), _) => Some(Scalars::Float64(items)),
            (Items::Bytes(items), Meaning::Plain) => Some(Scalars::Text(items)),
            _ => None,
        }
    }

    /// Appends the row's cell, which is nothing for a null. It stops soon after the limit of a
    /// line, and the caller refuses the row.
    #[inline]
    pub fn write(&self, row: usize, text: &mut Vec<u8>) {
        let (items, start) = (self.items(row), text.len());
        for item in items.clone() {
            if text.len() - start > MAX_LINE_BYTES {
                return;
            }
            text.extend((item > items.start).then_some(LIST_SEPARATOR));
            match &self.items {
                _ if self.is_null(item) => {}
                Items::Bool(items) => items.value(item).write(self.meaning, text),
                Items::Int32(items) => items[item].write(self.meaning, text),
                Items::Int64(items) => items[item].write(self.meaning, text),
                Items::Float32(items) => items[item].write(self.meaning, text),
                Items::Float64(items) => items[item].write(self.meaning, text),
                Items::Bytes(items) => items.value(item).write(self.meaning, text),
                Items::FixedBytes(items) => items.value(item).write(self.meaning, text),
            }
        }
    }
}

fn numbers<T: arrow_array::ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
    array.as_primitive::<T>().values().clone()
}
