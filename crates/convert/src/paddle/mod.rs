//! The files in which Paddle saves sparse tables and dense weights.

mod dense;
mod export;
mod import;
mod line;
mod lines;
mod rule;
mod shards;

pub use export::{ExportOptions, export};
pub use import::{ImportOptions, Imported, TableChoice, import};
pub use line::Layout;
pub use rule::Rule;
