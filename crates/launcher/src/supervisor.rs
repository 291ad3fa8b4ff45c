//! Decides when to stop a cluster and whom to blame. It has no process or clock of its own.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::layout::Member;
use crate::process::Exit;

/// How long the peers of a failed process get to say why and end by themselves.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL, and from SIGKILL to giving up on a process stuck in the kernel.
const SIGNAL_DEADLINE: Duration = Duration::from_secs(5);
/// How long servers may run on after the last trainer has finished.
pub(crate) const SERVER_LINGER: Duration = Duration::from_secs(60);
/// `timeout` and some shells deliver one request twice; a person who insists is slower.
const REPEAT_WINDOW: Duration = Duration::from_millis(250);

pub(crate) struct Supervisor {
    running: Vec<Member>,
    /// The next step in stopping the cluster, and when it is due.
    next: Option<(Order, Instant)>,
    /// When SIGTERM was sent. Exits after that are the launcher's doing.
    stopping_since: Option<Instant>,
    verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Send this to every process that is still running.
    Signal(Signal),
    Finish,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Succeeded,
    /// The cause first, then the other processes that failed by themselves.
    Failed(Vec<(Member, Exit)>),
    Interrupted(i32),
    Lingered(Vec<Member>),
}

const TERMINATE: Order = Order::Signal(Signal::TERM);
const KILL: Order = Order::Signal(Signal::KILL);

impl Supervisor {
    pub fn new(running: Vec<Member>) -> Supervisor {
        Supervisor { running, next: None, stopping_since: None, verdict: Verdict::Succeeded }
    }

    pub fn exited(&mut self, member: Member, exit: Exit, now: Instant) {
        self.running.retain(|&other| other != member);
        if self.stopping_since.is_some() {
            return;
        }
        match &mut self.verdict {
            Verdict::Succeeded if exit != Exit::Code(0) => {
                self.verdict = Verdict::Failed(vec![(member, exit)]);
                self.next = Some((TERMINATE, now + FAILURE_GRACE));
            }
            Verdict::Succeeded if self.running.iter().all(|other| other.is_server()) => {
                self.next.get_or_insert((TERMINATE, now + SERVER_LINGER));
            }
            Verdict::Failed(failures) if exit != Exit::Code(0) => {
                // A killed process closes its sockets before it is seen to exit, so the peers
                // that it brings down may be seen first.
                let is_cause = exit.is_by_signal() && failures[0].1 == Exit::Code(1);
                failures.insert(if is_cause { 0 } else { failures.len() }, (member, exit));
            }
            _ => {}
        }
    }

    /// The launcher was asked to stop. Asking again cuts the wait for SIGKILL short.
    pub fn interrupted(&mut self, signal: i32, now: Instant) {
        if self.verdict == Verdict::Succeeded {
            self.verdict = Verdict::Interrupted(signal);
        }
        match self.stopping_since {
            None => self.next = Some((TERMINATE, now)),
            Some(since) if now >= since + REPEAT_WINDOW => self.next = Some((KILL, now)),
            Some(_) => {}
        }
    }

    /// What to do at `now`, if anything.
    pub fn next_order(&mut self, now: Instant) -> Option<Order> {
        if self.running.is_empty() {
            return Some(Order::Finish);
        }
        let (order, _) = self.next.filter(|&(_, due)| due <= now)?;
        if self.verdict == Verdict::Succeeded {
            self.verdict = Verdict::Lingered(self.running.clone());
        }
        self.stopping_since.get_or_insert(now);
        let after = if order == TERMINATE { KILL } else { Order::Finish };
        self.next = Some((after, now + SIGNAL_DEADLINE));
        Some(order)
    }

    pub fn verdict(self) -> Verdict {
        self.verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Member::{Server, Trainer};

    fn cluster() -> (Supervisor, Instant) {
        (Supervisor::new(vec![Server(0), Trainer(0), Trainer(1)]), Instant::now())
    }

    #[test]
    fn a_failure_escalates_and_later_deaths_are_not_blamed() {
        let (mut supervisor, mut now) = cluster();
        supervisor.exited(Trainer(1), Exit::Code(1), now);
        assert_eq!(supervisor.next_order(now), None);
        now += FAILURE_GRACE;
        assert_eq!(supervisor.next_order(now), Some(TERMINATE));
        supervisor.exited(Trainer(0), Exit::Signal(15), now);
        for order in [KILL, Order::Finish] {
            assert_eq!(supervisor.next_order(now), None);
            now += SIGNAL_DEADLINE;
            assert_eq!(supervisor.next_order(now), Some(order));
        }
        assert_eq!(supervisor.verdict(), Verdict::Failed(vec![(Trainer(1), Exit::Code(1))]));
    }

    #[test]
    fn a_killed_process_is_the_cause_even_if_seen_second() {
        let (mut supervisor, now) = cluster();
        let (peer, killed) = ((Trainer(0), Exit::Code(1)), (Server(0), Exit::Signal(9)));
        supervisor.exited(peer.0, peer.1, now);
        supervisor.exited(killed.0, killed.1, now);
        assert_eq!(supervisor.verdict(), Verdict::Failed(vec![killed, peer]));
    }

    #[test]
    fn servers_may_not_linger_for_ever() {
        let (mut supervisor, mut now) = cluster();
        supervisor.exited(Trainer(0), Exit::Code(0), now);
        now += 2 * SERVER_LINGER;
        assert_eq!(supervisor.next_order(now), None);
        supervisor.exited(Trainer(1), Exit::Code(0), now);
        assert_eq!(supervisor.next_order(now + SERVER_LINGER / 2), None);
        assert_eq!(supervisor.next_order(now + SERVER_LINGER), Some(TERMINATE));
        supervisor.exited(Server(0), Exit::Code(0), now + SERVER_LINGER);
        assert_eq!(supervisor.verdict(), Verdict::Lingered(vec![Server(0)]));
    }

    #[test]
    fn a_second_interrupt_kills_at_once_unless_it_is_an_echo() {
        let (mut supervisor, now) = cluster();
        for (at, order) in [(now, Some(TERMINATE)), (now, None), (now + REPEAT_WINDOW, Some(KILL))]
        {
            supervisor.interrupted(2, at);
            assert_eq!(supervisor.next_order(at), order);
        }
        assert_eq!(supervisor.verdict(), Verdict::Interrupted(2));
    }
}
