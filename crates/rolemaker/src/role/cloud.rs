//! Paddle's cloud role maker: from `PADDLE_*` variables to a [`Role`].

use super::vars::{RoleError, Variable, Vars};
use super::{Role, RoleKind, endpoint, heter};

/// Far above any real job, and low enough that a slip cannot ask for a huge allocation.
pub(super) const MAX_TRAINERS: usize = 10_000;

pub(super) const SERVERS: Variable = Variable {
    name: "PADDLE_PSERVERS_IP_PORT_LIST",
    wanted: "every server's host:port, separated by commas",
};
const TRAINERS: Variable = Variable {
    name: "PADDLE_TRAINER_ENDPOINTS",
    wanted: "every trainer's host:port, separated by commas",
};
const TRAINER_COUNT: Variable =
    Variable { name: "PADDLE_TRAINERS_NUM", wanted: "the number of trainers in the job" };
const KIND: Variable =
    Variable { name: "TRAINING_ROLE", wanted: "TRAINER, PSERVER or HETER_TRAINER" };
const TRAINER_ID: Variable = Variable {
    name: "PADDLE_TRAINER_ID",
    wanted: "this trainer's index, from 0 and below PADDLE_TRAINERS_NUM",
};
const HOST: Variable = Variable { name: "POD_IP", wanted: "this process's address or host name" };
const PORT: Variable = Variable { name: "PADDLE_PORT", wanted: "this process's port" };
const JOB_ID: Variable = Variable { name: "SYS_JOB_ID", wanted: "a name for the job" };
const WITH_GLOO: Variable = Variable { name: "PADDLE_WITH_GLOO", wanted: "0, 1 or 2" };
const STORE_KIND: Variable =
    Variable { name: "PADDLE_GLOO_RENDEZVOUS", wanted: "3 (the HTTP store), or unset it" };
const STORE: Variable = Variable {
    name: "PADDLE_GLOO_HTTP_ENDPOINT",
    wanted: "a host:port on server 0's machine, or unset it",
};

pub(super) fn resolve(vars: Vars) -> Result<Role, RoleError> {
    if !vars.0.contains_key(SERVERS.name) {
        return stand_alone(vars);
    }
    let server_endpoints = vars.distinct_endpoints(SERVERS)?;
    let Some(first_server) = server_endpoints.first() else {
        return Err(vars.invalid(SERVERS, "that lists no server"));
    };
    let trainer_endpoints = vars.endpoints(TRAINERS)?;
    let trainer_count = vars.number(TRAINER_COUNT, 1..=MAX_TRAINERS)?;
    let kind = kind(vars)?;
    let heter = heter::resolve(vars, kind)?;
    let own = own_endpoint(vars)?;
    let index = match kind {
        RoleKind::Trainer => vars.number(TRAINER_ID, 0..=trainer_count - 1)?,
        RoleKind::Server => vars.position_in(SERVERS, &own)?,
        RoleKind::HeterTrainer => trainer_count + vars.position_in(heter::ALL, &own)?,
    };
    Ok(Role {
        kind,
        index,
        is_first_worker: kind == RoleKind::Trainer && index == 0,
        trainer_count,
        server_count: server_endpoints.len(),
        store_endpoint: store_endpoint(vars, first_server),
        server_endpoints,
        trainer_endpoints,
        current_endpoint: Some(own),
        distributed: true,
        heter,
        job_id: vars.optional(JOB_ID).unwrap_or_default().to_owned(),
    })
}

/// A process that was meant for a cluster must not quietly train the whole job alone.
fn stand_alone(vars: Vars) -> Result<Role, RoleError> {
    for (variable, harmless) in [(KIND, None), (TRAINER_COUNT, Some("1")), (TRAINER_ID, Some("0"))]
    {
        if let Some(value) = vars.optional(variable).filter(|&value| Some(value) != harmless) {
            return Err(RoleError::NoServers { variable: variable.name, value: value.to_owned() });
        }
    }
    Ok(Role::stand_alone())
}

fn kind(vars: Vars) -> Result<RoleKind, RoleError> {
    match vars.required(KIND)? {
        "TRAINER" => Ok(RoleKind::Trainer),
        "PSERVER" => Ok(RoleKind::Server),
        "HETER_TRAINER" => Ok(RoleKind::HeterTrainer),
        "COORDINATOR" => Err(vars.invalid(KIND, "federated learning is not supported")),
        _ => Err(vars.invalid(KIND, "there is no such role")),
    }
}

fn own_endpoint(vars: Vars) -> Result<String, RoleError> {
    let port = vars.number(PORT, 1..=u16::MAX.into())?;
    let host = endpoint::parse_host(vars.required(HOST)?)
        .ok_or_else(|| vars.invalid(HOST, "that is not an IP address or a host name"))?;
    Ok(format!("{host}:{port}"))
}

fn store_endpoint(vars: Vars, first_server: &str) -> Result<String, RoleError> {
    let gloo_is_on = vars.optional(WITH_GLOO).is_some() && vars.number(WITH_GLOO, 0..=2)? > 0;
    let problem = match vars.optional(STORE_KIND).filter(|_| gloo_is_on) {
        None | Some("3") => None,
        Some("1") => Some("the HDFS store is not supported"),
        Some("2") => Some("the file-system store is not supported"),
        Some(_) => Some("there is no such store"),
    };
    if let Some(problem) = problem {
        return Err(vars.invalid(STORE_KIND, problem));
    }
    match vars.optional(STORE) {
        Some(text) => endpoint::parse(text).map_err(|problem| vars.invalid(STORE, problem)),
        None => Ok(first_server.to_owned()),
    }
}
