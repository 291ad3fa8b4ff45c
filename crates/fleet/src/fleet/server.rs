//! The server's calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oarlock_coordinator::CheckpointPolicy;
use oarlock_graph::{Mode, server_programs};
use oarlock_pserver::{JobConfig, Node, Server, ServerHandle};
use oarlock_wire::Failure;
use xxhash_rust::xxh3::xxh3_64;

use super::auto::memory_limit;
use super::network::{Network, warn_of};
use super::{Fleet, OnlineOptions, cores, monitor, signals};
use crate::{Error, Place, Result};

const POLL: Duration = Duration::from_millis(20);

impl Fleet {
    /// Builds this server's tables from its rewritten program, and starts listening.
    pub fn init_server(&mut self) -> Result<()> {
        let Some(network) =
            self.network.clone().filter(|_| self.is_server() && self.server.is_none())
        else {
            return Err(Error::usage("call `init_server` once, and only if `is_server`"));
        };
        self.settle_mode()?;
        let listener = network.bind()?;
        let server = self.start_server(self.index())?;
        network.serve(listener, &server);
        let (decides, gathered) = (self.index() == 0, server.clone());
        let barrier = network.gather(move |outcome| match decides {
            true => gathered.gathered(outcome),
            // One that joins a running job is no part of the barrier.
            false if gathered.is_started() => {}
            false => warn_of(outcome),
        })?;
        self.monitor.cancel_once_started(barrier, move || server.is_started());
        Ok(())
    }

    /// [`init_server`](Self::init_server), with `folder` as
    /// [`FleetOptions::init_from`](super::FleetOptions::init_from). Every server must name the same.
    pub fn init_server_from(&mut self, folder: impl Into<PathBuf>) -> Result<()> {
        self.options.init_from = Some(folder.into());
        self.options.check()?;
        self.init_server()
    }

    /// Serves until the workers have stopped. On SIGINT or SIGTERM it hands its shards to the other
    /// servers, or else has a checkpoint written, and returns an error of kind [`Interrupted`](crate::ErrorKind::Interrupted).
    pub fn run_server(&mut self) -> Result<()> {
        let is_server = self.is_server();
        let server = self.server.take_if(|_| is_server);
        let server = server.ok_or_else(|| Error::usage("call `init_server` first"))?;
        while !server.has_ended() {
            if signals::host_interrupts() {
                monitor::terminate(&server.handle());
                break;
            }
            std::thread::sleep(POLL);
        }
        let (handle, outcome) = (server.handle(), server.wait());
        if handle.is_drained() {
            self.monitor.drained();
        }
        outcome?;
        self.monitor.finished();
        Ok(())
    }

    pub(super) fn start_server(&mut self, index: usize) -> Result<ServerHandle> {
        let (program, options) = (self.program()?, &self.options);
        let launch = std::env::var("OARLOCK_RUN_ID").ok().filter(|id| !id.is_empty());
        let launch = launch.map(|id| id.parse().unwrap_or_else(|_| xxh3_64(id.as_bytes())));
        // A stand-alone job inside a cluster's process is no part of that cluster's run.
        let is_named = self.is_server() || std::env::var_os("TRAINING_ROLE").is_none();
        let publishing = options.online.as_ref().map(OnlineOptions::publishing);
        let (origin, layout) = (program.origin.clone(), program.layout);
        let programs = move |share| server_programs(&origin, layout, share).map_err(Failure::usage);
        let config = JobConfig {
            index,
            addresses: self.addresses(),
            shares: self.first_servers,
            programs: Arc::new(move |share| Ok(programs(share)?.programs)),
            replicas: options.replicas,
            parameters: program.parameters(),
            agreement: program.agreement(),
            output: options.output.clone(),
            fresh: options.fresh,
            run: launch.filter(|&id| id != 0 && is_named).unwrap_or(self.incarnation),
            incarnation: self.incarnation,
            timeout: self.network.as_ref().map(|_| options.timeout),
            recovery_timeout: options.recovery_timeout,
            checkpoints: CheckpointPolicy {
                every_steps: options.checkpoint_every_steps,
                every: options.checkpoint_every,
                keep: options.keep_checkpoints,
                keep_days: options.online.as_ref().map_or(0, |online| online.keep_days),
            },
            publishing: publishing.transpose()?.unwrap_or_default(),
            data_rules: oarlock_coordinator::data_rules(
                (!options.fresh).then_some(&options.output),
                options.init_from.as_deref(),
            ),
            memory: options.memory(),
            // The rest is for messages and checkpoints. A server that drains to one on the same
            // machine frees as much as it takes.
            room: memory_limit(Path::new("/")).map(|bytes| bytes / 4 * 3),
            init_from: options.init_from.clone(),
            dense_rule: program.training.rules().0.name().into(),
            untrained: program.untrained(),
        };
        let server =
            Server::start(Node::for_job(&config)?, self.network.as_deref().map(Network::dialer))?;
        let handle = self.server.insert(server).handle();
        self.exposure.parts.server.get_or_init(|| handle.clone());
        self.monitor.watch_server(handle.clone())?;
        Ok(handle)
    }

    /// A stand-alone run's one server has an empty one.
    pub(super) fn addresses(&self) -> Vec<String> {
        let mut addresses = self.role.server_endpoints().to_vec();
        addresses.resize(self.server_num(), String::new());
        addresses
    }

    /// In sync, trainers on this machine wait while a server works, so it may use their cores.
    pub(super) fn server_threads(&self, mode: Mode) -> usize {
        let sharers = match (mode, self.role.is_distributed()) {
            (Mode::Sync, _) => self.role.local_servers(),
            (_, true) => self.role.local_processes(),
            // The compute threads do far more than the server, unless a GPU works for them.
            (_, false) if self.options.device == Place::Cpu => 4,
            (_, false) => 2,
        };
        self.options.server_threads.unwrap_or((cores() / sharers.max(1)).max(1))
    }
}
