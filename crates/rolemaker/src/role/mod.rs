//! What a process is in its job, and where its peers are.

mod cloud;
mod general;
mod group;
mod heter;
mod meeting;
mod names;
mod pod;
mod user_defined;
mod vars;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

pub use general::GeneralOptions;
use general::Memberships;
pub use group::Group;
pub(crate) use group::Member;
use heter::Heter;
use meeting::Meeting;
pub use meeting::Store;
pub use user_defined::UserDefinedRole;
pub use vars::RoleError;
use vars::Vars;

use crate::endpoint;

/// Variables by name.
pub type Environment = BTreeMap<String, String>;

/// This process's variables.
pub fn environment() -> Environment {
    std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
        .collect()
}

/// One process's place in a job. Serialises to what `oarlock role` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Role {
    #[serde(rename = "role")]
    kind: RoleKind,
    index: usize,
    is_first_worker: bool,
    trainer_count: usize,
    server_count: usize,
    server_endpoints: Vec<String>,
    trainer_endpoints: Vec<String>,
    current_endpoint: Option<String>,
    #[serde(flatten)]
    maker: Maker,
    #[serde(skip_serializing_if = "Option::is_none")]
    heter: Option<Heter>,
    #[serde(skip)]
    meeting: Meeting,
}

/// What is printed differs between the role makers.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Maker {
    Fleet { distributed: bool },
    General(Memberships),
}

/// The part that a process plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RoleKind {
    /// Reads data and computes gradients.
    Trainer,
    /// Holds parameters and applies updates.
    Server,
    /// Runs one stage of the dense blocks on behalf of trainers.
    HeterTrainer,
}

impl Role {
    /// Reads `vars` as the general role maker if they are pslib's, and else as the cloud one.
    /// Like every maker, it contacts nobody.
    pub fn from_vars(vars: &Environment) -> Result<Role, RoleError> {
        if general::fits(Vars(vars)) {
            Role::general(vars, &GeneralOptions::default())
        } else {
            Role::cloud(vars)
        }
    }

    /// Fleet's `PaddleCloudRoleMaker`, which here also knows paddle-operator's variables.
    pub fn cloud(vars: &Environment) -> Result<Role, RoleError> {
        cloud::resolve(Vars(vars))
    }

    /// pslib's `GeneralRoleMaker`.
    pub fn general(vars: &Environment, options: &GeneralOptions) -> Result<Role, RoleError> {
        general::resolve(Vars(vars), options)
    }

    /// Fleet's `UserDefinedRoleMaker`.
    pub fn user_defined(given: &UserDefinedRole) -> Result<Role, RoleError> {
        user_defined::resolve(given)
    }

    /// Trainer 0 of 1, with no server processes.
    pub fn stand_alone() -> Role {
        let meeting = Meeting::new(Err(names::SERVERS.missing()));
        Role::listed(RoleKind::Trainer, 0, Vec::new(), 1, Vec::new(), meeting)
    }

    /// A role whose own endpoint is its item of its list, if it has one.
    fn listed(
        kind: RoleKind,
        index: usize,
        server_endpoints: Vec<String>,
        trainer_count: usize,
        trainer_endpoints: Vec<String>,
        meeting: Meeting,
    ) -> Role {
        let list = if kind == RoleKind::Server { &server_endpoints } else { &trainer_endpoints };
        Role {
            kind,
            index,
            is_first_worker: kind == RoleKind::Trainer && index == 0,
            trainer_count,
            server_count: server_endpoints.len(),
            current_endpoint: list.get(index).cloned(),
            maker: Maker::Fleet { distributed: !server_endpoints.is_empty() },
            server_endpoints,
            trainer_endpoints,
            heter: None,
            meeting,
        }
    }

    /// The part that this process plays.
    pub fn kind(&self) -> RoleKind {
        self.kind
    }

    /// The position among processes of the same kind. Heter trainers count on from the trainers.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether the job has server processes.
    pub fn is_distributed(&self) -> bool {
        self.server_count > 0
    }

    /// Whether the job has heter trainers, whatever this process is.
    pub fn is_heter_job(&self) -> bool {
        self.heter.is_some()
    }

