//! The members' ports, and the variables that tell each one who it is.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use oarlock_rolemaker::{Ports, endpoint};

use crate::Launch;
use crate::error::Cause;
use crate::member::{MAX_PER_ROLE, Member};

pub(crate) const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// How many servers a job began with, for a process that is told of more or fewer.
pub const FIRST_SERVERS_VARIABLE: &str = "OARLOCK_FIRST_SERVERS";

/// Inherited from an outer job, these would contradict the variables set here.
const STALE_VARIABLES: [&str; 15] = [
    "HETER_DEVICE_TYPE",
    "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST",
    "PADDLE_BACKUP_ENV_PATH",
    "PADDLE_COORDINATOR_ENDPOINTS",
    "PADDLE_HETER_ENDPOINTS",
    "PADDLE_MASTER",
    "PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST",
    "PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST",
    "PADDLE_PSERVER_ID",
    "PADDLE_STAGE_TRAINERS_NUM",
    "PADDLE_TRAINERS",
    "PADDLE_TRAINER_ID",
    "PADDLE_TRAINING_ROLE",
    "STAGE_ID",
    "STAGE_NUM",
];

/// Where the processes of one role or stage are.
#[derive(Clone, Debug)]
pub enum Places {
    /// So many, all here, on free loopback ports.
    Free(usize),
    /// At these endpoints, of which there is at least one. `own` has the positions to start here.
    Listed { endpoints: Vec<String>, own: Vec<usize> },
}

/// The KV store's port on server 0's host.
#[derive(Clone, Copy, Debug)]
pub enum StorePort {
    /// A free one if the launcher chooses the servers' ports, and otherwise server 0's own.
    Any,
    /// This one.
    Given(u16),
}

pub(crate) struct Layout {
    servers: Vec<String>,
    /// The trainers, and then each stage of heter workers.
    stages: Vec<Vec<String>>,
    store: String,
    first_servers: usize,
    /// Those that run here. Trainers come last, since they wait for the others.
    members: Vec<Member>,
    reserved: Vec<Ports>,
}

impl Places {
    /// How many there are on all machines.
    pub fn count(&self) -> usize {
        match self {
            Places::Free(count) => *count,
            Places::Listed { endpoints, .. } => endpoints.len(),
        }
    }
}

impl Layout {
    pub fn new(launch: &Launch) -> Result<Layout, Cause> {
        let mut reserved = Vec::new();
        let mut settle = |flag, places: &Places| match *places {
            Places::Listed { ref endpoints, ref own } => Ok((endpoints.clone(), own.clone())),
            Places::Free(count @ 1..=MAX_PER_ROLE) => {
                let ports = Ports::claim(count).map_err(Cause::system("find free ports"))?;
                let endpoints = ports.numbers.iter().map(|port| format!("{HOST}:{port}")).collect();
                reserved.push(ports);
                Ok((endpoints, (0..count).collect()))
            }
            Places::Free(count) => Err(Cause::Count { flag, count }),
        };
        let (servers, own_servers) = settle("--server-num", &launch.servers)?;
        let (trainers, own_trainers) = settle("--trainer-num", &launch.trainers)?;
        let mut members: Vec<_> = own_servers.into_iter().map(Member::Server).collect();
        let mut stages = vec![trainers];
        for places in &launch.heter_stages {
            let (endpoints, own) = settle("--heter-worker-num", places)?;
            let earlier: usize = stages[1..].iter().map(Vec::len).sum();
            members.extend(own.into_iter().map(|at| Member::HeterWorker(earlier + at)));
            stages.push(endpoints);
        }
        members.extend(own_trainers.into_iter().map(Member::Trainer));
        let store = match (launch.store, &launch.servers) {
            (StorePort::Given(port), _) => endpoint::with_port(&servers[0], port),
            (StorePort::Any, Places::Free(_)) => settle("", &Places::Free(1))?.0.remove(0),
            (StorePort::Any, Places::Listed { .. }) => servers[0].clone(),
        };
        Ok(Layout { first_servers: servers.len(), servers, stages, store, members, reserved })
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.members.iter().copied()
    }

