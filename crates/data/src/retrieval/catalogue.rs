//! The items that a retrieval model chooses from.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::keys::{ColumnKeys, KeyRule};
use crate::list;

/// An item's *place* is its number here. Clones share the items.
#[derive(Clone, Default, PartialEq)]
pub struct Catalogue(pub(super) Arc<Items>);

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Items {
    /// Whose name their keys are made with.
    pub column: String,
    /// Each as the data first spells it.
    pub names: Vec<String>,
    /// The keys of each one's values in the item columns, if there are any such columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Vec<u64>>,
    /// How often training asks for each. Only training knows.
    #[serde(skip)]
    pub counts: Vec<u64>,
    #[serde(skip)]
    keys: Vec<u64>,
    #[serde(skip)]
    places: HashMap<u64, u32>,
}

impl Items {
    pub fn new(column: &str) -> Items {
        Items { column: column.to_owned(), ..Items::default() }
    }

    /// Gives the item's place, which is the next if it is new. `None` for a gap.
    pub fn add(&mut self, keys: ColumnKeys, name: &[u8]) -> Option<usize> {
        let key = (!KeyRule::Value.is_missing(name)).then(|| KeyRule::Value.key(keys, name))?;
        let place = *self.places.entry(key).or_insert(self.keys.len() as u32) as usize;
        if place == self.keys.len() {
            self.keys.push(key);
            self.names.push(String::from_utf8_lossy(name).into_owned());
        }
        Some(place)
    }
}

impl Catalogue {
    /// Places travel as `f32`, which counts exactly up to here.
    pub const MAX_ITEMS: usize = 1 << 24;

    pub fn len(&self) -> usize {
        self.0.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.names.is_empty()
    }

    pub fn name(&self, place: u32) -> &str {
        &self.0.names[place as usize]
    }

    /// Those whose rows add up to the item's vector: its own, and its attributes'.
    pub fn keys(&self, place: u32) -> impl Iterator<Item = u64> {
        let attributes = self.0.attributes.get(place as usize).into_iter().flatten();
        [self.0.keys[place as usize]].into_iter().chain(attributes.copied())
    }

    #[inline]
    pub(crate) fn place(&self, key: u64) -> Option<u32> {
        self.0.places.get(&key).copied()
    }

    pub fn place_of(&self, name: &[u8]) -> Option<u32> {
        self.place(KeyRule::Value.key(ColumnKeys::new(&self.0.column), name))
    }

    /// Of the items in a cell that holds a list.
    pub fn places_of(&self, cell: &[u8], separator: u8) -> Vec<u32> {
        let mut places = Vec::new();
        list::visit_items(cell, Some(separator), |item| places.extend(self.place_of(item)));
        places
    }
}

impl fmt::Debug for Catalogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} items", self.len())
    }
}

impl Serialize for Catalogue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Catalogue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut items = Items::deserialize(deserializer)?;
        let keys = ColumnKeys::new(&items.column);
        items.keys.extend(items.names.iter().map(|it| KeyRule::Value.key(keys, it.as_bytes())));
        items.places.extend(items.keys.iter().copied().zip(0..));
        Ok(Catalogue(items.into()))
    }
}
