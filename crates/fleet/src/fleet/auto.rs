//! The `auto` strategy. Server 0 chooses the mode, and every other process asks it.

use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use oarlock_graph::{AUTO_K_STEPS, Formula, Mode, VarKind, geo_memory_estimate};
use oarlock_wire::proto::AskMode;
use oarlock_wire::{Failure, Mailbox, Message};

use super::network::Network;
use super::{Distributed, Fleet, signals};
use crate::Result;

impl Fleet {
    /// Replaces `auto` by the mode that the job runs in.
    pub(super) fn settle_mode(&mut self) -> Result<()> {
        let program = self.program()?;
        if program.strategy.k_steps >= 0 {
            return Ok(());
        }
        let is_geo =
            match self.network.as_deref().filter(|_| !(self.is_server() && self.index() == 0)) {
                Some(network) => ask(network, self.options.recovery_timeout)? == "geo",
                None => {
                    let earlier =
                        oarlock_coordinator::saved_setting(&self.options.output, "strategy.mode");
                    let (is_geo, why) = match earlier.filter(|_| !self.options.fresh) {
                        Some(mode) => (mode == "geo", "the run that it resumes did".into()),
                        None => program.suits_geo(),
                    };
                    tracing::info!("auto chose {}, as {why}", if is_geo { "geo" } else { "async" });
                    is_geo
                }
            };
        self.program.iter_mut().for_each(|program| program.settle(is_geo));
        Ok(())
    }
}

impl Distributed {
    /// With the reason.
    pub fn suits_geo(&self) -> (bool, String) {
        let has_dense = self.origin.main.vars_of(VarKind::Parameter).next().is_some();
        let dense = has_dense.then(|| self.training.rules().0);
        let mut rules = self.table_specs().map(|(_, spec)| spec.rule).chain(dense);
        if rules.any(|rule| rule.formula != Formula::Sgd) || self.check_geo().is_err() {
            return (false, "geo is chosen only with plain SGD".into());
        }
        if self.half_precision {
            return (false, "`half_precision` is not for geo".into());
        }
        let (needed, limit) = (geo_memory_estimate(&self.origin), memory_limit(Path::new("/")));
        let known = limit
            .map_or("no known limit".into(), |limit| format!("a limit of {}", ByteSize(limit)));
        let why =
            format!("a geo trainer needs about {}, and this process has {known}", ByteSize(needed));
        (limit.is_none_or(|limit| needed < limit), why)
    }

    pub fn settle(&mut self, is_geo: bool) {
        self.strategy.k_steps = if is_geo { AUTO_K_STEPS.into() } else { 0 };
        if is_geo {
            self.layout.mode =
                Mode::Geo { k_steps: AUTO_K_STEPS, max_staleness: self.strategy.max_staleness };
        }
    }
}

fn ask(network: &Network, patience: Duration) -> Result<String> {
    let (mut mailbox, deadline) = (Mailbox::default(), Instant::now() + patience);
    while Instant::now() < deadline {
        // Any server that listens has the mode already, and server 0 may be gone.
        let ask =
            |server| mailbox.dial(&*network.dialer(), server, Message::AskMode(AskMode::default()));
        let links = Vec::from_iter((0..network.servers()).map(ask));
        while let Some((link, mail)) = signals::next_mail(&mailbox, deadline)? {
            match mail {
                Ok(Message::Welcome(welcome)) => return Ok(welcome.mode),
                Ok(Message::Failure(failure)) => return Err(failure.into()),
                _ if links.iter().any(|(number, _)| *number == link) => break,
                _ => {}
            }
        }
    }
    Err(Failure::unanswered("server 0", patience).into())
}

/// The least of the machine's memory and the limits of this process's cgroups and their parents.
/// Limits rather than free memory, so that a restarted server 0 chooses as it did before.
pub(super) fn memory_limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let total = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()?
            .checked_mul(1024)
    });
    let mut limits = Vec::from_iter(total);
    for line in read(Path::new("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        limits.extend(groups.filter_map(|group| {
            read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>().ok()
        }));
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_this_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let limit_after = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            memory_limit(root.path())
        };
        assert_eq!(limit_after("proc/self/cgroup", "4:cpu,memory:/old\n0::/job/step\n"), None);
        assert_eq!(limit_after("proc/meminfo", "MemTotal:  100 kB\n"), Some(102_400));
        assert_eq!(limit_after("sys/fs/cgroup/job/step/memory.max", "max\n"), Some(102_400));
        assert_eq!(limit_after("sys/fs/cgroup/job/memory.max", "9000\n"), Some(9000));
        assert_eq!(limit_after("sys/fs/cgroup/other/memory.max", "1\n"), Some(9000));
        assert_eq!(limit_after("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"), Some(8000));
    }
}
