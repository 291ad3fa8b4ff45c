//! A direct client's links: asks the servers, and asks again over a new link if one breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_wire::proto::Hello;
use oarlock_wire::proto::direct::ask::Request;
use oarlock_wire::proto::direct::{Answer, Ask, Round, Ticket};
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::{DIRECT_PROGRAM, Dialer, Failure, Mailbox, Message, Outbox, RELEASE};

const TICK: Duration = Duration::from_millis(50);

pub struct DirectLinks {
    pub dialer: Arc<dyn Dialer>,
    /// For messages.
    pub addresses: Vec<String>,
    /// Differs for each client, and is larger for one that started later.
    pub client: u64,
    /// The longest wait. `None` for a server in this process, which is there or gone for good.
    pub timeout: Option<Duration>,
    pub is_interrupted: fn() -> bool,
}

pub(super) struct Links {
    pub config: DirectLinks,
    mailbox: Mailbox,
    links: Vec<Link>,
    tickets: u64,
    has_seen_restart: bool,
    /// As server 0 last gave them.
    pub round: Round,
    pub updates: u64,
}

struct Link {
    number: u64,
    outbox: Box<dyn Outbox>,
    is_welcomed: bool,
    /// The server's, or 0 before its first welcome.
    incarnation: u64,
}

/// Why [`Links::ask`] has no answers.
pub(super) enum Unanswered {
    Failed(Failure),
    /// Although every server is there.
    Late(Failure),
}

impl From<Unanswered> for Failure {
    fn from((Unanswered::Failed(failure) | Unanswered::Late(failure)): Unanswered) -> Self {
        failure
    }
}

