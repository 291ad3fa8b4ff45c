//! A process's sockets: the ports that a server listens on, the links that it dials, and its part
//! in the start-up barrier.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use oarlock_pserver::ServerHandle;
use oarlock_rolemaker::{Canceller, Connector, Group, KvServer, Rendezvous, RendezvousError, Role};
use oarlock_wire::grpc::{self, Door, GrpcDialer, OtherProtocol, Tls};
use oarlock_wire::{Dialer, Failure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Handle, Runtime};

use super::{FleetOptions, cores};
use crate::{Error, Result};

/// A process that was just killed may hold the port a little longer.
const BIND_PATIENCE: Duration = Duration::from_secs(1);
/// Every process of a large job connects at once.
const BACKLOG: u32 = 4096;

pub(super) struct Network {
    /// Taken when dropped.
    runtime: Option<Runtime>,
    pub handle: Handle,
    role: Role,
    pub door: Door,
    token: Option<String>,
    bind: Option<IpAddr>,
    pub timeout: Duration,
    recovery_timeout: Duration,
}

impl Network {
    pub fn new(role: &Role, options: &FleetOptions) -> Result<Self> {
        let token =
            std::env::var_os("OARLOCK_TOKEN").map(|token| token.to_string_lossy().into_owned());
        let token = token.filter(|token| !token.is_empty());
        let tls = options
            .tls
            .as_ref()
            .map(|files| Tls::load(&files.authority, &files.certificate, &files.key));
        let door = Door::new(token.as_deref(), tls.transpose()?)?;
        // These threads only copy bytes; one keeps up with about four that compute.
        let threads = (cores() / role.local_processes()).div_ceil(4).clamp(1, 8);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("network")
            .enable_all()
            .build()?;
        let &FleetOptions { bind, timeout, recovery_timeout, .. } = options;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            role: role.clone(),
            door,
            token,
            bind,
            timeout,
            recovery_timeout,
        })
    }

    pub fn dialer(&self) -> Arc<dyn Dialer> {
        let endpoints = self.role.server_endpoints().to_vec();
        Arc::new(GrpcDialer {
            runtime: self.handle.clone(),
            endpoints,
            door: self.door.clone(),
            timeout: self.timeout,
        })
    }

    /// The server's own port and, on server 0, the KV store's if that is another.
    pub fn bind(&self) -> Result<Vec<TcpListener>> {
        let own = self.role.server_endpoints()[self.role.index()].clone();
        let store = Some(self.role.store_endpoint()?)
            .filter(|store| self.role.index() == 0 && *store != own);
        [own].into_iter().chain(store).map(|endpoint| self.bind_to(&endpoint)).collect()
    }

    pub fn serve(&self, listeners: Vec<TcpListener>, server: &ServerHandle) {
        let store = KvServer::new(BTreeMap::new()).with_token(self.token.as_deref());
        let store: OtherProtocol =
            Arc::new(move |stream| Box::pin(store.clone().serve_connection(stream)));
        let store = (self.role.index() == 0).then_some(store);
        for listener in listeners {
            self.handle.spawn(grpc::serve(
                listener,
                self.door.clone(),
                Arc::new(server.clone()),
                store.clone(),
                self.timeout,
            ));
        }
    }

    /// Joins the start-up barrier on a thread of its own, which gives its outcome to `done`.
    pub fn gather(
        &self,
        done: impl FnOnce(Result<(), Failure>) + Send + 'static,
    ) -> Result<Canceller> {
        let door = self.door.clone();
        let connector: Connector = Arc::new(move |endpoint| {
            let door = door.clone();
            Box::pin(async move { Ok(Box::new(door.connect(&endpoint).await?) as _) })
        });
        let rendezvous = Rendezvous::new(&self.role, self.handle.clone(), self.recovery_timeout)?;
        let mut rendezvous = rendezvous.with_token(self.token.as_deref()).with_connector(connector);
        let canceller = rendezvous.canceller();
        thread::Builder::new().name("barrier".into()).spawn(move || {
            loop {
                match rendezvous.barrier(Group::All) {
                    // Server 0 may come back, with an empty store. The links keep the deadline.
                    Err(RendezvousError::StoreLost { .. }) => {}
                    Err(RendezvousError::Cancelled) => return,
                    Err(error @ RendezvousError::OutOfStep { .. }) => {
                        return done(Err(Failure::usage(error)));
                    }
                    outcome => return done(outcome.map_err(Failure::other)),
                }
            }
        })?;
        Ok(canceller)
    }

    pub fn bind_to(&self, endpoint: &str) -> Result<TcpListener> {
        let deadline = Instant::now() + BIND_PATIENCE;
        let listener = loop {
            match self.handle.block_on(self.try_bind(endpoint)) {
                Ok(listener) => break listener,
                Err(_) if Instant::now() < deadline => thread::sleep(BIND_PATIENCE / 50),
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
                    return Err(Error::usage(format!(
                        "cannot listen on {endpoint}: {error}; stop what holds that port, or choose another"
                    )));
                }
                Err(error) => {
                    return Err(Error::usage(format!(
                        "cannot listen on {endpoint}: {error}; if that address is not this machine's own, set cluster.bind"
                    )));
                }
            }
        };
        let address = listener.local_addr()?;
        if self.door.is_open() && !address.ip().is_loopback() {
            tracing::warn!(
                "anyone who can reach {address} can read and change the model; set OARLOCK_TOKEN or cluster.tls"
            );
        }
        Ok(listener)
    }

    async fn try_bind(&self, endpoint: &str) -> std::io::Result<TcpListener> {
        let port = endpoint.rsplit(':').next().and_then(|port| port.parse().ok());
        let addresses: Vec<SocketAddr> = match self.bind.zip(port) {
            Some(address) => vec![address.into()],
            None => tokio::net::lookup_host(endpoint).await?.collect(),
        };
        let listen = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let none = Err(std::io::ErrorKind::AddrNotAvailable.into());
        addresses.into_iter().fold(none, |bound, address| bound.or_else(|_| listen(address)))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A name that is still being resolved must not hold up the exit.
        self.runtime
            .take()
            .into_iter()
            .for_each(|runtime| runtime.shutdown_timeout(Duration::from_millis(200)));
    }
}

/// For the processes that wait at the barrier but do not decide what follows from it.
pub(super) fn warn_of(outcome: Result<(), Failure>) {
    outcome.unwrap_or_else(|failure| tracing::warn!("{failure}"));
}
