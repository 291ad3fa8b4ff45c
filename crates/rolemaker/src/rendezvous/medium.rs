//! The store that collectives run over, whichever kind it is.

use std::time::Duration;

use bytes::Bytes;

use super::Group;
use crate::Store;
use crate::kv::{Folder, KvClient, KvError};
use crate::role::Member;

#[derive(Clone)]
pub(super) enum Medium {
    Http { client: KvClient, host: Member },
    Folder(Folder),
}

impl Medium {
    pub fn new(store: &Store, request_deadline: Duration) -> Medium {
        match store {
            Store::Http { endpoint, host } => Medium::Http {
                client: KvClient::new(endpoint.clone(), request_deadline),
                host: Member::first(*host),
            },
            Store::Folder(root) => Medium::Folder(Folder::new(root.clone())),
        }
    }

    /// The process that the store lives in.
    pub fn host(&self) -> Option<Member> {
        if let Medium::Http { host, .. } = self { Some(*host) } else { None }
    }

    pub fn address(&self) -> String {
        match self {
            Medium::Http { client, .. } => client.endpoint().to_owned(),
            Medium::Folder(folder) => folder.root().display().to_string(),
        }
    }

    /// Whether the store has ever replied, which tells "gone" from "not started yet".
    pub fn has_answered(&self) -> bool {
        if let Medium::Http { client, .. } = self { client.has_answered() } else { true }
    }

    /// What goes before the keys of `name`, a series of collectives in `group`.
    pub fn scope(&self, group: Group, name: &str) -> String {
        match self {
            Medium::Http { .. } => format!("/{name}"),
            Medium::Folder(_) => format!("/{}/{name}", group.pslib_name()),
        }
    }

    pub async fn get(&mut self, key: &str) -> Result<Option<Bytes>, KvError> {
        match self {
            Medium::Http { client, .. } => client.get(key).await,
            Medium::Folder(folder) => folder.get(key),
        }
    }

    pub async fn put(&mut self, key: &str, value: Bytes) -> Result<(), KvError> {
        match self {
            Medium::Http { client, .. } => client.put(key, value).await,
            Medium::Folder(folder) => folder.put(key, &value),
        }
    }

    /// Like `put`, for a key that its readers first [`distrust`](Self::distrust).
    pub async fn keep(&mut self, key: &str, value: Bytes) -> Result<(), KvError> {
        match self {
            Medium::Http { client, .. } => client.put(key, value).await,
            Medium::Folder(folder) => folder.keep(key, value),
        }
    }

    /// Drops a key that an earlier run may have left. An HTTP store starts empty with its host.
    pub fn distrust(&self, key: &str) -> Result<(), KvError> {
        if let Medium::Folder(folder) = self { folder.forget(key) } else { Ok(()) }
    }

    /// Makes sure that the kept keys are there now.
    pub fn settle(&self) {
        if let Medium::Folder(folder) = self {
            folder.restore();
        }
    }
}
