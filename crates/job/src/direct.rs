//! Servers and clients for gradients that are computed elsewhere, as the Python package offers
//! them. It is no part of the Rust API.

use std::net::{SocketAddr, TcpListener};
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::Arc;

use oarlock_fleet::signals;
use oarlock_pserver::{Node, ServerHandle, TablesConfig};
use oarlock_status::{Figure, Source, Status};
use oarlock_storage::store;
use oarlock_table::ScratchFolder;
use oarlock_trainer::{DirectClient, DirectLinks};
pub use oarlock_trainer::{Pulled, Values};
use oarlock_wire::grpc::{self, GrpcDialer};
pub use oarlock_wire::proto::direct::{Definition, Membership};
use oarlock_wire::{Dialer, LocalDialer, MAX_LANES};

use crate::fleet::{self, FleetOptions, NetworkThreads};
use crate::{Error, Result, job};

/// Serves until it is dropped.
pub struct Server {
    network: Option<(NetworkThreads, SocketAddr)>,
    /// Taken when dropped.
    server: Option<oarlock_pserver::Server>,
    handle: ServerHandle,
    _disk: Option<ScratchFolder>,
}

/// Holds its own server if it was given no addresses.
pub struct Client {
    client: DirectClient,
    _network: Option<NetworkThreads>,
    _server: Option<Server>,
}

impl Server {
    /// `settings` is JSON with a job's `cluster` and `table` sections.
    pub fn start(listen: &str, settings: &str) -> Result<Self> {
        let options = job::direct::process("Server", settings)?;
        let (credentials, network) = (options.credentials()?, NetworkThreads::start(1)?);
        let listener = TcpListener::bind(listen).map_err(|error| {
            Error::usage(format!(
                "cannot listen on {listen}: {error}; give a free HOST:PORT of this machine"
            ))
        })?;
        let address = listener.local_addr()?;
        fleet::warn_if_open(&credentials, address);
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = network.handle.enter();
            grpc::Listener::new(tokio::net::TcpListener::from_std(listener)?, credentials)
        };
        let mut server = Self::without_network(options.clone())?;
        network.handle.spawn(grpc::serve(
            listener,
            Arc::new(server.handle.clone()),
            None,
            options.timeout,
        ));
        server.network = Some((network, address));
        Ok(server)
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.network.as_ref().map(|(_, address)| *address)
    }

    #[doc(hidden)]
    pub fn offer_metrics(&self, address: &str) -> Result<oarlock_status::Listener> {
        fleet::exposure::listen("metrics", address, Arc::new(Metrics(self.handle.clone())))
    }

    fn without_network(mut options: FleetOptions) -> Result<Self> {
        let parent = options.disk.clone().unwrap_or_else(std::env::temp_dir);
        let disk = options.memory_limit.map(|_| {
            ScratchFolder::new(&parent).map_err(|error| {
                Error::usage(format!("cannot use {} as `disk`: {error}", parent.display()))
            })
        });
        let disk = disk.transpose()?;
        options.disk = disk.as_ref().map(|disk| disk.path().into());
        options.memory().iter().try_for_each(|limit| limit.check(0))?;
        let node = Node::for_tables(TablesConfig {
            incarnation: fleet::incarnation()?,
            threads: options.server_threads.unwrap_or_else(fleet::cores),
            memory: options.memory(),
            read: |table| {
                job::direct::table(table.is_sparse, &table.settings)
                    .map_err(|error| error.to_failure())
            },
        });
        let server = oarlock_pserver::Server::start(node, None)?;
        Ok(Self { network: None, handle: server.handle(), server: Some(server), _disk: disk })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.handle.abandon();
        // That it was abandoned is no news.
        let _ = self.server.take().map(oarlock_pserver::Server::wait);
    }
}

struct Metrics(ServerHandle);

impl Source for Metrics {
    fn process(&self) -> (&'static str, usize) {
        ("table-server", 0)
    }

    fn figures(&self) -> Vec<Figure> {
        self.0.figures()
    }

    fn status(&self) -> Option<Status> {
        None
    }
}

impl Client {
    /// Blocks until every server has answered. `settings` is as for a server.
    pub fn connect(
        addresses: Vec<String>,
        membership: Option<Membership>,
        settings: &str,
    ) -> Result<Self> {
        membership.iter().try_for_each(check_membership)?;
        let options = job::direct::process("Client", settings)?;
        let (mut network, mut server) = (None, None);
        let (dialer, addresses, timeout): (Arc<dyn Dialer>, _, _) = if addresses.is_empty() {
            let own = server.insert(Server::without_network(options)?).handle.clone();
            (Arc::new(LocalDialer(Arc::new(own))), vec!["in this process".into()], None)
        } else {
            addresses.iter().try_for_each(|address| check_address(address))?;
            let runtime = network
                .insert(NetworkThreads::start(addresses.len().div_ceil(4).min(4))?)
                .handle
                .clone();
            let dialer = GrpcDialer {
                runtime,
                endpoints: addresses.clone(),
                credentials: options.credentials()?,
                timeout: options.timeout,
            };
            (Arc::new(dialer), addresses, Some(options.recovery_timeout))
        };
        let is_interrupted = || signals::received().is_some();
        let links = DirectLinks {
            dialer,
            addresses,
            client: fleet::incarnation()?,
            timeout,
            is_interrupted,
        };
        Ok(Self {
            client: DirectClient::connect(links, membership)?,
            _network: network,
            _server: server,
        })
    }

    /// To a folder that all servers see, or to S3.
    pub fn save(&mut self, folder: &Path) -> Result<()> {
        Ok(self.client.save(&fleet::text_of(&store::absolute(folder)?)?)?)
    }

    /// Takes all servers back to a save.
    pub fn load(&mut self, folder: &Path) -> Result<()> {
        Ok(self.client.load(&fleet::text_of(&store::absolute(folder)?)?)?)
    }
}

impl Deref for Client {
    type Target = DirectClient;

    fn deref(&self) -> &DirectClient {
        &self.client
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut DirectClient {
        &mut self.client
    }
}

fn check_membership(&Membership { worker, workers, quorum }: &Membership) -> Result<()> {
    fleet::check("workers", Some(workers), 1..=MAX_LANES)?;
    fleet::check("worker", Some(worker), 0..=workers - 1)?;
    fleet::check("quorum", Some(quorum), 1..=workers)
}

fn check_address(address: &str) -> Result<()> {
    match address.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0) =>
        {
            Ok(())
        }
        _ => {
            Err(Error::usage(format!("{address:?} is no server's address; write it as HOST:PORT")))
        }
    }
}
