//! The gradient of an embedding's rows, for `oarlock.torch`. On a CPU, torch's own sorts the ids or
//! makes a row for each of them, and takes longer than the pull and the push together.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct Bags<'py> {
    /// Each id's row.
    places: PyReadonlyArray1<'py, i32>,
    /// Bag `i` has the ids from `bounds[i]` to `bounds[i + 1]`.
    bounds: PyReadonlyArray1<'py, i64>,
    weights: Option<PyReadonlyArray1<'py, f32>>,
    /// Its ids count for nothing.
    padding: Option<i32>,
    is_mean: bool,
}

/// Adds each bag's gradient to the rows of its ids, in a matrix of this `shape`.
#[pyfunction]
pub fn scatter_bags<'py>(
    py: Python<'py>,
    bags: Bags,
    gradient: PyReadonlyArray1<f32>,
    shape: (usize, usize),
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let Bags { padding, is_mean, .. } = bags;
    let (places, bounds) = (bags.places.as_slice()?, bags.bounds.as_slice()?);
    let weights = bags.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    let (gradient, (rows, dim)) = (gradient.as_slice()?, shape);
    let mut sums = vec![0.0; rows * dim];
    let scatter = || {
        for (bounds, gradient) in bounds.windows(2).zip(gradient.chunks_exact(dim.max(1))) {
            let ids = usize::try_from(bounds[0]).ok()?..usize::try_from(bounds[1]).ok()?;
            let ids = ids.clone().zip(places.get(ids)?).filter(|it| Some(*it.1) != padding);
            let share = if is_mean { 1.0 / ids.clone().count() as f32 } else { 1.0 };
            for (id, &place) in ids {
                let weight = weights.map_or(Some(share), |weights| weights.get(id).copied())?;
                let sum = sums.get_mut(usize::try_from(place).ok()? * dim..)?.get_mut(..dim)?;
                add_scaled(gradient, weight, sum);
            }
        }
        Some(())
    };
    let unfit = || PyIndexError::new_err("`offsets` must not fall, or pass the last id");
    py.detach(scatter).ok_or_else(unfit)?;
    Ok(sums.into_pyarray(py))
}

#[inline(always)]
fn add_scaled(values: &[f32], weight: f32, sums: &mut [f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
}
