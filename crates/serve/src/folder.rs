//! What `serve` may be given.

use std::path::Path;

use oarlock_storage::exists;
use oarlock_storage::saved::{Saved, Versions};
use oarlock_trainer::Predictor;
use oarlock_wire::Failure;

/// Fails unless it is a model's folder, or a `published` one that may still be empty.
pub(crate) fn expect_models(folder: &Path) -> Result<(), Failure> {
    let is_published = exists(&folder.join(Versions::FILE))?
        || (folder.ends_with("published") && !Saved::is_begun_in(folder));
    if is_published { Ok(()) } else { Predictor::expect_model(folder) }
}
