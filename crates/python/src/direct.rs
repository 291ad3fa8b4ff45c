//! Direct servers and clients, for `oarlock.direct`.

use std::path::PathBuf;
use std::time::Duration;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use oarlock::direct::{Client, Definition, Membership, Pulled, Server, Values};
use oarlock::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::blocking::{blocking, is_interrupted};
use crate::unforked::Unforked;

type Flat<'py, T> = PyReadonlyArray1<'py, T>;
/// A table's name, keys, shows and values.
type Given<'py> = (String, Option<Flat<'py, u64>>, Option<Flat<'py, u32>>, Flat<'py, f32>);
type Answer<'py> =
    (Bound<'py, PyArray1<u64>>, Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<f32>>);

#[pyclass(frozen)]
pub struct DirectServer {
    server: Unforked<Server>,
    #[pyo3(get)]
    port: u16,
}

#[pyclass(frozen)]
pub struct DirectClient(Unforked<Client>);

#[pymethods]
impl DirectServer {
    #[new]
    fn new(py: Python, listen: &str, settings: &str) -> PyResult<Self> {
        let server = blocking(py, || Server::start(listen, settings))?;
        Ok(Self {
            port: server.address().map_or(0, |address| address.port()),
            server: Unforked::new(server),
        })
    }

    fn close(&self, py: Python) {
        py.detach(|| self.server.close());
    }
}

#[pymethods]
impl DirectClient {
    #[new]
    fn new(
        py: Python,
        addresses: Vec<String>,
        membership: Option<(u32, u32, u32)>,
        settings: &str,
    ) -> PyResult<Self> {
        let membership =
            membership.map(|(worker, workers, quorum)| Membership { worker, workers, quorum });
        Ok(Self(Unforked::new(blocking(py, || Client::connect(addresses, membership, settings))?)))
    }

    /// A table is sparse if it has a `seed`.
    fn create(
        &self,
        py: Python,
        name: String,
        shape: Vec<u64>,
        seed: Option<u64>,
        settings: String,
        initial: Flat<f32>,
    ) -> PyResult<()> {
        let definition = Definition {
            name,
            is_sparse: seed.is_some(),
            shape,
            seed: seed.unwrap_or(0),
            settings,
        };
        let initial = initial.as_slice()?;
        self.with(py, |client| Ok(client.create(definition, initial)?))
    }

    /// Each one's name, whether it is sparse, and its shape.
    fn tables(&self, py: Python) -> PyResult<Vec<(String, bool, Vec<u64>)>> {
        let tables = self.with(py, |client| Ok(client.definitions()?))?;
        Ok(tables.into_iter().map(|table| (table.name, table.is_sparse, table.shape)).collect())
    }

    fn shape(&self, py: Python, name: &str) -> PyResult<Vec<u64>> {
        self.with(py, |client| Ok(client.definition(name)?.shape))
    }

    fn pull<'py>(
        &self,
        py: Python<'py>,
        wanted: Vec<(String, Option<Flat<u64>>)>,
    ) -> PyResult<Vec<Answer<'py>>> {
        let wanted = wanted.iter().map(|(name, keys)| Ok((name.as_str(), slice(keys)?)));
        let wanted: Vec<_> = wanted.collect::<PyResult<_>>()?;
        let answer = |Pulled { keys, places, values }| {
            (keys.into_pyarray(py), places.into_pyarray(py), values.into_pyarray(py))
        };
        Ok(self.with(py, |client| Ok(client.pull(&wanted)?))?.into_iter().map(answer).collect())
    }

    fn push(&self, py: Python, gradients: Vec<Given>, rate_factor: f32) -> PyResult<bool> {
        let gradients = values_of(&gradients)?;
        self.with(py, |client| Ok(client.push(&gradients, rate_factor)?))
    }

    fn set(&self, py: Python, values: Vec<Given>) -> PyResult<()> {
        let values = values_of(&values)?;
        self.with(py, |client| Ok(client.set(&values)?))
    }

    fn save(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        self.with(py, |client| client.save(&folder))
    }

    fn load(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        self.with(py, |client| client.load(&folder))
    }

    fn updates(&self, py: Python) -> PyResult<u64> {
        self.with(py, |client| Ok(client.updates()))
    }

    fn close(&self, py: Python) {
        py.detach(|| self.0.close());
    }
}

impl DirectClient {
    /// Threads take turns, and each turn has its own deadline.
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Client) -> Result<T> + Send,
    ) -> PyResult<T> {
        blocking(py, || {
            loop {
                if let Some(mut client) = self.0.value.try_lock_for(Duration::from_millis(50)) {
                    return work(
                        client
                            .as_mut()
                            .ok_or_else(|| Error::new(ErrorKind::Usage, "this client is closed"))?,
                    );
                }
                if is_interrupted() {
                    return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
                }
            }
        })
    }
}

fn values_of<'a>(given: &'a [Given]) -> PyResult<Vec<Values<'a>>> {
    let values = |(name, keys, shows, values): &'a Given| {
        Ok(Values { name, keys: slice(keys)?, shows: slice(shows)?, values: values.as_slice()? })
    };
    given.iter().map(values).collect()
}

fn slice<'a, T: numpy::Element>(array: &'a Option<Flat<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}
