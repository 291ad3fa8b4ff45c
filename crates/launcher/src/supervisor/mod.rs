//! Decides whom to restart, when to stop a cluster and whom to blame. It has no process or clock
//! of its own.

#[cfg(test)]
mod tests;
mod vitals;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::exit::Exit;
use crate::heartbeat::{Report, Standing};
use crate::member::Member;
use vitals::Vitals;

/// How long the peers of a failed process get to say why and end by themselves.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// Once one process has said that the job is finished, how long the others get to say so too.
const FINISH_GRACE: Duration = Duration::from_secs(5);
/// From SIGTERM to SIGKILL, and from SIGKILL to giving up on a process stuck in the kernel.
const SIGNAL_DEADLINE: Duration = Duration::from_secs(5);
/// After an interrupt, how long a process that still beats may take over its checkpoint.
const CHECKPOINT_DEADLINE: Duration = Duration::from_secs(30 * 60);
/// How long a frozen process may take to die. Giving up on it fails the job, hence the patience.
const REPLACE_DEADLINE: Duration = Duration::from_secs(60);
/// How long servers and heter workers may run on after the last trainer has finished.
pub(crate) const SERVER_LINGER: Duration = Duration::from_secs(60);
/// `timeout` and some shells deliver one request twice; a person who insists is slower.
const REPEAT_WINDOW: Duration = Duration::from_millis(250);
/// The coordinator's word may be this old when it arrives.
pub(crate) const STANDING_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    running: BTreeMap<Member, Vitals>,
    max_restart: usize,
    /// Each member's restarts since the job last made progress.
    restarts: BTreeMap<Member, usize>,
    highest_progress: u64,
    longest_timeout: Option<Duration>,
    /// When a process first said that the job is finished.
    finished_at: Option<Instant>,
    /// What the coordinator last said, and when.
    pub standing: Option<(Instant, Standing)>,
    /// Servers that are gone for good, each with its time, until the job is seen to run without them.
    unconfirmed: Vec<(Instant, Death)>,
    stop: Stop,
    verdict: Verdict,
}

/// How far stopping the whole cluster has got. Exits after SIGTERM are the launcher's doing.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Unplanned,
    Due(Instant),
    Terminated(Instant),
    Insisted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Send SIGTERM to every running process, servers first.
    Terminate {
        awaits_checkpoint: bool,
    },
    Kill(Member),
    /// Kill a process that has been silent for this long. Its exit leads to its restart.
    KillFrozen(Member, Duration),
    Finish,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Succeeded,
    /// The cause first, then the other processes that failed by themselves.
    Failed(Vec<Death>),
    Interrupted(i32),
    Lingered(Vec<Member>),
}

/// An end that fails the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Death {
    pub member: Member,
    pub exit: Exit,
    pub was_frozen: bool,
    /// The limit on restarts, if only that stood in the way of another.
    pub spent_restarts: Option<usize>,
}

impl Supervisor {
    pub fn new(members: impl IntoIterator<Item = Member>, max_restart: usize) -> Supervisor {
        Supervisor {
            running: members.into_iter().map(|member| (member, Vitals::default())).collect(),
            max_restart,
            restarts: BTreeMap::new(),
            highest_progress: 0,
            longest_timeout: None,
            finished_at: None,
            standing: None,
            unconfirmed: Vec::new(),
            stop: Stop::Unplanned,
            verdict: Verdict::Succeeded,
        }
    }

    /// What to do at `now`, if anything. Ask until there is nothing.
    pub fn next_order(&mut self, now: Instant) -> Option<Order> {
        self.abandon_unkillable(now);
        self.check_failovers(now);
        if self.running.is_empty() {
            return Some(Order::Finish);
        }
        if matches!(self.stop, Stop::Due(due) if due <= now) {
            if self.verdict == Verdict::Succeeded {
                self.verdict = Verdict::Lingered(self.running.keys().copied().collect());
            }
            self.stop = Stop::Terminated(now);
            return Some(Order::Terminate { awaits_checkpoint: self.awaits_checkpoint() });
        }
        let mut alive = self.running.iter().filter(|(_, vitals)| vitals.killed_at.is_none());
        let (member, order) =
            alive.find_map(|(&member, vitals)| Some((member, self.judge(member, vitals, now)?)))?;
        let vitals = self.running.get_mut(&member)?;
        vitals.killed_at = Some(now);
        vitals.is_frozen = matches!(order, Order::KillFrozen(..));
        Some(order)
    }

