//! Turns data files into batches. Knows nothing of models or the network.
//!
//! [`Files`] finds the text, [`Features`] says how a line becomes inputs, and a [`Dataset`] joins
//! the two. A [`LaneReader`] streams one lane's share of it, in an order that depends only on the
//! data, the seed, the epoch and the lane.

mod batch;
mod cell;
mod chunks;
mod criteo;
mod cross;
mod csv;
mod dataset;
mod encoded;
mod error;
mod extras;
mod features;
mod fetched;
mod files;
mod fit;
mod json;
mod json_value;
mod keys;
mod label;
mod label_survey;
mod lane;
mod libsvm;
mod lines;
mod list;
mod multislot;
mod names;
mod number;
mod parquet;
mod parser;
mod permutation;
mod profile;
mod profile_survey;
mod random;
mod recipe;
mod retrieval;
mod sample;
mod slot_tokens;
mod slots;
mod split;
mod stored;
mod streams;
mod text;
mod vw;
mod window;

pub use batch::{Batch, Column, Input, InputKind};
pub use csv::{CsvOptions, MAX_VECTOR_WIDTH, Quoting};
pub use dataset::Dataset;
pub use error::DataError;
pub use extras::Extras;
pub use features::Features;
pub use files::{
    Access, Breaks, Encoding, Files, Messages, Store, check_not_a_table_log, is_hidden_from,
    is_remote,
};
pub use json::{JsonReader, JsonRequest};
pub use label::{LabelScale, Labels, MAX_CLASSES, Task};
pub use lane::{Cursor, LanePlan, LaneReader};
pub use libsvm::{Dialect, MAX_FIELDS};
pub use profile::Profile;
pub use recipe::{Format, Recipe};
pub use retrieval::{Catalogue, Retrieval};
pub use sample::{Detected, Sample};
pub use slots::{Slot, SlotKind};
pub use split::{Holdout, Part};
pub use stored::Object;
pub use text::is_topic;
