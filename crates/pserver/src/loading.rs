//! Changes a server's weights other than by training: at the start of a generation, or between passes.

use oarlock_storage::saved::{Saved, SavedError};
use oarlock_storage::{Folders, WarmStart, failure};
use oarlock_wire::Failure;
use oarlock_wire::proto::{Edit, edit};

use crate::config::JobConfig;
use crate::memory::release_freed_memory;
use crate::store::Store;

/// From the checkpoint, or with none from another run's weights. Gives why the checkpoint is not whole.
pub(crate) fn fill(
    store: &mut Store,
    config: &JobConfig,
    checkpoint: &str,
) -> Result<Option<String>, Failure> {
    if checkpoint.is_empty() {
        let start = config.warm_start();
        return start.map_or(Ok(()), |start| replace(store, &start, config, &[])).map(|()| None);
    }
    let saved = Saved::open(&Folders::new(config.output.clone()).checkpoint(checkpoint)?);
    match saved.and_then(|saved| store.fill(|held| saved.restore(held))) {
        Err(error @ SavedError::Damaged { .. }) => Ok(Some(error.to_string())),
        restored => restored.map(|()| None).map_err(failure),
    }
}

pub(crate) fn edit(store: &mut Store, config: &JobConfig, edit: &Edit) -> Result<(), Failure> {
    match edit.kind() {
        edit::Kind::Shrink => store.shrink().map_err(failure)?,
        edit::Kind::Clear => store.reset(|_| true, |_| true),
        edit::Kind::Load => {
            let start = config.start_from(edit.folder.clone().into(), "load");
            replace(store, &start, config, &edit.only)?;
        }
    }
    release_freed_memory();
    Ok(())
}

/// Puts saved weights in place of those of the same names: all, or `only` these.
fn replace(
    store: &mut Store,
    start: &WarmStart,
    config: &JobConfig,
    only: &[String],
) -> Result<(), Failure> {
    let (saved, selection) =
        start.choose(&store.weights.plan().table_infos(true), &config.parameters, only)?;
    store.reset(|table| selection.fills_table(table), |at| selection.fills_parameter(at));
    store.fill(|held| saved.warm_start(held, &selection)).map_err(Failure::other)
}
