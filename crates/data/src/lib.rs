//! Turns data files into batches. Knows nothing of models or the network.
//!
//! [`Files`] finds the text, [`Features`] says how a line becomes inputs, and a [`Dataset`] joins
//! the two. A [`LaneReader`] streams one lane's share of it, in an order that depends only on the
//! data, the seed, the epoch and the lane.

mod batch;
mod chunks;
mod criteo;
mod csv;
mod dataset;
mod error;
mod files;
mod format;
mod keys;
mod lane;
mod multislot;
mod number;
mod random;
mod window;

pub use batch::{Batch, Column, Input, InputKind};
pub use csv::CsvOptions;
pub use dataset::{Dataset, Labels};
pub use error::DataError;
pub use files::Files;
pub use format::{Features, Format};
pub use lane::{Cursor, LanePlan, LaneReader};
pub use multislot::{Slot, SlotKind};