impl Links {
    /// Blocks until every server has answered.
    pub fn connect(config: DirectLinks) -> Result<Self, Failure> {
        let mut links = Self {
            config,
            mailbox: Mailbox::default(),
            links: Vec::new(),
            tickets: 0,
            has_seen_restart: false,
            round: Round::default(),
            updates: 0,
        };
        links.links = (0..links.servers()).map(|server| links.dial(server, 0)).collect();
        links.ask(0, Vec::new(), false)?;
        let mut incarnations = Vec::from_iter(links.links.iter().map(|link| link.incarnation));
        incarnations.sort_unstable();
        if incarnations.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Failure::usage("two of the addresses are of one server; list each once"));
        }
        Ok(links)
    }

    pub fn servers(&self) -> usize {
        self.config.addresses.len()
    }

    pub fn new_ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    pub fn ask_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<Answer>, Failure> {
        let number = self.new_ticket();
        Ok(self.ask(number, requests.into_iter().enumerate().collect(), false)?)
    }

    /// Gives the answers in the order of the requests, each of which names its server. Only a wait
    /// for other workers has a deadline while the servers answer pings.
    pub fn ask(
        &mut self,
        number: u64,
        requests: Vec<(usize, Request)>,
        waits_for_workers: bool,
    ) -> Result<Vec<Answer>, Unanswered> {
        // The round that the request was made in, also if it is sent again.
        let (round, start) = (self.round.clone(), Instant::now());
        let mut answers: Vec<Option<Answer>> = vec![None; requests.len()];
        let (mut is_sent, mut missing_since) = (false, start);
        loop {
            let is_connected = self.links.iter().all(|link| link.is_welcomed);
            if is_connected && answers.iter().all(Option::is_some) {
                return self.accept(&requests, answers.into_iter().flatten().collect());
            }
            if is_connected {
                missing_since = Instant::now();
            }
            self.check_wait(missing_since, start, waits_for_workers)?;
            // What came while this client was idle may say that a server is another one now.
            let sends = is_connected && !is_sent;
            let patience = if sends { Duration::ZERO } else { TICK };
            let Some((link, mail)) = self.mailbox.next(Instant::now() + patience) else {
                let unanswered =
                    requests.iter().zip(&answers).filter(|(_, answer)| sends && answer.is_none());
                unanswered
                    .for_each(|((server, request), _)| self.send(*server, number, &round, request));
                is_sent |= sends;
                continue;
            };
            let Some(server) = self.links.iter().position(|held| held.number == link) else {
                continue;
            };
            match mail {
                Ok(Message::Answer(answer)) => {
                    let at = requests.iter().position(|request| request.0 == server);
                    if let Some(at) = at.filter(|_| answer.number == number) {
                        answers[at] = Some(answer);
                    }
                }
                Ok(Message::Welcome(welcome)) => {
                    let link = &mut self.links[server];
                    self.has_seen_restart |= ![0, welcome.incarnation].contains(&link.incarnation);
                    (link.is_welcomed, link.incarnation) = (true, welcome.incarnation);
                }
                Ok(Message::Failure(failure)) => {
                    return Err(Unanswered::Failed(failure.at(self.name(server))));
                }
                Ok(_) => {
                    return Err(Unanswered::Failed(
                        Failure::other("it is no direct server").at(self.name(server)),
                    ));
                }
                Err(_) if self.config.timeout.is_none() => {
                    return Err(Unanswered::Failed(Failure::other("the server has stopped")));
                }
                Err(reason) => {
                    if self.links[server].is_welcomed {
                        tracing::warn!(
                            "lost {}: {reason}; waiting for it to come back",
                            self.name(server)
                        );
                    }
                    (self.links[server], is_sent) =
                        (self.dial(server, self.links[server].incarnation), false);
                }
            }
        }
    }

    fn check_wait(
        &self,
        missing_since: Instant,
        start: Instant,
        waits_for_workers: bool,
    ) -> Result<(), Unanswered> {
        if (self.config.is_interrupted)() {
            return Err(Unanswered::Failed(Failure::interrupted("interrupted")));
        }
        let timeout = self.config.timeout.unwrap_or(oarlock_wire::LEAST_FOR_WORK);
        let waited = |time: Duration, what: &str| {
            format!("waited {time:.0?} (recovery_timeout_seconds) for {what}")
        };
        let missing = (0..self.servers()).filter(|&server| !self.links[server].is_welcomed);
        let missing = Vec::from_iter(missing.map(|server| self.name(server)));
        if !missing.is_empty() {
            let failure =
                || Unanswered::Failed(Failure::other(waited(timeout, &missing.join(", "))));
            return if missing_since.elapsed() > timeout { Err(failure()) } else { Ok(()) };
        }
        match start.elapsed() {
            time if waits_for_workers && time > timeout => {
                Err(Unanswered::Late(Failure::other(waited(timeout, "the other workers' pushes"))))
            }
            time if time > timeout.max(oarlock_wire::LEAST_FOR_WORK) => Err(Unanswered::Failed(
                Failure::other(waited(time, "the servers to finish their work")),
            )),
            _ => Ok(()),
        }
    }

    fn accept(
        &mut self,
        requests: &[(usize, Request)],
        answers: Vec<Answer>,
    ) -> Result<Vec<Answer>, Unanswered> {
        for ((server, _), answer) in requests.iter().zip(&answers) {
            match &answer.refusal {
                Some(why) if answer.is_usage => {
                    return Err(Unanswered::Failed(Failure::usage(why)));
                }
                Some(why) => return Err(Unanswered::Failed(Failure::other(why))),
                None if *server == 0 => {
                    (self.round, self.updates) =
                        (answer.round.clone().unwrap_or_default(), answer.updates)
                }
                None => {}
            }
        }
        Ok(answers)
    }

    fn send(&self, server: usize, number: u64, round: &Round, request: &Request) {
        let ask = Ask {
            ticket: Some(Ticket { client: self.config.client, number }),
            servers: self.links.iter().map(|link| link.incarnation).collect(),
            has_seen_restart: self.has_seen_restart,
            round: Some(round.clone()),
            request: Some(request.clone()),
        };
        self.links[server].outbox.send(Message::Ask(ask.into()));
    }

    fn dial(&mut self, server: usize, incarnation: u64) -> Link {
        let hello = Hello {
            release: RELEASE.into(),
            kind: Kind::Client.into(),
            program: DIRECT_PROGRAM.into(),
            incarnation: self.config.client,
            ..Hello::default()
        };
        let (number, outbox) =
            self.mailbox.dial(&*self.config.dialer, server, Message::Hello(hello));
        Link { number, outbox, is_welcomed: false, incarnation }
    }

    fn name(&self, server: usize) -> String {
        format!("server {server} ({})", self.config.addresses[server])
    }
}
