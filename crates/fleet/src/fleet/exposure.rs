//! What a process shows over HTTP: its health and metrics, and on the coordinator the job's status.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oarlock_launcher::{METRICS_VARIABLE, STATUS_VARIABLE, users_token};
use oarlock_pserver::ServerHandle;
use oarlock_rolemaker::{Role, RoleKind};
use oarlock_status::{Figure, Listener, Source, Status};
use oarlock_trainer::Effort;

use super::FleetOptions;
use crate::{Error, Result};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Exposure {
    pub parts: Arc<Parts>,
    _metrics: Option<Listener>,
    /// The thread that has the status port, which ends once the sender is dropped.
    status: Option<(SyncSender<()>, JoinHandle<()>)>,
}

/// They are set as they start.
pub(super) struct Parts {
    process: (&'static str, usize),
    /// Whether the job starts with its coordinator here.
    is_first: bool,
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
        let is_first =
            !role.is_distributed() || (role.kind() == RoleKind::Server && role.index() == 0);
        if role.is_distributed() {
            oarlock_status::log::name_process(format!("{name} {}", role.index()));
        }
        let (server, trainer) = Default::default();
        let parts = Arc::new(Parts { process: (name, role.index()), is_first, server, trainer });
        let address = |given: &Option<String>, variable| {
            given.clone().or(std::env::var(variable).ok()).filter(|text| !text.is_empty())
        };
        let may_coordinate = is_first || role.kind() == RoleKind::Server;
        let status = address(&options.status, STATUS_VARIABLE).filter(|_| may_coordinate);
        let metrics = address(&options.metrics, METRICS_VARIABLE)
            .filter(|metrics| !is_first || Some(metrics) != status.as_ref());
        let status = status.filter(|status| Some(status) != metrics.as_ref());
        let status = status.map(|address| keep_status_port(address, parts.clone())).transpose()?;
        let _metrics = metrics.map(|it| listen("metrics", &it, parts.clone())).transpose()?;
        Ok(Self { parts, _metrics, status })
    }
}

impl Drop for Exposure {
    /// The ports are free once this returns.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.status.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Parts {
    fn has_status(&self) -> bool {
        self.server.get().and_then(ServerHandle::is_coordinating).unwrap_or(self.is_first)
    }
}

/// Listens there for as long as this process coordinates.
fn keep_status_port(
    address: String,
    parts: Arc<Parts>,
) -> Result<(SyncSender<()>, JoinHandle<()>)> {
    let has_moved = || {
        let status = oarlock_status::fetch(&address, users_token().as_deref());
        status.is_ok_and(|status| status.placement.coordinator != 0)
    };
    let first = parts.is_first.then(|| listen("status", &address, parts.clone())).transpose();
    // A server 0 that comes back may find its successor there.
    let mut listener = first.or_else(|error| if has_moved() { Ok(None) } else { Err(error) })?;
    let ((stop, stopped), mut failures) = (mpsc::sync_channel(0), 0);
    let keep = move || {
        while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            if !parts.has_status() {
                (listener, failures) = (None, 0);
            } else if listener.is_none() {
                let opened = listen("status", &address, parts.clone());
                failures += u64::from(opened.is_err());
                // The last coordinator may take a moment to let go of it.
                opened
                    .as_ref()
                    .err()
                    .filter(|_| failures == 10)
                    .iter()
                    .for_each(|it| tracing::warn!("{it}"));
                listener = opened.ok();
            }
        }
    };
    Ok((stop, thread::Builder::new().name("status port".into()).spawn(keep)?))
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
        self.has_status()
            .then(|| self.server.get().and_then(ServerHandle::status).unwrap_or_else(starting))
    }
}
