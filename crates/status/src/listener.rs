//! Serves a process's health and metrics over HTTP, and on the coordinator the job's status.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oarlock_http::{Limits, Server};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::routes::{Source, routes};

const LIMITS: Limits = Limits {
    connections: 256,
    buffer_bytes: 64 << 10,
    header_deadline: Duration::from_secs(10),
    request_deadline: Duration::from_secs(10),
    keeps_alive: false,
};

/// Serves until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    /// With a `token`, all but the health check need it.
    pub fn start(listen: &str, token: Option<String>, source: Arc<dyn Source>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = std::net::TcpListener::bind(listen)?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let server = Server::new(routes(source, token), LIMITS);
        let serve = async move { drop(server.serve(listener, stopped).await) };
        let thread =
            thread::Builder::new().name("status".into()).spawn(move || runtime.block_on(serve))?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Listener {
    /// The port is free once this returns.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
