//! Brings the servers level: to a point at which all have applied the same batches of every lane.
//!
//! Each pauses and says how far it is. Those that are behind then catch up with the furthest, from
//! pushes that are already on their way. Checkpoints and exports are written from there.

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_wire::Message;
use oarlock_wire::proto::{CatchUp, CaughtUp, PassId, Pause, Paused, Position, Resume};

/// A push that a dead trainer sent to only some servers must first be computed again. Training
/// waits this long for that, and twice as long at each further attempt.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Barrier {
    pass: Option<PassId>,
    servers: BTreeSet<usize>,
    number: u64,
    phase: Phase,
    /// The servers that have yet to answer.
    awaited: BTreeSet<usize>,
    /// For each lane, the furthest that any server has applied it.
    furthest: Vec<Position>,
    /// Attempts that have been given up since the last that succeeded.
    pub failures: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open { retry_at: Duration },
    Pausing { is_uneven: bool },
    CatchingUp { until: Duration },
    Level,
}

/// Each method gives the message for all servers, if there is one.
impl Barrier {
    pub fn new(pass: PassId, servers: BTreeSet<usize>) -> Self {
        Self {
            pass: Some(pass),
            servers,
            number: 0,
            phase: Phase::Open { retry_at: Duration::ZERO },
            awaited: BTreeSet::new(),
            furthest: Vec::new(),
            failures: 0,
        }
    }

    pub fn pause(&mut self, now: Duration) -> Option<Message> {
        matches!(self.phase, Phase::Open { retry_at } if now >= retry_at).then(|| {
            self.number += 1;
            self.furthest.clear();
            self.enter(Phase::Pausing { is_uneven: false });
            Message::Pause(Pause { pass: self.pass, number: self.number })
        })
    }

    pub fn on_paused(&mut self, server: usize, paused: Paused, now: Duration) -> Option<Message> {
        let Phase::Pausing { is_uneven } = &mut self.phase else { return None };
        if (paused.pass, paused.number) != (self.pass, self.number) || !self.awaited.remove(&server)
        {
            return None;
        }
        *is_uneven |= paused.is_uneven;
        if self.furthest.is_empty() {
            self.furthest.clone_from(&paused.applied);
        }
        for (furthest, applied) in self.furthest.iter_mut().zip(paused.applied) {
            *is_uneven |= applied.batches != furthest.batches;
            if applied.batches > furthest.batches {
                *furthest = applied;
            }
        }
        match (self.awaited.is_empty(), *is_uneven) {
            (false, _) => None,
            (true, false) => self.reach_level(),
            (true, true) => {
                self.enter(Phase::CatchingUp { until: now + self.patience() });
                let batches = self.furthest.iter().map(|lane| lane.batches).collect();
                Some(Message::CatchUp(CatchUp { pass: self.pass, number: self.number, batches }))
            }
        }
    }

    pub fn on_caught_up(&mut self, server: usize, CaughtUp { pass, number }: CaughtUp) {
        if matches!(self.phase, Phase::CatchingUp { .. })
            && (pass, number) == (self.pass, self.number)
            && self.awaited.remove(&server)
            && self.awaited.is_empty()
        {
            self.reach_level();
        }
    }

    /// Lets training go on for a while, if catching up has taken too long.
    pub fn give_up_if_late(&mut self, now: Duration) -> Option<Message> {
        matches!(self.phase, Phase::CatchingUp { until } if now > until).then(|| {
            let retry_at = now + self.patience();
            self.failures += 1;
            self.resume(retry_at)
        })
    }

    pub fn resume(&mut self, retry_at: Duration) -> Message {
        self.phase = Phase::Open { retry_at };
        self.awaited.clear();
        Message::Resume(Resume { pass: self.pass })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    pub fn is_level(&self) -> bool {
        self.phase == Phase::Level
    }

    /// Where the lane will be once the servers are level, if that is known.
    pub fn target(&self, lane: usize) -> Option<Position> {
        let is_known = matches!(self.phase, Phase::CatchingUp { .. } | Phase::Level);
        self.furthest.get(lane).copied().filter(|_| is_known)
    }

    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.awaited.iter().copied()
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.awaited) = (phase, self.servers.clone());
    }

    fn reach_level(&mut self) -> Option<Message> {
        (self.phase, self.failures) = (Phase::Level, 0);
        None
    }

    fn patience(&self) -> Duration {
        FIRST_PATIENCE * (1 << self.failures.min(8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS: Option<PassId> = Some(PassId { generation: 1, number: 1 });

    /// Gives what the servers are told after the last has paused.
    fn pause(barrier: &mut Barrier, applied: [[u64; 2]; 2], now: Duration) -> Option<Message> {
        let Some(Message::Pause(Pause { number, .. })) = barrier.pause(now) else { panic!() };
        let answer = |(server, lanes): (usize, [u64; 2])| {
            let applied = lanes.map(|batches| Position { batches, ..Position::default() }).into();
            barrier.on_paused(server, Paused { pass: PASS, number, applied, is_uneven: false }, now)
        };
        applied.into_iter().enumerate().filter_map(answer).last()
    }

    #[test]
    fn servers_catch_up_with_the_furthest_in_each_lane() {
        let mut barrier = Barrier::new(PASS.unwrap(), [0, 1].into());
        let order = pause(&mut barrier, [[5, 3], [4, 7]], Duration::ZERO);
        assert_eq!(
            order,
            Some(Message::CatchUp(CatchUp { pass: PASS, number: 1, batches: vec![5, 7] }))
        );
        for server in 0..2 {
            assert!(!barrier.is_level());
            barrier.on_caught_up(server, CaughtUp { pass: PASS, number: 1 });
        }
        assert!(barrier.is_level());
    }

    #[test]
    fn an_attempt_that_takes_too_long_is_given_up_and_made_again_later() {
        let (mut barrier, seconds) =
            (Barrier::new(PASS.unwrap(), [0, 1].into()), Duration::from_secs);
        pause(&mut barrier, [[5, 3], [4, 3]], seconds(0));
        assert_eq!(barrier.give_up_if_late(seconds(1)), None);
        assert!(
            barrier.give_up_if_late(seconds(2)).is_some() && barrier.pause(seconds(2)).is_none()
        );
        assert_eq!(pause(&mut barrier, [[6, 6], [6, 6]], seconds(3)), None);
        assert!(barrier.is_level());
    }
}
