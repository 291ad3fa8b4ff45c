//! Ends a job that has stood still for too long, and names whom it was waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_wire::proto::hello::Kind;
use oarlock_wire::{Failure, LEAST_FOR_WORK};

use crate::context::Context;
use crate::stage::Stage;

/// Trainers that are alive, and ask nothing of the servers, get at least this long for their own code.
const LEAST_FOR_OWN_CODE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct Deadlines {
    /// When the job last moved on.
    pub moved_at: Duration,
    /// When a trainer last asked for anything.
    pub asked_at: Duration,
}

impl Deadlines {
    /// Until `is_gathered`, the start-up barrier has its own deadline and knows more names.
    pub fn check(
        &self,
        stage: &Stage,
        job: &Context,
        is_gathered: bool,
        now: Duration,
    ) -> Result<(), Failure> {
        let Context { config, members, calls, history, generation, saver, mover, .. } = job;
        let waited = now - self.moved_at;
        if waited <= config.recovery_timeout || stage.is_ending() {
            return Ok(());
        }
        let failure = |waited: Duration, who: String, what: &str| {
            let seconds = waited.as_secs();
            Err(Failure::other(format!(
                "waited {seconds} s (cluster.recovery_timeout_seconds) for {who} {what}"
            )))
        };
        let (server, trainer) =
            (|index| format!("server {index}"), |index| format!("trainer {index}"));
        let mut absent = Vec::from_iter(members.missing().map(server));
        if absent.is_empty() && generation.is_outdated() && !members.has_other_servers() {
            absent.push("the server that took `output` over".into());
        }
        if members.trainers.is_empty() {
            let known = Vec::from_iter(members.known(Kind::Trainer).map(trainer));
            absent.extend(if known.is_empty() { vec!["any trainer".into()] } else { known });
        }
        if !absent.is_empty() && is_gathered {
            return failure(waited, absent.join(", "), "to start or come back");
        }

        let mut busy: BTreeSet<String> =
            saver.awaited().chain(mover.awaited()).map(server).collect();
        let is_in_own_code = match stage {
            Stage::Loading { awaited } => {
                busy.extend(awaited.iter().copied().map(server));
                false
            }
            Stage::Pass(pass) => {
                let is_fed = pass.tally.pass.is_fed;
                let holders = Vec::from_iter(
                    pass.awaited.iter().map(|&lane| (lane, pass.leases.holder(lane))),
                );
                let owing = holders
                    .iter()
                    .filter_map(|&(lane, holder)| holder.or(is_fed.then_some(lane as u32)));
                busy.extend(pass.leases.unfenced().chain(pass.barrier.awaited()).map(server));
                busy.extend(
                    pass.unfinished.iter().copied().filter(|_| !pass.has_open_lanes()).map(server),
                );
                let open = pass.tally.open_lanes().filter(|&is_open| is_open).count();
                // Every trainer's program is between two batches.
                let is_idle = is_fed
                    && busy.is_empty()
                    && !saver.is_busy()
                    && holders.iter().filter(|(_, holder)| holder.is_some()).count() == open;
                busy.extend(owing.map(trainer));
                is_idle
            }
            Stage::Idle if saver.is_busy() || mover.is_busy() => false,
            Stage::Idle if calls.behind(history.call()).next().is_some() => {
                if now - calls.last_at <= config.recovery_timeout.max(LEAST_FOR_WORK) {
                    return Ok(());
                }
                busy.extend(calls.behind(history.call()).map(trainer));
                false
            }
            stage => matches!(stage, Stage::Gathering | Stage::Idle),
        };
        if is_in_own_code {
            let waited = now - self.moved_at.max(self.asked_at);
            if config.is_stand_alone || waited <= config.recovery_timeout.max(LEAST_FOR_OWN_CODE) {
                return Ok(());
            }
            let who = BTreeSet::from_iter(members.trainers.values().map(|here| here.index));
            return failure(
                waited,
                Vec::from_iter(who.into_iter().map(trainer)).join(", "),
                "to make a call or feed a batch",
            );
        }
        if waited <= LEAST_FOR_WORK {
            return Ok(());
        }
        let who = if busy.is_empty() {
            "the coordinator's disk".into()
        } else {
            Vec::from_iter(busy).join(", ")
        };
        failure(waited, who, "to finish its work")
    }
}
