//! `oarlock._native`: converts arguments, releases the GIL and calls the `oarlock` crate. The
//! package in `python/oarlock` is the public face, and `_native.pyi` types this module.

mod bags;
mod blocking;
mod data;
mod dim;
mod direct;
mod errors;
mod fleet;
mod fleet_setup;
mod fleet_training;
mod graph;
mod job;
mod model;
mod observer;
mod table;
mod unforked;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    oarlock::host::embed(blocking::is_interrupted);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<direct::DirectClient>()?;
    module.add_class::<direct::DirectServer>()?;
    module.add_function(wrap_pyfunction!(bags::scatter_bags, module)?)?;
    job::register(module)?;
    fleet::register(module)?;
    module.add_class::<model::Model>()?;
    module.add_function(wrap_pyfunction!(table::write_parquet, module)?)?;
    module.add_function(wrap_pyfunction!(has_cuda, module)?)?;
    Ok(())
}

#[pyfunction]
fn has_cuda(py: Python) -> bool {
    py.detach(oarlock::host::has_cuda)
}
