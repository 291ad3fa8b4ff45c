//! Delimited text with named columns.

mod cells;
mod fit;
mod head;
mod layout;
mod numeric;
mod parser;
mod schema;

pub(crate) use cells::Cells;
pub(crate) use parser::CsvParser;
pub(crate) use schema::CsvSchema;

/// The job's settings for a csv. Names match a header whatever their case and surrounding spaces.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    pub labels: Vec<String>,
    /// The label values that mean 1. If empty, labels are 0/1, yes/no or true/false.
    pub positive: Vec<String>,
    /// The names of all the columns, for files with no header.
    pub columns: Option<Vec<String>>,
    pub dense: Vec<String>,
    /// By default, every column that no other list names.
    pub sparse: Option<Vec<String>>,
    pub ignore: Vec<String>,
    /// By default, detected in each file.
    pub delimiter: Option<char>,
}
