//! Notices when processes that take turns at the same work would round differently.

use std::collections::BTreeMap;
use std::fmt::Display;

/// Further ones are not warned of.
const MOST_ARITHMETICS: usize = 16;

/// Each way of computing that has been met, with the first process that had it.
#[derive(Default)]
pub struct Arithmetics(BTreeMap<String, String>);

impl Arithmetics {
    /// Warns if this one is new, and not the first.
    pub fn compare(&mut self, process: impl Display, arithmetic: &str) {
        if self.0.contains_key(arithmetic) || self.0.len() > MOST_ARITHMETICS {
            return;
        }
        if let Some((other, first)) = self.0.first_key_value() {
            tracing::warn!(
                "{process} computes in {arithmetic:.200}, and {first} in {other:.200}; training goes on, but the weights' last bits depend on which of them takes a batch"
            );
        }
        self.0.insert(arithmetic.into(), process.to_string());
    }
}
