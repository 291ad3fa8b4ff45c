//! Lengths. A fixed one is an `int` in Python, and a [`Dim`] mixes with those in arithmetic.

use oarlock::graph;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::errors::misuse;

#[pyclass(frozen, eq, hash, from_py_object, module = "oarlock._native")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(graph::Dim);

#[derive(Clone, Copy)]
pub struct Len(pub graph::Dim);

#[pymethods]
impl Dim {
    #[classattr]
    const ROWS: Self = Self(graph::Dim::ROWS);

    fn __add__(&self, other: Len) -> PyResult<Len> {
        told(self.0, "+", other.0, graph::Dim::plus)
    }

    fn __radd__(&self, other: Len) -> PyResult<Len> {
        self.__add__(other)
    }

    fn __sub__(&self, other: Len) -> PyResult<Len> {
        told(self.0, "-", other.0, graph::Dim::minus)
    }

    fn __rsub__(&self, other: Len) -> PyResult<Len> {
        told(other.0, "-", self.0, graph::Dim::minus)
    }

    fn __mul__(&self, other: Len) -> PyResult<Len> {
        told(self.0, "*", other.0, graph::Dim::times)
    }

    fn __rmul__(&self, other: Len) -> PyResult<Len> {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: Len) -> PyResult<Len> {
        told(self.0, "/", other.0, graph::Dim::over)
    }

    fn __rfloordiv__(&self, other: Len) -> PyResult<Len> {
        told(other.0, "/", self.0, graph::Dim::over)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    fn at_most(&self, most: usize) -> Len {
        Len(self.0.at_most(most))
    }

    fn of(&self, rows: usize) -> usize {
        self.0.of(rows).unwrap_or(0)
    }
}

fn told(
    a: graph::Dim,
    sign: &str,
    b: graph::Dim,
    operation: fn(graph::Dim, graph::Dim) -> Option<graph::Dim>,
) -> PyResult<Len> {
    let problem =
        || format!("the size ({a}) {sign} ({b}) is no multiple of the batch plus a number");
    operation(a, b).map(Len).ok_or_else(|| misuse(problem()))
}

pub fn dims(lens: &[Len]) -> Vec<graph::Dim> {
    lens.iter().map(|len| len.0).collect()
}

impl FromPyObject<'_, '_> for Len {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        match value.extract::<Dim>() {
            Ok(dim) => Ok(Self(dim.0)),
            Err(_) => value.extract::<usize>().map(|len| Self(len.into())),
        }
    }
}

impl<'py> IntoPyObject<'py> for Len {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0.fixed() {
            Some(len) => len.into_bound_py_any(py),
            None => Dim(self.0).into_bound_py_any(py),
        }
    }
}
