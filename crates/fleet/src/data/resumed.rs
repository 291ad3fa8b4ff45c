//! A data set as an earlier release read it.
//!
//! Its rows then have another order, split and sample, or other keys. A run that began so must go
//! on so.

use std::sync::Arc;
use std::time::Instant;

use oarlock_data::Files;
use oarlock_wire::proto::DataRules;
use parking_lot::Mutex;

use super::{Dataset, Format};
use crate::Result;

/// How a data set was made, so that it can be made again.
pub(super) enum Origin {
    Fitted(Box<Format>, Files),
    HeldOutOf(Box<Dataset>),
    OtherFilesOf(Box<Dataset>, Files),
    /// With features that were fitted before.
    Files(Files),
}

pub(super) struct Making {
    origin: Origin,
    rules: DataRules,
    remade: Mutex<Option<Dataset>>,
}

impl Origin {
    pub fn under(self, rules: DataRules) -> Arc<Making> {
        Arc::new(Making { origin: self, rules, remade: Mutex::new(None) })
    }
}

impl Dataset {
    pub(super) fn rules(&self) -> DataRules {
        self.making.rules
    }

    /// Whether Parquet that is read in place has a part in its order or its fit.
    pub(super) fn has_tables(&self) -> bool {
        match &self.making.origin {
            Origin::Fitted(_, files) => files.has_tables(),
            Origin::HeldOutOf(parent) => parent.has_tables(),
            Origin::OtherFilesOf(parent, files) => parent.has_tables() || files.has_tables(),
            Origin::Files(_) => false,
        }
    }

    pub(crate) fn under(&self, rules: DataRules) -> Result<Dataset> {
        let mut remade = self.making.remade.lock();
        if let Some(made) = [self].into_iter().chain(&*remade).find(|it| it.rules() == rules) {
            return Ok(made.clone());
        }
        let (start, options) = (Instant::now(), self.options.clone());
        let cached = |files: &Files| -> Result<Files> {
            if rules.caches_streams && files.is_streamed() {
                tracing::info!("copying the files to the cache, as the run that this resumes did");
                return Ok(files.clone().cached(&self.options.access()?)?);
            }
            Ok(files.clone())
        };
        let spooled = |files: &Files| -> Result<Files> {
            if rules.caches_parquet && files.has_tables() {
                tracing::info!("copying Parquet to the cache, as the run that this resumes did");
                return Ok(files.clone().spooled()?);
            }
            Ok(files.clone())
        };
        let dataset = match &self.making.origin {
            Origin::Fitted(format, files) => {
                Dataset::fitted(format, spooled(&cached(files)?)?, options, rules, start)?
            }
            Origin::HeldOutOf(parent) => parent.under(rules)?.validation().unwrap_or(self.clone()),
            Origin::OtherFilesOf(parent, files) => {
                parent.under(rules)?.with_opened(spooled(&cached(files)?)?, start)?
            }
            Origin::Files(files) => {
                Dataset::of_files(cached(files)?, &self.features, options, rules, start)?
            }
        };
        Ok(remade.insert(dataset).clone())
    }
}
