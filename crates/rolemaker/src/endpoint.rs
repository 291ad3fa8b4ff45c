//! The `host:port` form. Parsing checks a name but never resolves it: it may not exist yet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::num::NonZeroU16;

/// Gives the endpoint in its one spelling, or says what is wrong with it.
pub fn parse(text: &str) -> Result<String, String> {
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Err(format!("{text:?} has no port"));
    };
    let Ok(port) = port.parse::<NonZeroU16>() else {
        return Err(format!("the port of {text:?} is not from 1 to 65535"));
    };
    if host.parse::<Ipv6Addr>().is_ok() {
        return Err(format!("an IPv6 address needs brackets, as in [{host}]:{port}"));
    }
    let host = parse_host(host).ok_or(format!("{host:?} is not an IP address or a host name"))?;
    Ok(format!("{host}:{port}"))
}

/// Gives a name or address as it stands before `:port`, so an IPv6 address in brackets.
pub fn parse_host(text: &str) -> Option<String> {
    if let Ok(address) = without_brackets(text).parse::<Ipv6Addr>() {
        return Some(format!("[{address}]"));
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_name && !text.is_empty()).then(|| text.to_owned())
}

/// Another port on the same host.
pub fn with_port(endpoint: &str, port: u16) -> String {
    format!("{}:{port}", endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host))
}

/// Whether only this machine could mean `endpoint`.
pub fn is_loopback(endpoint: &str) -> bool {
    let host = host_of(endpoint);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(crate) fn same_machine(one: &str, other: &str) -> bool {
    host_of(one).eq_ignore_ascii_case(host_of(other)) || (is_loopback(one) && is_loopback(other))
}

/// Whether `endpoint` is on this machine or, if `host` is given, on that host. Resolves names.
pub fn is_on(endpoint: &str, host: Option<&str>) -> bool {
    let listed = host_of(endpoint);
    match host.map(without_brackets) {
        Some(host) if host.eq_ignore_ascii_case(listed) => true,
        Some(host) => addresses(host).iter().any(|address| addresses(listed).contains(address)),
        None if host_name().eq_ignore_ascii_case(listed) => true,
        None => addresses(listed).into_iter().any(|address| UdpSocket::bind((address, 0)).is_ok()),
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The address that this machine has when it talks to `peer`. Nothing is sent.
pub(crate) async fn own_address_towards(peer: &str) -> io::Result<String> {
    let mut peers: Vec<_> = tokio::net::lookup_host(peer).await?.collect();
    peers.sort_by_key(|peer| peer.is_ipv6());
    let peer = peers.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer)?;
    Ok(parse_host(&socket.local_addr()?.ip().to_string()).unwrap_or_default())
}

fn addresses(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// The name or address alone, without brackets.
pub(crate) fn host_of(endpoint: &str) -> &str {
    without_brackets(endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host))
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)
}
