//! A data set as it is with its Parquet files in the cache.
//!
//! Its rows then have another order, split and sample. A run that began so must go on so.

use std::sync::Arc;

use oarlock_data::Files;
use parking_lot::Mutex;

use super::{Dataset, Format};
use crate::Result;

/// How a data set was made, so that it can be made again.
pub(super) enum Origin {
    Fitted(Box<Format>, Files),
    HeldOutOf(Box<Dataset>),
    OtherFilesOf(Box<Dataset>, Files),
}

pub(super) struct Spooled {
    origin: Origin,
    made: Mutex<Option<Dataset>>,
}

impl Origin {
    /// `None` if the cache would make no difference.
    pub fn spooled(self) -> Option<Arc<Spooled>> {
        let differs = match &self {
            Origin::Fitted(_, files) => files.has_tables(),
            Origin::HeldOutOf(parent) => parent.may_be_spooled(),
            Origin::OtherFilesOf(parent, files) => parent.may_be_spooled() || files.has_tables(),
        };
        differs.then(|| Arc::new(Spooled { origin: self, made: Mutex::new(None) }))
    }
}

impl Dataset {
    pub(crate) fn may_be_spooled(&self) -> bool {
        self.spooled.is_some()
    }

    /// Whether the cache would change the scaling or the split, and not only the order.
    pub(crate) fn is_fitted_in_place(&self) -> bool {
        self.spooled.as_ref().is_some_and(|spooled| match &spooled.origin {
            Origin::Fitted(..) => true,
            Origin::HeldOutOf(parent) | Origin::OtherFilesOf(parent, _) => {
                parent.is_fitted_in_place()
            }
        })
    }

    /// Fills the cache, the first time.
    pub(crate) fn spooled(&self) -> Result<Dataset> {
        let Some(Spooled { origin, made }) = self.spooled.as_deref() else {
            return Ok(self.clone());
        };
        let mut made = made.lock();
        if let Some(made) = &*made {
            return Ok(made.clone());
        }
        let start = std::time::Instant::now();
        let dataset = match origin {
            Origin::Fitted(format, files) => {
                tracing::info!("copying Parquet to the cache, as the run that this resumes did");
                Dataset::fitted(format, files.clone().spooled()?, self.options.clone(), start)?
            }
            Origin::HeldOutOf(parent) => parent.spooled()?.validation().unwrap_or(self.clone()),
            Origin::OtherFilesOf(parent, files) => {
                parent.spooled()?.with_opened(files.clone().spooled()?, start)?
            }
        };
        Ok(made.insert(dataset).clone())
    }
}
