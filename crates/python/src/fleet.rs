//! One process's part in a job, behind `oarlock.fleet` and `oarlock.static.Executor`.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::PyArray1;
use oarlock::fleet::{self, ReduceOp, TrainOptions, World};
use oarlock::host::Publish;
use oarlock::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::blocking::blocking;
use crate::data::{self, Batch, Dataset, Slot};
use crate::errors::{misuse, raise};
use crate::fleet_setup::{Options, Role};
use crate::fleet_training::Training;
use crate::graph::{self, Builder, Var, vars};
use crate::observer::Observer;
use crate::unforked::Unforked;

/// A build of the model, its loss and what to fetch, and then the arguments of [`Observer::new`].
type Observed<'py> = (PyRefMut<'py, Builder>, Var, Vec<Var>, Py<PyAny>, bool);

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(crate::fleet_training::rate_factor, module)?)?;
    module.add_class::<Builder>()?;
    module.add_class::<Var>()?;
    module.add_class::<crate::dim::Dim>()?;
    module.add_class::<graph::Table>()?;
    module.add_class::<Role>()?;
    module.add_class::<Fleet>()?;
    module.add_class::<Step>()?;
    module.add_class::<Batch>()?;
    module.add_class::<Dataset>()?;
    module.add_class::<data::Batches>()
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Step(fleet::Step);

/// The role is copied out, so that asking for it never waits for a call.
#[pyclass(frozen, module = "oarlock._native")]
pub struct Fleet {
    fleet: Unforked<fleet::Fleet>,
    #[pyo3(get)]
    is_worker: bool,
    #[pyo3(get)]
    is_server: bool,
    #[pyo3(get)]
    index: usize,
    #[pyo3(get)]
    worker_num: usize,
    #[pyo3(get)]
    server_num: usize,
    #[pyo3(get)]
    heter_stages: usize,
    #[pyo3(get)]
    heter_stage: Option<usize>,
    #[pyo3(get)]
    worker_endpoints: Vec<String>,
    #[pyo3(get)]
    server_endpoints: Vec<String>,
}

#[pymethods]
impl Fleet {
    #[new]
    fn new(py: Python, role: &Role, output: PathBuf, options: Options) -> PyResult<Self> {
        let (role, options) = (role.0.clone(), options.with_output(output)?);
        let fleet = blocking(py, || fleet::init(role, options))?;
        Ok(Self {
            is_worker: fleet.is_worker(),
            is_server: fleet.is_server(),
            index: fleet.index(),
            worker_num: fleet.worker_num(),
            server_num: fleet.server_num(),
            heter_stages: fleet.heter_stages(),
            heter_stage: fleet.heter_stage(),
            worker_endpoints: fleet.worker_endpoints().to_vec(),
            server_endpoints: fleet.server_endpoints().to_vec(),
            fleet: Unforked::new(fleet),
        })
    }

    fn minimize(&self, net: &mut Builder, loss: Var, training: Training) -> PyResult<()> {
        // Waiting for the lock with the GIL held could deadlock.
        let busy = || misuse("`minimize` was called while the job runs another call");
        let mut fleet = self.fleet.value.try_lock().ok_or_else(busy)?;
        let fleet = fleet.as_mut().ok_or_else(|| misuse(closed()))?;
        training.optimizer(fleet)?.minimize(net.take()?, loss.0).map_err(raise)
    }

    fn set_device(&self, py: Python, device: &str) -> PyResult<()> {
        self.call(py, |fleet| device.parse().map(|place| fleet.set_device(place)))
    }

    fn init_server(&self, py: Python, folder: Option<PathBuf>) -> PyResult<()> {
        self.call(py, |fleet| match folder {
            Some(folder) => fleet.init_server_from(folder),
            None => fleet.init_server(),
        })
    }

    fn run_server(&self, py: Python) -> PyResult<()> {
        self.call(py, fleet::Fleet::run_server)
    }

    fn run_heter_worker(&self, py: Python) -> PyResult<()> {
        self.call(py, fleet::Fleet::run_heter_worker)
    }

    fn init_worker(&self, py: Python) -> PyResult<()> {
        self.call(py, fleet::Fleet::init_worker)
    }

    fn has_worker(&self, py: Python) -> PyResult<bool> {
        self.call(py, |fleet| Ok(fleet.has_worker()))
    }

    fn stop_worker(&self, py: Python) -> PyResult<()> {
        self.call(py, |fleet| fleet.stop_worker().map(drop))
    }

    /// Ends this process's part at once.
    fn close(&self, py: Python) {
        py.detach(|| self.fleet.close());
    }

