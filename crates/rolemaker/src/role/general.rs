//! pslib's general role maker, which counts the trainers' endpoints and takes an index on trust.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::meeting::{Meeting, REAL_BARRIER, Store};
use super::names::{self, HOST, PORT, SERVERS, TRAINER_COUNT, TRAINERS};
use super::vars::{RoleError, Variable, Vars};
use super::{Maker, Role, RoleKind, cloud, heter};
use crate::{Group, endpoint};

const KIND: Variable = Variable { wanted: "TRAINER or PSERVER", ..names::KIND };
const TRAINER_ID: Variable = Variable {
    wanted: "this trainer's position in PADDLE_TRAINER_ENDPOINTS, from 0",
    ..names::TRAINER_ID
};
const SERVER_ID: Variable = Variable {
    name: "PADDLE_PSERVER_ID",
    wanted: "this server's position in PADDLE_PSERVERS_IP_PORT_LIST, from 0",
};
const HTTP_STORE: Variable =
    Variable { name: "`http_ip_port`", wanted: "a host:port on trainer 0's machine" };
const FOLDER: Variable = Variable { name: "`path`", wanted: "a folder that every process sees" };

/// The arguments of pslib's `GeneralRoleMaker`. Without a store here, the `PADDLE_GLOO_*`
/// variables choose one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GeneralOptions {
    /// The `host:port` at which trainer 0 hosts an HTTP store. It takes priority over `path`.
    pub http_ip_port: Option<String>,
    /// A folder that every process sees, to serve as the store.
    pub path: Option<PathBuf>,
    /// Limits the start-up barrier, as the job's recovery timeout also does. Default: an hour.
    pub init_timeout: Duration,
    /// Limits each barrier, all-gather and all-reduce. Default: 9,999,999 seconds.
    pub run_timeout: Duration,
}

impl Default for GeneralOptions {
    fn default() -> Self {
        Self {
            http_ip_port: None,
            path: None,
            init_timeout: Duration::from_secs(3600),
            run_timeout: Duration::from_secs(9_999_999),
        }
    }
}

/// What `oarlock role` prints of a general role's collectives.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Memberships {
    hosts_kv_server: bool,
    groups: Vec<Membership>,
}

#[derive(Clone, Debug, Serialize)]
struct Membership {
    group: &'static str,
    rank: usize,
    size: usize,
    store: String,
    init_timeout_s: u64,
    run_timeout_s: u64,
}

/// Whether the variables are pslib's: one that only it reads is set, or one that only the cloud
/// maker needs is not.
pub(super) fn fits(vars: Vars) -> bool {
    let is_set = |variable| vars.optional(variable).is_some();
    let is_possible = is_set(SERVERS) && is_set(TRAINERS) && !heter::is_mentioned(vars);
    let suits_cloud =
        is_set(TRAINER_COUNT) && (cloud::is_from_operator(vars) || (is_set(HOST) && is_set(PORT)));
    is_possible && (is_set(SERVER_ID) || is_set(REAL_BARRIER) || !suits_cloud)
}

pub(super) fn resolve(vars: Vars, options: &GeneralOptions) -> Result<Role, RoleError> {
    let servers = vars.some_endpoints(SERVERS)?;
    let kind = match vars.required(KIND)? {
        "TRAINER" => RoleKind::Trainer,
        "PSERVER" => RoleKind::Server,
        _ => return Err(vars.invalid(KIND, "the general role maker has no such role")),
    };
    let trainers = vars.endpoints(TRAINERS)?;
    if trainers.is_empty() {
        return Err(TRAINERS.missing());
    }
    heter::refuse(vars)?;
    let index = match kind {
        RoleKind::Server => match vars.optional_number(SERVER_ID, 0..=servers.len() - 1)? {
            Some(index) => index,
            None if vars.optional(HOST).is_none() => return Err(SERVER_ID.missing()),
            None => vars.position_in(SERVERS, &cloud::own_endpoint(vars)?)?,
        },
        _ => vars.number(TRAINER_ID, 0..=trainers.len() - 1)?,
    };
    let mut meeting = Meeting::read(vars, &servers[0])?;
    meeting.store = Ok(chosen_store(options)?.map_or(meeting.store, Ok)?);
    meeting.init_timeout = Some(options.init_timeout);
    meeting.run_timeout = Some(options.run_timeout);
    let mut role = Role::listed(kind, index, servers, trainers.len(), trainers, meeting);
    role.maker = Maker::General(memberships(&role, options)?);
    Ok(role)
}

fn chosen_store(options: &GeneralOptions) -> Result<Option<Store>, RoleError> {
    if let Some(text) = options.http_ip_port.as_deref().filter(|text| !text.is_empty()) {
        let endpoint = endpoint::parse(text).map_err(|why| HTTP_STORE.invalid(text, why))?;
        return Ok(Some(Store::Http { endpoint, host: RoleKind::Trainer }));
    }
    let path = options.path.clone().filter(|path| !path.as_os_str().is_empty());
    path.map(|path| Store::folder(path, FOLDER)).transpose()
}

fn memberships(role: &Role, options: &GeneralOptions) -> Result<Memberships, RoleError> {
    let store = role.store()?;
    let own_group = if role.kind == RoleKind::Server { Group::Server } else { Group::Worker };
    let groups = [own_group, Group::All].into_iter().filter(|_| !role.has_mock_barrier());
    let groups = groups.map(|group| Membership {
        group: group.pslib_name(),
        rank: group.rank(role).unwrap_or_default(),
        size: group.size(role),
        store: match store {
            Store::Http { endpoint, .. } => format!("http://{endpoint}"),
            Store::Folder(root) => format!("dir:{}", root.join(group.pslib_name()).display()),
        },
        init_timeout_s: options.init_timeout.as_secs(),
        run_timeout_s: options.run_timeout.as_secs(),
    });
    Ok(Memberships { hosts_kv_server: role.hosted_store().is_some(), groups: groups.collect() })
}
