//! Finds out who coordinates, by asking every server again and again.
//!
//! Nothing here is agreed on. Two servers may each take the role for a while, and the job's store
//! then lets only one of them begin a generation.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_wire::Message;
use oarlock_wire::proto::{AskMode, Hello, Holder, Rank};

use crate::events::{Effect, Event, LinkId};
use crate::service::Actions;

const ASK_EVERY: Duration = Duration::from_millis(40);

pub(crate) struct Search {
    own: usize,
    question: Message,
    /// Of every server that has been heard of.
    pub addresses: BTreeMap<u32, String>,
    since: Option<Duration>,
    probes: BTreeMap<usize, Probe>,
}

struct Probe {
    answer: Answer,
    /// `None` while a question is unanswered.
    ask_at: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Awaited,
    Gone,
    Follower { is_candidate: bool },
    Coordinator(Rank),
}

impl Search {
    pub fn new(own: &Hello, addresses: &[String]) -> Self {
        let addresses = (0..).zip(addresses.iter().cloned()).collect();
        let asker = Some(Holder { address: own.address.clone(), incarnation: own.incarnation });
        let question = Message::AskMode(AskMode { asker });
        Self { own: own.index as usize, question, addresses, since: None, probes: BTreeMap::new() }
    }

    /// Begins or goes on.
    pub fn ask(&mut self, now: Duration, out: &mut Actions) {
        self.since.get_or_insert(now);
        let servers = Vec::from_iter(self.addresses.keys().map(|&server| server as usize));
        for server in servers {
            match self.probes.get_mut(&server) {
                _ if server == self.own => {}
                Some(probe) => {
                    if probe.ask_at.take_if(|at| *at <= now).is_some() {
                        self.ask_one(server, out);
                    }
                }
                None => self.dial(server, out),
            }
        }
    }

    pub fn stop(&mut self, out: &mut Actions) {
        self.since = None;
        while let Some((server, _)) = self.probes.pop_first() {
            out.effect(Effect::Close(LinkId::Probe(server)));
        }
    }

    /// A new link to that server has found no coordinator there. If the probe has, it may lead to a
    /// process that has been replaced, which nobody can join. So it is dialled again.
    pub fn on_follower(&mut self, server: usize, out: &mut Actions) {
        if self.probes.get(&server).is_some_and(|it| matches!(it.answer, Answer::Coordinator(_))) {
            out.effect(Effect::Close(LinkId::Probe(server)));
            self.dial(server, out);
        }
    }

    pub fn on_event(&mut self, server: usize, event: Event, now: Duration, out: &mut Actions) {
        let Some(probe) = self.probes.get_mut(&server) else { return };
        match event {
            Event::Message(_, Message::Welcome(welcome)) if welcome.server as usize == server => {
                let follower = Answer::Follower { is_candidate: welcome.is_candidate };
                let answer = welcome.rank.map_or(follower, Answer::Coordinator);
                *probe = Probe { answer, ask_at: Some(now + ASK_EVERY) };
                for (server, address) in welcome.addresses {
                    self.addresses.entry(server).or_insert(address);
                }
            }
            Event::Refused(_) => probe.answer = Answer::Gone,
            Event::Closed(..) => self.dial(server, out),
            _ => {}
        }
    }

    /// The coordinator that all others give way to.
    pub fn best(&self) -> Option<(usize, Rank)> {
        let ranks = self.probes.iter().filter_map(|(&server, probe)| match probe.answer {
            Answer::Coordinator(rank) => Some((server, rank)),
            _ => None,
        });
        ranks.max_by_key(|&(server, rank)| rank.order(server))
    }

    /// Whether no server of a lower index is going to take the role. Each but `lost` has `patience`
    /// to answer.
    pub fn is_first(&self, lost: usize, patience: Duration, now: Duration) -> bool {
        self.since.is_some_and(|since| {
            self.probes.range(..self.own).all(|(&server, probe)| match probe.answer {
                Answer::Awaited => server == lost || now - since > patience,
                answer => answer != Answer::Follower { is_candidate: true },
            })
        })
    }

    fn dial(&mut self, server: usize, out: &mut Actions) {
        let address = self.addresses.get(&(server as u32)).cloned().unwrap_or_default();
        self.probes.insert(server, Probe { answer: Answer::Awaited, ask_at: None });
        out.effect(Effect::Dial(LinkId::Probe(server), address));
        self.ask_one(server, out);
    }

    fn ask_one(&self, server: usize, out: &mut Actions) {
        out.effect(Effect::Send(LinkId::Probe(server), self.question.clone()));
    }
}
