//! Ends a job that has stood still for too long, and names whom it was waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_wire::{Failure, LEAST_FOR_WORK};

use super::ledger::Ledger;
use super::{Coordinator, Stage};

impl Coordinator {
    pub(super) fn check_deadlines(&self, now: Duration) -> Result<(), Failure> {
        let waited = now - self.moved_at;
        if waited <= self.recovery_timeout || self.is_ending() {
            return Ok(());
        }
        let server = |server: usize| format!("server {server}");
        let mut absent: Vec<String> = self.members.missing_servers().map(server).collect();
        if self.members.trainers.is_empty() {
            let known: Vec<String> =
                self.members.missing_trainers().map(|index| format!("trainer {index}")).collect();
            absent.extend(if known.is_empty() { vec!["any trainer".into()] } else { known });
        }
        let failure = |who: String, what: &str| {
            let seconds = waited.as_secs();
            Err(Failure::other(format!(
                "waited {seconds} s (cluster.recovery_timeout_seconds) for {who} {what}"
            )))
        };
        // Until it has passed, the start-up barrier has its own deadline and knows more names.
        if !absent.is_empty() && self.is_gathered {
            return failure(absent.join(", "), "to start or come back");
        }

        let mut busy: BTreeSet<String> = self.saver.awaited().map(server).collect();
        match &self.stage {
            Stage::Loading { awaited, .. } => busy.extend(awaited.iter().copied().map(server)),
            Stage::Pass(pass) if pass.unfed_lanes(&self.members).next().is_some() => {
                busy.extend(pass.unfed_lanes(&self.members).map(|lane| format!("trainer {lane}")));
            }
            // Nobody waits: every trainer's program is between two batches.
            Stage::Pass(pass)
                if pass.tally.pass.is_fed
                    && !self.saver.is_busy()
                    && pass.ledger.as_ref().is_some_and(Ledger::is_idle) =>
            {
                return Ok(());
            }
            Stage::Pass(pass) => {
                if let Some(ledger) = &pass.ledger {
                    let trainers =
                        pass.awaited().filter_map(|link| self.members.trainers.get(&link));
                    busy.extend(trainers.map(|trainer| format!("trainer {}", trainer.index)));
                    busy.extend(ledger.unfenced.iter().copied().map(server));
                }
            }
            Stage::Idle if self.saver.is_busy() => {}
            Stage::Idle if self.members.behind(self.results.len()).next().is_some() => {
                if now - self.members.last_call_at <= self.recovery_timeout.max(LEAST_FOR_WORK) {
                    return Ok(());
                }
                busy.extend(
                    self.members.behind(self.results.len()).map(|index| format!("trainer {index}")),
                );
            }
            // The trainers are alive, and running their own code.
            Stage::Gathering | Stage::Idle => return Ok(()),
            _ => {}
        }
        if waited <= LEAST_FOR_WORK {
            return Ok(());
        }
        let who = if busy.is_empty() {
            "server 0's disk".into()
        } else {
            Vec::from_iter(busy).join(", ")
        };
        failure(who, "to finish its work")
    }
}