    /// With a loss, the step trains.
    fn step(
        &self,
        py: Python,
        net: &mut Builder,
        loss: Option<Var>,
        fetch: Vec<Var>,
    ) -> PyResult<Step> {
        let (net, fetch) = (net.take()?, vars(&fetch));
        let step = self.call(py, |fleet| match loss {
            Some(loss) => fleet.training_step(net, loss.0, &fetch),
            None => fleet.inference_step(net, &fetch),
        });
        step.map(Step)
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        step: &Step,
        batch: &mut Batch,
    ) -> PyResult<Vec<Bound<'py, PyArray1<f32>>>> {
        let batch = batch.take()?;
        let fetched = self.call(py, |fleet| fleet.run(&step.0, batch))?;
        Ok(fetched.into_iter().map(|values| PyArray1::from_vec(py, values)).collect())
    }

    #[expect(clippy::too_many_arguments)]
    fn train_epoch(
        &self,
        py: Python,
        dataset: &Dataset,
        batch_size: usize,
        lanes: Option<u32>,
        shuffle: bool,
        epoch: u32,
        observed: Option<Observed>,
    ) -> PyResult<()> {
        let mut options = TrainOptions::default();
        (options.batch_size, options.lanes, options.shuffle) = (Some(batch_size), lanes, shuffle);
        let Some((mut net, loss, fetch, observe, wants_batches)) = observed else {
            return self.call(py, |fleet| fleet.train_epoch(&dataset.0, &options, epoch).map(drop));
        };
        let (model, fetch) = (net.take()?, vars(&fetch));
        let observer = Arc::new(Observer::new(observe, wants_batches));
        let shared = observer.clone();
        let trained = self.call(py, |fleet| {
            let pass = (&dataset.0, &options, epoch);
            let add = move |batch: &dyn Fn() -> _, rows, values| shared.add(batch, rows, values);
            fleet.train_observed(pass, (model, loss.0, &fetch), add).map(drop)
        });
        observer.finish(py).and(trained)
    }

    fn set_rate_factor(&self, py: Python, factor: f32) -> PyResult<()> {
        self.call(py, |fleet| fleet.set_rate_factor(factor))
    }

    fn export(
        &self,
        py: Python,
        net: &mut Builder,
        slots: Vec<Slot>,
        folder: PathBuf,
    ) -> PyResult<()> {
        let (net, format) = (net.take()?, data::format(&slots)?);
        self.call(py, |fleet| fleet.export(net, &format, folder))
    }

    fn publish(
        &self,
        py: Python,
        model: Option<(PyRefMut<Builder>, Vec<Slot>)>,
        folder: PathBuf,
        is_delta: bool,
    ) -> PyResult<()> {
        let (net, format) = match model {
            Some((mut net, slots)) => (Some(net.take()?), Some(data::format(&slots)?)),
            None => (None, None),
        };
        let what = if is_delta { Publish::Delta } else { Publish::Base };
        self.call(py, |fleet| fleet.publish(net.zip(format.as_ref()), &folder, what))
    }

    fn save_checkpoint(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        self.call(py, |fleet| fleet.save_checkpoint(folder))
    }

    fn load(&self, py: Python, folder: PathBuf, only: Option<Vec<String>>) -> PyResult<()> {
        let only = only.as_ref().map(|names| Vec::from_iter(names.iter().map(String::as_str)));
        self.call(py, |fleet| fleet.load(folder, only.as_deref()))
    }

    fn shrink(&self, py: Python) -> PyResult<()> {
        self.call(py, |fleet| fleet.shrink())
    }

    fn clear(&self, py: Python) -> PyResult<()> {
        self.call(py, |fleet| fleet.clear())
    }

    /// Which of `count` files are this worker's.
    fn file_shard(&self, py: Python, count: usize) -> PyResult<Vec<usize>> {
        self.call(py, |fleet| Ok(fleet.get_file_shard(&Vec::from_iter(0..count))?.to_vec()))
    }

    fn barrier(&self, py: Python, comm_world: &str) -> PyResult<()> {
        let world = world(comm_world)?;
        self.call(py, |fleet| fleet.barrier(world))
    }

    fn all_reduce(
        &self,
        py: Python,
        values: Vec<f64>,
        mode: &str,
        comm_world: &str,
    ) -> PyResult<Vec<f64>> {
        let op = match mode {
            "sum" => ReduceOp::Sum,
            "max" => ReduceOp::Max,
            "min" => ReduceOp::Min,
            _ => return Err(misuse(format!("`mode` is `{mode}`; use sum, max or min"))),
        };
        let world = world(comm_world)?;
        self.call(py, |fleet| fleet.all_reduce(&values, op, world))
    }

    fn all_gather(&self, py: Python, value: f64, comm_world: &str) -> PyResult<Vec<f64>> {
        let world = world(comm_world)?;
        self.call(py, |fleet| fleet.all_gather(value, world))
    }
}

impl Fleet {
    fn call<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut fleet::Fleet) -> oarlock::Result<T> + Send,
    ) -> PyResult<T> {
        if self.fleet.is_inherited() {
            return Err(misuse("a job does not survive a fork; make this call in its own process"));
        }
        blocking(py, || call(self.fleet.value.lock().as_mut().ok_or_else(closed)?))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Usage, "the job has ended in this process")
}

fn world(name: &str) -> PyResult<World> {
    match name {
        "worker" => Ok(World::Worker),
        "server" => Ok(World::Server),
        "all" => Ok(World::All),
        _ => Err(misuse(format!("`comm_world` is `{name}`; use worker, server or all"))),
    }
}
