//! Answers direct clients, one request at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use oarlock_status::Figure;
use oarlock_storage::saved::{PartInfo, SnapshotKind};
use oarlock_wire::proto::direct::ask::Request;
use oarlock_wire::proto::direct::{Answer, Ask, Ticket, Written};
use oarlock_wire::proto::failure::Kind;
use oarlock_wire::proto::{AskMode, Hello, Vitals, Welcome};
use oarlock_wire::{DIRECT_PROGRAM, Failure, Message, PeerId, RELEASE};

use super::files;
use super::rounds::{MAX_CLIENTS, Rounds, Verdict};
use super::tables::{Tables, malformed};
use crate::config::TablesConfig;
use crate::disk::DiskEvent;
use crate::events::Event;
use crate::saving::{Part, Saving};
use crate::service::{Actions, Service};

pub(crate) struct DirectService {
    config: TablesConfig,
    /// Each client's newest link.
    clients: BTreeMap<u64, PeerId>,
    /// From the first request on.
    state: Option<State>,
    saving: Saving,
    /// The request for the part that is being written, and those that wait for it: one for each client.
    writing: Option<Ticket>,
    waiting: VecDeque<Ask>,
    /// Each client's newest request that must not be carried out twice, for the newest clients.
    done: BTreeMap<u64, u64>,
}

struct State {
    servers: Vec<u64>,
    was_loaded: bool,
    tables: Tables,
    rounds: Rounds,
}

impl Service for DirectService {
    fn join(
        &mut self,
        peer: PeerId,
        hello: &Hello,
        _: Duration,
        _: &mut Actions,
    ) -> Result<Welcome, Failure> {
        hello.check(DIRECT_PROGRAM, "").map_err(|_| only_for_clients())?;
        self.clients.insert(hello.incarnation, peer);
        Ok(Welcome { incarnation: self.config.incarnation, ..Welcome::default() })
    }

    fn on_message(
        &mut self,
        _: PeerId,
        message: Message,
        _: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let Message::Ask(ask) = message else { return Ok(()) };
        let client = |ask: &Ask| ask.ticket.unwrap_or_default().client;
        self.waiting.retain(|other| client(other) != client(&ask));
        // It is asked again whenever its link breaks.
        if self.writing.is_none() || self.writing != ask.ticket {
            self.waiting.push_back(*ask);
        }
        self.answer_waiting(out);
        Ok(())
    }

    fn on_closed(&mut self, peer: PeerId, _: Option<&str>, _: Duration) {
        self.clients.retain(|_, newest| *newest != peer);
        self.waiting
            .retain(|ask| self.clients.contains_key(&ask.ticket.unwrap_or_default().client));
    }

    fn on_event(&mut self, event: Event, _: Duration, out: &mut Actions) -> Result<(), Failure> {
        let (Event::Disk(DiskEvent::Part(event)), Some(state)) = (event, &mut self.state) else {
            return Ok(());
        };
        let answer = match self.saving.on_disk(&mut state.tables.store, event, out) {
            Ok(None) => return Ok(()),
            Ok(Some(PartInfo { bytes, checksum })) => {
                Answer { written: Some(Written { bytes, checksum }), ..Answer::default() }
            }
            Err(failure) => refusal(&failure),
        };
        self.writing.take().into_iter().for_each(|ticket| self.send(ticket, answer.clone(), out));
        self.answer_waiting(out);
        Ok(())
    }

    fn mode(&mut self, _: AskMode, _: &mut Actions) -> Result<Welcome, Failure> {
        Err(only_for_clients())
    }

    fn take_vitals(&mut self) -> Vitals {
        let (rows, table_bytes) =
            self.state.as_ref().map_or((0, 0), |state| state.tables.store.size());
        Vitals { rows, table_bytes, ..Vitals::default() }
    }

    fn figures(&self) -> Vec<Figure> {
        let updates = self.state.as_ref().map_or(0, |state| state.tables.updates);
        vec![Figure::Gauge(
            "server_updates",
            "Rounds, and pushes applied on arrival",
            updates as f64,
        )]
    }
}

impl DirectService {
    pub fn new(config: TablesConfig) -> Self {
        Self {
            config,
            clients: BTreeMap::new(),
            state: None,
            saving: Saving::default(),
            writing: None,
            waiting: VecDeque::new(),
            done: BTreeMap::new(),
        }
    }

    /// A push that waits for its round has no answer yet, and the one that closes it has several.
    fn answer_waiting(&mut self, out: &mut Actions) {
        while let Some(ask) = self.waiting.pop_front_if(|_| self.writing.is_none()) {
            let (ticket, mut answers) = (ask.ticket.unwrap_or_default(), Vec::new());
            let is_change = matches!(
                ask.request,
                Some(Request::Set(_) | Request::Install(_) | Request::Load(_))
            );
            if is_change && self.done.get(&ticket.client) == Some(&ticket.number) {
                answers.push((ticket, Answer::default()));
            } else if let Err(failure) = self.act(ticket, ask, &mut answers, out) {
                answers.push((ticket, refusal(&failure)));
            } else if is_change {
                self.done.insert(ticket.client, ticket.number);
                if self.done.len() > MAX_CLIENTS {
                    self.done.pop_first();
                }
            }
            answers.into_iter().for_each(|(ticket, answer)| self.send(ticket, answer, out));
        }
    }

