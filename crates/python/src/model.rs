//! Saved models.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1};
use oarlock::{Error, Result};
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::errors::json_error;
use crate::table::{self, Column, Table};

/// Far below the limits of a request.
const REQUEST_ROWS: usize = 512;

#[pyclass(frozen)]
pub struct Model {
    model: oarlock::Model,
    #[pyo3(get)]
    digest: String,
    #[pyo3(get)]
    columns: Vec<String>,
    #[pyo3(get)]
    reads_tables: bool,
    #[pyo3(get)]
    width: usize,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, folder: PathBuf, device: &str) -> PyResult<Self> {
        blocking(py, || {
            let model = oarlock::Model::open_on(folder, device.parse()?)?;
            Ok(Self {
                // Now, since the job may go on and replace the folder.
                digest: model.digest()?,
                columns: model.columns(),
                reads_tables: model.reads_tables(),
                width: model.width(),
                model,
            })
        })
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        files: Vec<PathBuf>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let mut values = Vec::new();
        blocking(py, || {
            self.model.predict(files, |row| {
                values.extend_from_slice(row);
                Ok(())
            })
        })?;
        Ok(values.into_pyarray(py))
    }

    /// For the formats that read no Parquet. The rows go the way of `serve`'s.
    fn predict_table<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<Column<'py>>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let table = Table::new(&columns)?;
        Ok(blocking(py, || self.predict_requests(&table))?.into_pyarray(py))
    }

    /// Gives the report as JSON.
    fn evaluate(
        &self,
        py: Python,
        files: Vec<PathBuf>,
        by: Option<String>,
        importance: bool,
        top: Option<u32>,
    ) -> PyResult<String> {
        let mut options = oarlock::EvalOptions::default();
        (options.by, options.importance, options.top) = (by, importance, top);
        let report = || self.model.evaluate_with(files, &options);
        blocking(py, || serde_json::to_string(&report()?).map_err(json_error))
    }

    fn recommend(
        &self,
        py: Python,
        files: Vec<PathBuf>,
        top: usize,
        exclude: Option<&str>,
    ) -> PyResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        blocking(py, || {
            self.model.recommend(files, top, exclude, |best| {
                rows.push(best.iter().map(|(item, _)| item.to_string()).collect());
                Ok(())
            })
        })?;
        Ok(rows)
    }

    fn item_vectors<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Vec<String>, Bound<'py, PyArray1<f32>>)> {
        let (mut items, mut values) = (Vec::new(), Vec::new());
        blocking(py, || {
            self.model.item_vectors(|item, vector| {
                items.push(item.to_owned());
                values.extend_from_slice(vector);
                Ok(())
            })
        })?;
        Ok((items, values.into_pyarray(py)))
    }
}

impl Model {
    fn predict_requests(&self, table: &Table) -> Result<Vec<f32>> {
        let (mut values, mut request) = (Vec::new(), Vec::new());
        for start in (0..table.rows).step_by(REQUEST_ROWS) {
            request.clear();
            table::write_request(table, start..table.rows.min(start + REQUEST_ROWS), &mut request)?;
            self.model
                .predict_json(&request, &mut values)
                .map_err(|error| in_table(error, start))?;
        }
        Ok(values)
    }
}

/// A request numbers its own rows, from 0. Messages about tables count from 1.
fn in_table(error: Error, first_row: usize) -> Error {
    let renumbered = |message: &str| {
        let (row, problem) = message.strip_prefix("row ")?.split_once(':')?;
        Some(format!("the table, row {}:{problem}", first_row + row.parse::<usize>().ok()? + 1))
    };
    renumbered(&error.to_string())
        .map_or(error.clone(), |message| Error::new(error.kind(), message))
}
