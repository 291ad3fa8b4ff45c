//! Paddle's cloud role maker: from `PADDLE_*` variables to a [`Role`].

use super::meeting::Meeting;
use super::names::{
    HOST, KIND, MASTER, MAX_TRAINERS, NODES, PORT, SERVERS, TRAINER_COUNT, TRAINER_ID, TRAINERS,
};
use super::vars::{RoleError, Variable, Vars};
use super::{Role, RoleKind, heter};
use crate::endpoint;

const OPERATOR_KIND: Variable =
    Variable { name: "PADDLE_TRAINING_ROLE", wanted: "TRAINER, PSERVER or HETER" };
const OPERATOR_ID: Variable =
    Variable { wanted: "this pod's index among those of its role, from 0", ..TRAINER_ID };

pub(super) fn resolve(vars: Vars) -> Result<Role, RoleError> {
    if !vars.0.contains_key(SERVERS.name) {
        return stand_alone(vars);
    }
    let servers = vars.some_endpoints(SERVERS)?;
    let trainers = vars.endpoints(TRAINERS)?;
    let trainer_count = vars.number(TRAINER_COUNT, 1..=MAX_TRAINERS)?;
    let kind = kind(vars)?;
    let heter = heter::resolve(vars, kind, trainer_count)?;
    let (index, own) = match kind {
        RoleKind::Trainer => {
            let own = own_endpoint(vars).map(Some);
            let own = if is_from_operator(vars) { own.unwrap_or(None) } else { own? };
            (vars.number(TRAINER_ID, 0..=trainer_count - 1)?, own)
        }
        RoleKind::Server => place_in(vars, SERVERS)?,
        RoleKind::HeterTrainer => {
            let (position, own) = place_in(vars, heter::list(vars))?;
            (trainer_count + position, own)
        }
    };
    let meeting = Meeting::read(vars, &servers[0])?;
    let role = Role::listed(kind, index, servers, trainer_count, trainers, meeting);
    Ok(Role { current_endpoint: own.or(role.current_endpoint.clone()), heter, ..role })
}

/// Whether paddle-operator set the variables. It numbers the pods of every role.
pub(super) fn is_from_operator(vars: Vars) -> bool {
    vars.optional(OPERATOR_KIND).is_some() || vars.optional(KIND) == Some("HETER")
}

/// This process's position in `list`, and its endpoint there.
fn place_in(vars: Vars, list: Variable) -> Result<(usize, Option<String>), RoleError> {
    let endpoints = vars.some_endpoints(list)?;
    let position = match own_endpoint(vars).and_then(|own| vars.position_in(list, &own)) {
        // POD_IP may be a name where the list has addresses, or the other way round.
        Err(_) if is_from_operator(vars) && vars.optional(OPERATOR_ID).is_some() => {
            vars.number(OPERATOR_ID, 0..=endpoints.len() - 1)?
        }
        position => position?,
    };
    Ok((position, endpoints.into_iter().nth(position)))
}

/// A process that was meant for a cluster must not quietly train the whole job alone.
fn stand_alone(vars: Vars) -> Result<Role, RoleError> {
    for (variable, harmless) in [(KIND, None), (TRAINER_COUNT, Some("1")), (TRAINER_ID, Some("0"))]
    {
        if let Some(value) = vars.optional(variable).filter(|&value| Some(value) != harmless) {
            return Err(RoleError::NoServers { variable: variable.name, value: value.to_owned() });
        }
    }
    if needs_peers(vars) { Err(RoleError::NeedsPeers) } else { Ok(Role::stand_alone()) }
}

fn kind(vars: Vars) -> Result<RoleKind, RoleError> {
    match vars.required(KIND)? {
        "TRAINER" => Ok(RoleKind::Trainer),
        "PSERVER" => Ok(RoleKind::Server),
        "HETER_TRAINER" | "HETER" => Ok(RoleKind::HeterTrainer),
        "COORDINATOR" => Err(vars.invalid(KIND, "federated learning is not supported")),
        _ => Err(vars.invalid(KIND, "there is no such role")),
    }
}

pub(super) fn own_endpoint(vars: Vars) -> Result<String, RoleError> {
    let port = vars.number(PORT, 1..=u16::MAX.into())?;
    Ok(format!("{}:{port}", own_host(vars)?))
}

pub(super) fn own_host(vars: Vars) -> Result<String, RoleError> {
    endpoint::parse_host(vars.required(HOST)?)
        .ok_or_else(|| vars.invalid(HOST, "that is not an IP address or a host name"))
}

/// Whether the variables describe a job of several nodes without listing them.
fn needs_peers(vars: Vars) -> bool {
    let is_alone = vars.optional(NODES) == Some("1");
    let is_node = vars.optional(MASTER).is_some() || vars.optional(NODES).is_some();
    !vars.0.contains_key(SERVERS.name) && is_node && !is_alone
}
