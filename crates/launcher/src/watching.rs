//! Tells each process where to offer its status page and metrics, and how to log.

use std::collections::BTreeMap;
use std::process::Command;

use oarlock_rolemaker::{Ports, endpoint};
use oarlock_status::log;

use crate::Launch;
use crate::error::Cause;
use crate::member::Member;

/// The `HOST:PORT` of the coordinator's status page.
pub const STATUS_VARIABLE: &str = "OARLOCK_STATUS";
/// The `HOST:PORT` of a process's metrics and health check.
pub const METRICS_VARIABLE: &str = "OARLOCK_METRICS";

pub(crate) struct Watching {
    pub status: Option<String>,
    pub metrics: BTreeMap<Member, String>,
    /// Chosen here, so that they can be told, and outlast a restart.
    reserved: Vec<Ports>,
}

impl Watching {
    pub fn new(launch: &Launch, members: Vec<Member>) -> Result<Self, Cause> {
        let mut reserved = Vec::new();
        let mut spread = |first: &Option<String>, count: usize| {
            let Some(first) = first else { return Ok(Vec::new()) };
            let port = first.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
            let numbers = match port.unwrap_or(0) {
                0 => reserved
                    .push_mut(Ports::claim(count).map_err(Cause::system("find free ports"))?)
                    .numbers
                    .clone(),
                port => (port..=u16::MAX).take(count).collect(),
            };
            if numbers.len() < count {
                return Err(Cause::system("number the ports of --metrics")(std::io::Error::other(
                    "they would pass 65535",
                )));
            }
            Ok(numbers.into_iter().map(|port| endpoint::with_port(first, port)).collect())
        };
        let status =
            spread(&launch.status, 1)?.pop().filter(|_| members.contains(&Member::Server(0)));
        let metrics = spread(&launch.metrics, members.len())?;
        Ok(Self { status, metrics: members.into_iter().zip(metrics).collect(), reserved })
    }

    /// Gives each new member a free port for its metrics, if the others have any.
    pub fn resize(&mut self, members: &[Member]) -> Result<(), Cause> {
        let Some(first) = self.metrics.values().next().cloned() else { return Ok(()) };
        self.metrics.retain(|member, _| members.contains(member));
        let new =
            Vec::from_iter(members.iter().copied().filter(|it| !self.metrics.contains_key(it)));
        let ports = Ports::claim(new.len()).map_err(Cause::system("find free ports"))?;
        let addresses = ports.numbers.iter().map(|&port| endpoint::with_port(&first, port));
        self.metrics.extend(new.into_iter().zip(addresses));
        self.reserved.push(ports);
        Ok(())
    }

    pub fn set_variables(&self, command: &mut Command, member: Member) {
        command.envs(self.status.as_ref().map(|address| (STATUS_VARIABLE, address)));
        command.envs(self.metrics.get(&member).map(|address| (METRICS_VARIABLE, address)));
        command.env(log::FORMAT_VARIABLE, if log::is_json() { "json" } else { "text" });
    }
}
