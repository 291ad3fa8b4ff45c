//! Paddle's `init_server(dirname)`.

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
}
