//! The scaling and buckets of the model that a run starts from. Its weights mean nothing without them.

use std::path::Path;

use oarlock_data::Features;
use oarlock_storage::WarmStart;
use oarlock_storage::saved::{Saved, SavedError};
use serde::Deserialize;

use super::DataOptions;
use crate::Result;

impl DataOptions {
    /// Gives whether that leaves nothing of the new fit.
    pub(super) fn keep_earlier_fit(&self, features: &mut Features) -> Result<bool> {
        let Some(folder) = self.init_from.as_deref().filter(|_| features.is_fitted()) else {
            return Ok(false);
        };
        // A run that has a checkpoint no longer needs what it started from.
        let own = self.output.as_deref().filter(|_| !Saved::is_begun_in(folder));
        let saved = match own.and_then(oarlock_coordinator::saved_features) {
            Some(saved) => saved,
            None => WarmStart::open(folder)?.manifest().attachment["features"].clone(),
        };
        if saved.is_null() {
            warn_of_refit(folder);
            return Ok(false);
        }
        let earlier = Features::deserialize(saved).map_err(|it| SavedError::damaged(folder, it))?;
        Ok(features.adopt(&earlier))
    }
}

fn warn_of_refit(folder: &Path) {
    tracing::warn!(
        "{} does not hold its columns' scaling and buckets, so they are fitted anew; start from that run's `model` to keep them",
        folder.display()
    );
}
