//! The cluster's members, their ports, and the variables that tell each one who it is.

use std::fmt;
use std::path::Path;
use std::process::Command;

use crate::error::Cause;
use crate::ports::{HOST, Ports};

pub(crate) const MAX_PER_ROLE: usize = 1024;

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

/// One process of the cluster, by role and index. Servers sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Member {
    Server(usize),
    Trainer(usize),
}

pub(crate) struct Layout {
    servers: Ports,
    trainers: Ports,
    store: Ports,
}

impl Layout {
    pub fn new(servers: usize, trainers: usize) -> Result<Layout, Cause> {
        for (flag, count) in [("--server-num", servers), ("--trainer-num", trainers)] {
            if !(1..=MAX_PER_ROLE).contains(&count) {
                return Err(Cause::Count { flag, count });
            }
        }
        let claim = |count| Ports::claim(count).map_err(Cause::system("find free ports"));
        Ok(Layout { servers: claim(servers)?, trainers: claim(trainers)?, store: claim(1)? })
    }

    /// Servers come first, since trainers wait for them.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        let servers = (0..self.servers.numbers.len()).map(Member::Server);
        servers.chain((0..self.trainers.numbers.len()).map(Member::Trainer))
    }

    /// Sets the variables that Paddle's launcher would.
    pub fn set_variables(&self, command: &mut Command, member: Member, log_dir: &Path) {
        for name in STALE_VARIABLES {
            command.env_remove(name);
        }
        let (role, port) = match member {
            Member::Server(index) => ("PSERVER", self.servers.numbers[index]),
            Member::Trainer(index) => {
                command.env("PADDLE_TRAINER_ID", index.to_string());
                ("TRAINER", self.trainers.numbers[index])
            }
        };
        command
            .env("TRAINING_ROLE", role)
            .env("PADDLE_ROLE", role)
            .env("POD_IP", HOST.to_string())
            .env("PADDLE_PORT", port.to_string())
            .env("PADDLE_PSERVERS_IP_PORT_LIST", endpoints(&self.servers))
            .env("PADDLE_TRAINER_ENDPOINTS", endpoints(&self.trainers))
            .env("PADDLE_TRAINERS_NUM", self.trainers.numbers.len().to_string())
            .env("PADDLE_WITH_GLOO", "1")
            .env("PADDLE_GLOO_RENDEZVOUS", "3")
            .env("PADDLE_GLOO_HTTP_ENDPOINT", endpoints(&self.store))
            .env("PADDLE_GLOO_FS_PATH", log_dir.join("gloo"))
            .env("PADDLE_LOG_DIR", log_dir);
    }
}

fn endpoints(ports: &Ports) -> String {
    ports.numbers.iter().map(|port| format!("{HOST}:{port}")).collect::<Vec<_>>().join(",")
}

impl Member {
    pub fn is_server(self) -> bool {
        matches!(self, Member::Server(_))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Member::Server(index) => write!(f, "server {index}"),
            Member::Trainer(index) => write!(f, "trainer {index}"),
        }
    }
}
