//! Changes the weights between two passes, other than by training.

use oarlock_table::SparseTable;
use oarlock_wire::Failure;
use oarlock_wire::proto::Edit;
use oarlock_wire::proto::edit::Kind;

use super::Host;
use crate::disk::failure;
use crate::memory::release_freed_memory;

impl Host {
    pub(super) fn edit(&mut self, edit: &Edit) -> Result<(), Failure> {
        let Some(store) = &mut self.store else { return Ok(()) };
        match edit.kind() {
            Kind::Shrink => store
                .weights
                .tables
                .iter_mut()
                .try_for_each(SparseTable::shrink)
                .map_err(failure)?,
            Kind::Clear => store.reset(|_| true, |_| true).map_err(failure)?,
            Kind::Load => {
                let start = self.config.start_from(edit.folder.clone().into(), "load");
                start.replace(store, &self.config.parameters, &edit.only)?;
            }
        }
        release_freed_memory();
        Ok(())
    }
}
