//! The one way to make a call that computes or waits.

use pyo3::prelude::*;

use crate::errors::raise;

/// Runs `work` with the GIL released. Ctrl-C asks it to stop, and then raises `KeyboardInterrupt`.
pub fn blocking<T: Send>(
    py: Python,
    work: impl FnOnce() -> oarlock::Result<T> + Send,
) -> PyResult<T> {
    let result = py.detach(work);
    py.check_signals()?;
    result.map_err(raise)
}
