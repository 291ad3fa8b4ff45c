//! A role that the program states itself.

use super::meeting::{Meeting, Store};
use super::names::MAX_TRAINERS;
use super::vars::{RoleError, Variable, Vars};
use super::{Environment, Role, RoleKind};

const ID: Variable =
    Variable { name: "`current_id`", wanted: "this process's index within its role, from 0" };
const SERVERS: Variable =
    Variable { name: "`server_endpoints`", wanted: "every server's host:port" };
const WORKERS: Variable = Variable {
    name: "`worker_endpoints`",
    wanted: "every worker's host:port, or give `worker_num`",
};
const WORKER_COUNT: Variable =
    Variable { name: "`worker_num`", wanted: "the number of workers, or list `worker_endpoints`" };

/// The arguments of Fleet's `UserDefinedRoleMaker`. Start from [`worker`](Self::worker) or
/// [`server`](Self::server), and fill in the cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UserDefinedRole {
    kind: RoleKind,
    current_id: usize,
    /// Every server's `host:port`, by index.
    pub server_endpoints: Vec<String>,
    /// Every worker's `host:port`, by index. May stay empty if `worker_num` is given.
    pub worker_endpoints: Vec<String>,
    /// How many workers there are. 0 means as many as `worker_endpoints` lists.
    pub worker_num: usize,
}

impl UserDefinedRole {
    /// The worker with this index.
    pub fn worker(current_id: usize) -> Self {
        let (server_endpoints, worker_endpoints) = Default::default();
        let kind = RoleKind::Trainer;
        Self { kind, current_id, server_endpoints, worker_endpoints, worker_num: 0 }
    }

    /// The server with this index.
    pub fn server(current_id: usize) -> Self {
        Self { kind: RoleKind::Server, ..Self::worker(current_id) }
    }
}

/// The arguments pass as variables, and so get the same checks and messages.
pub(super) fn resolve(given: &UserDefinedRole) -> Result<Role, RoleError> {
    let worker_num = Some(given.worker_num).filter(|&count| count > 0);
    let arguments = [
        (ID, given.current_id.to_string()),
        (SERVERS, given.server_endpoints.join(",")),
        (WORKERS, given.worker_endpoints.join(",")),
        (WORKER_COUNT, worker_num.unwrap_or(given.worker_endpoints.len()).to_string()),
    ];
    let arguments: Environment = arguments.map(|(key, value)| (key.name.into(), value)).into();
    let vars = Vars(&arguments);
    let (servers, workers) = (vars.some_endpoints(SERVERS)?, vars.endpoints(WORKERS)?);
    let worker_count = vars.number(WORKER_COUNT, 1..=MAX_TRAINERS)?;
    let peers = if given.kind == RoleKind::Server { servers.len() } else { worker_count };
    let index = vars.number(ID, 0..=peers - 1)?;
    let meeting = Meeting::new(Ok(Store::on_server(&servers[0])));
    Ok(Role::listed(given.kind, index, servers, worker_count, workers, meeting))
}
