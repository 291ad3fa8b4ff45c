//! A process's part in a job. The `oarlock` crate lists and introduces what is public of it.

mod auto;
mod calibration;
mod device;
#[doc(hidden)]
pub mod exposure;
mod heter;
mod items;
pub mod metrics;
mod monitor;
mod network;
mod online;
mod optimizer;
mod options;
mod program;
mod requests;
mod resize;
mod resume;
mod role;
mod server;
mod step;
mod tables;
mod tuning;
mod util;
mod validation;
mod weights;
mod worker;

use std::sync::Arc;

pub use network::{NetworkThreads, warn_if_open};
pub use oarlock_compute::Precision;
pub use oarlock_graph::DistributedStrategy;
use oarlock_pserver::Server;
pub use oarlock_rolemaker::{GeneralOptions, Group as World, ReduceOp, UserDefinedRole};
use oarlock_rolemaker::{Role, RoleKind, Roster};
pub use oarlock_storage::saved::Compact;
use oarlock_trainer::Trainer;
pub use online::Stream;
pub use optimizer::DistributedOptimizer;
pub use options::check;
pub use options::{
    FleetOptions, Late, OnlineOptions, TlsFiles, TopicOptions, TrainOptions, WhenFull,
};
pub use program::Distributed;
#[doc(hidden)]
pub use program::fingerprint;
pub use requests::Course;
pub use resize::resize;
pub use resume::Settings;
pub use role::RoleMaker;
pub use step::Step;
pub use validation::Validation;
pub use weights::{Publish, text_of};

use self::exposure::Exposure;
use self::monitor::Monitor;
use self::network::Network;
use self::tuning::Tuning;
use crate::{Error, Result, signals};

/// One process's part in a job. Dropping a worker before `stop_worker` fails the job.
pub struct Fleet {
    role: Role,
    options: FleetOptions,
    tuning: Tuning,
    incarnation: u64,
    /// How many servers the job began with. Its programs share the dense weights out among so many.
    first_servers: usize,
    program: Option<Distributed>,
    trainer: Option<Trainer>,
    rate_factor: Option<f32>,
    /// By output, from the calibration of the present weights.
    logit_shifts: std::collections::BTreeMap<String, f64>,
    /// How many calls this worker has made of the servers.
    calls: u64,
    server: Option<Server>,
    monitor: Monitor,
    exposure: Exposure,
    /// `None` when stand-alone.
    network: Option<Arc<Network>>,
    /// Tells restarted peers their places, in a job that found its roles by a peer exchange.
    _roster: Option<Roster>,
}

/// Takes up a role. Contacts no other process of the job yet, unless the variables name only a
/// master, as Kubeflow's do: then it waits for all its peers, to learn the role.
pub fn init(role: RoleMaker, options: FleetOptions) -> Result<Fleet> {
    options.check()?;
    let is_interrupted = signals::host_interrupts;
    oarlock_storage::store::Patience { limit: options.recovery_timeout, is_interrupted }.set();
    let tuning = Tuning::read(&oarlock_rolemaker::environment())?;
    let (role, _roster) = role.resolve(options.recovery_timeout)?;
    heter::check(&role)?;
    let first_servers = role::first_servers(&role)?;
    if options.replicas > role.server_endpoints().len() && options.replicas > 1 && role.index() == 0
    {
        tracing::warn!("`cluster.replicas` has no effect until the job has two servers");
    }
    let exposure = Exposure::start(&role, &options)?;
    let network =
        role.is_distributed().then(|| Network::new(&role, &options).map(Arc::new)).transpose()?;
    let (incarnation, monitor) = (incarnation()?, Monitor::start(role.kind(), options.timeout)?);
    Ok(Fleet {
        role,
        options,
        tuning,
        incarnation,
        first_servers,
        program: None,
        trainer: None,
        rate_factor: None,
        logit_shifts: Default::default(),
        calls: 0,
        server: None,
        monitor,
        exposure,
        network,
        _roster,
    })
}

impl Fleet {
    /// Whether this process holds parameters, and should call `init_server` and `run_server`.
    pub fn is_server(&self) -> bool {
        self.role.kind() == RoleKind::Server
    }

    /// Whether this process trains.
    pub fn is_worker(&self) -> bool {
        self.role.kind() == RoleKind::Trainer
    }

    /// Whether this is worker 0.
    pub fn is_first_worker(&self) -> bool {
        self.is_worker() && self.role.index() == 0
    }

    /// This process's position among those of its role.
    pub fn index(&self) -> usize {
        self.role.index()
    }

    /// Paddle's name for [`index`](Self::index), whatever the role.
    pub fn worker_index(&self) -> usize {
        self.index()
    }

    /// Paddle's other name for [`index`](Self::index), whatever the role.
    pub fn server_index(&self) -> usize {
        self.index()
    }

    /// The workers' `host:port`, if the role maker was given them.
    pub fn worker_endpoints(&self) -> &[String] {
        self.role.trainer_endpoints()
    }

    /// The servers' `host:port`, by index. Empty when stand-alone.
    pub fn server_endpoints(&self) -> &[String] {
        self.role.server_endpoints()
    }

    /// How many workers the job started with.
    pub fn worker_num(&self) -> usize {
        self.role.trainer_count()
    }

    /// How many servers this process was told of: 1 when stand-alone.
    pub fn server_num(&self) -> usize {
        self.role.server_endpoints().len().max(1)
    }

    #[doc(hidden)]
    pub fn threads(&self) -> usize {
        let share = (cores() / self.role.local_trainers()).max(1);
        self.options.threads.or(self.tuning.threads).unwrap_or(share)
    }

    /// Ends the job with `error`, so that every process shows it, and gives the first cause.
    #[doc(hidden)]
    pub fn fail(&mut self, error: Error) -> Error {
        if signals::host_interrupts() {
            return self.leave(error);
        }
        if let Some(mut trainer) = self.trainer.take() {
            trainer.fail(error.to_failure());
        }
        match self.server.take() {
            // A stand-alone trainer sees only that its server has gone.
            Some(server) if self.is_worker() => server.wait().err().map_or(error, Error::from),
            Some(server) => {
                server.handle().abandon();
                error
            }
            None => error,
        }
    }

    /// Goes as a process that got a signal does: a server after a checkpoint, and a trainer
    /// without ending the job.
    fn leave(&mut self, error: Error) -> Error {
        let _trainer = self.trainer.take();
        let Some(server) = self.server.take() else { return error };
        monitor::terminate(&server.handle());
        server.wait().err().map_or(error, Error::from)
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.fail(Error::other("its program ended without calling `stop_worker`; see its log"));
    }
}

/// Names this process: the millisecond of its start, above random bits. Never 0.
#[doc(hidden)]
pub fn incarnation() -> Result<u64> {
    let millis = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Ok(millis << 20 | getrandom::u64().map_err(Error::other)? >> 44 | 1)
}

#[doc(hidden)]
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
