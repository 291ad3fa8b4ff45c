//! The heter worker's calls.

use oarlock_rolemaker::Role;

use crate::{Error, Result};

pub(super) fn check(role: &Role) -> Result<()> {
    if role.is_heter_job() {
        return Err(Error::usage(
            "this release does not run heter trainers; unset the PADDLE_*HETER* variables and use plain trainers",
        ));
    }
    Ok(())
}
