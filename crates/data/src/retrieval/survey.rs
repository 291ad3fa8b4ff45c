//! Reads all of the training rows, to find the catalogue.

use std::sync::Arc;

use super::catalogue::Items;
use super::{Catalogue, Retrieval};
use crate::DataError;
use crate::keys::{ColumnKeys, KeyRule};
use crate::list;

/// Shows its argument the text of these columns in every row, in order.
pub(crate) type Scan<'a> =
    &'a dyn Fn(&[String], &mut dyn FnMut(&[Vec<u8>])) -> Result<(), DataError>;

impl Retrieval {
    /// `separator` is that of the history's lists.
    pub(crate) fn survey(
        &self,
        label: &str,
        separator: Option<u8>,
        scan: Scan,
    ) -> Result<Catalogue, DataError> {
        let mut columns = vec![label.to_owned()];
        columns.extend(self.item_columns.iter().chain(&self.history).cloned());
        let keys = Vec::from_iter(columns.iter().map(|column| ColumnKeys::new(column)));
        let (mut items, described) = (Items::new(label), 1..1 + self.item_columns.len());
        scan(&columns, &mut |cells| {
            if items.names.len() > Catalogue::MAX_ITEMS {
                return;
            }
            let mut count = |name: &[u8], times: bool| {
                let place = items.add(keys[0], name)?;
                items.counts.resize(items.names.len(), 0);
                items.counts[place] += u64::from(times);
                Some(place)
            };
            for history in &cells[described.end..] {
                list::visit_items(history, separator, |item| _ = count(item, self.learns_history));
            }
            let Some(place) = count(&cells[0], true).filter(|_| !described.is_empty()) else {
                return;
            };
            items.attributes.resize(items.names.len(), Vec::new());
            if let attributes = &mut items.attributes[place]
                && attributes.is_empty()
            {
                for at in described.clone() {
                    let add = |value| attributes.push(KeyRule::Value.key(keys[at], value));
                    list::visit_items(&cells[at], Some(b'|'), add);
                }
            }
        })?;
        if items.names.len() > Catalogue::MAX_ITEMS {
            let problem = format!("has over {} items; leave the rarest out", Catalogue::MAX_ITEMS);
            return Err(DataError::setting("label", problem));
        }
        Ok(Catalogue(Arc::new(items)))
    }
}
