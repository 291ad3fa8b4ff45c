//! The text files in which Paddle's parameter servers save sparse tables.

mod export;
mod import;
mod line;
mod rule;
mod shards;

pub use export::{ExportOptions, export};
pub use import::{ImportOptions, TableChoice, import};
pub use line::Layout;
pub use rule::Rule;
