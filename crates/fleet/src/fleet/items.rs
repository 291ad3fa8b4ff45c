//! Fetches the vectors of a retrieval model's items from the servers, for a test to rank them.

use oarlock_data::Features;
use oarlock_graph::{Builder, ITEM_TABLE, Initializer, Lookup};
use oarlock_trainer::Items;

use super::Fleet;
use crate::Result;
use crate::data::Batch;

impl Fleet {
    /// `None` for any other task, and once the job's results are all known.
    pub(super) fn items(&mut self, features: &Features) -> Result<Option<Items>> {
        let tables = self.program()?.origin.main.tables();
        let table = tables.into_iter().find(|(name, _)| name == ITEM_TABLE);
        let Some((_, dim)) = table.filter(|_| features.task().retrieval().is_some()) else {
            return Ok(None);
        };
        if self.trainer()?.is_late() {
            return Ok(None);
        }
        let mut net = Builder::new(0);
        let (ids, table) =
            (net.ids("keys")?, net.table(ITEM_TABLE, dim, Initializer::constant(0.0))?);
        let rows = net.embedding(table, [Lookup::from(ids)])?;
        let step = self.inference_step(net, &[rows])?;
        Items::new(features, dim, |keys| {
            let offsets = (0..=keys.len() as u32).collect();
            Ok(self.run(&step, Batch::new(keys.len()).ids("keys", offsets, keys.into()))?.concat())
        })
    }
}