    /// If the member is to be started again, gives which restart this is since the last progress.
    pub fn exited(&mut self, member: Member, exit: Exit, now: Instant) -> Option<usize> {
        let vitals = self.running.remove(&member)?;
        if matches!(self.stop, Stop::Terminated(_) | Stop::Insisted) {
            return None;
        }
        let is_excused =
            self.finished_at.is_some() && (exit.is_by_signal() || !vitals.has_finished);
        let has_left = vitals.is_dismissed && (member.is_trainer() || vitals.is_drained);
        if exit == Exit::Code(0) || is_excused || has_left {
            self.limit_lingering(now);
            return None;
        }
        let deserves_restart = exit.is_worth_retrying() && self.verdict == Verdict::Succeeded;
        let restarts = self.restarts.entry(member).or_default();
        if deserves_restart && *restarts < self.max_restart {
            *restarts += 1;
            self.running.insert(member, Vitals::default());
            return Some(*restarts);
        }
        let spent_restarts = deserves_restart.then_some(self.max_restart);
        let death = Death { member, exit, was_frozen: vitals.is_frozen, spent_restarts };
        let has_standby = self.standing.is_some_and(|(_, job)| job.replicas > 1 && job.servers > 1);
        if deserves_restart && member.is_server() && (has_standby || vitals.is_drained) {
            self.unconfirmed.push((now, death));
        } else {
            self.fail(death, now);
        }
        None
    }

    /// A resize has started it.
    pub fn add(&mut self, member: Member) {
        self.running.insert(member, Vitals::default());
    }

    /// A resize has asked it to go. A server that then ends without being drained counts as killed.
    pub fn dismiss(&mut self, member: Member) {
        self.running.entry(member).and_modify(|vitals| vitals.is_dismissed = true);
    }

    pub fn is_dismissed(&self, member: Member) -> bool {
        self.running.get(&member).is_some_and(|vitals| vitals.is_dismissed)
    }

