//! The `host:port` form. Names are checked but never resolved: they may not exist yet.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;

/// Gives the endpoint in its one spelling, or says what is wrong with it.
pub(super) fn parse(text: &str) -> Result<String, String> {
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
pub(super) fn parse_host(text: &str) -> Option<String> {
    if let Ok(address) = without_brackets(text).parse::<Ipv6Addr>() {
        return Some(format!("[{address}]"));
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_name && !text.is_empty()).then(|| text.to_owned())
}

pub(super) fn is_loopback(endpoint: &str) -> bool {
    let host = host_of(endpoint);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn same_machine(one: &str, other: &str) -> bool {
    host_of(one).eq_ignore_ascii_case(host_of(other)) || (is_loopback(one) && is_loopback(other))
}

fn host_of(endpoint: &str) -> &str {
    without_brackets(endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host))
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)
}
