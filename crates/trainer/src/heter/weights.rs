//! A stage's weights on their way to a heter worker, which keeps them until they change.
//!
//! They go by a hash of their values, so no trainer's restart can make old ones pass for new.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use oarlock_wire::tensor::to_bytes;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

/// As a trainer holds them for one batch.
pub(crate) struct StageWeights<'a> {
    pub digest: u64,
    parameters: Vec<&'a [f32]>,
}

impl<'a> StageWeights<'a> {
    pub fn new(parameters: Vec<&'a [f32]>) -> Self {
        let mut hash = Xxh3::new();
        parameters.iter().for_each(|values| hash.update(bytemuck::cast_slice(values)));
        Self { digest: hash.digest(), parameters }
    }

    pub fn bytes(&self) -> Bytes {
        to_bytes(self.parameters.concat())
    }
}

/// As a worker holds them. They last for as long as any link uses them.
#[derive(Default)]
pub(super) struct Kept(Mutex<HashMap<u64, Weak<Bytes>>>);

impl Kept {
    /// The weights with this digest, which are `sent` if they have just come.
    pub fn get(&self, digest: u64, sent: Option<Bytes>) -> Option<Arc<Bytes>> {
        let mut kept = self.0.lock();
        kept.retain(|_, weights| weights.strong_count() > 0);
        let weights = kept.get(&digest).and_then(Weak::upgrade).or(sent.map(Arc::new))?;
        kept.insert(digest, Arc::downgrade(&weights));
        Some(weights)
    }
}