    /// Those that have yet to end for good.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.running.keys().copied()
    }

    /// Whether the job has neither finished nor failed, nor been told to stop.
    pub fn is_under_way(&self) -> bool {
        self.stop == Stop::Unplanned && self.finished_at.is_none()
    }

    pub fn reported(&mut self, member: Member, report: Report, now: Instant) {
        let Some(vitals) = self.running.get_mut(&member) else { return };
        match report {
            Report::Beat { timeout, progress } => {
                vitals.last_beat = Some((now, timeout));
                self.longest_timeout = self.longest_timeout.max(Some(timeout));
                if progress > self.highest_progress {
                    self.highest_progress = progress;
                    self.restarts.clear();
                }
            }
            Report::Standing(standing) => self.standing = Some((now, standing)),
            Report::Drained => vitals.is_drained = true,
            Report::Finished => {
                vitals.has_finished = true;
                self.finished_at.get_or_insert(now);
            }
        }
    }

    /// Notes whether a signal such as SIGSTOP is holding the member.
    pub fn seen(&mut self, member: Member, is_stopped: bool, now: Instant) {
        if let Some(vitals) = self.running.get_mut(&member) {
            vitals.stopped_since = is_stopped.then(|| vitals.stopped_since.unwrap_or(now));
        }
    }

    /// The launcher was asked to stop. Asking again cuts the wait for SIGKILL short.
    pub fn interrupted(&mut self, signal: i32, now: Instant) {
        if self.verdict == Verdict::Succeeded {
            self.verdict = Verdict::Interrupted(signal);
        }
        match self.stop {
            Stop::Unplanned | Stop::Due(_) => self.stop = Stop::Due(now),
            Stop::Terminated(since) if now >= since + REPEAT_WINDOW => self.stop = Stop::Insisted,
            Stop::Terminated(_) | Stop::Insisted => {}
        }
    }

    /// Whether the member has yet to end for good.
    pub fn awaits(&self, member: Member) -> bool {
        self.running.contains_key(&member)
    }

    pub fn verdict(self) -> Verdict {
        self.verdict
    }

    /// Whether, and as what, a live process is to be killed.
    fn judge(&self, member: Member, vitals: &Vitals, now: Instant) -> Option<Order> {
        let deadline = match (self.stop, self.finished_at) {
            (Stop::Insisted, _) => now,
            (Stop::Terminated(since), _) if self.awaits_checkpoint() => {
                (vitals.silent_since(since) + SIGNAL_DEADLINE).min(since + CHECKPOINT_DEADLINE)
            }
            (Stop::Terminated(since), _) => since + SIGNAL_DEADLINE,
            _ if self.verdict != Verdict::Succeeded => return None,
            // A finished script may have more to do, but a stopped one would never exit.
            (_, Some(_)) if vitals.has_finished => vitals.stopped_since? + FINISH_GRACE,
            (_, Some(finished_at)) => finished_at + FINISH_GRACE,
            (_, None) => {
                let timeout = vitals.overrun(self.longest_timeout, now)?;
                return Some(Order::KillFrozen(member, timeout));
            }
        };
        (deadline <= now).then_some(Order::Kill(member))
    }

    /// A server's death fails the job after all, unless that is soon running again.
    fn check_failovers(&mut self, now: Instant) {
        let heard_at = self.standing.map(|(at, _)| at);
        let is_over = self.finished_at.is_some();
        self.unconfirmed
            .retain(|&(died_at, _)| !is_over && heard_at < Some(died_at + STANDING_AGE));
        // Finding a successor can take two timeouts, if another server is silent too.
        let patience = self
            .longest_timeout
            .unwrap_or_default()
            .saturating_mul(3)
            .saturating_add(SIGNAL_DEADLINE);
        let is_lost =
            self.unconfirmed.first().is_some_and(|&(died_at, _)| now - died_at > patience)
                || self.running.is_empty()
                || matches!(self.verdict, Verdict::Failed(_));
        if is_lost {
            std::mem::take(&mut self.unconfirmed)
                .into_iter()
                .for_each(|(_, death)| self.fail(death, now));
        }
    }

    fn awaits_checkpoint(&self) -> bool {
        matches!(self.verdict, Verdict::Interrupted(_))
    }

    /// Stops waiting for processes that SIGKILL does not end. None can be replaced, as it still
    /// holds its port.
    fn abandon_unkillable(&mut self, now: Instant) {
        let is_needed = self.verdict == Verdict::Succeeded && self.finished_at.is_none();
        let patience = if is_needed { REPLACE_DEADLINE } else { SIGNAL_DEADLINE };
        let is_stuck = |vitals: &Vitals| vitals.killed_at.is_some_and(|at| at + patience <= now);
        while let Some((&member, _)) = self.running.iter().find(|(_, vitals)| is_stuck(vitals)) {
            self.running.remove(&member);
            if is_needed {
                let exit = Exit::Signal(signal_hook::consts::SIGKILL);
                self.fail(Death { member, exit, was_frozen: true, spent_restarts: None }, now);
            }
            self.limit_lingering(now);
        }
    }

    fn limit_lingering(&mut self, now: Instant) {
        if self.stop == Stop::Unplanned && self.running.keys().all(|member| !member.is_trainer()) {
            self.stop = Stop::Due(now + SERVER_LINGER);
        }
    }

    fn fail(&mut self, death: Death, now: Instant) {
        match &mut self.verdict {
            Verdict::Succeeded => {
                self.verdict = Verdict::Failed(vec![death]);
                self.stop = Stop::Due(now + FAILURE_GRACE);
            }
            Verdict::Failed(deaths) => {
                // A killed process closes its sockets before it is seen to exit, so the peers
                // that it brings down may be seen first.
                let is_cause = death.exit.is_by_signal() && deaths[0].exit == Exit::Code(1);
                deaths.insert(if is_cause { 0 } else { deaths.len() }, death);
            }
            Verdict::Interrupted(_) | Verdict::Lingered(_) => {}
        }
    }
}
