//! A process's sockets: the ports that it listens on, the links that it dials, and its part in the
//! job's store.

mod listen;
mod meet;
mod threads;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oarlock_pserver::ServerHandle;
use oarlock_rolemaker::{KvServer, Rendezvous, Role, RoleKind, Route};
use oarlock_wire::Dialer;
use oarlock_wire::grpc::{self, Credentials, GrpcDialer, Listener, OtherProtocol, Tls};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::listen::warn_if_open;
use self::meet::Hosting;
pub(super) use self::meet::warn_of;
pub use self::threads::NetworkThreads;
use super::{FleetOptions, cores};
use crate::Result;

pub(super) struct Network {
    /// Shared with any other thread that blocks on them, which would panic if they ended first.
    threads: Arc<NetworkThreads>,
    pub handle: Handle,
    role: Role,
    pub credentials: Credentials,
    token: Option<String>,
    bind: Option<IpAddr>,
    pub timeout: Duration,
    recovery_timeout: Duration,
    /// Stays empty in all but the store's host, and a server that has taken its place.
    store: KvServer,
    /// Gives that server's address.
    successor: Arc<OnceLock<Route>>,
    hosting: Mutex<Hosting>,
    waives_launch_barrier: AtomicBool,
    /// Made by the first collective.
    collectives: Mutex<Option<Rendezvous>>,
}

impl Network {
    pub fn new(role: &Role, options: &FleetOptions) -> Result<Self> {
        role.store()?;
        let token = oarlock_rolemaker::token();
        let credentials = options.credentials()?;
        // These threads only copy bytes; one keeps up with about four that compute.
        let threads = (cores() / role.local_processes()).div_ceil(4).clamp(1, 8);
        let threads = NetworkThreads::start(threads)?;
        let &FleetOptions { bind, timeout, recovery_timeout, .. } = options;
        let network = Self {
            handle: threads.handle.clone(),
            threads: Arc::new(threads),
            role: role.clone(),
            credentials,
            store: KvServer::new(BTreeMap::new()).with_token(token.as_deref()),
            token,
            bind,
            timeout,
            recovery_timeout,
            successor: Arc::default(),
            hosting: Mutex::new(Hosting::Not),
            waives_launch_barrier: AtomicBool::new(false),
            collectives: Mutex::new(None),
        };
        if role.kind() == RoleKind::Trainer {
            network.host_store()?;
        }
        Ok(network)
    }

    pub fn servers(&self) -> usize {
        self.role.server_endpoints().len()
    }

    pub fn dialer(&self) -> Arc<dyn Dialer> {
        self.dialer_to(self.role.server_endpoints().to_vec())
    }

    pub fn dialer_to(&self, endpoints: Vec<String>) -> Arc<dyn Dialer> {
        Arc::new(GrpcDialer {
            runtime: self.handle.clone(),
            endpoints,
            credentials: self.credentials.clone(),
            timeout: self.timeout,
        })
    }

    /// The server's own port. A store that this server hosts on another starts serving now.
    pub fn bind(&self) -> Result<Listener> {
        let own = &self.role.server_endpoints()[self.role.index()];
        if self.role.hosted_store() == Some(own) {
            self.share_port_with_store();
        }
        let listener = self.listen_for_links(own)?;
        self.host_store()?;
        Ok(listener)
    }

    pub fn serve(&self, listener: Listener, server: &ServerHandle) {
        let store = self.store.clone();
        let store: OtherProtocol =
            Arc::new(move |stream| Box::pin(store.clone().serve_connection(stream)));
        let server = Arc::new(server.clone());
        self.handle.spawn(grpc::serve(listener, server, Some(store), self.timeout));
    }
}

impl FleetOptions {
    /// With `OARLOCK_TOKEN`, if that is set.
    #[doc(hidden)]
    pub fn credentials(&self) -> Result<Credentials> {
        let tls = self
            .tls
            .as_ref()
            .map(|files| Tls::load(&files.authority, &files.certificate, &files.key));
        Ok(Credentials::new(oarlock_rolemaker::token().as_deref(), tls.transpose()?)?)
    }
}
