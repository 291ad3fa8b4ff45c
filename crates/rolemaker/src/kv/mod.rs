//! Paddle's "scoped" key-value store over HTTP/1: its contents, its server and a client.

mod client;
mod connector;
mod server;
mod store;

pub(crate) use client::{KvClient, KvError};
pub use connector::{Connector, Stream};
pub use server::KvServer;

/// The largest value that the server takes and the client reads.
pub(crate) const MAX_VALUE_BYTES: usize = 16 << 20;
