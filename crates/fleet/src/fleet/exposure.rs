//! What a process shows over HTTP: its health and metrics, and on server 0 the job's status.

use std::sync::{Arc, OnceLock};

use oarlock_launcher::{METRICS_VARIABLE, STATUS_VARIABLE, users_token};
use oarlock_pserver::ServerHandle;
use oarlock_rolemaker::{Role, RoleKind};
use oarlock_status::{Figure, Listener, Source, Status};
use oarlock_trainer::Effort;

use super::FleetOptions;
use crate::{Error, Result};

pub(super) struct Exposure {
    pub parts: Arc<Parts>,
    _listeners: Vec<Listener>,
}

/// They are set as they start.
pub(super) struct Parts {
    process: (&'static str, usize),
    has_status: bool,
    pub server: OnceLock<ServerHandle>,
    pub trainer: OnceLock<Arc<Effort>>,
}

impl Exposure {
    pub fn start(role: &Role, options: &FleetOptions) -> Result<Self> {
        let name = match role.kind() {
            _ if !role.is_distributed() => "stand-alone",
            RoleKind::Server => "server",
            RoleKind::Trainer => "trainer",
            _ => "heter worker",
        };
        let has_status =
            !role.is_distributed() || (role.kind() == RoleKind::Server && role.index() == 0);
        if role.is_distributed() {
            oarlock_status::log::name_process(format!("{name} {}", role.index()));
        }
        let (server, trainer) = Default::default();
        let parts = Arc::new(Parts { process: (name, role.index()), has_status, server, trainer });
        let address = |given: &Option<String>, variable| {
            given.clone().or(std::env::var(variable).ok()).filter(|text| !text.is_empty())
        };
        let status = address(&options.status, STATUS_VARIABLE).filter(|_| has_status);
        let metrics = address(&options.metrics, METRICS_VARIABLE)
            .filter(|metrics| Some(metrics) != status.as_ref());
        let listeners = [("status", status), ("metrics", metrics)]
            .into_iter()
            .filter_map(|(what, address)| Some(listen(what, &address?, parts.clone())));
        Ok(Self { _listeners: listeners.collect::<Result<_>>()?, parts })
    }
}

/// `what` is the flag's name.
pub fn listen(what: &str, address: &str, source: Arc<dyn Source>) -> Result<Listener> {
    let token = users_token();
    let listener = Listener::start(address, token.clone(), source).map_err(|error| {
        Error::usage(format!(
            "cannot listen on {address}: {error}; give --{what} a free HOST:PORT of this machine"
        ))
    })?;
    let (address, path) = (listener.address, if what == "status" { "" } else { what });
    tracing::info!("{what} at http://{address}/{path}");
    if token.is_none() && !address.ip().is_loopback() {
        tracing::warn!("anyone who can reach {address} can watch this job; set OARLOCK_TOKEN");
    }
    Ok(listener)
}

impl Source for Parts {
    fn process(&self) -> (&'static str, usize) {
        self.process
    }

    fn figures(&self) -> Vec<Figure> {
        let server = self.server.get().into_iter().flat_map(ServerHandle::figures);
        server.chain(self.trainer.get().into_iter().flat_map(|effort| effort.figures())).collect()
    }

    fn status(&self) -> Option<Status> {
        let starting = || Status { verdict: "server 0 is starting".into(), ..Status::default() };
        self.has_status
            .then(|| self.server.get().and_then(ServerHandle::status).unwrap_or_else(starting))
    }
}
