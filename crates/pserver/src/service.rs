//! What a server does for its peers, apart from keeping their sessions.

use std::collections::VecDeque;
use std::time::Duration;

use oarlock_status::{Figure, Status};
use oarlock_wire::proto::{AskMode, Hello, Vitals, Welcome};
use oarlock_wire::{Failure, Message, PeerId};

use crate::events::{Effect, Event};

/// A failure ends the server, and is told to every peer.
pub(crate) trait Service: Send {
    /// A new session, which it may refuse.
    fn join(
        &mut self,
        peer: PeerId,
        hello: &Hello,
        now: Duration,
        out: &mut Actions,
    ) -> Result<Welcome, Failure>;

    fn on_message(
        &mut self,
        from: PeerId,
        message: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure>;

    /// A session has ended: for this reason, or with none, as its peer wished.
    fn on_closed(&mut self, peer: PeerId, reason: Option<&str>, now: Duration);

    /// Any but those of accepted links. Ticks come between the others too, many times a second.
    fn on_event(&mut self, event: Event, now: Duration, out: &mut Actions) -> Result<(), Failure>;

    /// Whatever the calls before have left to do.
    fn settle(&mut self, _now: Duration, _out: &mut Actions) -> Result<(), Failure> {
        Ok(())
    }

    /// A session's link has just closed, or it has a new one.
    fn on_link(&mut self, _peer: PeerId, _is_up: bool, _now: Duration, _out: &mut Actions) {}

    /// A session has been without a link for a while, for this reason, or has one again. Gives
    /// whether to keep it.
    fn on_interruption(&mut self, _peer: PeerId, _reason: Option<&str>, _now: Duration) -> bool {
        false
    }

    /// The server is about to end: with a failure of the job, or else alone. Gives whether the
    /// coordinator is being told.
    fn on_end(&mut self, _result: &Result<(), Failure>, _out: &mut Actions) -> bool {
        false
    }

    /// The answer to a process that does not know its mode, or its coordinator, yet.
    fn mode(&mut self, question: AskMode, out: &mut Actions) -> Result<Welcome, Failure>;

    fn take_vitals(&mut self) -> Vitals;

    /// Beside those of every server.
    fn figures(&self) -> Vec<Figure> {
        Vec::new()
    }

    fn status(&self, _now: Duration) -> Option<Status> {
        None
    }

    /// Whether the start-up barrier no longer matters, and the examples applied so far.
    fn progress(&self) -> (bool, u64) {
        (true, 0)
    }
}

pub(crate) enum Action {
    Send(PeerId, Message),
    /// Ends a session, and with a failure tells its peer why.
    Close(PeerId, Option<Failure>),
    Effect(Effect),
    /// Ends the server without a word to its peers.
    End(Result<(), Failure>),
}

#[derive(Default)]
pub(crate) struct Actions {
    pub queue: VecDeque<Action>,
    /// For the coordinator, wherever that is.
    pub reports: VecDeque<Message>,
}

impl Actions {
    pub fn send(&mut self, to: PeerId, message: Message) {
        self.queue.push_back(Action::Send(to, message));
    }

    pub fn report(&mut self, message: Message) {
        self.reports.push_back(message);
    }

    pub fn effect(&mut self, effect: Effect) {
        self.queue.push_back(Action::Effect(effect));
    }
}
