//! Begins a generation on one server: from a checkpoint, from another run's weights, or from the seed.

use oarlock_table::saved::{Saved, SavedError};
use oarlock_wire::proto::{Load, Loaded};
use oarlock_wire::{Failure, Message};

use super::Host;
use crate::disk::{Folders, failure};
use crate::memory::release_freed_memory;
use crate::node::Effects;
use crate::store::Store;

impl Host {
    pub(super) fn load(&mut self, load: &Load, out: &mut Effects) -> Result<(), Failure> {
        if load.generation <= self.generation {
            return Ok(());
        }
        self.stand_by();
        release_freed_memory();
        self.generation = load.generation;
        let (config, mut damage) = (&self.config, String::new());
        let folders = Folders::new(config.output.clone());
        folders.check_probe(load.probe)?;
        let mut store = Store::new(self.blueprint.clone(), config.memory.as_ref(), load.generation)
            .map_err(failure)?;
        if !load.checkpoint.is_empty() {
            let saved = Saved::open(&folders.checkpoint(&load.checkpoint)?);
            match saved.and_then(|saved| store.fill(|held| saved.restore(held))) {
                Err(error @ SavedError::Damaged { .. }) => damage = error.to_string(),
                restored => restored.map_err(failure)?,
            }
        } else if let Some(start) = config.warm_start() {
            start.replace(&mut store, &config.parameters, &[])?;
        }
        self.store = damage.is_empty().then_some(store);
        out.report(Message::Loaded(Loaded { generation: load.generation, damage }));
        Ok(())
    }
}
