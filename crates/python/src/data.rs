//! Fed batches and MultiSlot files.

use std::path::PathBuf;

use numpy::PyReadonlyArray1;
use oarlock::data::{self, DataOptions, Format};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::errors::misuse;

/// A name, a kind and the width of a dense slot.
pub type Slot = (String, String, usize);

pub fn format(slots: &[Slot]) -> PyResult<Format> {
    let slot = |(name, kind, width): &Slot| match kind.as_str() {
        "label" => Ok(data::Slot::label(name)),
        "dense" => Ok(data::Slot::dense(name, *width)),
        "sparse" => Ok(data::Slot::sparse(name)),
        "ignore" => Ok(data::Slot::ignore(name, None)),
        _ => Err(misuse(format!("there is no slot of kind `{kind}`"))),
    };
    Ok(Format::multislot(slots.iter().map(slot).collect::<PyResult<Vec<_>>>()?))
}

#[pyclass(module = "oarlock._native")]
pub struct Batch {
    batch: Option<data::Batch>,
    #[pyo3(get)]
    rows: usize,
}

#[pymethods]
impl Batch {
    #[new]
    fn new(rows: usize) -> Self {
        Self { batch: Some(data::Batch::new(rows)), rows }
    }

    fn floats(&mut self, name: &str, values: PyReadonlyArray1<f32>) -> PyResult<()> {
        self.batch = Some(self.take()?.floats(name, values.as_array().to_vec()));
        Ok(())
    }

    fn ids(
        &mut self,
        name: &str,
        offsets: PyReadonlyArray1<u32>,
        keys: PyReadonlyArray1<u64>,
    ) -> PyResult<()> {
        self.batch =
            Some(self.take()?.ids(name, offsets.as_array().to_vec(), keys.as_array().to_vec()));
        Ok(())
    }

    /// A copy that keeps its columns when this one is run.
    fn copy(&self) -> Self {
        Self { batch: self.batch.clone(), rows: self.rows }
    }

    fn row_ids(&self) -> Vec<String> {
        self.batch.as_ref().map_or_else(Vec::new, |batch| batch.row_ids().to_vec())
    }

    /// Each row's ids in this input.
    fn bags(&self, name: &str) -> Option<Vec<Vec<u64>>> {
        let (offsets, keys) = self.batch.as_ref()?.keys(name)?;
        Some(offsets.windows(2).map(|it| keys[it[0] as usize..it[1] as usize].to_vec()).collect())
    }
}

impl From<data::Batch> for Batch {
    fn from(batch: data::Batch) -> Self {
        Self { rows: batch.rows(), batch: Some(batch) }
    }
}

impl Batch {
    pub fn take(&mut self) -> PyResult<data::Batch> {
        self.batch.take().ok_or_else(|| misuse("this batch has already been run"))
    }
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Dataset(pub data::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        py: Python,
        slots: Vec<Slot>,
        files: Vec<PathBuf>,
        seed: u64,
        pipe_command: Option<String>,
        hadoop: &str,
        prefers_cache: bool,
        id_slots: Vec<String>,
    ) -> PyResult<Self> {
        let (format, mut options) = (format(&slots)?, DataOptions::default());
        (options.seed, options.pipe_command) = (seed, pipe_command);
        (options.hdfs_list, options.hdfs_cat) = (format!("{hadoop} -ls"), format!("{hadoop} -cat"));
        (options.prefers_cache, options.id_columns) = (prefers_cache, id_slots);
        blocking(py, || data::Dataset::open(&format, files, options)).map(Self)
    }

    fn batches(&self, batch_size: usize, part: u32, parts: u32) -> Batches {
        Batches(Mutex::new(self.0.batches(batch_size, part, parts)))
    }
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Batches(Mutex<data::Batches>);

#[pymethods]
impl Batches {
    fn __iter__(batches: PyRef<Self>) -> PyRef<Self> {
        batches
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Batch>> {
        let batch = blocking(py, || self.0.lock().next().transpose())?;
        Ok(batch.map(Batch::from))
    }
}
