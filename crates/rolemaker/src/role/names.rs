//! The variables that more than one role maker reads.

use super::vars::Variable;

/// Far above any real job, and low enough that a slip cannot ask for a huge allocation.
pub(super) const MAX_TRAINERS: usize = 10_000;

pub(super) const SERVERS: Variable = Variable {
    name: "PADDLE_PSERVERS_IP_PORT_LIST",
    wanted: "every server's host:port, separated by commas",
};
pub(super) const TRAINERS: Variable = Variable {
    name: "PADDLE_TRAINER_ENDPOINTS",
    wanted: "every trainer's host:port, separated by commas",
};
pub(super) const TRAINER_COUNT: Variable =
    Variable { name: "PADDLE_TRAINERS_NUM", wanted: "the number of trainers in the job" };
pub(super) const KIND: Variable =
    Variable { name: "TRAINING_ROLE", wanted: "TRAINER, PSERVER or HETER_TRAINER" };
pub(super) const TRAINER_ID: Variable = Variable {
    name: "PADDLE_TRAINER_ID",
    wanted: "this trainer's index, from 0 and below PADDLE_TRAINERS_NUM",
};
pub(super) const HOST: Variable =
    Variable { name: "POD_IP", wanted: "this process's address or host name" };
pub(super) const PORT: Variable = Variable { name: "PADDLE_PORT", wanted: "this process's port" };
pub(super) const MASTER: Variable =
    Variable { name: "PADDLE_MASTER", wanted: "the host:port at which the job's nodes meet" };
pub(super) const NODES: Variable =
    Variable { name: "PADDLE_NNODES", wanted: "the number of nodes" };
