//! The one place where Rust's errors become the exceptions of `oarlock.errors`.

use std::fmt::Display;

use oarlock::{Error, ErrorKind};
use pyo3::prelude::*;

mod python {
    pyo3::import_exception!(oarlock.errors, Error);
    pyo3::import_exception!(oarlock.errors, Interrupted);
    pyo3::import_exception!(oarlock.errors, UsageError);
}

/// The exception of the error's kind. Takes `GraphError` and `io::Error` too.
pub fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    match error.kind() {
        ErrorKind::Usage => python::UsageError::new_err(error.to_string()),
        ErrorKind::Interrupted => python::Interrupted::new_err(error.to_string()),
        _ => python::Error::new_err(error.to_string()),
    }
}

pub fn misuse(message: impl Display) -> PyErr {
    raise(Error::new(ErrorKind::Usage, message))
}

pub fn json_error(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Other, error)
}