    fn send(&self, Ticket { client, number }: Ticket, mut answer: Answer, out: &mut Actions) {
        if let Some(state) = &self.state {
            (answer.round, answer.updates) =
                (Some(state.rounds.last().clone()), state.tables.updates);
        }
        if let Some(&peer) = self.clients.get(&client) {
            out.send(peer, Message::Answer(Answer { number, ..answer }));
        }
    }

    fn act(
        &mut self,
        ticket: Ticket,
        ask: Ask,
        answers: &mut Vec<(Ticket, Answer)>,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let own = ask.servers.iter().position(|&server| server == self.config.incarnation);
        let place = (own.ok_or_else(malformed)?, ask.servers.len());
        if let Some(Request::Load(load)) = &ask.request {
            // Refusals come while the old tables are still there, and their memory is free for the new.
            let source = files::Source::open(load, self.config.read)?;
            if place.0 == 0 {
                source.check_replaces(self.state.as_ref().map(|state| &state.tables))?;
            }
            let waiting =
                self.state.take().into_iter().flat_map(|state| state.rounds.into_waiting());
            answers.extend(waiting.map(|ticket| (ticket, Answer::default())));
            let (tables, rounds) =
                (source.load(&self.config, place)?, Rounds::new(place.0, source.version));
            self.state = Some(State { servers: ask.servers, was_loaded: true, tables, rounds });
            answers.push((ticket, Answer::default()));
            return Ok(());
        }
        let State { tables, rounds, .. } = state_for(&mut self.state, &self.config, &ask, place)?;
        tables.check_whole()?;
        let round = ask.round.unwrap_or_default();
        rounds.catch_up(&round, tables)?;
        let mut answer = Answer::default();
        match ask.request.ok_or_else(malformed)? {
            Request::Describe(_) => {
                (answer.definitions, answer.reported) = (tables.definitions(), rounds.reported())
            }
            Request::Create(create) => tables.create(create)?,
            Request::Pull(pull) => answer.values = tables.pull(&pull.parts)?,
            Request::Set(set) => tables.set(set.parts)?,
            Request::Push(push) => {
                let push = tables.admit(push)?;
                let verdicts = rounds.push(ticket, round.version, push, tables)?;
                answers.extend(verdicts.into_iter().map(|(ticket, verdict)| match verdict {
                    Verdict::Failed(failure) => (ticket, refusal(&failure)),
                    verdict => (
                        ticket,
                        Answer { is_counted: verdict == Verdict::Counted, ..Answer::default() },
                    ),
                }));
                return Ok(());
            }
            Request::Write(folder) => {
                let part = Part {
                    compact: None,
                    kind: SnapshotKind::Full,
                    folder: files::staging(&folder, ticket.client),
                    number: tables.place.0,
                    shards: tables.store.shards.clone(),
                    shares: &[0],
                };
                self.saving.begin(&mut tables.store, part, out)?;
                self.writing = Some(ticket);
                return Ok(());
            }
            Request::Install(install) => files::install(tables, ticket.client, &install)?,
            Request::Load(_) => return Err(malformed()),
        }
        answers.push((ticket, answer));
        Ok(())
    }
}

/// Refuses to go on as if nothing had happened once any server has lost its tables.
fn state_for<'a>(
    held: &'a mut Option<State>,
    config: &TablesConfig,
    ask: &Ask,
    place: (usize, usize),
) -> Result<&'a mut State, Failure> {
    let state = match held.take() {
        Some(state) => state,
        None if ask.has_seen_restart => return Err(lost_tables(Some(place.0))),
        None => State {
            servers: ask.servers.clone(),
            was_loaded: false,
            tables: Tables::new(config, place)?,
            rounds: Rounds::new(place.0, 0),
        },
    };
    let state = held.insert(state);
    if state.servers == ask.servers {
        return if ask.has_seen_restart && !state.was_loaded {
            Err(lost_tables(None))
        } else {
            Ok(state)
        };
    }
    let changed = ask.servers.iter().position(|server| !state.servers.contains(server));
    match changed.filter(|_| state.servers.len() == ask.servers.len()) {
        Some(server) => Err(lost_tables(Some(server))),
        None => Err(Failure::usage(format!(
            "every client must list the same {} servers, in the same order",
            state.servers.len()
        ))),
    }
}

fn lost_tables(server: Option<usize>) -> Failure {
    let who = server.map_or("a server".into(), |server| format!("server {server}"));
    Failure::other(format!(
        "{who} was restarted, and its part of the tables is lost; call `load` to take all servers back to a save, or start all anew"
    ))
}

fn only_for_clients() -> Failure {
    Failure::usage(format!("this server is for the direct clients of Oarlock {RELEASE}"))
}

fn refusal(failure: &Failure) -> Answer {
    Answer {
        refusal: Some(failure.message.clone()),
        is_usage: failure.kind() == Kind::Usage,
        ..Answer::default()
    }
}