    /// Makes these the members, with a free port for each that is new. All must be on this machine.
    pub fn resize(&mut self, members: Vec<Member>) -> Result<(), Cause> {
        let count = |index: fn(&Member) -> Option<usize>| members.iter().filter_map(index).max();
        let servers =
            count(|it| if let Member::Server(index) = it { Some(index + 1) } else { None });
        let trainers =
            count(|it| if let Member::Trainer(index) = it { Some(index + 1) } else { None });
        for (endpoints, count) in [(&mut self.servers, servers), (&mut self.stages[0], trainers)] {
            endpoints.truncate(count.unwrap_or(1));
            let lacking = count.unwrap_or(0).saturating_sub(endpoints.len());
            let ports = Ports::claim(lacking).map_err(Cause::system("find free ports"))?;
            endpoints.extend(ports.numbers.iter().map(|port| format!("{HOST}:{port}")));
            self.reserved.push(ports);
        }
        self.members = members;
        Ok(())
    }

    /// A heter worker's stage, counted from 1.
    pub fn heter_stage(&self, member: Member) -> Option<usize> {
        let Member::HeterWorker(index) = member else { return None };
        self.heter_workers().nth(index).map(|(stage, _)| stage)
    }

    /// Whether no other machine takes part.
    pub fn is_whole_job(&self) -> bool {
        self.members.len() == self.servers.len() + self.stages.iter().map(Vec::len).sum::<usize>()
    }

    /// Sets the variables that Paddle's launcher would.
    pub fn set_variables(&self, command: &mut Command, member: Member, log_dir: &Path) {
        for name in STALE_VARIABLES {
            command.env_remove(name);
        }
        let (role, stage, endpoint) = match member {
            Member::Server(index) => ("PSERVER", None, &self.servers[index]),
            Member::HeterWorker(index) => {
                let (stage, endpoint) = self.heter_workers().nth(index).expect("it is a member");
                ("HETER_TRAINER", Some(stage), endpoint)
            }
            Member::Trainer(index) => {
                command.env("PADDLE_TRAINER_ID", index.to_string());
                ("TRAINER", Some(0), &self.stages[0][index])
            }
        };
        let (host, port) = endpoint.rsplit_once(':').unwrap_or_default();
        // Choosing the file store is left to the user.
        if std::env::var_os("PADDLE_GLOO_RENDEZVOUS").is_none() {
            command
                .env("PADDLE_GLOO_RENDEZVOUS", "3")
                .env("PADDLE_GLOO_FS_PATH", log_dir.join("gloo"));
        }
        command
            .env("TRAINING_ROLE", role)
            .env("PADDLE_ROLE", role)
            .env("POD_IP", host)
            .env("PADDLE_PORT", port)
            .env("PADDLE_PSERVERS_IP_PORT_LIST", self.servers.join(","))
            .env("PADDLE_TRAINER_ENDPOINTS", self.stages[0].join(","))
            .env("PADDLE_TRAINERS_NUM", self.stages[0].len().to_string())
            .env("PADDLE_WITH_GLOO", "1")
            .env("PADDLE_GLOO_HTTP_ENDPOINT", &self.store)
            .env("PADDLE_LOG_DIR", log_dir);
        if self.servers.len() != self.first_servers {
            command.env(FIRST_SERVERS_VARIABLE, self.first_servers.to_string());
        }
        if self.stages.len() > 1 {
            self.set_heter_variables(command, stage);
        }
    }

    fn set_heter_variables(&self, command: &mut Command, stage: Option<usize>) {
        command.env("PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST", self.stages[1..].concat().join(","));
        let Some(stage) = stage else { return };
        let list = |stage: Option<usize>| {
            stage.and_then(|stage| self.stages.get(stage)).map_or(String::new(), |at| at.join(","))
        };
        let sizes: Vec<usize> = self.stages.iter().map(Vec::len).collect();
        command
            .env("PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST", list(stage.checked_sub(1)))
            .env("PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST", list(Some(stage + 1)))
            .env("PADDLE_STAGE_TRAINERS_NUM", format!("{sizes:?}"))
            .env("STAGE_ID", (stage + 1).to_string())
            .env("STAGE_NUM", sizes.len().to_string())
            .env("HETER_DEVICE_TYPE", "cpu");
    }

    /// Each one's position in `stages`, and its endpoint.
    fn heter_workers(&self) -> impl Iterator<Item = (usize, &String)> {
        let stages = self.stages.iter().enumerate().skip(1);
        stages.flat_map(|(stage, endpoints)| endpoints.iter().map(move |at| (stage, at)))
    }
}
