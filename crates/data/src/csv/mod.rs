//! Tables with named columns: delimited text, JSON objects and Parquet.

mod breaks;
mod cells;
mod derived;
mod detect;
mod encoder;
mod feature;
mod fit;
mod head;
mod infer;
mod integer_keys;
mod layout;
mod numeric;
mod object;
mod parser;
mod roles;
mod schema;
mod syntax;
mod typed;

use std::collections::BTreeMap;

pub(crate) use cells::Cells;
pub use derived::MAX_VECTOR_WIDTH;
pub(crate) use head::{Head, RowKind};
pub(crate) use layout::Layout;
pub(crate) use parser::CsvParser;
pub(crate) use schema::CsvSchema;
pub use syntax::Quoting;
pub(crate) use syntax::Syntax;

/// The job's settings for a csv. Names match a header whatever their case and surrounding spaces.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    pub labels: Vec<String>,
    /// The label values that mean 1. If empty, labels are 0/1, yes/no or true/false.
    pub positive: Vec<String>,
    /// In place of `positive`, for the labels that it names.
    pub positive_by_label: BTreeMap<String, Vec<String>>,
    /// The names of all the columns, for files with no header.
    pub columns: Option<Vec<String>>,
    pub dense: Vec<String>,
    /// How many quantiles a `dense` column of fractions is cut into, in place of the usual rule.
    pub buckets: Option<usize>,
    /// Columns of times, of which the hour and the day of the week are features.
    pub times: Vec<String>,
    /// By default, every column that no other list names.
    pub sparse: Option<Vec<String>>,
    pub ignore: Vec<String>,
    /// By default, detected in each file.
    pub delimiter: Option<String>,
    /// By default, each line is read in the first way that gives it a row's cells.
    pub quoting: Option<Quoting>,
    /// For each column that holds a list of numbers, how many.
    pub vectors: BTreeMap<String, usize>,
    /// For each sparse column that holds lists, what stands between their items.
    pub separators: BTreeMap<String, char>,
    /// For a sparse column that holds another's values, such as a history of items, that other
    /// column. Equal values in the two then have one key.
    pub shared_keys: BTreeMap<String, String>,
    /// Whether quoted cells may hold line breaks. By default, each file's beginning tells.
    pub multiline: Option<bool>,
}

impl CsvOptions {
    fn syntax(&self) -> Syntax {
        Syntax {
            delimiter: self.delimiter.clone(),
            quoting: self.quoting,
            multiline: self.multiline,
        }
    }
}
