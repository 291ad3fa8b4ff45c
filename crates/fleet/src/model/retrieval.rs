//! What a saved retrieval model adds: recommendations, and its items' vectors.

use std::path::PathBuf;

use oarlock_data::{Dataset, Labels};
use oarlock_trainer::Items;

use super::Model;
use crate::{Error, Result, signals};

/// Between the items of a list, in a column that the model does not read.
const USUAL_SEPARATOR: u8 = b'|';

impl Model {
    /// Calls `visit` for each row of the files, in order, with its `top` best items and their
    /// scores, best first. The items in the row's column `exclude` are left out.
    pub fn recommend(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        top: usize,
        exclude: Option<&str>,
        mut visit: impl FnMut(&[(&str, f32)]) -> Result<()>,
    ) -> Result<()> {
        let (items, features) = (self.items_for(top)?, self.predictor.features());
        let columns = Vec::from_iter(exclude.map(str::to_owned));
        let dataset =
            Dataset::with_ids(self.open_files(files)?, features, Labels::Unused, &columns)?;
        let mut separators = columns.iter().chain(&items.task.history);
        let separator = separators.find_map(|column| features.separator(column));
        let separator = separator.unwrap_or(USUAL_SEPARATOR);
        let mut has_excluded = false;
        self.run(dataset.into(), |batch, outputs| {
            signals::check()?;
            let lists =
                batch.ids.iter().map(|it| items.catalogue().places_of(it.as_bytes(), separator));
            let excluded = Vec::from_iter(lists);
            has_excluded |= excluded.iter().any(|places| !places.is_empty());
            items.best(outputs[0].predictions, top, &excluded).iter().try_for_each(|row| visit(row))
        })?;
        if let Some(column) = exclude.filter(|_| !has_excluded) {
            let separator = char::from(separator);
            tracing::warn!(
                "`{column}` holds none of the model's items; part them by {separator:?}"
            );
        }
        Ok(())
    }

    /// Calls `visit` with each item of a retrieval model and its vector. Its score for a row is the
    /// product of that with what [`predict`](Self::predict) gives.
    pub fn item_vectors(&self, mut visit: impl FnMut(&str, &[f32]) -> Result<()>) -> Result<()> {
        let items = self.items_for(1)?;
        (0..items.catalogue().len() as u32)
            .try_for_each(|place| visit(items.catalogue().name(place), items.vectors.get(place)))
    }

    pub(super) fn items_for(&self, top: usize) -> Result<&Items> {
        self.predictor.items_for(top).map_err(Error::usage)
    }
}
