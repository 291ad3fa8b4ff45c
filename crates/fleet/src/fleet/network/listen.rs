//! Opens a port, with patience for a name that does not resolve yet.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use oarlock_wire::grpc::{Credentials, Listener};
use tokio::net::{TcpListener, TcpSocket};

use super::Network;
use crate::fleet::signals;
use crate::{Error, Result};

/// A process that was just killed may hold the port a little longer.
const BIND_PATIENCE: Duration = Duration::from_secs(1);
const LOOKUP_PAUSE: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// Every process of a large job connects at once.
const BACKLOG: u32 = 4096;

impl Network {
    pub fn listen_for_links(&self, endpoint: &str) -> Result<Listener> {
        let (tcp, _inside) = (self.bind_to(endpoint)?, self.handle.enter());
        Ok(Listener::new(tcp, self.credentials.clone()))
    }

    pub(super) fn bind_to(&self, endpoint: &str) -> Result<TcpListener> {
        let addresses = self.own_addresses(endpoint)?;
        let deadline = Instant::now() + BIND_PATIENCE;
        let listener = loop {
            match self.listen_on_any(&addresses) {
                Ok(listener) => break listener,
                Err(_) if Instant::now() < deadline => thread::sleep(BIND_PATIENCE / 50),
                Err(error) => {
                    let advice = if error.kind() == ErrorKind::AddrInUse {
                        "stop what holds that port, or choose another"
                    } else {
                        "if that address is not this machine's own, set cluster.bind"
                    };
                    let message = format!("cannot listen on {endpoint}: {error}; {advice}");
                    return Err(Error::usage(message));
                }
            }
        };
        warn_if_open(&self.credentials, listener.local_addr()?);
        Ok(listener)
    }

    /// A pod's name enters the cluster's DNS some time after the pod starts.
    fn own_addresses(&self, endpoint: &str) -> Result<Vec<SocketAddr>> {
        let port = endpoint.rsplit(':').next().and_then(|port| port.parse().ok());
        if let Some(address) = self.bind.zip(port) {
            return Ok(vec![address.into()]);
        }
        let (started, mut reports) = (Instant::now(), 0);
        loop {
            let error = match endpoint.to_socket_addrs() {
                Ok(addresses) => return Ok(addresses.collect()),
                Err(error) => error,
            };
            let waited = started.elapsed();
            if waited >= self.recovery_timeout {
                return Err(Error::usage(format!(
                    "cannot listen on {endpoint}: its name did not resolve in {waited:.0?} ({error}); correct the name, or set cluster.bind"
                )));
            }
            if waited >= REPORT_EVERY * reports {
                tracing::info!("waiting for this process's own name, {endpoint}, to resolve");
                reports += 1;
            }
            signals::check()?;
            thread::sleep(LOOKUP_PAUSE);
        }
    }

    fn listen_on_any(&self, addresses: &[SocketAddr]) -> io::Result<TcpListener> {
        let _inside = self.handle.enter();
        let listen = |address: SocketAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let none = Err(ErrorKind::AddrNotAvailable.into());
        addresses.iter().fold(none, |bound, &address| bound.or_else(|_| listen(address)))
    }
}

#[doc(hidden)]
pub fn warn_if_open(credentials: &Credentials, address: SocketAddr) {
    if credentials.is_open() && !address.ip().is_loopback() {
        tracing::warn!(
            "anyone who can reach {address} can read and change the model; set OARLOCK_TOKEN or cluster.tls"
        );
    }
}
