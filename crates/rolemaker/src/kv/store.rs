//! What a KV server holds, within fixed bounds.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use bytes::Bytes;

const MAX_KEYS: usize = 100_000;
const MAX_TOTAL_BYTES: usize = 512 << 20;

/// The values by path, and which keys have been marked finished.
pub(super) struct Store {
    values: BTreeMap<String, Bytes>,
    total_bytes: usize,
    awaited: BTreeMap<String, AwaitedScope>,
}

/// A scope that is done once `size` distinct keys are finished.
struct AwaitedScope {
    size: usize,
    finished: HashSet<String>,
}

/// The store holds as many keys or bytes as it may.
#[derive(Debug, PartialEq)]
pub(super) struct StoreFull;

impl Store {
    pub fn new(sizes: BTreeMap<String, usize>) -> Store {
        let awaited = sizes
            .into_iter()
            .map(|(scope, size)| (scope, AwaitedScope { size, finished: HashSet::new() }))
            .collect();
        Store { values: BTreeMap::new(), total_bytes: 0, awaited }
    }

    pub fn get(&self, path: &str) -> Option<Bytes> {
        self.values.get(path).cloned()
    }

    /// Every value whose path starts with `prefix`.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &Bytes)> {
        let onwards = self.values.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        onwards.take_while(move |(path, _)| path.starts_with(prefix))
    }

    /// Says whether there was such a value.
    pub fn remove(&mut self, path: &str) -> bool {
        let removed = self.values.remove(path);
        removed.inspect(|value| self.total_bytes -= path.len() + value.len()).is_some()
    }

    pub fn put(&mut self, path: &str, value: Bytes) -> Result<(), StoreFull> {
        let replaced = self.values.get(path).map(|old| path.len() + old.len());
        let total_bytes = self.total_bytes - replaced.unwrap_or(0) + path.len() + value.len();
        if total_bytes > MAX_TOTAL_BYTES || (replaced.is_none() && self.values.len() >= MAX_KEYS) {
            return Err(StoreFull);
        }
        self.total_bytes = total_bytes;
        self.values.insert(path.to_owned(), value);
        Ok(())
    }

    /// The value stays readable, since slower peers may not have fetched it yet.
    pub fn mark_finished(&mut self, scope: &str, key: &str) {
        if let Some(scope) = self.awaited.get_mut(scope).filter(|scope| !scope.is_done()) {
            scope.finished.insert(key.to_owned());
        }
    }

    pub fn all_scopes_done(&self) -> bool {
        self.awaited.values().all(AwaitedScope::is_done)
    }
}

impl AwaitedScope {
    fn is_done(&self) -> bool {
        self.finished.len() >= self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_full_of_keys_still_overwrites() {
        let mut store = Store::new(BTreeMap::new());
        for key in 0..MAX_KEYS {
            store.put(&format!("/s/{key}"), Bytes::new()).unwrap();
        }
        assert_eq!(store.put("/s/another", Bytes::new()), Err(StoreFull));
        assert_eq!(store.put("/s/0", Bytes::from("new")), Ok(()));
    }

    #[test]
    fn overwriting_gives_bytes_back() {
        let mut store = Store::new(BTreeMap::new());
        let value = Bytes::from(vec![0; MAX_TOTAL_BYTES / 64]);
        for key in 0..63 {
            store.put(&format!("/s/{key}"), value.clone()).unwrap();
        }
        assert_eq!(store.put("/s/last", value.clone()), Err(StoreFull));
        store.put("/s/0", Bytes::new()).unwrap();
        assert_eq!(store.put("/s/last", value), Ok(()));
    }
}
