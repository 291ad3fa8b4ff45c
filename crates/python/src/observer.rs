//! Hands what the training threads fetch to Python, many batches at a time, so that they seldom
//! wait for the GIL.

use std::time::{Duration, Instant};

use numpy::PyArray1;
use oarlock::{Error, ErrorKind, data};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::data::Batch;

/// Batches wait until they hold this many floats, or the first is this old.
const MOST_FLOATS: usize = 1 << 18;
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A batch's rows, the batch if it is wanted, and the fetched values.
type Seen = (usize, Option<data::Batch>, Vec<Vec<f32>>);

pub struct Observer {
    observe: Py<PyAny>,
    wants_batches: bool,
    /// With their floats, and when the first came.
    waiting: Mutex<(Vec<Seen>, usize, Option<Instant>)>,
    /// Held while Python is called, so that calls take turns.
    error: Mutex<Option<PyErr>>,
}

impl Observer {
    /// `observe` takes a list of batches.
    pub fn new(observe: Py<PyAny>, wants_batches: bool) -> Self {
        Self { observe, wants_batches, waiting: Mutex::default(), error: Mutex::default() }
    }

    pub fn add(
        &self,
        batch: &dyn Fn() -> data::Batch,
        rows: usize,
        values: Vec<Vec<f32>>,
    ) -> oarlock::Result<()> {
        let batch = self.wants_batches.then(batch);
        let mut waiting = self.waiting.lock();
        let (seen, floats, since) = &mut *waiting;
        *floats += rows + values.iter().map(Vec::len).sum::<usize>();
        seen.push((rows, batch, values));
        if *floats < MOST_FLOATS && since.get_or_insert_with(Instant::now).elapsed() < LONGEST_WAIT
        {
            return Ok(());
        }
        let (seen, ..) = std::mem::take(&mut *waiting);
        drop(waiting);
        let mut error = self.error.lock();
        if error.is_none() {
            *error = Python::try_attach(|py| self.show(py, seen).err()).flatten();
        }
        let failure = || Error::new(ErrorKind::Usage, "its fetched values could not be taken");
        error.as_ref().map_or(Ok(()), |_| Err(failure()))
    }

    /// Shows the rest, or raises what Python raised.
    pub fn finish(&self, py: Python) -> PyResult<()> {
        let (error, (seen, ..)) =
            py.detach(|| (self.error.lock().take(), std::mem::take(&mut *self.waiting.lock())));
        error.map_or_else(|| self.show(py, seen), Err)
    }

    fn show(&self, py: Python, seen: Vec<Seen>) -> PyResult<()> {
        let batches = seen.into_iter().map(|(rows, batch, values)| {
            let arrays = values.into_iter().map(|values| PyArray1::from_vec(py, values));
            (rows, batch.map(Batch::from), Vec::from_iter(arrays))
        });
        self.observe.call1(py, (Vec::from_iter(batches),)).map(drop)
    }
}
