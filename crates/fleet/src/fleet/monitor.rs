//! A thread that minds the process's surroundings: the launcher's heartbeats, signals, and the
//! start-up barrier that a job under way no longer needs.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use oarlock_launcher::Heartbeat;
use oarlock_pserver::ServerHandle;
use oarlock_rolemaker::{Canceller, RoleKind};
use parking_lot::Mutex;

use super::signals::{self, Watch};
use crate::Result;

const TICK: Duration = Duration::from_millis(40);

/// The thread ends soon after this is dropped.
pub(super) struct Monitor(Arc<Mutex<Watched>>);

struct Watched {
    kind: RoleKind,
    heartbeat: Option<Heartbeat>,
    timeout: Duration,
    server: Option<(ServerHandle, Option<Watch>)>,
    is_terminating: bool,
    is_finished: bool,
    barrier: Option<(Canceller, Box<dyn Fn() -> bool + Send>)>,
}

impl Monitor {
    pub fn start(kind: RoleKind, timeout: Duration) -> Result<Self> {
        if kind == RoleKind::HeterTrainer {
            signals::postpone()?;
        }
        let heartbeat = Heartbeat::from_env();
        let watched = Watched {
            kind,
            heartbeat,
            timeout,
            server: None,
            is_terminating: false,
            is_finished: false,
            barrier: None,
        };
        let watched = Arc::new(Mutex::new(watched));
        let weak = Arc::downgrade(&watched);
        thread::Builder::new().name("monitor".into()).spawn(move || {
            while weak.upgrade().map(|watched| watched.lock().tick()).is_some() {
                thread::sleep(TICK);
            }
        })?;
        Ok(Self(watched))
    }

    /// From now on SIGINT and SIGTERM make this server leave the job.
    pub fn watch_server(&self, server: ServerHandle) -> Result<()> {
        self.0.lock().server = Some((server, Watch::begin()?));
        Ok(())
    }

    pub fn cancel_once_started(
        &self,
        barrier: Canceller,
        is_started: impl Fn() -> bool + Send + 'static,
    ) {
        self.0.lock().barrier = Some((barrier, Box::new(is_started)));
    }

    /// Tells the launcher that the job's results are on disk.
    pub fn finished(&self) {
        self.0.lock().finish();
    }

    /// Tells the launcher that the job no longer needs this server.
    pub fn drained(&self) {
        self.0.lock().heartbeat.iter().for_each(Heartbeat::drained);
    }

    pub fn is_finished(&self) -> bool {
        self.0.lock().is_finished
    }
}

pub(super) fn terminate(server: &ServerHandle) {
    tracing::info!("stopping after a checkpoint, or once other servers hold its shards");
    server.terminate();
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let mut watched = self.0.lock();
        watched.server = None;
        watched.barrier.take().iter().for_each(|(barrier, _)| barrier.cancel());
    }
}

impl Watched {
    fn tick(&mut self) {
        let server = self.server.as_ref().map(|(server, _)| server.clone());
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.beat(self.timeout, server.as_ref().map_or(0, ServerHandle::progress));
            let placement = server.as_ref().and_then(ServerHandle::placement);
            placement.iter().for_each(|placement| heartbeat.describe(placement));
        }
        if let Some((barrier, _)) = self.barrier.take_if(|(_, is_started)| is_started()) {
            barrier.cancel();
        }
        let Some(server) = server else { return };
        if server.is_finished() {
            self.finish();
        }
        if signals::received().is_some() && !std::mem::replace(&mut self.is_terminating, true) {
            terminate(&server);
        }
    }

    fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.heartbeat.iter().for_each(Heartbeat::finished);
            if self.kind == RoleKind::Server {
                // Without it, only the exit code suffers.
                signals::postpone().ok();
            }
        }
    }
}
