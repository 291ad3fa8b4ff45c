//! Reads ranges of a Kafka topic, through librdkafka. It knows nothing of rows or of training.
//!
//! The caller keeps its own offsets. Those that are committed are only for others to see.

mod client;
mod commits;
mod error;
mod topic;

pub use client::Options;
pub use error::TopicError;
pub use topic::{Message, Offsets, Place, Ranges, Topic};
