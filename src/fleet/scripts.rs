//! What scripts in Paddle's manner need beyond the other calls.

use std::path::PathBuf;

use super::Fleet;
use crate::Result;

impl Fleet {
    /// [`init_server`](Self::init_server), with `folder` as
    /// [`FleetOptions::init_from`](super::FleetOptions::init_from). Every server must name the same.
    pub fn init_server_from(&mut self, folder: impl Into<PathBuf>) -> Result<()> {
        self.options.init_from = Some(folder.into());
        self.options.check()?;
        self.init_server()
    }

    /// Whether `init_worker` has been called, and no error or `stop_worker` has ended the job since.
    pub fn has_worker(&self) -> bool {
        self.trainer.is_some()
    }
}
