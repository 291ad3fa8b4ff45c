//! Finds ports that will still be free when a process binds them.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// Below the ports that Linux and macOS give to outgoing connections, and Kubernetes to services.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// TCP ports that no other launcher or node will choose while this value lives.
pub struct Ports {
    /// In the order in which they were found.
    pub numbers: Vec<u16>,
    /// The UDP port of the same number serves as a lock: it is exclusive across the machine, dies
    /// with its owner, and does not get in the way of the child's TCP listener.
    locks: Vec<UdpSocket>,
}

impl Ports {
    /// Any `count` ports.
    pub fn claim(count: usize) -> io::Result<Ports> {
        Ports::claim_from(RandomState::new().hash_one(()), count, false)
    }

    /// The ports that an earlier process got for this `seed`, if it has gone and they are free.
    pub fn claim_same_as_before(seed: &str, count: usize) -> io::Result<Ports> {
        Ports::claim_from(xxhash_rust::xxh3::xxh3_64(seed.as_bytes()), count, true)
    }

    fn claim_from(start: u64, count: usize, reuses: bool) -> io::Result<Ports> {
        let mut ports = Ports { numbers: Vec::new(), locks: Vec::new() };
        let start = start as usize % CANDIDATES.len();
        let mut candidates = CANDIDATES.cycle().skip(start).take(CANDIDATES.len());
        while ports.numbers.len() < count {
            let Some(port) = candidates.next() else {
                return Err(io::Error::other(format!(
                    "fewer than {count} are free in {CANDIDATES:?}"
                )));
            };
            match lock_if_free(port, reuses) {
                Ok(lock) => {
                    ports.numbers.push(port);
                    ports.locks.push(lock);
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(error),
            }
        }
        Ok(ports)
    }
}

fn lock_if_free(port: u16, reuses: bool) -> io::Result<UdpSocket> {
    let address = SocketAddr::from((HOST, port));
    let lock = UdpSocket::bind(address)?;
    // Binding without SO_REUSEADDR also passes over ports that are still in TIME_WAIT.
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    probe.set_reuse_address(reuses)?;
    probe.bind(&address.into())?;
    // Another thread's fork may hold a copy of the probe for a moment.
    probe.set_reuse_address(true)?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_claimed_port_is_free_for_its_child_but_not_for_another_launcher() {
        let ports = Ports::claim(3).unwrap();
        for &port in &ports.numbers {
            assert_eq!(lock_if_free(port, true).unwrap_err().kind(), ErrorKind::AddrInUse);
            TcpListener::bind((HOST, port)).unwrap();
        }
        assert!(Ports::claim(0).unwrap().numbers.is_empty());
    }
}
