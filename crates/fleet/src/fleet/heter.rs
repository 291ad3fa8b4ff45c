//! The heter worker's calls, and the trainer's way to the workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_graph::{Programs, heter_programs};
use oarlock_rolemaker::{Role, RoleKind};
use oarlock_trainer::{HeterWorker, Pipeline, Stage};
use oarlock_wire::grpc;
use oarlock_wire::proto::{Hello, hello};
use oarlock_wire::{Failure, Mailbox, Message, RELEASE};

use super::network::Network;
use super::{Fleet, cores, signals};
use crate::{Error, Result};

/// A welcomed worker's wait is bounded by the link's pings and by the coordinator's own deadlines.
const WELCOMED_WAIT: Duration = Duration::from_secs(60);
/// How long a worker that looks for the coordinator waits for each server.
const NEXT_SERVER: Duration = Duration::from_secs(2);

pub(super) fn check(role: &Role) -> Result<()> {
    match role.heter_device().filter(|device| device.starts_with("xpu")) {
        Some(device) => Err(Error::usage(format!(
            "HETER_DEVICE_TYPE asks for {device}, but Oarlock computes on CPUs and GPUs only; set it to cpu or gpu"
        ))),
        None => Ok(()),
    }
}

impl Fleet {
    /// Whether this process runs dense ops for the trainers, and should call `run_heter_worker`.
    pub fn is_heter_worker(&self) -> bool {
        self.role.kind() == RoleKind::HeterTrainer
    }

    /// How many stages of heter workers the job has. A server is not told, and gives 0.
    pub fn heter_stages(&self) -> usize {
        self.role.heter_stages().len()
    }

    /// A heter worker's own stage, counted from 1.
    pub fn heter_stage(&self) -> Option<usize> {
        let endpoint = self.role.current_endpoint().filter(|_| self.is_heter_worker())?;
        let is_own = |stage: &Vec<String>| stage.iter().any(|listed| listed == endpoint);
        Some(self.role.heter_stages().iter().position(is_own)? + 1)
    }

    /// Runs this stage's part of the trainers' batches until the job ends.
    pub fn run_heter_worker(&mut self) -> Result<()> {
        let misuse = || Error::usage("call `run_heter_worker` only if `is_heter_worker`");
        let network = self.network.clone().filter(|_| self.is_heter_worker()).ok_or_else(misuse)?;
        let endpoint = self.role.current_endpoint().ok_or_else(misuse)?.to_owned();
        let stage = self.heter_stage().ok_or_else(|| {
            Error::usage(format!(
                "PADDLE_STAGE_TRAINERS_NUM leaves {endpoint} of PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST in no stage; make the two agree"
            ))
        })?;
        let device = self.training_device()?;
        self.settle_mode()?;
        let threads =
            self.options.threads.unwrap_or((cores() / self.role.local_processes()).max(1));
        let worker = Arc::new(HeterWorker::start(self.stage_program(stage)?, &device, threads)?);
        let listener = network.listen_for_links(&endpoint)?;
        // Only once the coordinator knows of this worker, or the job could end without telling it.
        self.follow_job(&network, || {
            network.handle.spawn(grpc::serve(listener, worker, None, network.timeout));
        })?;
        self.monitor.finished();
        Ok(())
    }

    /// `None` for a job without heter workers.
    pub(super) fn pipeline(&self) -> Result<Option<Pipeline>> {
        let Some(network) = self.network.as_ref().filter(|_| self.role.is_heter_job()) else {
            return Ok(None);
        };
        let stage = |(number, endpoints): (usize, Vec<String>)| {
            let dialer = network.dialer_to(endpoints.clone());
            Ok(Stage::new(endpoints, dialer, &self.stage_program(number)?.main))
        };
        let stages = (1..).zip(self.role.heter_stages()).map(stage).collect::<Result<_>>()?;
        Ok(Some(Pipeline {
            stages,
            trainer: self.index(),
            recovery_timeout: self.options.recovery_timeout,
        }))
    }

    fn stage_program(&self, stage: usize) -> Result<Programs> {
        let (program, stages) = (self.program()?, self.heter_stages());
        Ok(heter_programs(&program.origin, program.layout, stages, stage)?.programs)
    }

    /// Keeps a link to the coordinator, wherever that is, to hear how the job ends.
    fn follow_job(&self, network: &Network, on_welcome: impl FnOnce()) -> Result<()> {
        let hello = Hello {
            release: RELEASE.into(),
            kind: hello::Kind::Heter.into(),
            index: (self.index() - self.worker_num()) as u32,
            servers: self.first_servers as u32,
            program: self.program()?.agreement(),
            incarnation: self.incarnation,
            ..Hello::default()
        };
        let (mut mailbox, mut on_welcome) = (Mailbox::default(), Some(on_welcome));
        let (mut addresses, patience) = (self.addresses(), self.options.recovery_timeout);
        let (mut deadline, mut server, mut last) = (Some(Instant::now() + patience), 0, 0);
        loop {
            let dialer = network.dialer_to(addresses.clone());
            let (link, _outbox) = mailbox.dial(&*dialer, server, Message::Hello(hello.clone()));
            let next_at = Instant::now() + if addresses.len() > 1 { NEXT_SERVER } else { patience };
            let reason = loop {
                let until = deadline.map_or(Instant::now() + WELCOMED_WAIT, |it| it.min(next_at));
                match signals::next_mail(&mailbox, until)? {
                    Some((number, _)) if number != link => {}
                    Some((_, Ok(Message::Welcome(welcome)))) => {
                        let new =
                            welcome.addresses.into_values().filter(|it| !addresses.contains(it));
                        addresses.extend(Vec::from_iter(new));
                        if welcome.rank.is_none() {
                            std::thread::sleep(NEXT_SERVER / 20);
                            break String::new();
                        }
                        (deadline, last) = (None, welcome.server);
                        on_welcome.take().into_iter().for_each(|serve| serve());
                    }
                    Some((_, Ok(Message::Release(_)))) => return Ok(()),
                    Some((_, Ok(Message::Failure(failure)))) => return Err(failure.into()),
                    Some((_, Err(reason))) => break reason,
                    None if deadline.is_some() => break String::new(),
                    _ => {}
                }
            };
            match deadline {
                Some(deadline) if Instant::now() >= deadline => {
                    return Err(Failure::unanswered(format_args!("server {last}"), patience).into());
                }
                Some(_) => server = (server + 1) % addresses.len(),
                None => {
                    tracing::warn!("lost server {last}: {reason}; waiting for it to come back");
                    deadline = Some(Instant::now() + patience);
                }
            }
        }
    }
}
