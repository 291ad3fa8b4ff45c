//! A smaller copy of a model, for serving.

use std::path::Path;

use oarlock_storage::failure;
use oarlock_storage::saved::{Compact, Kept, Saved};
use oarlock_wire::Failure;

use crate::draft::Draft;

/// Writes it to a new folder, which appears once `check` has passed it. Gives each table's counts.
pub fn export_compact<T, E: From<Failure>>(
    saved: &Saved,
    folder: &Path,
    (compact, least_shows): (Compact, f64),
    check: impl FnOnce(&Path) -> Result<T, E>,
) -> Result<(Vec<Kept>, T), E> {
    if least_shows > 0.0 && saved.manifests().any(|manifest| manifest.compact.is_some()) {
        let model = saved.folder().display();
        let problem =
            format!("{model} is compact, and has no counts for --min-shows; give the full model");
        return Err(Failure::usage(problem).into());
    }
    let draft = Draft::of(&[folder])?;
    let kept = saved.write_compact(&draft.path(folder), compact, least_shows).map_err(failure)?;
    let checked = check(&draft.path(folder))?;
    draft.place(folder)?;
    Ok((kept, checked))
}