    /// The heter trainers' `host:port`, stage by stage. Empty on a server, which is not told.
    pub fn heter_stages(&self) -> Vec<Vec<String>> {
        self.heter.as_ref().map_or_else(Vec::new, Heter::stages)
    }

    /// `cpu`, `gpu:N` or `xpu:N`, in a heter job.
    pub fn heter_device(&self) -> Option<&str> {
        self.heter.as_ref().map(|heter| heter.device.as_str())
    }

    /// The number of trainers, not counting heter trainers.
    pub fn trainer_count(&self) -> usize {
        self.trainer_count
    }

    /// Every server's `host:port`, by index.
    pub fn server_endpoints(&self) -> &[String] {
        &self.server_endpoints
    }

    /// The trainers' `host:port`, as listed: the list is optional and need not be complete.
    pub fn trainer_endpoints(&self) -> &[String] {
        &self.trainer_endpoints
    }

    /// This process's own `host:port`, which a trainer need not know.
    pub fn current_endpoint(&self) -> Option<&str> {
        self.current_endpoint.as_deref()
    }

    /// What the job's collectives run over. Fails if the `PADDLE_GLOO_*` variables ask for a store
    /// that cannot be had, and for a stand-alone role, which has none.
    pub fn store(&self) -> Result<&Store, RoleError> {
        self.meeting.store.as_ref().map_err(Clone::clone)
    }

    /// The endpoint at which this process is to host the job's store, if it is the one.
    pub fn hosted_store(&self) -> Option<&str> {
        let Ok(Store::Http { endpoint, host }) = self.store() else { return None };
        (self.kind == *host && self.index == 0).then_some(endpoint)
    }

    /// Whether this process's groups have itself as their only member: a trainer's do with
    /// `PADDLE_IS_BARRIER_ALL_ROLE=0`.
    pub fn has_mock_barrier(&self) -> bool {
        self.kind == RoleKind::Trainer && !self.meeting.has_real_barrier
    }

    /// The role maker's limit on the start-up barrier, if it has one.
    pub fn init_timeout(&self) -> Option<Duration> {
        self.meeting.init_timeout
    }

    /// The role maker's limit on each later collective, if it has one.
    pub fn run_timeout(&self) -> Option<Duration> {
        self.meeting.run_timeout
    }

    /// How many of the job's trainers share this process's host; at least 1.
    pub fn local_trainers(&self) -> usize {
        match self.trainer_endpoints.as_slice() {
            [] if self.is_on_loopback() => self.trainer_count,
            listed => self.count_local(listed).clamp(1, self.trainer_count),
        }
    }

    /// How many trainers, or heter trainers, come before this one on its host. If they are not
    /// listed, all count.
    pub fn local_rank(&self) -> usize {
        let (listed, position) = match self.kind {
            RoleKind::HeterTrainer => {
                (&self.heter_stages().concat(), self.index.saturating_sub(self.trainer_count))
            }
            _ => (&self.trainer_endpoints, self.index),
        };
        listed.get(..position).map_or(position, |earlier| self.count_local(earlier))
    }

    /// How many of the job's servers share this process's host.
    pub fn local_servers(&self) -> usize {
        self.count_local(&self.server_endpoints)
    }

    /// How many of the job's servers and trainers are known to share this process's host.
    pub fn local_processes(&self) -> usize {
        let listed = self.count_local(&self.trainer_endpoints);
        let trainers = if self.is_on_loopback() { self.trainer_count } else { listed };
        (self.local_servers() + trainers).max(1)
    }

    /// `SYS_JOB_ID`, which keeps apart the keys of jobs that share a store.
    pub(crate) fn job_id(&self) -> &str {
        &self.meeting.job_id
    }

    fn is_on_loopback(&self) -> bool {
        self.server_endpoints.iter().all(|at| endpoint::is_loopback(at))
    }

    fn count_local(&self, endpoints: &[String]) -> usize {
        let own = self.current_endpoint().unwrap_or("localhost");
        endpoints.iter().filter(|at| endpoint::same_machine(at, own)).count()
    }
}
