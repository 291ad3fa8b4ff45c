//! `oarlock._native`: converts arguments, releases the GIL and calls the `oarlock` crate. The
//! package in `python/oarlock` is the public face, and `_native.pyi` types this module.

mod blocking;
mod errors;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(verify, module)?)?;
    Ok(())
}

/// Opens and verifies a saved model.
#[pyfunction]
fn verify(py: Python, folder: std::path::PathBuf) -> PyResult<()> {
    blocking::blocking(py, || oarlock::Model::open(folder).map(drop))
}
