//! Jobs, the command, and what Ray's actors need.

use std::ffi::OsString;
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1};
use oarlock::fleet::RoleMaker;
use oarlock::host::{self, Arguments};
use pyo3::prelude::*;

use crate::blocking::{blocking, interrupt_all};
use crate::errors::{json_error, misuse, raise};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Job>()?;
    module.add_class::<Port>()?;
    module.add_function(wrap_pyfunction!(suggested_job, module)?)?;
    module.add_function(wrap_pyfunction!(dense_weights, module)?)?;
    module.add_function(wrap_pyfunction!(table_names, module)?)?;
    module.add_function(wrap_pyfunction!(import_paddle, module)?)?;
    module.add_function(wrap_pyfunction!(newest_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(saved_summary, module)?)?;
    module.add_function(wrap_pyfunction!(resize, module)?)?;
    module.add_function(wrap_pyfunction!(interrupt_all, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}

/// A checked job.
#[pyclass(frozen)]
struct Job(oarlock::Job);

#[pymethods]
impl Job {
    /// `settings` is a JSON list of keys with their values.
    #[new]
    fn new(file: Option<PathBuf>, folder: PathBuf, settings: &str, fresh: bool) -> PyResult<Self> {
        let settings = serde_json::from_str(settings)
            .map_err(|error| misuse(format!("the job's arguments: {error}")))?;
        let job = oarlock::Job::from_arguments(&Arguments { file, folder, settings });
        Ok(Self(job.map_err(raise)?.fresh(fresh)))
    }

    /// Every setting that applies, as JSON.
    fn settings(&self) -> PyResult<String> {
        serde_json::to_string(self.0.settings()).map_err(|error| raise(json_error(error)))
    }

    /// Gives the summary as JSON, which is null in all but the first trainer.
    fn train(&self, py: Python, stand_alone: bool) -> PyResult<String> {
        blocking(py, || {
            let role = if stand_alone { RoleMaker::stand_alone() } else { RoleMaker::from_env()? };
            serde_json::to_string(&self.0.train(role)?).map_err(json_error)
        })
    }
}

/// A free port, which no other actor or launcher on this machine takes while this lives.
#[pyclass(frozen)]
struct Port {
    #[pyo3(get)]
    number: u16,
    _claim: Box<dyn Send + Sync>,
}

#[pymethods]
impl Port {
    #[new]
    fn new() -> PyResult<Self> {
        let (number, claim) = host::claim_port().map_err(raise)?;
        Ok(Self { number, _claim: Box::new(claim) })
    }
}

/// As JSON.
#[pyfunction]
fn suggested_job(
    py: Python,
    files: Vec<PathBuf>,
    label: String,
    positive: Vec<String>,
    time: Option<String>,
    encoding: Option<String>,
    retrieval: bool,
) -> PyResult<String> {
    let mut options = oarlock::InitOptions::new(label);
    (options.positive, options.time) = (positive, time);
    (options.encoding, options.retrieval) = (encoding, retrieval);
    blocking(py, || host::suggested_job(files, &options))
}

/// Of a model or checkpoint, by name.
#[pyfunction]
fn dense_weights(py: Python, folder: PathBuf) -> PyResult<Vec<(String, Bound<PyArray1<f32>>)>> {
    let weights = blocking(py, || host::dense_weights(&folder))?;
    Ok(weights.into_iter().map(|(name, values)| (name, values.into_pyarray(py))).collect())
}

#[pyfunction]
fn table_names(py: Python, folder: PathBuf) -> PyResult<Vec<String>> {
    blocking(py, || host::table_names(&folder))
}

#[pyfunction]
fn import_paddle(py: Python, file: PathBuf, out: PathBuf) -> PyResult<()> {
    blocking(py, || host::import_paddle(&file, &out))
}

#[pyfunction]
fn newest_checkpoint(py: Python, output: PathBuf) -> PyResult<Option<OsString>> {
    Ok(blocking(py, || host::newest_checkpoint(&output))?.map(Into::into))
}

#[pyfunction]
fn saved_summary(py: Python, output: PathBuf) -> PyResult<String> {
    blocking(py, || host::saved_summary(&output))
}

#[pyfunction]
fn resize(
    py: Python,
    log_dir: PathBuf,
    servers: Option<usize>,
    trainers: Option<usize>,
) -> PyResult<()> {
    blocking(py, || oarlock::fleet::resize(&log_dir, servers, trainers))
}

/// Runs the `oarlock` command, which takes the signals for good, and gives its exit code.
#[pyfunction]
fn run_command(py: Python, args: Vec<OsString>, python: OsString) -> u8 {
    py.detach(|| host::run_command(args, Some(&python)))
}
