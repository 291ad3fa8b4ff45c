//! Key-value stores: Paddle's two HTTP protocols, served and spoken, and a shared folder.

mod client;
mod connector;
mod folder;
mod routes;
mod server;
mod store;

pub(crate) use client::{KvClient, KvError};
pub use connector::{Connector, Route, Stream};
pub(crate) use folder::Folder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use server::KvServer;

/// The largest value that the server takes and the client reads.
pub(crate) const MAX_VALUE_BYTES: usize = 16 << 20;

/// Makes any name fit for one segment of a key.
pub(crate) fn escape(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// What a process says when the store answers 401.
pub(crate) fn refused_token(endpoint: &str) -> String {
    format!(
        "the KV store at {endpoint} refused this process's token; give every process of the job \
         the same OARLOCK_TOKEN, in printable characters"
    )
}
