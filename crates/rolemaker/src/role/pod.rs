//! The variables of Kubeflow's PaddleJob, which name a master and leave the rest to be exchanged.

use super::names::{self, HOST, MASTER, MAX_TRAINERS, NODES, SERVERS};
use super::vars::{RoleError, Variable, Vars};
use super::{Environment, Role, cloud, meeting};
use crate::{PeerExchange, Roster, endpoint};

const RANK: Variable =
    Variable { name: "PADDLE_RANK", wanted: "this node's position from 0, or -1 for any" };
const JOB_ID: Variable = Variable { name: "PADDLE_JOB_ID", wanted: "a name for the job" };
const ONE_PROCESS: &str = "1 in just one of PADDLE_SERVER_NUM and PADDLE_TRAINER_NUM, or start \
                           several processes with `oarlock launch`";
const SERVER_COUNT: Variable = Variable { name: "PADDLE_SERVER_NUM", wanted: ONE_PROCESS };
const TRAINER_COUNT: Variable = Variable { name: "PADDLE_TRAINER_NUM", wanted: ONE_PROCESS };

impl PeerExchange {
    /// The exchange of a process whose role maker said [`RoleError::NeedsPeers`].
    pub fn from_vars(environment: &Environment) -> Result<PeerExchange, RoleError> {
        let vars = Vars(environment);
        let nodes = vars.number(NODES, 2..=MAX_TRAINERS)?;
        let servers = vars.optional_number(SERVER_COUNT, 0..=1)?.unwrap_or(0);
        let trainers = vars.optional_number(TRAINER_COUNT, 0..=1)?.unwrap_or(0);
        if servers + trainers != 1 {
            return Err(vars.invalid(TRAINER_COUNT, "a process plays exactly one role"));
        }
        let has_rank = vars.optional(RANK).is_some_and(|rank| rank != "-1");
        Ok(PeerExchange {
            master: vars.endpoint(MASTER)?.ok_or(MASTER.missing())?,
            job_id: vars.optional(JOB_ID).unwrap_or(PeerExchange::DEFAULT_JOB_ID).to_owned(),
            nodes,
            rank: has_rank.then(|| vars.number(RANK, 0..=nodes - 1)).transpose()?,
            host: vars.optional(HOST).map(|_| cloud::own_host(vars)).transpose()?,
            servers,
            trainers,
        })
    }
}

impl Roster {
    /// The role of a node that is one process. `environment` supplies all but the cluster's layout.
    pub fn role(&self, environment: &Environment) -> Result<Role, RoleError> {
        let (kind, own) = match self.own_servers.clone().next() {
            Some(index) => ("PSERVER", &self.servers[index]),
            None => ("TRAINER", &self.trainers[self.own_trainers.start]),
        };
        let (host, port) = own.rsplit_once(':').unwrap_or_default();
        let layout = [
            (SERVERS, self.servers.join(",")),
            (names::TRAINERS, self.trainers.join(",")),
            (names::TRAINER_COUNT, self.trainers.len().to_string()),
            (names::KIND, kind.to_owned()),
            (names::TRAINER_ID, self.own_trainers.start.to_string()),
            (HOST, host.to_owned()),
            (names::PORT, port.to_owned()),
        ];
        let mut environment = environment.clone();
        environment.extend(layout.map(|(variable, value)| (variable.name.to_owned(), value)));
        if let Some(port) = self.store_port {
            let store = endpoint::with_port(&self.servers[0], port);
            environment.insert(meeting::ENDPOINT.name.to_owned(), store);
        }
        cloud::resolve(Vars(&environment))
    }
}
