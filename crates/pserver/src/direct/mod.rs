//! A server for direct clients: tables that they create, and gradients that they compute.
//!
//! It has no program, lanes or coordinator. [`DirectNode`] answers one request at a time, and has no
//! socket or clock.

mod files;
mod rounds;
mod server;
mod shard;

use oarlock_graph::TableOptions;
use oarlock_status::Figure;
use oarlock_wire::Failure;
use oarlock_wire::proto::direct::ask::Request;
use oarlock_wire::proto::direct::{Answer, Ask, Definition, Ticket};
use oarlock_wire::proto::failure::Kind;

use self::rounds::{Rounds, Verdict};
pub use self::server::DirectServer;
use self::shard::Shard;
use crate::MemoryLimit;
use crate::memory::{size_of_tables, table_figures};

#[derive(Clone)]
pub struct DirectConfig {
    /// Differs for each process.
    pub incarnation: u64,
    pub threads: usize,
    pub memory: Option<MemoryLimit>,
    /// Reads a definition's settings. The result has an optimizer.
    pub read: fn(&Definition) -> Result<TableOptions, Failure>,
}

pub struct DirectNode {
    config: DirectConfig,
    /// From the first request on.
    state: Option<State>,
}

struct State {
    servers: Vec<u64>,
    was_loaded: bool,
    shard: Shard,
    rounds: Rounds,
}

impl DirectNode {
    pub fn new(config: DirectConfig) -> Self {
        Self { config, state: None }
    }

    /// Gives answers with their clients: none while a push waits for its round, and several once
    /// that closes.
    pub fn ask(&mut self, ask: Ask) -> Vec<(u64, Answer)> {
        let ticket = ask.ticket.unwrap_or_default();
        let mut answers = Vec::new();
        if let Err(failure) = self.act(ticket, ask, &mut answers) {
            answers.push((ticket, refusal(&failure)));
        }
        let stamp = |(ticket, mut answer): (Ticket, Answer)| {
            answer.number = ticket.number;
            if let Some(state) = &self.state {
                (answer.round, answer.updates) =
                    (Some(state.rounds.last().clone()), state.shard.updates);
            }
            (ticket.client, answer)
        };
        answers.into_iter().map(stamp).collect()
    }

    fn figures(&self) -> Vec<Figure> {
        let Some(State { shard, .. }) = &self.state else { return Vec::new() };
        let updates = Figure::Gauge(
            "server_updates",
            "Rounds, and pushes applied on arrival",
            shard.updates as f64,
        );
        table_figures(size_of_tables(&shard.tables)).into_iter().chain([updates]).collect()
    }

    fn act(
        &mut self,
        ticket: Ticket,
        ask: Ask,
        answers: &mut Vec<(Ticket, Answer)>,
    ) -> Result<(), Failure> {
        let own = ask.servers.iter().position(|&server| server == self.config.incarnation);
        let place = (own.ok_or_else(malformed)?, ask.servers.len());
        if let Some(Request::Load(load)) = &ask.request {
            // Refusals come while the old tables are still there, and their memory is free for the new.
            let source = files::Source::open(load, self.config.read)?;
            if place.0 == 0 {
                source.check_replaces(self.state.as_ref().map(|state| &state.shard))?;
            }
            let waiting =
                self.state.take().into_iter().flat_map(|state| state.rounds.into_waiting());
            answers.extend(waiting.map(|ticket| (ticket, Answer::default())));
            let (shard, rounds) =
                (source.load(&self.config, place)?, Rounds::new(place.0, source.version));
            self.state = Some(State { servers: ask.servers, was_loaded: true, shard, rounds });
            answers.push((ticket, Answer::default()));
            return Ok(());
        }
        let State { shard, rounds, .. } = self.state_for(&ask, place)?;
        shard.check_whole()?;
        let round = ask.round.unwrap_or_default();
        rounds.catch_up(&round, shard)?;
        let mut answer = Answer::default();
        match ask.request.ok_or_else(malformed)? {
            Request::Describe(_) => {
                (answer.definitions, answer.reported) = (shard.definitions(), rounds.reported())
            }
            Request::Create(create) => shard.create(create)?,
            Request::Pull(pull) => answer.values = shard.pull(&pull.parts)?,
            Request::Set(set) => shard.set(set.parts)?,
            Request::Push(mut push) => {
                shard.admit(&mut push)?;
                let verdicts = rounds.push(ticket, round.version, push, shard)?;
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
                answer.written = Some(files::write(shard, ticket.client, &folder)?)
            }
            Request::Install(install) => files::install(shard, ticket.client, &install)?,
            Request::Load(_) => return Err(malformed()),
        }
        answers.push((ticket, answer));
        Ok(())
    }

    /// Refuses to go on as if nothing had happened once any server has lost its tables.
    fn state_for(&mut self, ask: &Ask, place: (usize, usize)) -> Result<&mut State, Failure> {
        let state = match self.state.take() {
            Some(state) => state,
            None if ask.has_seen_restart => return Err(lost_tables(Some(place.0))),
            None => State {
                servers: ask.servers.clone(),
                was_loaded: false,
                shard: Shard::new(&self.config, place)?,
                rounds: Rounds::new(place.0, 0),
            },
        };
        let state = self.state.insert(state);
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
}

fn lost_tables(server: Option<usize>) -> Failure {
    let who = server.map_or("a server".into(), |server| format!("server {server}"));
    Failure::other(format!(
        "{who} was restarted, and its part of the tables is lost; call `load` to take all servers back to a save, or start all anew"
    ))
}

fn malformed() -> Failure {
    Failure::other("the request is malformed")
}

fn refusal(failure: &Failure) -> Answer {
    Answer {
        refusal: Some(failure.message.clone()),
        is_usage: failure.kind() == Kind::Usage,
        ..Answer::default()
    }
}
