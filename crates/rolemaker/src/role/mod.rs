//! What a process is in its job, and where its peers are.

mod cloud;
mod endpoint;
mod heter;
mod vars;

use std::collections::BTreeMap;

use serde::Serialize;

use heter::Heter;
pub use vars::RoleError;
use vars::Vars;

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
    distributed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    heter: Option<Heter>,
    /// An unusable store is an error only for whoever needs the store.
    #[serde(skip)]
    store_endpoint: Result<String, RoleError>,
    #[serde(skip)]
    job_id: String,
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
    /// Reads this process's environment as Paddle's cloud role maker does. Contacts nobody.
    pub fn from_env() -> Result<Role, RoleError> {
        let vars = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        Role::from_vars(&vars)
    }

    /// Like [`Role::from_env`], with `vars` as the whole environment.
    pub fn from_vars(vars: &BTreeMap<String, String>) -> Result<Role, RoleError> {
        cloud::resolve(Vars(vars))
    }

    /// Trainer 0 of 1, with no server processes.
    pub fn stand_alone() -> Role {
        Role {
            kind: RoleKind::Trainer,
            index: 0,
            is_first_worker: true,
            trainer_count: 1,
            server_count: 0,
            server_endpoints: Vec::new(),
            trainer_endpoints: Vec::new(),
            current_endpoint: None,
            distributed: false,
            heter: None,
            store_endpoint: Err(cloud::SERVERS.missing()),
            job_id: String::new(),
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
        self.distributed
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

    /// This process's own `host:port`, unless it is stand-alone.
    pub fn current_endpoint(&self) -> Option<&str> {
        self.current_endpoint.as_deref()
    }

    /// Where the job's KV store is: `PADDLE_GLOO_HTTP_ENDPOINT`, or else server 0's own endpoint.
    ///
    /// Fails if the `PADDLE_GLOO_*` variables ask for another kind of store, and for a
    /// stand-alone role, which has none.
    pub fn store_endpoint(&self) -> Result<String, RoleError> {
        self.store_endpoint.clone()
    }

    /// How many of the job's trainers share this process's host; at least 1.
    pub fn local_trainers(&self) -> usize {
        let Some(own) = self.current_endpoint() else { return 1 };
        if self.trainer_endpoints.is_empty() {
            let one_machine = self.server_endpoints.iter().all(|at| endpoint::is_loopback(at));
            return if one_machine { self.trainer_count } else { 1 };
        }
        let local = self.trainer_endpoints.iter().filter(|at| endpoint::same_machine(at, own));
        local.count().clamp(1, self.trainer_count)
    }

    /// How many of the job's servers share this process's host.
    pub fn local_servers(&self) -> usize {
        let Some(own) = self.current_endpoint() else { return 0 };
        self.server_endpoints.iter().filter(|at| endpoint::same_machine(at, own)).count()
    }

    /// How many of the job's servers and trainers are known to share this process's host.
    pub fn local_processes(&self) -> usize {
        let Some(own) = self.current_endpoint() else { return 1 };
        let is_local = |at: &&String| endpoint::same_machine(at, own);
        let is_one_machine = self.server_endpoints.iter().all(|at| endpoint::is_loopback(at));
        let listed = self.trainer_endpoints.iter().filter(is_local).count();
        let trainers = if is_one_machine { self.trainer_count } else { listed };
        (self.local_servers() + trainers).max(1)
    }

    /// `SYS_JOB_ID`, which keeps apart the keys of jobs that share a store.
    pub(crate) fn job_id(&self) -> &str {
        &self.job_id
    }
}
