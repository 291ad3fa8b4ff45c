//! Parquet, decoded by the Arrow reader one leaf column at a time.
//!
//! A [`Table`] gives any runs of rows as [`Values`], and a [`ParquetText`] the whole file as csv,
//! for input that can only be read in order.

mod blocks;
mod footer;
mod guard;
mod leaf;
mod schema;
mod spelling;
mod table;
mod text;
mod values;

pub(crate) use self::schema::former_name;
pub(crate) use self::table::{Rows, Table};
pub(crate) use self::values::{Scalars, Values};

/// Between the cells of a row's text.
pub(crate) const DELIMITER: u8 = b',';
